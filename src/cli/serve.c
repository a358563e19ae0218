/* `plumb serve`. Its flags have Triton's names wherever Triton has one. */
#include <signal.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/mappings.h"
#include "base/path.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/serving.h"
#include "cli/values.h"
#include "plumb/serve.h"
#include "protocol/client.h"

enum { USUAL_EXIT_TIMEOUT_S = 30, LAST_GRACE_S = 2 };

static const flag_group network_flags = {
    "The network",
    (const flag[]){
        {"--http-port", TAKES_ONE, "PORT", "Default: 8000. 0 takes one that is free."},
        {"--grpc-port", TAKES_ONE, "PORT", "Default: 8001."},
        {"--metrics-port", TAKES_ONE, "PORT", "For Prometheus. Default: 8002."},
        {"--host", TAKES_ONE, "ADDRESS", "Default: 127.0.0.1. 0.0.0.0 lets other machines in."},
        {"--http-address", TAKES_ONE, "ADDRESS",
         "The same for one port, as are --grpc-address and --metrics-address."},
        {"--grpc-address", TAKES_ONE, "ADDRESS"},
        {"--metrics-address", TAKES_ONE, "ADDRESS"},
        {"--allow-http", TAKES_ONE, "false",
         "Turn a port off, as do --allow-grpc and --allow-metrics."},
        {"--allow-grpc", TAKES_ONE, "false"},
        {"--allow-metrics", TAKES_ONE, "false"},
        {"--token-file", TAKES_ONE, "FILE",
         "Require this bearer token. Default: PLUMB_TOKEN, if it is set."},
        {"--allow-client-shm", TAKES_MAYBE_ONE, "true", "Let clients register shared memory."},
        {0},
    },
};

static const flag_group repository_flags = {
    "Models",
    (const flag[]){
        {"--model-repository|--model-store", TAKES_ONE_EACH, "FOLDER", NULL},
        {"--model-control-mode", TAKES_ONE, "none|poll|explicit",
         "With poll, what changes is loaded. With explicit, clients load and unload."},
        {"--load-model", TAKES_ONE_EACH, "NAME",
         "Under explicit control, one to start with, or '*'."},
        {"--repository-poll-secs", TAKES_ONE, "SECONDS", "Default: 15."},
        {"--exit-on-error", TAKES_ONE, "false", "Start even if a model cannot be loaded,"},
        {"--strict-readiness", TAKES_ONE, "false", "and say that the server is ready."},
        {"--atol", TAKES_ONE, "X",
         "For the comparison that is saved beside a model. Default: 1e-5."},
        {"--rtol", TAKES_ONE, "X", "Likewise."},
        {"--map-models", TAKES_NONE, NULL,
         "Make no private copies. The files must then never be overwritten."},
        {0},
    },
};

static const flag_group limit_flags = {
    "Limits",
    (const flag[]){
        {"--queue-size", TAKES_ONE, "N", "Requests that may wait for a model. Default: 1024."},
        {"--max-request-bytes|--http-max-input-size", TAKES_ONE, "BYTES", "Default: 64M."},
        {"--max-held-bytes", TAKES_ONE, "BYTES",
         "Of all requests and replies at one time. Default: 1G."},
        {"--max-connections", TAKES_ONE, "N", "Default: 10000."},
        {"--client-timeout-secs", TAKES_ONE, "SECONDS", "For a client that stalls. Default: 30."},
        {"--exit-timeout-secs", TAKES_ONE, "SECONDS", "For draining, after SIGTERM. Default: 30."},
        {0},
    },
};

