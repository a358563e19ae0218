/* What a stored measurement is known by. Whatever could change its figures is in the key. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/parallel.h"
#include "compare/criteria.h"
#include "runner/host.h"
#include "runner/locate.h"
#include "tune/search.h"

static void digest_real(digest *hash, double number)
{
    digest_take(hash, (span){(const uint8_t *)&number, sizeof number});
}

/* A program is told by its size and time, since reading hundreds of megabytes would be slow. Its
 * time differs from one machine to the next. */
static void digest_program(digest *hash, const char *path, bool with_time)
{
    struct stat facts = {0};
    if (path)
        stat(path, &facts);
    digest_add_number(hash, (uint64_t)facts.st_size);
    digest_add_number(hash, with_time ? (uint64_t)facts.st_mtime : 0);
}

/* One that is missing is part of the key too. */
static plumb_error *digest_runtimes(arena *pool, digest *hash, bool with_time)
{
    name_list modules = {0}, devices = {0};
    const char *path, *library;
    TRY(worker_locate(pool, &path));
    digest_program(hash, path, with_time);
    TRY(modules_list(pool, &modules));
    TRY(devices_list(pool, &devices));
    for (size_t i = 0; i < modules.count; i++) {
        plumb_module module;
        TRY(module_locate(pool, modules.items[i], &path));
        plumb_error *err = module_load(path, &module);
        err = err ? err : library_locate(pool, &module, NULL, &library);
        digest_program(hash, path, with_time);
        digest_program(hash, err ? NULL : library, with_time);
        if (error_is_out_of_memory(err))
            return err;
        plumb_error_free(err);
    }
    for (size_t i = 0; i < devices.count; i++) {
        TRY(device_locate(pool, devices.items[i], &path));
        digest_program(hash, path, with_time);
    }
    return NULL;
}

/* Without `is_local` it leaves out what like machines may differ in. */
static plumb_error *digest_software(arena *pool, digest *hash, bool is_local)
{
    static const struct {
        const char *name;
        bool is_local;
    } variables[] = {{"PLUMB_SIMD"},         {"CUDA_VISIBLE_DEVICES", true},
                     {"GOMP_SPINCOUNT"},     {"OMP_WAIT_POLICY"},
                     {"ONEDNN_MAX_CPU_ISA"}, {"LD_LIBRARY_PATH", true}};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = is_local || !variables[i].is_local ? getenv(variables[i].name) : NULL;
        digest_add_text(hash, value ? value : "-");
    }
    return digest_runtimes(pool, hash, is_local);
}

static plumb_error *describe_in(arena *pool, plumb_machine *out)
{
    const char *description, *software;
    digest hash = {0};
    digest_add_text(&hash, PLUMB_VERSION);
    TRY(machine_describe(pool, &description));
    TRY(digest_software(pool, &hash, false));
    if (!(software = digest_text(pool, &hash)))
        return error_no_memory();
    snprintf(out->description, sizeof out->description, "%s", description);
    snprintf(out->software, sizeof out->software, "%s", software);
    out->cores = parallel_cores();
    return NULL;
}

plumb_error *plumb_machine_describe(plumb_machine *out)
{
    arena pool = {0};
    *out = (plumb_machine){0};
    plumb_error *err = describe_in(&pool, out);
    arena_free(&pool);
    return err;
}

plumb_error *keys_of_machine(search *s)
{
    digest hash = {0};
    digest_add_text(&hash, PLUMB_VERSION);
    digest_add_text(&hash, s->study->machine);
    if (s->workers)
        digest_add_text(&hash, s->workers->machine->software);
    else
        TRY(digest_software(&s->pool, &hash, true));
    s->key =
        (store_key){digest_text(&s->pool, &s->set->contents), NULL, digest_text(&s->pool, &hash)};
    return s->key.model && s->key.machine ? NULL : error_no_memory();
}

