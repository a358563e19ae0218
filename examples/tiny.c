/* A runtime of one's own: Add, Mul, Sigmoid and Tanh, on float32 inputs of one shape. */
#include <math.h>
#include <plumb/module.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GRAPH = 7, NODE = 1, OUTPUT = 12, NAME = 1, READS = 1, WRITES = 2, OP = 4 }; /* onnx.proto */
enum { MOST_VALUES = 64 };

typedef struct {
    bool fast; /* The key tanh=fast cuts a corner, for `plumb debug blame` to find. */
    size_t size;
    char onnx[];
} model;

static const plumb_host *host;

static size_t varint(const char **at)
{
    size_t number = 0, shift = 0;
    for (; **at & 128; shift += 7)
        number |= (size_t)(*(*at)++ & 127) << shift;
    return number | (size_t)*(*at)++ << shift;
}

/* A protobuf message's nth field of that number, or nothing. Plumb has checked the lengths. */
static plumb_string field(plumb_string message, size_t number, size_t nth)
{
    for (const char *at = message.data; at < message.data + message.size;) {
        size_t key = varint(&at), wire = key % 8;
        size_t size = wire == 1 ? 8 : wire == 5 ? 4 : varint(&at);
        if (wire == 2 && key / 8 == number && !nth--)
            return (plumb_string){at, size};
        at += wire ? size : 0;
    }
    return (plumb_string){"", 0};
}

/* The place of a name in a list, or `count`. */
static size_t find(const plumb_string *names, size_t count, plumb_string name)
{
    for (size_t i = 0; i < count; i++)
        if (names[i].size == name.size && memcmp(names[i].data, name.data, name.size) == 0)
            return i;
    return count;
}

/* `rows` has room for each input, and then for each node's result. */
static plumb_error *evaluate(const model *m, const plumb_view *in, size_t count, size_t length,
                             float *rows, plumb_sink *sink)
{
    static const plumb_string ops[] = {{"Add", 3}, {"Mul", 3}, {"Sigmoid", 7}, {"Tanh", 4}};
    plumb_string graph = field((plumb_string){m->onnx, m->size}, GRAPH, 0), names[MOST_VALUES],
                 part;
    size_t known = 0;
    for (; known < count; known++) {
        if (known == MOST_VALUES || in[known].dtype != PLUMB_FLOAT32 ||
            in[known].rank != in->rank ||
            (in->rank &&
             memcmp(in[known].dims, in->dims, (size_t)in->rank * sizeof *in->dims) != 0))
            return host->error(PLUMB_UNSUPPORTED, "it takes a few float32 inputs of one shape");
        names[known] = (plumb_string){in[known].name, strlen(in[known].name)};
        for (size_t i = 0; i < length; i++)
            rows[known * length + i] = ((const float *)in[known].data)[i];
    }
    for (; (part = field(graph, NODE, known - count)).size; known++) {
        size_t op = find(ops, 4, field(part, OP, 0)), a = find(names, known, field(part, READS, 0));
        size_t b = op < 2 ? find(names, known, field(part, READS, 1)) : a;
        if (known == MOST_VALUES || op == 4 || a == known || b == known)
            return host->error(PLUMB_UNSUPPORTED,
                               "it runs a few Add, Mul, Sigmoid and Tanh nodes, with no weights");
        names[known] = field(part, WRITES, 0);
        for (size_t i = 0; i < length; i++) {
            float x = rows[a * length + i], y = rows[b * length + i];
            float squashed = m->fast ? x / (1 + fabsf(x)) : tanhf(x);
            rows[known * length + i] = (float[]){x + y, x * y, 1 / (1 + expf(-x)), squashed}[op];
        }
    }
    for (size_t i = 0; (part = field(field(graph, OUTPUT, i), NAME, 0)).size; i++) {
        char name[256];
        size_t row = find(names, known, part);
        if (row == known || snprintf(name, sizeof name, "%.*s", (int)part.size, part.data) > 255)
            return host->error(PLUMB_UNSUPPORTED, "output %zu is a weight, or has too long a name",
                               i);
        PLUMB_TRY(sink->emit(
            sink, &(plumb_view){name, PLUMB_FLOAT32, in->rank, in->dims, rows + row * length}));
    }
    return NULL;
}

static plumb_error *run(void *context, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    size_t length = 1;
    for (int axis = 0; count && axis < inputs->rank; axis++)
        length *= (size_t)inputs->dims[axis];
    float *rows = calloc(length + 1, MOST_VALUES * sizeof *rows);
    plumb_error *err = rows ? evaluate(context, inputs, count, length, rows, sink)
                            : host->error(PLUMB_NO_MEMORY, "out of memory");
    free(rows);
    return err;
}

static plumb_error *load(void *runtime, const plumb_load_request *request, void **out)
{
    const plumb_option *keys = request->options;
    (void)runtime;
    for (size_t i = 0; i < request->option_count; i++)
        if (strcmp(keys[i].key, "tanh") != 0 || strcmp(keys[i].value, "fast") != 0)
            return host->error(PLUMB_INVALID, "its only key is tanh=fast");
    model *m = *out = malloc(sizeof *m + request->graph_size);
    if (!m)
        return host->error(PLUMB_NO_MEMORY, "out of memory");
    *m = (model){request->option_count > 0, request->graph_size};
    memcpy(m->onnx, request->graph, m->size); /* The request is only lent. */
    return NULL;
}

static plumb_error *start(const plumb_host *given, const char *library, plumb_runtime_info *info,
                          void **runtime)
{
    (void)library, (void)runtime;
    host = given;
    info->version = "1.0";
    return NULL;
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        sizeof module, PLUMB_MODULE_ABI, "Tiny",         PLUMB_CAN_RUN_GRAPHS | PLUMB_CAN_ISOLATE,
        .open = start, .load = load,     .unload = free, .run = run};
    return &module;
}
