#include "format/engine_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "format/json.h"
#include "tensor/dtype.h"

enum { MODEL_ALIGNMENT = 4096, PIECE = 8 << 20 };

typedef struct {
    char magic[8];
    uint32_t version, checksum; /* The second is of all that follows it. */
    uint64_t record_size, model_size;
} header;

const char *const bound_names[BOUND_COUNT] = {"min", "opt", "max"};

bool engine_file_is_likely(span bytes, const char *path)
{
    /* The first field of a model is its IR version. */
    return span_starts(bytes, ENGINE_MAGIC) ||
           (path_has_extension(path, ".plumb") && !span_starts(bytes, "\x08"));
}

bool path_is_engine(const char *path)
{
    uint8_t start[8];
    struct stat status;
    int fd =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    ssize_t got = read(fd, start, sizeof start);
    close(fd);
    return engine_file_is_likely((span){start, (size_t)MAX(got, 0)}, path);
}

static plumb_error *damaged(const char *how)
{
    return error_invalid("the engine file is damaged: %s; copy it again, or build it anew with "
                         "`plumb convert`",
                         how);
}

static plumb_error *need_text(arena *pool, const json *object, const char *key, const char **out)
{
    TRY(json_copy_text(pool, json_get(object, key, JSON_STRING), out));
    return *out ? NULL : damaged("its record lacks a text");
}

static plumb_error *read_bounds(arena *pool, const json *object, input_bounds *out)
{
    const json *first = json_get(object, "min", JSON_ARRAY);
    const json *values = json_get(object, "shape_tensor", JSON_BOOL);
    *out = (input_bounds){.values = values && values->number != 0,
                          first ? (int)MIN(first->count, PLUMB_MAX_RANK) : -1};
    for (int bound = 0; first && bound < BOUND_COUNT; bound++) {
        const json *list = json_get(object, bound_names[bound], JSON_ARRAY);
        if (!list || list->count != (size_t)out->count)
            return damaged("a profile's shapes differ in rank");
        TRY(ARENA_NEW(pool, out->sizes[bound], list->count));
        int64_t *size = out->sizes[bound];
        for (const json *item = list->first; item; item = item->next, size++)
            if (!json_to_integer(item, size) || (*size < 0 && !out->values))
                return damaged("a profile holds what is no size");
    }
    return need_text(pool, object, "name", &out->name);
}

static plumb_error *read_layer(arena *pool, const json *object, plumb_engine_layer *out)
{
    const json *nodes = json_get(object, "nodes", JSON_ARRAY);
    const json *seconds = json_get(object, "seconds", JSON_NUMBER);
    name_list names = {0};
    const char *dtype;
    for (const json *node = nodes ? nodes->first : NULL; node; node = node->next) {
        const char *name;
        TRY(json_copy_text(pool, node, &name));
        TRY(name ? LIST_ADD(pool, &names, name) : damaged("a node has no name"));
    }
    *out = (plumb_engine_layer){.nodes = names_of(&names),
                                .seconds = seconds ? (double)seconds->number : NAN};
    TRY(need_text(pool, object, "name", &out->name));
    TRY(need_text(pool, object, "kind", &out->kind));
    TRY(need_text(pool, object, "layout", &out->layout));
    TRY(need_text(pool, object, "type", &dtype));
    for (int number = 0; number < DTYPE_COUNT; number++)
        if (strcmp(plumb_dtype_name((plumb_dtype)number), dtype) == 0)
            out->dtype = (plumb_dtype)number;
    json_to_integer(json_get(object, "implementation", JSON_NUMBER), &out->implementation);
    json_to_integer(json_get(object, "tactic", JSON_NUMBER), &out->tactic);
    return json_copy_text(pool, json_get(object, "tactic_name", JSON_STRING), &out->tactic_name);
}

static plumb_error *read_profile(arena *pool, const json *object, profile_record *out)
{
    const json *inputs = json_get(object, "inputs", JSON_ARRAY);
    const json *layers = json_get(object, "layers", JSON_ARRAY);
    if (!inputs || !layers)
        return damaged("a profile lacks its inputs or layers");
    json_to_size(json_get(object, "reorders", JSON_NUMBER), &out->reorders);
    json_to_size(json_get(object, "arena_bytes", JSON_NUMBER), &out->arena_bytes);
    TRY(ARENA_NEW(pool, out->inputs.items, inputs->count));
    TRY(ARENA_NEW(pool, out->layers.items, layers->count));
    for (const json *item = inputs->first; item; item = item->next)
        TRY(read_bounds(pool, item, &out->inputs.items[out->inputs.count++]));
    for (const json *item = layers->first; item; item = item->next)
        TRY(read_layer(pool, item, &out->layers.items[out->layers.count++]));
    return NULL;
}

