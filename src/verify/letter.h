/* What one Plumb tells another of the same release: named fields, and series of tensors, in an .npz
 * file. A failure sticks until letter_save or letter_end. */
#ifndef VERIFY_LETTER_H
#define VERIFY_LETTER_H

#include "tensor/data.h"

typedef struct {
    arena *pool;
    plumb_data *data; /* Its first series has the fields. The caller may add others. */
    plumb_tensors *fields;
    const char *section; /* Goes before each key. May be NULL. */
    plumb_error *err;
} letter;

plumb_error *letter_new(arena *pool, letter *out);
plumb_error *letter_load(arena *pool, const char *path, letter *out);
plumb_error *letter_save(letter *l, const char *path);
/* Gives the first failure so far. */
plumb_error *letter_end(letter *l);
/* The fields from here on are those of one item of a list. */
void letter_enter(letter *l, const char *list, size_t index);

/* A tensor or a text that is NULL is left out. */
void letter_put_tensor(letter *l, const char *key, const plumb_tensor *tensor);
void letter_put(letter *l, const char *key, const void *bytes, size_t size);
void letter_put_text(letter *l, const char *key, const char *text);
void letter_put_file(letter *l, const char *key, const char *path);
void letter_put_names(letter *l, const char *key, plumb_names names);

/* These lend from the letter, and give NULL or nothing for a field that is not there. */
const plumb_tensor *letter_tensor(letter *l, const char *key);
span letter_bytes(letter *l, const char *key);
/* These two copy into an arena. */
const char *letter_text(letter *l, const char *key, arena *into);
name_list letter_names(letter *l, const char *key, arena *into);
/* False if it is not there. Another size is a failure. */
bool letter_get(letter *l, const char *key, void *bytes, size_t size);

#endif
