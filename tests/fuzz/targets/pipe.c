/* A pipe's configuration and its backend expressions. What opens is sent a request. */
#include "pipe/pipe.h"
#include "pipe/expression.h"
#include "served.h"

enum { MOST_INSTANCES = 12 };

/* A configuration may ask for any delay. */
static bool gives_up(void *asked)
{
    return ++*(int *)asked > 1;
}

static void call(plumb_pipe *pipe, int rank, const int64_t *dims)
{
    static const uint8_t pixels[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    plumb_request *request;
    plumb_tensor *tensor;
    MUST(plumb_tensor_new(PLUMB_UINT8, rank, dims, pixels, &tensor));
    MUST(plumb_request_new(&request));
    MUST(plumb_request_set(request, "data", plumb_value_of_tensor(tensor)));
    MUST(plumb_request_set(request, "color", plumb_value_of_text("bgr")));
    if (!fuzz_went_well(plumb_pipe_call_unless(pipe, &request, 1, gives_up, &(int){0})))
        EXPECT(!plumb_request_get(request, "result"));
    plumb_request_free(request);
    plumb_tensor_free(tensor);
}

static plumb_error *open_pipe(const plumb_pipe_options *options)
{
    plumb_pipe planned = {0}, *pipe;
    group_list groups;
    size_t instances = 0;
    repository_make();
    plumb_error *err = pipe_plan(&planned, options, &groups);
    for (size_t i = 0; !err && i < groups.count; i++)
        instances += groups.items[i].count;
    arena_free(&planned.pool);
    if (err || instances > MOST_INSTANCES)
        return err;
    TRY(plumb_pipe_open(options, &pipe));
    call(pipe, 3, (int64_t[]){2, 2, 3});
    call(pipe, 1, (int64_t[]){3});
    plumb_pipe_free(pipe);
    return NULL;
}

static plumb_error *read_file(arena *pool, span input)
{
    return open_pipe(
        &(plumb_pipe_options){sizeof(plumb_pipe_options), .file = fuzz_save("pipe.yaml", input)});
}

/* Lines of NODE KEY VALUE, as Python hands a dictionary over. */
static plumb_error *read_settings(arena *pool, span input)
{
    LIST(plumb_pipe_setting) settings = {0};
    while (input.size) {
        span line = fuzz_take(&input, "\n");
        const char *node = fuzz_text(pool, fuzz_take(&line, " ")),
                   *key = fuzz_text(pool, fuzz_take(&line, " "));
        MUST(LIST_ADD(
            pool, &settings,
            (plumb_pipe_setting){*node ? node : NULL, *key ? key : NULL, fuzz_text(pool, line)}));
    }
    return open_pipe(
        &(plumb_pipe_options){sizeof(plumb_pipe_options), settings.items, settings.count});
}

static void check_term(const term *t)
{
    EXPECT(*t->name);
    for (size_t i = 0; i < t->parts.count; i++)
        check_term(t->parts.items[i]);
}

/* An expression, and on a second line the value of S::backend. */
static plumb_error *read_expression(arena *pool, span input)
{
    const char *text = fuzz_text(pool, fuzz_take(&input, "\n"));
    option_list options = {0};
    name_map used = {0};
    term *parsed;
    if (input.size)
        MUST(options_set(pool, &options, "S::backend", fuzz_text(pool, input)));
    TRY(expression_parse(pool, text, &options, &used, &parsed));
    check_term(parsed);
    return NULL;
}

const fuzz_form pipe_forms[] = {
    {"file", read_file}, {"settings", read_settings}, {"expression", read_expression}, {0}};