plumb_error *digest_tensors(digest *hash, const tensors_list *all)
{
    for (size_t i = 0; i < all->count; i++) {
        for (size_t k = 0; k < all->items[i]->names.count; k++) {
            const plumb_tensor *value = all->items[i]->values.items[k];
            const plumb_string *data;
            TRY(plumb_tensor_data(value, (const void **)&data));
            digest_add_text(hash, all->items[i]->names.items[k]);
            digest_add_number(hash, value->dtype);
            digest_take(hash, (span){(const uint8_t *)value->dims,
                                     (size_t)value->rank * sizeof *value->dims});
            for (size_t n = 0; value->dtype == PLUMB_STRING && n < value->count; n++) {
                digest_add_number(hash, data[n].size);
                digest_take(hash, (span){(const uint8_t *)data[n].data, data[n].size});
            }
            digest_take(hash, (span){(const uint8_t *)data,
                                     value->dtype == PLUMB_STRING ? 0 : value->size});
        }
    }
    return NULL;
}

void digest_criteria(digest *hash, const plumb_criteria *criteria)
{
    plumb_names outputs = criteria ? criteria_outputs(criteria) : (plumb_names){0};
    for (size_t i = 0; criteria && i <= outputs.count; i++) {
        const char *name = i < outputs.count ? outputs.items[i] : NULL;
        match_rules rules = criteria_rules(criteria, name);
        digest_add_text(hash, name);
        digest_add_number(hash, rules.given);
        digest_take(hash, (span){(const uint8_t *)rules.value, sizeof rules.value});
    }
}

plumb_error *keys_of_requests(search *s)
{
    digest *hash = &s->request_digest;
    digest_add_number(hash, s->params->grpc);
    for (size_t i = 0; i < s->params->gpus.count; i++)
        digest_add_text(hash, s->params->gpus.items[i]);
    for (const endpoint_plan *ep = s->endpoints; ep < s->endpoints + s->endpoint_count; ep++) {
        const plumb_request_options *r = &ep->settings.requests;
        const uint64_t facts[] = {ep->kind,
                                  r->json_inputs,
                                  r->json_outputs,
                                  r->shared_memory,
                                  ep->settings.options.streaming,
                                  ep->settings.inputs.seed,
                                  ep->samples.outputs.count};
        digest_add_text(hash, ep->endpoint->name);
        digest_take(hash, (span){(const uint8_t *)facts, sizeof facts});
        digest_criteria(hash, r->criteria);
        TRY(digest_tensors(hash, &ep->samples.inputs));
    }
    return NULL;
}

/* Any value of a key may name a file, such as a runtime's library. */
plumb_error *digest_runner(arena *pool, digest *hash, const char *spec)
{
    runner_spec parsed = {0};
    digest_add_text(hash, spec ? spec : "");
    TRY(spec ? spec_parse(pool, spec, &parsed) : NULL);
    for (size_t i = 0; i < parsed.options.count; i++)
        if (!strstr(parsed.options.items[i].key, "timing_cache"))
            digest_program(hash, parsed.options.items[i].value, true);
    return NULL;
}

static void digest_tree(digest *hash, const json *tree)
{
    digest_add_text(hash, tree->key);
    digest_add_number(hash, tree->type);
    digest_real(hash, (double)tree->number);
    digest_take(hash, tree->text);
    for (const json *item = tree->first; item; item = item->next)
        digest_tree(hash, item);
    digest_add_number(hash, tree->count);
}

plumb_error *key_of_trial(search *s, const setting *at, const double *levels,
                          const plumb_point_options *o, store_key *out)
{
    const double terms[] = {
        o->least_s,    (double)o->least_requests, (double)o->max_trials,      o->stability,
        o->percentile, (double)o->request_count,  (double)o->warm_up_requests};
    digest hash = s->request_digest;
    digest_take(&hash, (span){(const uint8_t *)terms, sizeof terms});
    for (size_t i = 0; i < s->stage_count; i++) {
        const stage_choice *choice = at->choices[i];
        const plumb_stage_config *c = &choice->config;
        const int facts[] = {c->threads, c->instances,    c->max_batch_size, c->max_queue_delay_us,
                             c->on_gpu,  choice->is_usual};
        digest_take(&hash, (span){(const uint8_t *)facts, sizeof facts});
        TRY(digest_runner(&s->pool, &hash, c->runner));
        digest_tree(&hash, choice->variant ? choice->variant : &(json){JSON_NULL});
    }
    for (size_t i = 0; i < s->endpoint_count; i++) {
        digest_real(&hash, levels[i]);
        digest_add_number(&hash, endpoint_rows(&s->endpoints[i], at));
    }
    *out = s->key;
    return (out->settings = digest_text(&s->pool, &hash)) ? NULL : error_no_memory();
}
