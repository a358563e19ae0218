/* Usage: engine_loop ENGINE INPUTS [MEMORY]
 * For each number on the standard input, runs the engine that often and prints each run's seconds.
 * With a device's MEMORY, the inputs are there beforehand and the outputs stay there. */
#include "looping.h"

static plumb_tensors *load_inputs(const char *path, const char *memory)
{
    plumb_tensors *inputs;
    plumb_data *data;
    check(plumb_data_load(path, PLUMB_DATA_INPUTS, &data));
    check(plumb_tensors_new(&inputs));
    const plumb_tensors *first = plumb_data_iteration(data, 0, 0);
    for (size_t i = 0; i < plumb_tensors_count(first); i++) {
        const plumb_tensor *given = plumb_tensors_at(first, i);
        plumb_tensor *tensor = memory ? on_device(memory, given) : plumb_tensor_retain(given);
        check(plumb_tensors_set(inputs, plumb_tensors_name(first, i), tensor));
        plumb_tensor_free(tensor);
    }
    plumb_data_free(data);
    return inputs;
}

int main(int argc, char **argv)
{
    plumb_execution *execution;
    plumb_engine *engine;
    char line[32];
    if (argc != 3 && argc != 4)
        return 2;
    check(plumb_engine_load(
        argv[1], &(plumb_engine_options){sizeof(plumb_engine_options), .device_outputs = argc == 4},
        &engine));
    check(plumb_execution_new(engine, &execution));
    plumb_tensors *inputs = load_inputs(argv[2], argv[3]);
    while (fgets(line, sizeof line, stdin)) {
        for (long runs = strtol(line, NULL, 10); runs > 0; runs--) {
            plumb_tensors *outputs;
            double start = now();
            check(plumb_execution_run(execution, inputs, &outputs));
            plumb_tensors_free(outputs);
            printf("%.7f ", now() - start);
        }
        puts("");
        fflush(stdout);
    }
    plumb_tensors_free(inputs);
    plumb_execution_free(execution);
    plumb_engine_free(engine);
    return 0;
}
