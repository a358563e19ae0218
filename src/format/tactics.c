#include "format/tactics.h"

#include <inttypes.h>

#include "base/writer.h"
#include "format/data_file.h"
#include "format/json.h"

plumb_error *tactics_set(arena *pool, tactic_replay *replay, const tactic_entry *entry)
{
    size_t place = map_get(&replay->places, entry->layer);
    if (place != NOT_FOUND) {
        replay->entries.items[place] = *entry;
        return NULL;
    }
    TRY(map_set(pool, &replay->places, entry->layer, replay->entries.count));
    return LIST_ADD(pool, &replay->entries, *entry);
}

const tactic_entry *tactics_find(const tactic_replay *replay, const char *layer)
{
    size_t place = map_get(&replay->places, layer);
    return place == NOT_FOUND ? NULL : &replay->entries.items[place];
}

static plumb_error *read_strides(arena *pool, const json *strides, tactic_tensor *out)
{
    out->has_strides = strides && strides->type == JSON_ARRAY;
    for (const json *item = out->has_strides ? strides->first : NULL; item; item = item->next) {
        TRY(LIST_ADD(pool, &out->strides, 0));
        if (!json_to_integer(item, &out->strides.items[out->strides.count - 1]))
            return error_invalid("a stride is no whole number");
    }
    return NULL;
}

/* Up to release 0.45 it is a list of format, type and perhaps strides. */
static plumb_error *read_tensor(arena *pool, const json *value, tactic_tensor *out)
{
    bool listed = value->type == JSON_ARRAY && value->count >= 2;
    const json *format = listed ? value->first : json_get(value, "tensor_format", JSON_STRING);
    const json *dtype = listed ? format->next : json_get(value, "dtype", JSON_STRING);
    *out = (tactic_tensor){.vectorized_dim = -1};
    if (!dtype || dtype->type != JSON_STRING)
        return error_invalid("an input or an output of it has no type");
    TRY(json_copy_text(pool, format, &out->format));
    TRY(json_copy_text(pool, dtype, &out->dtype));
    json_to_integer(json_get(value, "vectorized_dim", JSON_NUMBER), &out->vectorized_dim);
    json_to_integer(json_get(value, "components_per_element", JSON_NUMBER), &out->components);
    return read_strides(pool, listed ? dtype->next : json_get(value, "strides", JSON_ARRAY), out);
}

static plumb_error *read_entry(arena *pool, const json *value, tactic_entry *out)
{
    if (!json_to_integer(json_get(value, "implementation", JSON_NUMBER), &out->implementation) ||
        !json_to_integer(json_get(value, "tactic", JSON_NUMBER), &out->tactic))
        return error_invalid("its \"implementation\" and \"tactic\" must be 64-bit integers");
    for (int side = 0; side < 2; side++) {
        const json *list = json_get(value, side ? "outputs" : "inputs", JSON_ARRAY);
        tactic_tensors *tensors = side ? &out->outputs : &out->inputs;
        for (const json *item = list ? list->first : NULL; item; item = item->next) {
            TRY(LIST_ADD(pool, tensors, (tactic_tensor){0}));
            TRY(read_tensor(pool, item, &tensors->items[tensors->count - 1]));
        }
    }
    return json_copy_text(pool, json_get(value, "name", JSON_STRING), &out->name);
}

static plumb_error *refuse(const json *root)
{
    const char *found = "something else";
    if (!root)
        found = "no JSON";
    else if (json_get(root, "lst", JSON_ARRAY))
        found = "results (RunResults), which go to --load-outputs";
    else if (root->type == JSON_ARRAY)
        found = "a list, as saved inputs are, which go to --load-inputs";
    else if (json_get(root, "timings", JSON_OBJECT))
        found = "a timing cache, which goes to --load-timing-cache";
    return error_invalid("Provided JSON cannot be decoded into a TacticReplayData. The file holds "
                         "%s; a replay comes from --save-tactics",
                         found);
}