/* They concern Triton's own workings, and start-up scripts are full of them. */
static const flag_group unused_flags = {
    NULL,
    (const flag[]){
        {"--strict-model-config", TAKES_ONE_EACH},
        {"--disable-auto-complete-config", TAKES_NONE},
        {"--log-verbose", TAKES_ONE_EACH},
        {"--log-info", TAKES_ONE_EACH},
        {"--log-warning", TAKES_ONE_EACH},
        {"--log-error", TAKES_ONE_EACH},
        {"--allow-gpu-metrics", TAKES_ONE_EACH},
        {"--allow-cpu-metrics", TAKES_ONE_EACH},
        {"--metrics-interval-ms", TAKES_ONE_EACH},
        {"--http-thread-count", TAKES_ONE_EACH},
        {"--model-load-thread-count", TAKES_ONE_EACH},
        {"--pinned-memory-pool-byte-size", TAKES_ONE_EACH},
        {"--cuda-memory-pool-byte-size", TAKES_ONE_EACH},
        {"--backend-directory", TAKES_ONE_EACH},
        {"--backend-config", TAKES_ONE_EACH},
        {"--grpc-use-ssl", REFUSED, NULL, "is not offered; put a proxy with TLS in front"},
        {0},
    },
};

static const flag_group *const groups[] = {
    &network_flags, &repository_flags, &served_runner_flags, &lone_flags, &limit_flags,
    &log_flags,     &unlisted_groups,  &unused_flags,        NULL};

/* Leaves *out alone if the flag is absent. */
static plumb_error *read_truth(const arguments *args, const char *name, bool *out)
{
    const char *word = args_text(args, name);
    size_t choice = 1;
    if (word)
        TRY(plumb_error_wrap(
            parse_choice(word, CHOICES("false", "true", "0", "1", "off", "on"), &choice), "%s",
            name));
    *out = args_has(args, name) ? choice % 2 : *out;
    return NULL;
}

static plumb_error *read_seconds(const arguments *args, const char *name, double *out)
{
    long double seconds = 0;
    if (!args_has(args, name))
        return NULL;
    TRY(plumb_error_wrap(parse_number(args_text(args, name), &seconds), "%s", name));
    *out = MAX((double)seconds, 1e-9);
    return seconds >= 0 ? NULL : error_invalid("%s cannot be negative", name);
}

static plumb_error *read_bytes(const arguments *args, const char *name, size_t *out)
{
    if (!args_has(args, name))
        return NULL;
    TRY(plumb_error_wrap(parse_bytes(args_text(args, name), out), "%s", name));
    return *out ? NULL : error_invalid("%s must be above 0", name);
}

static plumb_error *read_listener(arguments *args, const char *service, plumb_listener *out)
{
    const char *port_flag = arena_printf(&args->pool, "--%s-port", service),
               *address_flag = arena_printf(&args->pool, "--%s-address", service),
               *allow_flag = arena_printf(&args->pool, "--allow-%s", service);
    size_t port = 0;
    bool allowed = true;
    if (!port_flag || !address_flag || !allow_flag)
        return error_no_memory();
    TRY(flag_count(args, port_flag, 0, UINT16_MAX, &port));
    TRY(read_truth(args, allow_flag, &allowed));
    out->address = args_text(args, args_has(args, address_flag) ? address_flag : "--host");
    out->port = !allowed                             ? PLUMB_PORT_OFF
                : !port && args_has(args, port_flag) ? PLUMB_PORT_ANY
                                                     : (int)port;
    return NULL;
}

static plumb_error *read_control(arguments *args, plumb_server_options *out)
{
    const char *mode = args_text(args, "--model-control-mode");
    bool exits = true, strict = true;
    name_list load = {0};
    size_t control = 0;
    if (args->operands.count + args_count(args, "--model-repository") != 1)
        return error_invalid("name one model, pipeline or repository: plumb serve model.onnx");
    out->path =
        args->operands.count ? args->operands.items[0] : args_text(args, "--model-repository");
    if (mode)
        TRY(plumb_error_wrap(parse_choice(mode, CHOICES("none", "poll", "explicit"), &control),
                             "--model-control-mode"));
    for (size_t i = 0; i < args->uses.count; i++)
        if (flag_is(args->uses.items[i].flag, "--load-model"))
            TRY(LIST_ADD(&args->pool, &load, args->uses.items[i].values.items[0]));
    TRY(read_truth(args, "--exit-on-error", &exits));
    TRY(read_truth(args, "--strict-readiness", &strict));
    out->control = (plumb_model_control)control;
    out->load = names_of(&load);
    out->keep_going = !exits;
    out->always_ready = !strict;
    out->map_models = args_has(args, "--map-models");
    return read_seconds(args, "--repository-poll-secs", &out->poll_s);
}

