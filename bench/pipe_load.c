/* Usage: pipe_load ENGINE INPUTS MEMORY INSTANCES BATCHES
 * Serves an engine of one input and one output, and answers as engine_loop.c does. A run is that
 * many batches. Each row of INPUTS is a request with its own buffer in the device's MEMORY. Two
 * threads for each instance send them all in each call, so that every batch is full. */
#include <pthread.h>
#include <string.h>

#include "looping.h"

enum { MOST_ROWS = 256, MOST_THREADS = 16 };

typedef struct {
    plumb_pipe *pipe;
    plumb_tensor *samples[MOST_ROWS];
    size_t rows;
    long calls;
    const char *expected; /* The bare engine's output, while the answers are being checked. */
    size_t row_size;
} load;

static size_t size_of(const plumb_tensor *on_gpu)
{
    return plumb_device_buffer_view(plumb_tensor_device_buffer(on_gpu)).size;
}

static void split_rows(const plumb_tensor *batch, const char *memory, load *out)
{
    int rank = plumb_tensor_rank(batch);
    const int64_t *dims = plumb_tensor_dims(batch);
    const char *next;
    check(plumb_tensor_data(batch, (const void **)&next));
    if (rank < 1 || dims[0] < 1 || dims[0] > MOST_ROWS)
        check(plumb_error_new(PLUMB_INVALID, "the input must have 1 to %d rows", MOST_ROWS));
    out->rows = (size_t)dims[0];
    for (size_t i = 0; i < out->rows; next += size_of(out->samples[i++])) {
        plumb_tensor *row;
        check(plumb_tensor_new(plumb_tensor_dtype(batch), rank - 1, dims + 1, next, &row));
        out->samples[i] = on_device(memory, row);
        plumb_tensor_free(row);
    }
}

static plumb_tensors *run_bare(const char *path, const plumb_tensors *inputs)
{
    plumb_execution *execution;
    plumb_tensors *outputs;
    plumb_engine *engine;
    check(plumb_engine_load(
        path, &(plumb_engine_options){sizeof(plumb_engine_options), .device_outputs = true},
        &engine));
    check(plumb_execution_new(engine, &execution));
    check(plumb_execution_run(execution, inputs, &outputs));
    plumb_execution_free(execution);
    plumb_engine_free(engine);
    return outputs;
}

static void check_answer(const load *l, size_t row, const plumb_request *request)
{
    const plumb_tensor *result = plumb_value_tensor(plumb_request_get(request, "result"));
    const void *found;
    check(plumb_tensor_data(result, &found));
    if (size_of(result) != l->row_size ||
        memcmp(found, l->expected + row * l->row_size, l->row_size) != 0)
        check(plumb_error_new(PLUMB_RUNTIME, "row %zu differs from the bare engine's", row));
}

static void *call_often(void *argument)
{
    const load *l = argument;
    plumb_request *requests[MOST_ROWS];
    size_t rows = l->rows;
    for (long call = 0; call < l->calls; call++) {
        for (size_t i = 0; i < rows; i++) {
            check(plumb_request_new(&requests[i]));
            check(plumb_request_set(requests[i], "data", plumb_value_of_tensor(l->samples[i])));
        }
        check(plumb_pipe_call(l->pipe, requests, rows));
        for (size_t i = 0; i < rows; i++) {
            if (l->expected)
                check_answer(l, i, requests[i]);
            plumb_request_free(requests[i]);
        }
    }
    return NULL;
}

static double run(load *l, long threads)
{
    pthread_t callers[MOST_THREADS];
    plumb_node_stats stats = {sizeof stats};
    double start = now();
    for (long i = 0; i < threads; i++)
        if (pthread_create(&callers[i], NULL, call_often, l))
            check(plumb_error_new(PLUMB_NO_MEMORY, "a thread cannot be started"));
    for (long i = 0; i < threads; i++)
        pthread_join(callers[i], NULL);
    double seconds = now() - start;
    check(plumb_pipe_stats(l->pipe, 0, &stats));
    if (stats.requests != stats.batches * l->rows)
        check(plumb_error_new(PLUMB_RUNTIME, "some batches had other than %zu rows", l->rows));
    return seconds;
}

int main(int argc, char **argv)
{
    long threads = argc == 6 ? 2 * strtol(argv[4], NULL, 10) : 0;
    plumb_data *data;
    char line[32];
    if (threads < 1 || threads > MOST_THREADS || strtol(argv[5], NULL, 10) % threads)
        return 2;
    const plumb_pipe_setting settings[] = {
        {NULL, "model", argv[1]}, {NULL, "instance_num", argv[4]}, {NULL, "load_inputs", argv[2]}};
    load l = {.calls = strtol(argv[5], NULL, 10) / threads};
    check(plumb_data_load(argv[2], PLUMB_DATA_INPUTS, &data));
    const plumb_tensors *inputs = plumb_data_iteration(data, 0, 0);
    split_rows(plumb_tensors_at(inputs, 0), argv[3], &l);
    check(plumb_pipe_open(&(plumb_pipe_options){sizeof(plumb_pipe_options), settings, 3}, &l.pipe));

    plumb_tensors *bare = run_bare(argv[1], inputs);
    check(plumb_tensor_data(plumb_tensors_at(bare, 0), (const void **)&l.expected));
    l.row_size = size_of(plumb_tensors_at(bare, 0)) / l.rows;
    run(&l, threads);
    l.expected = NULL;
    plumb_tensors_free(bare);

    while (fgets(line, sizeof line, stdin)) {
        for (long runs = strtol(line, NULL, 10); runs > 0; runs--)
            printf("%.7f ", run(&l, threads));
        puts("");
        fflush(stdout);
    }
    plumb_pipe_free(l.pipe);
    for (size_t i = 0; i < l.rows; i++)
        plumb_tensor_free(l.samples[i]);
    plumb_data_free(data);
    return 0;
}
