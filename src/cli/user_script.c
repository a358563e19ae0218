/* Users' Python. The other side is user_script.py. */
#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "base/process.h"
#include "cli/run.h"
#include "graph/model.h"

static const char driver[] = {
#include "user_script.inc"
    0};

typedef struct {
    const char *path, *folder;
    process child;
} script;

static void release_script(void *object)
{
    process_free(&((script *)object)->child);
}

static plumb_error *start(arena *pool, const char *task, const char *name, const char *function,
                          script **out)
{
    const char *python = getenv("PLUMB_PYTHON"), *colon = strrchr(name, ':');
    script *started;
    TRY(ARENA_NEW(pool, started, 1));
    *out = started;
    started->path = name;
    if (colon && access(name, F_OK) != 0) {
        function = colon + 1;
        if (!(started->path = arena_text(pool, name, (size_t)(colon - name))))
            return error_no_memory();
    }
    if (access(started->path, R_OK) != 0)
        return error_errno("cannot open the script %s", started->path);
    TRY(scratch_new(pool, &started->folder));
    TRY(arena_own(pool, release_script, started));
    const char *argv[] = {python && *python ? python : "python3",
                          "-c",
                          driver,
                          task,
                          started->path,
                          function,
                          started->folder,
                          NULL};
    return plumb_error_wrap(process_start(argv, false, NULL, &started->child),
                            "running %s (PLUMB_PYTHON names the interpreter)", started->path);
}

static plumb_error *script_failed(script *failed)
{
    buffer text = {0};
    process_wait(&failed->child);
    buffer_printf(&text, "the script %s failed (", failed->path);
    process_describe_end(&failed->child, &text);
    buffer_puts(
        &text,
        "); see what it printed above. It needs NumPy, and PLUMB_PYTHON names the interpreter");
    return buffer_to_error(&text, PLUMB_RUNTIME);
}

plumb_error *script_load_inputs(arena *pool, const char *name, const char *function,
                                plumb_data **out)
{
    script *loader = NULL;
    TRY(start(pool, "load", name, function, &loader));
    if (!process_wait(&loader->child))
        return script_failed(loader);
    return plumb_error_wrap(data_load_in(pool, loader->folder, PLUMB_DATA_INPUTS, out),
                            "the data from %s", loader->path);
}

static plumb_error *hand_over(arena *pool, const script *judge, const char *name,
                              const plumb_tensors *tensors)
{
    const char *path = arena_printf(pool, "%s/%s.npz", judge->folder, name);
    plumb_data *data;
    TRY(data_new_in(pool, PLUMB_DATA_RESULTS, &data));
    TRY(plumb_data_add_iteration(data, tensors));
    return path ? plumb_data_save(data, path) : error_no_memory();
}

static plumb_error *ask_script(arena *pool, script *judge, const plumb_tensors *a,
                               const plumb_tensors *b, plumb_verdicts *out)
{
    const char *path = arena_printf(pool, "%s/verdicts.npz", judge->folder);
    plumb_data *data = NULL;
    char signal = 'c';
    TRY(hand_over(pool, judge, "a", a));
    TRY(hand_over(pool, judge, "b", b));
    if (!channel_send(judge->child.channel, &signal, 1, -1) ||
        !channel_receive(judge->child.channel, &signal, 1, NULL))
        return script_failed(judge);
    TRY(path ? data_load_in(pool, path, PLUMB_DATA_ANY, &data) : error_no_memory());
    const plumb_tensors *verdicts = plumb_data_iteration(data, 0, 0);
    for (size_t i = 0; i < verdicts->names.count; i++) {
        const void *passed;
        TRY(plumb_tensor_data(verdicts->values.items[i], &passed));
        TRY(plumb_verdicts_add(out, verdicts->names.items[i], *(const uint8_t *)passed));
    }
    return NULL;
}

static plumb_error *compare_in_script(void *context, const plumb_tensors *a, const plumb_tensors *b,
                                      plumb_verdicts *out)
{
    arena pool = {0};
    plumb_error *err = ask_script(&pool, context, a, b, out);
    arena_free(&pool);
    return err;
}

plumb_error *script_start_comparing(arena *pool, const char *name, plumb_judge_options *options)
{
    script *judge = NULL;
    TRY(start(pool, "compare", name, "compare_outputs", &judge));
    options->compare = compare_in_script;
    options->context = judge;
    return NULL;
}