static plumb_error *read_limits(const arguments *args, plumb_server_options *out)
{
    TRY(flag_count(args, "--queue-size", 1, 1 << 24, &out->queue_size));
    TRY(flag_count(args, "--max-connections", 1, 1 << 24, &out->max_connections));
    TRY(read_bytes(args, "--max-request-bytes", &out->max_request_bytes));
    TRY(read_bytes(args, "--max-held-bytes", &out->max_held_bytes));
    TRY(read_seconds(args, "--client-timeout-secs", &out->client_timeout_s));
    return read_seconds(args, "--exit-timeout-secs", &out->exit_timeout_s);
}

/* The flag's value is optional, so it may have taken the operand. */
static plumb_error *read_shared_memory(arguments *args, bool *out)
{
    const char *value = args_text(args, "--allow-client-shm");
    if (!value || args->operands.count || args_has(args, "--model-repository"))
        return read_truth(args, "--allow-client-shm", out);
    *out = true;
    return LIST_ADD(&args->pool, &args->operands, value);
}

static plumb_error *read_options(arguments *args, plumb_server_options *out)
{
    *out = (plumb_server_options){sizeof *out, .exit_timeout_s = USUAL_EXIT_TIMEOUT_S,
                                  .observer = &console_observer};
    TRY(read_shared_memory(args, &out->allow_shared_memory));
    for (size_t i = 0; i < args->uses.count; i++)
        if (flag_is_in(args->uses.items[i].flag, &unused_flags))
            console_printf(TONE_WARNING, "%s is Triton's, and has no effect here",
                           args->uses.items[i].flag->names);
    TRY(read_control(args, out));
    TRY(read_listener(args, "http", &out->http));
    TRY(read_listener(args, "grpc", &out->grpc));
    TRY(read_listener(args, "metrics", &out->metrics));
    TRY(token_read(&args->pool, args_text(args, "--token-file"), &out->token));
    TRY(read_limits(args, out));
    TRY(read_tolerances(args, &out->criteria));
    return read_serving(args, out);
}

/* Nothing can stop a runtime in the middle of a run or a load. */
static void give_up(int number)
{
    static const char text[] = "[!] A model is still busy after the time for draining\n";
    (void)number;
    /* NOLINTBEGIN(bugprone-signal-handler,cert-*): these make only system calls. */
    scratch_remove_all();
    (void)!writev(STDERR_FILENO, &(struct iovec){(void *)text, sizeof text - 1}, 1);
    /* NOLINTEND(bugprone-signal-handler,cert-*) */
    _exit(2);
}

static plumb_error *serve(arguments *args, int *exit_code)
{
    plumb_server_options options;
    plumb_server *server;
    sigset_t signals, before;
    (void)exit_code;
    TRY(read_options(args, &options));
    raise_descriptor_limit();
    /* A repository's files may change at any time, and one must not spoil every later load. */
    mappings_settle();
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    TRY(plumb_server_start(&options, &server));
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    console_printf(TONE_INFO, "Ready. SIGHUP loads what has changed, and Ctrl-C or SIGTERM drains");
    for (int number = 0; sigwait(&signals, &number) == 0 && number == SIGHUP;)
        plumb_server_reload(server);
    /* A second signal ends it at once. */
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    signal(SIGALRM, give_up);
    alarm((unsigned)MIN(options.exit_timeout_s, 1e8) + LAST_GRACE_S);
    plumb_server_stop(server);
    alarm(0);
    console_printf(TONE_INFO, "Stopped");
    return NULL;
}

const command serve_command = {
    .name = "serve",
    .operands = "MODEL|PIPELINE.yaml|REPOSITORY",
    .most_operands = 1,
    .summary = "Serve models over HTTP and gRPC, as Triton does. It speaks KServe v2, and reads "
               "Triton's repositories. A lone model has its file's name, less the extension.",
    .groups = groups,
    .examples =
        "  plumb serve model.onnx\n"
        "  plumb run model.onnx --onnxrt --remote localhost:8000\n"
        "  plumb serve models/ --model-control-mode poll --host 0.0.0.0 --token-file token\n",
    .run = serve,
};
