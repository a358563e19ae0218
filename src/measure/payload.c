/* Each request is encoded once, so that sending it costs only the system call. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/writer.h"
#include "measure/workload.h"
#include "protocol/codec.h"
#include "protocol/values.h"

enum { USUAL_REGION_BYTES = 102400, ALIGNMENT = 64 };

/* One region holds every input, and then the outputs, which all requests share. */
typedef struct {
    const target *to;
    const char *name, *key;
    int fd;
    size_t size;
    bool registered;
} region;

static void release_region(void *object)
{
    region *r = object;
    arena pool = {0};
    if (r->registered)
        plumb_error_free(client_call(r->to->client, &pool, RPC_UNREGISTER,
                                     &(plain_request){.name = r->name}, &(void *){NULL}));
    else
        shm_unlink(r->key);
    arena_free(&pool);
    close(r->fd);
}

static plumb_error *region_new(arena *pool, const target *to, region **out)
{
    static atomic_uint made;
    const char *key = arena_printf(pool, "/plumb-bench-%d-%u", getpid(), made++);
    TRY(key ? ARENA_NEW(pool, *out, 1) : error_no_memory());
    **out = (region){to, key + 1, key, shm_open(key, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
    return (*out)->fd < 0 ? error_errno("cannot make shared memory")
                          : arena_own(pool, release_region, *out);
}

/* The server has it open from then on, so its name can go, and a kill leaves nothing behind. */
static plumb_error *region_register(arena *pool, region *r)
{
    plain_request request = {.name = r->name, .key = r->key, .byte_size = (int64_t)r->size};
    if (ftruncate(r->fd, (off_t)r->size) != 0)
        return error_errno("cannot make %zu bytes of shared memory", r->size);
    TRY(plumb_error_wrap(client_call(r->to->client, pool, RPC_REGISTER, &request, &(void *){NULL}),
                         "registering shared memory, which needs a server on this machine"));
    r->registered = true;
    shm_unlink(r->key);
    return NULL;
}

static plumb_error *place_in_region(arena *pool, const region *r, size_t offset, size_t size,
                                    wire_tensor *tensor)
{
    entry_list *list = &tensor->parameters;
    tensor->value = NULL;
    TRY(parameter_add(pool, list, "shared_memory_region", (parameter){.text = r->name}));
    if (offset)
        TRY(parameter_add(pool, list, "shared_memory_offset",
                          (parameter){.number = (int64_t)offset}));
    return parameter_add(pool, list, "shared_memory_byte_size",
                         (parameter){.number = (int64_t)size});
}

static size_t region_take(region *r, size_t size)
{
    size_t offset = r->size;
    r->size += (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return offset;
}

static plumb_error *ask_for_outputs(arena *pool, const workload *w, region *r, infer_message *out)
{
    const wire_list *ports = &w->to->metadata->outputs;
    size_t size = w->options->output_region_bytes;
    if (!r && w->to->via == VIA_HTTP && !w->options->json_outputs)
        return parameter_add(pool, &out->parameters, "binary_data_output", (parameter){.truth = 1});
    for (size_t i = 0; r && i < ports->count; i++) {
        const int_list *shape = &ports->items[i]->shape;
        double needed = dtype_of(datatype_of_name(ports->items[i]->datatype))->bits / 8.0;
        for (size_t axis = 0; axis < shape->count; axis++)
            needed *= (double)(shape->items[axis] >= 0 ? shape->items[axis]
                               : axis                  ? 0
                                                       : (int64_t)w->rows);
        size_t own = MAX(size ? size : USUAL_REGION_BYTES, (size_t)MIN(needed, 1e12));
        TRY(wire_tensor_add(pool, &out->outputs, ports->items[i]->name, NULL));
        TRY(place_in_region(pool, r, region_take(r, own), own, out->outputs.items[i]));
    }
    return NULL;
}

static plumb_error *add_inputs(arena *pool, const workload *w, region *r,
                               const plumb_tensors *inputs, infer_message *out)
{
    for (size_t i = 0; i < inputs->names.count; i++) {
        span bytes;
        TRY(wire_tensor_add(pool, &out->inputs, inputs->names.items[i], inputs->values.items[i]));
        wire_tensor *tensor = out->inputs.items[i];
        tensor->as_json = w->options->json_inputs;
        if (!r)
            continue;
        TRY(values_to_raw(pool, tensor->value, &bytes));
        size_t offset = region_take(r, bytes.size);
        TRY(file_write_at(r->fd, offset, bytes));
        TRY(place_in_region(pool, r, offset, bytes.size, tensor));
    }
    return NULL;
}

static plumb_error *check_options(const workload *w)
{
    const plumb_request_options *o = w->options;
    bool as_json = o->json_inputs || o->json_outputs;
    if ((as_json && w->to->via != VIA_HTTP) || (o->shared_memory && w->to->via == VIA_CALL))
        return error_invalid("%s needs a network; give -i http",
                             as_json ? "a tensor format of json" : "shared memory");
    if (o->shared_memory && (as_json || w->criteria))
        return error_invalid(
            as_json ? "a tensor in shared memory has no format; drop one of the two"
                    : "replies in shared memory overwrite each other, and so cannot be "
                      "checked; drop --shared-memory");
    return NULL;
}

plumb_error *payloads_make(arena *pool, workload *w)
{
    const server_address *address = &w->to->client_options.address;
    const tensors_list *inputs = &w->requests.inputs;
    infer_message common = {.model_name = address->model, address->version};
    region *r = NULL;
    TRY(check_options(w));
    if (w->to->via == VIA_CALL)
        return NULL;
    if (w->options->shared_memory)
        TRY(region_new(pool, w->to, &r));
    TRY(ask_for_outputs(pool, w, r, &common));
    TRY(ARENA_NEW(pool, w->payloads, inputs->count));
    for (size_t i = 0; i < inputs->count; i++) {
        infer_message request = common;
        payload *p = &w->payloads[i];
        buffer body = {0};
        TRY(add_inputs(pool, w, r, inputs->items[i], &request));
        plumb_error *err = message_write(pool, (message_kind){RPC_INFER, address->grpc}, &request,
                                         &body, &p->json_size);
        p->body.size = body.size;
        p->body.data = (const uint8_t *)buffer_finish(&body, pool);
        TRY(err || p->body.data ? err : error_no_memory());
    }
    return r ? region_register(pool, r) : NULL;
}
