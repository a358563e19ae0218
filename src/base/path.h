/* File names, and private folders for passing files to other programs. */
#ifndef BASE_PATH_H
#define BASE_PATH_H

#include <limits.h>

#include "base/arena.h"

/* "." for a bare name. */
void path_folder(const char *path, char out[PATH_MAX]);
const char *path_name(const char *path);
/* Ignores letter case. `extension` has its dot. */
bool path_has_extension(const char *path, const char *extension);
bool path_is_folder(const char *path);
/* Whether both name one plain file, which need not exist yet. */
bool path_same_file(const char *a, const char *b);
/* Whether `path` is below `folder`. Both are results of realpath. */
bool path_is_inside(const char *path, const char *folder);
/* The same file from any working directory. It need not exist, and may itself be a link. */
plumb_error *path_absolute(arena *pool, const char *path, const char **out);
/* Removes as much of a folder as it can, and follows no link. A signal handler may call it. */
void path_remove_folder(const char *path);
/* Like `mkdir -p`. */
plumb_error *path_make_folders(const char *path);
/* The paths that match, in version order (2 before 10). `folder` is taken literally. */
plumb_error *path_glob(arena *pool, const char *folder, const char *pattern, name_list *out);

/* scratch.c */

/* A temporary file or folder is locked while `fd` is open, so what a killed process left can be
 * told from what is in use. False if `path` was taken for abandoned just before. */
bool path_hold(int fd, const char *path);
/* Removes such a file or folder if it is this user's and nobody holds it. */
bool path_remove_abandoned(const char *path);
/* For the name of one, since a lock may not reach the other machines that share a file system. */
unsigned path_machine_tag(void);

/* Makes a folder, which is removed with all that it holds when the arena is freed, or after SIGKILL
 * by the next process that makes one. */
plumb_error *scratch_new(arena *pool, const char **out);
/* For a signal handler that ends the process. */
void scratch_remove_all(void);

#endif
