/* ONNX Runtime with faults of our choosing, which it puts into whatever graph it is given.
 *
 * Each key plant=NODE|KIND|ARGUMENT|WHEN is one fault:
 *   KIND  scale    its first float32 weight is multiplied by ARGUMENT
 *         element  ARGUMENT is added to one element of that weight
 *         op       it becomes the operator ARGUMENT
 *         damage   the same, and from then on the process crashes on any graph that has no fault
 *         set      it gets the attribute NAME=VALUE, where a list has + between its items
 *         crash, hang, refuse
 *   WHEN  always
 *         hidden   only while its result is no output of the graph
 *         a node   only while that holds, and this node reads the result, as a fusion would need
 * Other keys go to ONNX Runtime. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/writer.h"
#include "graph/build.h"
#include "graph/light.h"
#include "passes/insert.h"
#include "runner/host.h"

static plumb_module inner;
static size_t damage_done;

typedef struct {
    const char *node, *kind, *argument, *when;
} plant;

static bool is_due(const onnx_graph *graph, const onnx_node *node, const char *when)
{
    const char *result = node->outputs.items[0];
    if (strcmp(when, "always") == 0)
        return true;
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i]->name, result) == 0)
            return false;
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (size_t k = 0; k < graph->nodes.items[i]->inputs.count; k++)
            if (strcmp(graph->nodes.items[i]->name, when) == 0 &&
                strcmp(graph->nodes.items[i]->inputs.items[k], result) == 0)
                return true;
    return strcmp(when, "hidden") == 0;
}

static plumb_error *changed_copy(plumb_model *model, const onnx_tensor *weight, plant p,
                                 onnx_tensor **out)
{
    const char *name = arena_printf(&model->pool, "%s in %s", weight->name, p.node);
    float by = strtof(p.argument, NULL), *values;
    plumb_tensor *old, *copy;
    const void *data;
    TRY(name ? onnx_tensor_value(weight, &old) : error_no_memory());
    TRY(tensor_keep(&model->pool, old));
    TRY(plumb_tensor_data(old, &data));
    TRY(tensor_alloc(PLUMB_FLOAT32, old->rank, old->dims, &copy, (uint8_t **)&values));
    TRY(tensor_keep(&model->pool, copy));
    memcpy(values, data, old->size);
    for (size_t i = 0; strcmp(p.kind, "scale") == 0 && i < old->count; i++)
        values[i] *= by;
    values[old->count / 3] += strcmp(p.kind, "element") == 0 ? by : 0;
    return weight_new(model, name, copy, out);
}

static plumb_error *change_weight(plumb_model *model, onnx_node *node, plant p)
{
    onnx_graph *graph = model->proto->graph;
    for (size_t k = 0; k < node->inputs.count; k++) {
        for (size_t i = 0; i < graph->initializers.count; i++) {
            onnx_tensor *weight = graph->initializers.items[i];
            if (weight->dtype != PLUMB_FLOAT32 || strcmp(weight->name, node->inputs.items[k]) != 0)
                continue;
            TRY(changed_copy(model, weight, p, &weight));
            node->inputs.items[k] = weight->name;
            return LIST_ADD(&model->pool, &graph->initializers, weight);
        }
    }
    return error_invalid("'%s' has no float32 weight to change", p.node);
}

static plumb_error *set_attribute(plumb_model *model, onnx_node *node, plant p)
{
    char *rest = arena_string(&model->pool, p.argument), *name = strsep(&rest, "=");
    name_list words = {0};
    while (rest)
        TRY(LIST_ADD(&model->pool, &words, strsep(&rest, "+")));
    bool is_list = words.count > 1 || (onnx_find_attribute(node, name) &&
                                       onnx_find_attribute(node, name)->type == ATTRIBUTE_INTS);
    return node_set_words(model, node, name, names_of(&words), is_list, false);
}

static void crash(void)
{
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
}

static plumb_error *plant_at(plumb_model *model, onnx_node *node, plant p)
{
    if (strcmp(p.kind, "crash") == 0)
        crash();
    while (strcmp(p.kind, "hang") == 0)
        pause();
    if (strcmp(p.kind, "refuse") == 0)
        return plumb_error_new(PLUMB_RUNTIME, "it was told to refuse");
    if (strcmp(p.kind, "damage") == 0)
        damage_done++;
    else if (strcmp(p.kind, "op") != 0)
        return (strcmp(p.kind, "set") == 0 ? set_attribute : change_weight)(model, node, p);
    node->op = p.argument;
    return NULL;
}

static plumb_error *plant_in(plumb_model *model, const onnx_graph *graph, plant p)
{
    const onnx_graph *body;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        onnx_node *node = graph->nodes.items[i];
        if (strcmp(node->name, p.node) == 0 && is_due(graph, node, p.when))
            TRY(plant_at(model, node, p));
        for (size_t a = 0; a < node->attributes.count; a++)
            for (size_t g = 0; (body = onnx_subgraph(node->attributes.items[a], g)); g++)
                TRY(plant_in(model, body, p));
    }
    return NULL;
}

static plumb_error *load_changed(arena *pool, int fd, void *runtime, plumb_load_request request,
                                 void **out)
{
    const char *path = arena_printf(pool, "/proc/self/fd/%d", fd);
    LIST(plumb_option) others = {0};
    plumb_model *model;
    light_graph light;
    size_t damage_before = damage_done;
    if (!path || write(fd, request.graph, request.graph_size) != (ssize_t)request.graph_size)
        return error_no_memory();
    TRY(model_load_in(
        pool, path, &(plumb_model_options){sizeof(plumb_model_options), request.data_dir}, &model));
    for (size_t i = 0; i < request.option_count; i++) {
        char *rest = arena_string(pool, request.options[i].value), *parts[4];
        if (strcmp(request.options[i].key, "plant") != 0) {
            TRY(LIST_ADD(pool, &others, request.options[i]));
            continue;
        }
        for (size_t k = 0; k < COUNT_OF(parts); k++)
            if (!(parts[k] = strsep(&rest, "|")))
                return error_invalid("plant= takes NODE|KIND|ARGUMENT|WHEN");
        TRY(plant_in(model, model->proto->graph, (plant){parts[0], parts[1], parts[2], parts[3]}));
    }
    if (damage_before && damage_done == damage_before)
        crash();
    TRY(model_light_graph(pool, model, false, &light));
    request.graph = light.graph.data;
    request.graph_size = light.graph.size;
    request.data_dir = light.data_dir;
    request.options = others.items;
    request.option_count = others.count;
    return inner.load(runtime, &request, out);
}

static plumb_error *load(void *runtime, const plumb_load_request *request, void **out)
{
    int fd = memfd_create("planted", MFD_CLOEXEC);
    arena pool = {0};
    plumb_error *err = load_changed(&pool, fd, runtime, *request, out);
    arena_free(&pool);
    close(fd);
    return err;
}

const plumb_module *plumb_module_entry(void)
{
    static plumb_module module;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!module.size) {
        plumb_error_free(module_load(ONNXRT_MODULE, &inner));
        module = inner;
        module.title = "Planted ONNX Runtime";
        module.load = load;
    }
    pthread_mutex_unlock(&lock);
    return &module;
}
