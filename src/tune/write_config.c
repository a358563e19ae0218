/* Putting settings into a config.pbtxt. It is the parsed text that is edited, since that has the
 * fields which the server does not read too. */
#include <stdlib.h>

#include "base/path.h"
#include "format/protobuf_text.h"
#include "tune/source.h"

static bool same_key(const json *entry, const json *key)
{
    const json *own = tree_member(entry, "key");
    int64_t number;
    if (own && json_to_integer(key, &number))
        return own->type == JSON_NUMBER ? own->number == key->number
                                        : strtoll((const char *)own->text.data, NULL, 0) == number;
    return own && own->text.size == key->text.size &&
           memcmp(own->text.data, key->text.data, key->text.size) == 0;
}

/* Takes the entry with that key out of a map, and puts in `entry` unless it is NULL. */
static plumb_error *put_entry(arena *pool, json *tree, const char *map, const json *key,
                              json *entry)
{
    tree_list all, kept = {0};
    TRY(tree_items(pool, tree, map, &all));
    for (size_t i = 0; i < all.count; i++)
        TRY(same_key(all.items[i], key) ? NULL : LIST_ADD(pool, &kept, all.items[i]));
    TRY(entry ? LIST_ADD(pool, &kept, entry) : NULL);
    return tree_put_items(pool, tree, map, kept);
}

/* A NULL value removes it. */
static plumb_error *put_parameter(arena *pool, json *tree, const char *name, const char *value)
{
    json key = tree_string(name), entry = {JSON_OBJECT}, *inner;
    TRY(tree_append(pool, &entry, "key", key, NULL));
    TRY(tree_append(pool, &entry, "value", (json){JSON_OBJECT}, &inner));
    TRY(tree_append(pool, inner, "string_value", tree_string(value ? value : ""), NULL));
    return put_entry(pool, tree, "parameters", &key, value ? &entry : NULL);
}

/* Messages and maps are merged, and lists replaced. */
plumb_error *config_merge(arena *pool, json *tree, const json *variant)
{
    for (const json *given = variant->first; given; given = given->next) {
        json *old = tree_member(tree, given->key), *copy;
        TRY(tree_copy(pool, given, &copy));
        if (old && old->type == JSON_OBJECT && given->type == JSON_OBJECT) {
            TRY(config_merge(pool, old, given));
        } else if (given->type == JSON_ARRAY && tree_member(given->first, "key")) {
            for (json *entry = copy->first; entry; entry = entry->next) {
                const json *key = tree_member(entry, "key");
                if (json_is_text(key, "intra_op_thread_count"))
                    TRY(put_parameter(pool, tree, "threads", NULL));
                TRY(key ? put_entry(pool, tree, given->key, key, entry) : NULL);
            }
        } else {
            TRY(tree_put(pool, tree, given->key, *copy, NULL));
        }
    }
    return NULL;
}

plumb_error *config_fit_batch(arena *pool, json *tree, const model_config *read, int64_t most)
{
    json *batching = tree_member(tree, "dynamic_batching");
    tree_list items, kept = {0};
    most = MAX(most, 1);
    TRY(tree_items(pool, batching, "preferred_batch_size", &items));
    for (size_t i = 0; i < items.count; i++)
        if (read->dynamic_batching->preferred_batch_size.items[i] <= most)
            TRY(LIST_ADD(pool, &kept, items.items[i]));
    TRY(items.count ? tree_put_items(pool, batching, "preferred_batch_size", kept) : NULL);
    TRY(tree_items(pool, tree, "model_warmup", &items));
    for (size_t i = 0; i < items.count; i++)
        if (read->model_warmup.items[i]->batch_size > most)
            TRY(tree_put(pool, items.items[i], "batch_size", tree_integer(most), NULL));
    return NULL;
}

/* With `whole` the dims have the batch's axis too. */
static plumb_error *spell_port(arena *pool, const config_port *p, bool whole, json *out)
{
    json dims = {JSON_ARRAY};
    if (p->data_type)
        TRY(tree_put(pool, out, "data_type", tree_word(config_type_names[p->data_type]), NULL));
    TRY(whole ? tree_append(pool, &dims, NULL, tree_integer(-1), NULL) : NULL);
    for (size_t i = 0; i < p->dims.count; i++)
        TRY(tree_append(pool, &dims, NULL, tree_integer(p->dims.items[i]), NULL));
    return p->any_rank || !dims.count ? NULL : tree_put(pool, out, "dims", dims, NULL);
}

