/* Engine files: a header, a record of the build as JSON, and the model as ONNX. docs/files.md
 * gives the bytes. */
#ifndef FORMAT_ENGINE_FILE_H
#define FORMAT_ENGINE_FILE_H

#include "base/buffer.h"
#include "base/writer.h"
#include "plumb/engine.h"

#define ENGINE_MAGIC "\x89PLUMB\r\n"

enum { ENGINE_FILE_VERSION = 1 };
enum { BOUND_MIN, BOUND_OPT, BOUND_MAX, BOUND_COUNT };
extern const char *const bound_names[BOUND_COUNT]; /* "min", "opt" and "max". */

/* What one profile allows of one input. */
typedef struct {
    const char *name;
    bool values; /* It is a shape tensor, and the numbers are its elements. */
    int count;   /* -1 for an input that is no tensor. */
    int64_t *sizes[BOUND_COUNT];
} input_bounds;

typedef struct {
    LIST(input_bounds) inputs;
    LIST(plumb_engine_layer) layers;
    size_t reorders, arena_bytes; /* At its usual shapes. */
} profile_record;

typedef LIST(plumb_option) option_list;

typedef struct {
    const char *plumb, *device, *hardware, *version;
    const char *verified; /* How it was, or NULL. */
    size_t threads;
    option_list options; /* The device's. */
    LIST(profile_record) profiles;
    const char *tag; /* Its maker's note, or NULL. */
} engine_record;

/* By its first bytes, or else by its name. */
bool engine_file_is_likely(span bytes, const char *path);
/* Checks the whole file, and gives the model's bytes. */
plumb_error *engine_file_read(arena *pool, const blob *file, engine_record **record, span *model);
/* `encode` hands the model to `take`, or with NULL only counts it, and returns its size. */
plumb_error *engine_file_write(const char *path, const engine_record *record,
                               uint64_t (*encode)(const void *model, byte_sink *take, void *sink),
                               const void *model);
void engine_record_json(const engine_record *record, buffer *out);
/* Whether it is a file that starts as an engine does. */
bool path_is_engine(const char *path);

#endif
