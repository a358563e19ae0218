/* Threads that share a pipe, with a stage of their own in front of the model.
 *
 *     pipe examples/digits.onnx
 */
#include <plumb/plumb.h>
#include <pthread.h>
#include <stdio.h>

enum { SIDE = 8, THREADS = 4 };

/* Turns text such as "..##...." into pixels. */
static plumb_error *draw(void *context, plumb_request *const *requests, size_t count)
{
    (void)context;
    for (size_t i = 0; i < count; i++) {
        plumb_string text = plumb_value_bytes(plumb_request_get(requests[i], "data"));
        float pixels[SIDE * SIDE];
        plumb_tensor *image;
        if (text.size != sizeof pixels / sizeof *pixels)
            return plumb_error_new(PLUMB_INVALID, "a picture has 64 characters");
        for (size_t k = 0; k < text.size; k++)
            pixels[k] = text.data[k] == '#' ? 1 : 0;
        PLUMB_TRY(plumb_tensor_new(PLUMB_FLOAT32, 3, (int64_t[]){1, SIDE, SIDE}, pixels, &image));
        plumb_request_fail(requests[i],
                           plumb_request_set(requests[i], "result", plumb_value_of_tensor(image)));
        plumb_tensor_free(image);
    }
    return NULL;
}

static plumb_error *classify(plumb_pipe *pipe, plumb_request *request)
{
    const char *zero = "...##..."
                       "..####.."
                       "..#..##."
                       "..#...#."
                       "..#...#."
                       "..#..##."
                       "..####.."
                       "...##...";
    PLUMB_TRY(plumb_request_set(request, "data", plumb_value_of_text(zero)));
    PLUMB_TRY(plumb_pipe_call(pipe, &request, 1));
    const plumb_value *best = plumb_request_get(request, "result");
    printf("That is a %d\n", (int)plumb_value_integer(plumb_value_at(best, 1)));
    return NULL;
}

static void *caller(void *pipe)
{
    plumb_request *request;
    plumb_error *err = plumb_request_new(&request);
    err = err ? err : classify(pipe, request);
    plumb_request_free(request);
    return err;
}

static int report(plumb_error *err)
{
    if (err)
        fprintf(stderr, "%s\n", plumb_error_message(err));
    plumb_error_free(err);
    return err ? 2 : 0;
}

int main(int argc, char **argv)
{
    const plumb_stage stage = {.size = sizeof stage, .name = "Draw", .run = draw};
    const plumb_pipe_setting settings[] = {
        {.key = "backend", .value = "S[Draw, Model]"},
        {.key = "model", .value = argc > 1 ? argv[1] : "digits.onnx"},
        {.key = "max", .value = "4"},
        {.key = "postprocessor", .value = "SoftmaxMax"},
    };
    plumb_pipe_options options = {
        .size = sizeof options,
        .settings = settings,
        .setting_count = sizeof settings / sizeof *settings,
        .stages = (const plumb_stage *[]){&stage},
        .stage_count = 1,
    };
    pthread_t threads[THREADS];
    plumb_pipe *pipe;
    int status = report(plumb_pipe_open(&options, &pipe)), started = 0;
    while (!status && started < THREADS && !pthread_create(&threads[started], NULL, caller, pipe))
        started++;
    for (void *err; started-- > 0; status |= report(err))
        pthread_join(threads[started], &err);
    plumb_pipe_free(pipe);
    return status;
}