/* The server adds those that the text leaves out behind the others. */
static plumb_error *spell_ports(arena *pool, json *tree, const char *field, const port_list *ports,
                                bool whole)
{
    tree_list items;
    json *added;
    TRY(tree_items(pool, tree, field, &items));
    TRY(ARENA_NEW(pool, added, ports->count));
    for (size_t i = 0; i < ports->count; i++) {
        if (i == items.count) {
            added[i].type = JSON_OBJECT;
            TRY(tree_append(pool, &added[i], "name", tree_string(ports->items[i]->name), NULL));
            TRY(LIST_ADD(pool, &items, &added[i]));
        }
        TRY(spell_port(pool, ports->items[i], whole, items.items[i]));
    }
    return tree_put_items(pool, tree, field, items);
}

bool sample_has_rows(const plumb_tensors *sample)
{
    bool has = false;
    for (size_t i = 0; sample && i < sample->values.count; i++)
        has |= sample->values.items[i]->rank && sample->values.items[i]->dims[0] != 1;
    return has;
}

static plumb_error *put_batching(arena *pool, json *tree, const stage *s,
                                 const served_version *base, const plumb_stage_config *chosen,
                                 const plumb_tensors *sample)
{
    const model_config *c = base->config;
    int64_t most = chosen->max_batch_size;
    if (most > 1 && !c->max_batch_size)
        return error_invalid("it has no axis for a batch, so its max_batch_size cannot be %d",
                             chosen->max_batch_size);
    /* An open first axis that was only taken for a batch must go on taking any size. */
    bool whole = c->max_batch_size && base->derived && most == 1 && !c->model_warmup.count &&
                 (!s->may_batch || sample_has_rows(sample));
    most = c->max_batch_size && !whole ? most : 0;
    TRY(config_fit_batch(pool, tree, c, most));
    TRY(tree_put(pool, tree, "max_batch_size", tree_integer(most), NULL));
    TRY(spell_ports(pool, tree, "input", &c->input, whole));
    TRY(spell_ports(pool, tree, "output", &c->output, whole));
    json *batching = tree_member(tree, "dynamic_batching");
    if (!batching && most > 1)
        TRY(tree_append(pool, tree, "dynamic_batching", (json){JSON_OBJECT}, &batching));
    return batching ? tree_put(pool, batching, "max_queue_delay_microseconds",
                               tree_integer(chosen->max_queue_delay_us), NULL)
                    : NULL;
}

/* The one that the runner names, or those that it had, or else the first. */
static plumb_error *choose_gpus(arena *pool, const model_config *c, const runner_spec *spec,
                                int_list *out)
{
    const char *named = spec_get(spec, "gpu");
    int64_t first = 0;
    named = named ? named : spec_get(spec, "provider.device_id");
    TRY(setting_to_integer("gpu", named, 0, INT32_MAX, &first));
    for (size_t i = 0; !named && i < c->instance_group.count; i++) {
        const int_list *gpus = &c->instance_group.items[i]->gpus;
        for (size_t k = 0; k < gpus->count; k++) {
            size_t at = 0;
            while (at < out->count && out->items[at] != gpus->items[k])
                at++;
            TRY(at < out->count ? NULL : LIST_ADD(pool, out, gpus->items[k]));
        }
    }
    return out->count ? NULL : LIST_ADD(pool, out, first);
}

