/* Usage: engine_loop ENGINE INPUTS
 * For each number on the standard input, runs the engine that often and prints each run's seconds.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "plumb/plumb.h"

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void check(plumb_error *err)
{
    if (!err)
        return;
    fprintf(stderr, "%s\n", plumb_error_message(err));
    exit(2);
}

int main(int argc, char **argv)
{
    plumb_execution *execution;
    plumb_engine *engine;
    plumb_data *inputs;
    char line[32];
    if (argc != 3)
        return 2;
    check(plumb_engine_load(argv[1], NULL, &engine));
    check(plumb_execution_new(engine, &execution));
    check(plumb_data_load(argv[2], PLUMB_DATA_INPUTS, &inputs));
    while (fgets(line, sizeof line, stdin)) {
        for (long runs = strtol(line, NULL, 10); runs > 0; runs--) {
            plumb_tensors *outputs;
            double start = now();
            check(plumb_execution_run(execution, plumb_data_iteration(inputs, 0, 0), &outputs));
            plumb_tensors_free(outputs);
            printf("%.7f ", now() - start);
        }
        puts("");
        fflush(stdout);
    }
    plumb_data_free(inputs);
    plumb_execution_free(execution);
    plumb_engine_free(engine);
    return 0;
}
