/* What one Plumb tells another of the same release: named fields, and series of tensors, in an .npz
 * file. A failure sticks until cluster_file_save or cluster_file_end. */
#ifndef VERIFY_CLUSTER_FILE_H
#define VERIFY_CLUSTER_FILE_H

#include "tensor/data.h"

typedef struct {
    arena *pool;
    plumb_data *data; /* Its first series has the fields. The caller may add others. */
    plumb_tensors *fields;
    const char *section; /* Goes before each key. May be NULL. */
    plumb_error *err;
} cluster_file;

plumb_error *cluster_file_new(arena *pool, cluster_file *out);
plumb_error *cluster_file_load(arena *pool, const char *path, cluster_file *out);
plumb_error *cluster_file_save(cluster_file *file, const char *path);
/* Gives the first failure so far. */
plumb_error *cluster_file_end(cluster_file *file);
/* The fields from here on are those of one item of a list. */
void cluster_file_enter(cluster_file *file, const char *list, size_t index);

/* A tensor or a text that is NULL is left out. */
void cluster_file_put_tensor(cluster_file *file, const char *key, const plumb_tensor *tensor);
void cluster_file_put(cluster_file *file, const char *key, const void *bytes, size_t size);
void cluster_file_put_text(cluster_file *file, const char *key, const char *text);
void cluster_file_put_file(cluster_file *file, const char *key, const char *path);
void cluster_file_put_names(cluster_file *file, const char *key, plumb_names names);

/* These lend from the file, and give NULL or nothing for a field that is not there. */
const plumb_tensor *cluster_file_tensor(cluster_file *file, const char *key);
span cluster_file_bytes(cluster_file *file, const char *key);
/* These two copy into an arena. */
const char *cluster_file_text(cluster_file *file, const char *key, arena *into);
name_list cluster_file_names(cluster_file *file, const char *key, arena *into);
/* False if it is not there. Another size is a failure. */
bool cluster_file_get(cluster_file *file, const char *key, void *bytes, size_t size);

#endif
