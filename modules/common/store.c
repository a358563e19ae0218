#include "store.h"

#include <stdlib.h>
#include <string.h>

#include "operand.h"

typedef struct stored {
    struct stored *next, **bucket;
    size_t references, key_size;
    void *value;
    void (*release)(void *value);
    char key[];
} stored;

/* FNV-1a. Tactics' numbers come from it, so it must stay as it is. */
uint64_t hash_bytes(uint64_t so_far, const void *bytes, size_t size)
{
    so_far = so_far ? so_far : 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        so_far = (so_far ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return so_far;
}

void operand_key(const plumb_operand *operand, int64_t out[OPERAND_KEY_SIZE])
{
    memset(out, 0, OPERAND_KEY_SIZE * sizeof *out);
    *out++ = (intptr_t)operand->constant;
    *out++ = operand->dtype;
    *out++ = operand->rank;
    for (int axis = 0; axis < operand->rank; axis++) {
        *out++ = operand->dims[axis];
        *out++ = stride_from_end(operand, operand->rank - axis);
    }
}

static plumb_error *find_or_make(store *s, const shared_value *wanted, stored **out)
{
    stored **bucket = &s->buckets[hash_bytes(0, wanted->key, wanted->key_size) % STORE_BUCKETS];
    void *value;
    for (*out = *bucket; *out; *out = (*out)->next)
        if ((*out)->key_size == wanted->key_size &&
            memcmp((*out)->key, wanted->key, wanted->key_size) == 0)
            return NULL;
    TRY(wanted->make(wanted->context, &value));
    if (!(*out = malloc(sizeof **out + wanted->key_size))) {
        wanted->release(value);
        return no_memory();
    }
    **out = (stored){*bucket, bucket, 0, wanted->key_size, value, wanted->release};
    memcpy((*out)->key, wanted->key, wanted->key_size);
    *bucket = *out;
    return NULL;
}

plumb_error *store_get(store *s, holding **held, const shared_value *wanted, void **out)
{
    holding *added = malloc(sizeof *added);
    stored *entry;
    if (!added)
        return no_memory();
    pthread_mutex_lock(&s->lock);
    plumb_error *err = find_or_make(s, wanted, &entry);
    if (entry) {
        entry->references++;
        *added = (holding){*held, entry, entry->value};
        *held = added;
        *out = entry->value;
    } else {
        free(added);
    }
    pthread_mutex_unlock(&s->lock);
    return err;
}

void store_release(store *s, holding **held)
{
    for (holding *first; (first = *held); free(first)) {
        stored *entry = first->entry, **link = entry->bucket;
        *held = first->next;
        pthread_mutex_lock(&s->lock);
        bool last = !--entry->references;
        while (last && *link != entry)
            link = &(*link)->next;
        if (last)
            *link = entry->next;
        pthread_mutex_unlock(&s->lock);
        if (last) {
            entry->release(entry->value);
            free(entry);
        }
    }
}
