#include "pipe/request.h"

#include "base/memory.h"

/* Nearly every request has these, so they are not copied. */
static char data_key[] = "data", result_key[] = "result";

static void free_key(char *key)
{
    if (key != data_key && key != result_key)
        memory_free(key);
}

plumb_error *plumb_request_new(plumb_request **out)
{
    return (*out = memory_zeroed(1, sizeof **out)) ? NULL : error_no_memory();
}

void request_clear(plumb_request *request)
{
    for (size_t i = 0; i < request->count; i++) {
        free_key(request->entries[i].key);
        plumb_value_free(request->entries[i].value);
    }
    memory_free(request->entries);
    plumb_error_free(request->error);
    *request = (plumb_request){0};
}

void plumb_request_free(plumb_request *request)
{
    if (request)
        request_clear(request);
    memory_free(request);
}

static request_entry *find(const plumb_request *request, const char *key)
{
    for (size_t i = 0; i < request->count; i++)
        if (*request->entries[i].key == *key && strcmp(request->entries[i].key, key) == 0)
            return &request->entries[i];
    return NULL;
}

static request_entry *add(plumb_request *request, const char *key)
{
    if (request->count == request->capacity) {
        size_t capacity = MAX(2 * request->capacity, 4);
        request_entry *grown = memory_resize(request->entries, capacity * sizeof *grown);
        if (!grown)
            return NULL;
        request->entries = grown;
        request->capacity = capacity;
    }
    size_t size = strlen(key) + 1;
    request_entry *entry = &request->entries[request->count];
    entry->key = strcmp(key, data_key) == 0     ? data_key
                 : strcmp(key, result_key) == 0 ? result_key
                                                : NULL;
    if (!entry->key) {
        if (!(entry->key = memory_alloc(size)))
            return NULL;
        memcpy(entry->key, key, size);
    }
    entry->value = NULL;
    request->count++;
    return entry;
}

plumb_error *plumb_request_set(plumb_request *request, const char *key, plumb_value *value)
{
    request_entry *entry = value ? find(request, key) : NULL;
    if (!value || (!entry && !(entry = add(request, key)))) {
        plumb_value_free(value);
        return error_no_memory();
    }
    plumb_value *old = entry->value;
    entry->value = value;
    plumb_value_free(old);
    return NULL;
}

void plumb_request_remove(plumb_request *request, const char *key)
{
    request_entry *entry = find(request, key);
    if (!entry)
        return;
    request_entry old = *entry;
    memmove(entry, entry + 1, (size_t)(request->entries + --request->count - entry) * sizeof old);
    free_key(old.key);
    plumb_value_free(old.value);
}

const plumb_value *plumb_request_get(const plumb_request *request, const char *key)
{
    const request_entry *entry = find(request, key);
    return entry ? entry->value : NULL;
}

const char *plumb_request_key(const plumb_request *request, size_t index)
{
    return index < request->count ? request->entries[index].key : NULL;
}

void plumb_request_fail(plumb_request *request, plumb_error *err)
{
    request->error = error_first(request->error, err);
}

const plumb_error *plumb_request_error(const plumb_request *request)
{
    return request->error;
}

plumb_error *request_copy_entry(plumb_request *to, const char *to_key, const plumb_request *from,
                                const char *from_key)
{
    const plumb_value *value = plumb_request_get(from, from_key);
    return value ? plumb_request_set(to, to_key, plumb_value_retain(value)) : NULL;
}

plumb_error *request_update(plumb_request *to, const plumb_request *from, const char *except)
{
    for (size_t i = 0; i < from->count; i++) {
        const request_entry *entry = &from->entries[i];
        if (!except || strcmp(entry->key, except) != 0)
            TRY(plumb_request_set(to, entry->key, plumb_value_retain(entry->value)));
    }
    return NULL;
}

void request_reset(plumb_request *request)
{
    plumb_request_remove(request, "result");
    plumb_request_remove(request, "error");
    plumb_error_free(request->error);
    request->error = NULL;
}

plumb_error *request_answer(plumb_request *request, plumb_tensor *tensor)
{
    plumb_error *err = plumb_request_set(request, "result", plumb_value_of_tensor(tensor));
    plumb_tensor_free(tensor);
    return err;
}

void request_fail_softly(plumb_request *request, plumb_error *cause)
{
    plumb_request_remove(request, "result");
    plumb_request_fail(request, plumb_request_set(request, "error",
                                                  plumb_value_of_text(plumb_error_message(cause))));
    plumb_error_free(cause);
}

plumb_string request_cause(const plumb_request *request)
{
    enum { MOST_SHOWN = 4096 };
    plumb_string cause = plumb_value_bytes(plumb_request_get(request, "error"));
    return (plumb_string){cause.size ? cause.data : "", MIN(cause.size, MOST_SHOWN)};
}

void request_wrap_error(plumb_request *request, const char *kind, const char *name)
{
    if (request->error) {
        request->error = plumb_error_wrap(request->error, "%s '%s'", kind, name);
        plumb_request_remove(request, "result");
    } else if (!plumb_request_get(request, "result")) {
        plumb_string cause = request_cause(request);
        if (!cause.size)
            cause = (plumb_string){"it gave no result", strlen("it gave no result")};
        request_fail_softly(
            request, error_invalid("%s '%s': %.*s", kind, name, (int)cause.size, cause.data));
    }
}

void request_refuse(plumb_request *request, plumb_error *err)
{
    request_reset(request);
    plumb_error_free(
        plumb_request_set(request, "error", plumb_value_of_text(plumb_error_message(err))));
    request->error = err;
}