static plumb_error *read_replay(arena *pool, arena *scratch, const char *path, tactic_replay *out)
{
    blob *file;
    json *root = NULL;
    TRY(blob_open(path, &file));
    TRY(blob_keep(scratch, file));
    TRY(file_check_content(blob_span(file)));
    if (json_is_likely(blob_span(file)))
        TRY(json_parse(scratch, blob_span(file), &(json_options){file}, &root));
    const json *layers = json_get(root, "replay", JSON_OBJECT);
    if (!layers)
        return refuse(root);
    for (const json *layer = layers->first; layer; layer = layer->next) {
        tactic_entry entry = {arena_string(pool, layer->key)};
        TRY(plumb_error_wrap(entry.layer ? read_entry(pool, layer, &entry) : error_no_memory(),
                             "layer '%s'", layer->key));
        TRY(tactics_set(pool, out, &entry));
    }
    return NULL;
}

plumb_error *tactics_load(arena *pool, const char *path, tactic_replay *out)
{
    arena scratch = {0};
    *out = (tactic_replay){0};
    plumb_error *err = read_replay(pool, &scratch, path, out);
    arena_free(&scratch);
    return plumb_error_wrap(err, "loading %s", path);
}

static void add_strides(buffer *out, const tactic_tensor *tensor)
{
    for (size_t i = 0; i < tensor->strides.count; i++)
        buffer_printf(out, "%s%" PRId64, i ? ", " : "", tensor->strides.items[i]);
}

static void write_tensors(buffer *out, const char *key, const tactic_tensors *tensors)
{
    buffer_printf(out, "            \"%s\": [", key);
    for (size_t i = 0; i < tensors->count; i++) {
        const tactic_tensor *tensor = &tensors->items[i];
        buffer_printf(out, "%s\n                {\"tensor_format\": ", i ? "," : "");
        json_add_string(out, tensor->format);
        buffer_puts(out, ", \"dtype\": ");
        json_add_string(out, tensor->dtype);
        buffer_puts(out, ", \"strides\": [");
        add_strides(out, tensor);
        buffer_printf(out,
                      "], \"vectorized_dim\": %" PRId64 ", \"components_per_element\": %" PRId64
                      ", \"polygraphy_class\": \"TensorInfo\"}",
                      tensor->vectorized_dim, tensor->components);
    }
    buffer_puts(out, "\n            ],\n");
}

plumb_error *tactics_save(const tactic_replay *replay, const char *path)
{
    buffer out = {0};
    buffer_puts(&out, "{\n    \"replay\": {");
    for (size_t i = 0; i < replay->entries.count; i++) {
        const tactic_entry *entry = &replay->entries.items[i];
        buffer_printf(&out, "%s\n        ", i ? "," : "");
        json_add_string(&out, entry->layer);
        buffer_printf(&out,
                      ": {\n            \"implementation\": %" PRId64
                      ",\n            \"tactic\": %" PRId64 ",\n",
                      entry->implementation, entry->tactic);
        write_tensors(&out, "inputs", &entry->inputs);
        write_tensors(&out, "outputs", &entry->outputs);
        buffer_puts(&out, "            \"name\": ");
        json_add_string(&out, entry->name);
        buffer_puts(&out, ",\n            \"polygraphy_class\": \"Algorithm\"\n        }");
    }
    buffer_puts(&out, "\n    },\n    \"polygraphy_class\": \"TacticReplayData\"\n}\n");
    return buffer_save(&out, path);
}

static void describe_tensors(buffer *out, const char *title, const tactic_tensors *tensors)
{
    buffer_printf(out, " | %s: (", title);
    for (size_t i = 0; i < tensors->count; i++) {
        const tactic_tensor *tensor = &tensors->items[i];
        buffer_printf(out, "%sTensorInfo(%s%s%s", i ? ", " : "",
                      tensor->format ? tensor->format : "", tensor->format ? ", " : "",
                      tensor->dtype);
        if (tensor->has_strides) {
            buffer_puts(out, ", (");
            add_strides(out, tensor);
            buffer_puts(out, tensor->strides.count == 1 ? ",)" : ")");
        }
        if (tensor->components)
            buffer_printf(out, ", %" PRId64 ", %" PRId64, tensor->vectorized_dim,
                          tensor->components);
        buffer_puts(out, ")");
    }
    buffer_puts(out, tensors->count == 1 ? ",)" : ")");
}

void tactic_describe(buffer *out, const tactic_entry *entry)
{
    buffer_printf(out, "(Implementation: %" PRId64 ", Tactic: %" PRId64 ")", entry->implementation,
                  entry->tactic);
    describe_tensors(out, "Inputs", &entry->inputs);
    describe_tensors(out, "Outputs", &entry->outputs);
    if (entry->name)
        buffer_printf(out, " | %s", entry->name);
}