/* A group's count is for each of its GPUs, so each GPU gets a group, made of the user's first. */
static plumb_error *put_instances(arena *pool, json *tree, const model_config *c,
                                  const plumb_stage_config *chosen, const runner_spec *spec)
{
    tree_list given, groups = {0};
    int_list gpus = {0};
    TRY(tree_items(pool, tree, "instance_group", &given));
    TRY(chosen->on_gpu ? choose_gpus(pool, c, spec, &gpus) : NULL);
    int count = MIN(MAX((int)gpus.count, 1), chosen->instances);
    for (int i = 0; i < count; i++) {
        json *group, *list;
        TRY(tree_copy(pool, given.count ? given.items[0] : &(json){JSON_OBJECT}, &group));
        if (i)
            tree_remove(group, "name");
        tree_remove(group, "gpus");
        TRY(tree_put(pool, group, "count",
                     tree_integer(chosen->instances / count + (i < chosen->instances % count)),
                     NULL));
        TRY(tree_put(pool, group, "kind", tree_word(gpus.count ? "KIND_GPU" : "KIND_CPU"), NULL));
        if (gpus.count) {
            TRY(tree_append(pool, group, "gpus", (json){JSON_ARRAY}, &list));
            TRY(tree_append(pool, list, NULL, tree_integer(gpus.items[i]), NULL));
        }
        TRY(LIST_ADD(pool, &groups, group));
    }
    return tree_put_items(pool, tree, "instance_group", groups);
}

static plumb_error *name_triton_backend(arena *pool, json *tree, const model_config *c)
{
    TRY(tree_put(pool, tree, "platform", tree_string("onnxruntime_onnx"), NULL));
    if (tree_member(tree, "backend"))
        TRY(tree_put(pool, tree, "backend", tree_string("onnxruntime"), NULL));
    /* Under another backend it named a file that Plumb passed over. */
    if (tree_member(tree, "default_model_filename"))
        TRY(tree_put(pool, tree, "default_model_filename", tree_string(c->default_model_filename),
                     NULL));
    return NULL;
}

static plumb_error *put_runner(arena *pool, json *tree, runner_spec *spec, bool builds,
                               const deployment *how)
{
    static const char *const keys[] = {"load_timing_cache", "save_timing_cache"};
    /* What is handed over only reads it, and so starts where that is missing or cannot be written.
     */
    for (size_t i = 0; builds && how->timing_cache && i < (how->is_trial ? COUNT_OF(keys) : 1);
         i++) {
        plumb_option option = {keys[i]};
        spec_take(spec, keys[i]);
        TRY(path_absolute(pool, how->timing_cache, &option.value));
        TRY(LIST_ADD(pool, &spec->options, option));
    }
    const char *text = spec_text(pool, spec);
    return text ? put_parameter(pool, tree, "runner", text) : error_no_memory();
}

/* Triton's own name for it, where Triton would run the same. */
static plumb_error *put_threads(arena *pool, json *tree, int count, bool is_onnxrt)
{
    const char *text = arena_printf(pool, "%d", count);
    TRY(text ? put_parameter(pool, tree, "threads", is_onnxrt ? NULL : text) : error_no_memory());
    return put_parameter(pool, tree, "intra_op_thread_count", is_onnxrt ? text : NULL);
}

plumb_error *config_for_choice(arena *pool, const stage *s, const stage_choice *choice,
                               const deployment *how, const plumb_tensors *sample, json **out)
{
    plumb_stage_config base, chosen;
    served_version *served;
    runner_spec spec;
    bool builds;
    TRY(graph_vary(pool, s, choice->variant, out, &served, &base));
    TRY(choice_complete(s, choice, &base, &chosen));
    const model_config *c = served->config;
    bool same_runner = !chosen.runner || strcmp(chosen.runner, base.runner) == 0;
    /* Several groups, as on the CPU and a GPU, say more than a choice can. */
    bool keeps_groups = c->instance_group.count > 1 && same_runner &&
                        chosen.instances == base.instances && chosen.on_gpu == base.on_gpu;
    bool moves = !chosen.runner && chosen.on_gpu != base.on_gpu;
    TRY(spec_for_deployment(pool, chosen.runner ? chosen.runner : base.runner, how, &spec,
                            &builds));
    bool is_onnxrt = strcmp(spec.name, "onnxrt") == 0 && !s->graph->engine && !moves;
    TRY(is_onnxrt ? name_triton_backend(pool, *out, c) : NULL);
    TRY(put_batching(pool, *out, s, served, &chosen, sample));
    TRY(keeps_groups ? NULL : put_instances(pool, *out, c, &chosen, &spec));
    if (config_parameter(c, "runner") || !(keeps_groups || moves))
        TRY(put_runner(pool, *out, &spec, builds, how));
    TRY(put_threads(pool, *out, chosen.threads, is_onnxrt));
    return how->is_trial ? put_parameter(pool, *out, "check_batch", "0") : NULL;
}