static plumb_error *read_options(arena *pool, const json *object, option_list *out)
{
    for (const json *item = object ? object->first : NULL; item; item = item->next) {
        plumb_option option = {arena_string(pool, item->key)};
        TRY(option.key ? need_text(pool, object, item->key, &option.value) : error_no_memory());
        TRY(LIST_ADD(pool, out, option));
    }
    return NULL;
}

static plumb_error *read_record(arena *pool, span text, engine_record *out)
{
    json *root;
    TRY(json_parse(pool, text, NULL, &root));
    const json *profiles = json_get(root, "profiles", JSON_ARRAY);
    if (!profiles || !profiles->count)
        return damaged("its record has no profile");
    TRY(need_text(pool, root, "plumb", &out->plumb));
    TRY(need_text(pool, root, "device", &out->device));
    TRY(need_text(pool, root, "hardware", &out->hardware));
    TRY(need_text(pool, root, "library", &out->version));
    TRY(json_copy_text(pool, json_get(root, "verified", JSON_STRING), &out->verified));
    TRY(json_copy_text(pool, json_get(root, "tag", JSON_STRING), &out->tag));
    json_to_size(json_get(root, "threads", JSON_NUMBER), &out->threads);
    TRY(read_options(pool, json_get(root, "options", JSON_OBJECT), &out->options));
    TRY(ARENA_NEW(pool, out->profiles.items, profiles->count));
    for (const json *item = profiles->first; item; item = item->next)
        TRY(read_profile(pool, item, &out->profiles.items[out->profiles.count++]));
    return NULL;
}

static uint64_t model_offset(uint64_t record_size)
{
    return (sizeof(header) + record_size + MODEL_ALIGNMENT - 1) / MODEL_ALIGNMENT * MODEL_ALIGNMENT;
}

plumb_error *engine_file_read(arena *pool, const blob *file, engine_record **record, span *model)
{
    span bytes = blob_span(file);
    uint32_t checksum = 0;
    header h;
    if (!span_starts(bytes, ENGINE_MAGIC) || bytes.size < sizeof h)
        return damaged("it does not start as one");
    memcpy(&h, bytes.data, sizeof h);
    if (h.version != ENGINE_FILE_VERSION)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the engine file has version %u, and this Plumb reads %d. It is "
                               "damaged, or needs a later release",
                               h.version, ENGINE_FILE_VERSION);
    if (h.record_size > bytes.size || !h.model_size || h.model_size > bytes.size ||
        model_offset(h.record_size) + h.model_size != bytes.size)
        return damaged("it is cut short, or not of the size that it says");
    for (span rest = span_from(bytes, offsetof(header, record_size)); rest.size;) {
        span piece = {rest.data, MIN(rest.size, PIECE)};
        checksum = libdeflate_crc32(checksum, piece.data, piece.size);
        blob_evict(file, piece);
        rest = span_from(rest, piece.size);
    }
    if (checksum != h.checksum)
        return damaged("its checksum is wrong");
    *model = span_from(bytes, model_offset(h.record_size));
    TRY(ARENA_NEW(pool, *record, 1));
    return read_record(pool, (span){bytes.data + sizeof h, h.record_size}, *record);
}

static void add_bounds(buffer *out, const input_bounds *bounds)
{
    json_add_member(out, "{", "name", bounds->name);
    buffer_printf(out, ", \"shape_tensor\": %s", bounds->values ? "true" : "false");
    for (int bound = 0; bounds->count >= 0 && bound < BOUND_COUNT; bound++) {
        buffer_printf(out, ", \"%s\": [", bound_names[bound]);
        for (int i = 0; i < bounds->count; i++)
            buffer_printf(out, "%s%" PRId64, i ? ", " : "", bounds->sizes[bound][i]);
        buffer_puts(out, "]");
    }
    buffer_puts(out, "}");
}

static void add_layer(buffer *out, const plumb_engine_layer *layer)
{
    json_add_member(out, "{", "name", layer->name);
    json_add_member(out, ", ", "kind", layer->kind);
    buffer_puts(out, ", \"nodes\": ");
    json_add_strings(out, layer->nodes);
    json_add_member(out, ", ", "tactic_name", layer->tactic_name);
    buffer_printf(out, ", \"implementation\": %" PRId64 ", \"tactic\": %" PRId64,
                  layer->implementation, layer->tactic);
    json_add_member(out, ", ", "layout", layer->layout);
    json_add_member(out, ", ", "type", plumb_dtype_name(layer->dtype));
    buffer_puts(out, ", \"seconds\": ");
    json_add_number(out, layer->seconds);
    buffer_puts(out, "}");
}

void engine_record_json(const engine_record *record, buffer *out)
{
    buffer_printf(out, "{\"version\": %d, \"threads\": %zu", ENGINE_FILE_VERSION, record->threads);
    json_add_member(out, ", ", "plumb", record->plumb);
    json_add_member(out, ", ", "device", record->device);
    json_add_member(out, ", ", "hardware", record->hardware);
    json_add_member(out, ", ", "library", record->version);
    buffer_puts(out, ", \"options\": {");
    for (size_t i = 0; i < record->options.count; i++) {
        buffer_puts(out, i ? ", " : "");
        json_add_string(out, record->options.items[i].key);
        buffer_puts(out, ": ");
        json_add_string(out, record->options.items[i].value);
    }
    buffer_puts(out, "}");
    json_add_member(out, ",\n ", "verified", record->verified);
    json_add_member(out, ", ", "tag", record->tag);
    buffer_puts(out, ",\n \"profiles\": [");
    for (size_t p = 0; p < record->profiles.count; p++) {
        const profile_record *profile = &record->profiles.items[p];
        buffer_printf(out, "%s\n  {\"reorders\": %zu, \"arena_bytes\": %zu, \"inputs\": [",
                      p ? "," : "", profile->reorders, profile->arena_bytes);
        for (size_t i = 0; i < profile->inputs.count; i++) {
            buffer_puts(out, i ? ",\n   " : "\n   ");
            add_bounds(out, &profile->inputs.items[i]);
        }
        buffer_puts(out, "], \"layers\": [");
        for (size_t i = 0; i < profile->layers.count; i++) {
            buffer_puts(out, i ? ",\n   " : "\n   ");
            add_layer(out, &profile->layers.items[i]);
        }
        buffer_puts(out, "]}");
    }
    buffer_puts(out, "]}\n");
}

typedef struct {
    writer *file;
    uint32_t checksum;
} summing;

static void take_summed(void *context, span bytes)
{
    summing *s = context;
    if (!bytes.size)
        return; /* Given NULL, libdeflate starts afresh. */
    s->checksum = libdeflate_crc32(s->checksum, bytes.data, bytes.size);
    writer_add(s->file, bytes.data, bytes.size);
}

plumb_error *engine_file_write(const char *path, const engine_record *record,
                               uint64_t (*encode)(const void *model, byte_sink *take, void *sink),
                               const void *model)
{
    const size_t unsummed = offsetof(header, record_size);
    buffer text = {0};
    summing s = {0};
    engine_record_json(record, &text);
    header h = {.version = ENGINE_FILE_VERSION, 0, text.size, encode(model, NULL, NULL)};
    memcpy(h.magic, ENGINE_MAGIC, sizeof h.magic);
    buffer_repeat(&text, 0, model_offset(text.size) - sizeof h - text.size);
    plumb_error *err = text.failed ? error_no_memory() : writer_open(path, &s.file);
    if (!err) {
        writer_expect(s.file, sizeof h + text.size + h.model_size);
        writer_add(s.file, &h, unsummed);
        take_summed(&s, (span){(const uint8_t *)&h + unsummed, sizeof h - unsummed});
        take_summed(&s, (span){(const uint8_t *)text.data, text.size});
        encode(model, take_summed, &s);
        writer_patch(s.file, offsetof(header, checksum), &s.checksum, sizeof s.checksum);
        err = writer_commit(s.file);
    }
    writer_free(s.file);
    buffer_free(&text);
    return plumb_error_wrap(err, "saving %s", path);
}
