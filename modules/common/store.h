/* Packed weights and vendors' plans, which a device's kernels share by a key. Each is made for the
 * first kernel that wants it, and freed with the last. Any thread may use a store. */
#ifndef COMMON_STORE_H
#define COMMON_STORE_H

#include <pthread.h>

#include "device.h"

enum { STORE_BUCKETS = 4096, OPERAND_KEY_SIZE = 3 + 2 * PLUMB_OPERAND_RANK };

/* Starts as zeros with its lock initialized, and must be empty at its end. */
typedef struct {
    pthread_mutex_t lock;
    struct stored *buckets[STORE_BUCKETS];
} store;

/* The list of what one kernel has from a store. */
typedef struct holding {
    struct holding *next;
    struct stored *entry;
    void *value;
} holding;

typedef struct {
    const void *key;
    size_t key_size;
    /* Is called under the store's lock. */
    plumb_error *(*make)(void *context, void **out);
    void (*release)(void *value);
    void *context;
} shared_value;

/* *out lasts until `held` is released. */
plumb_error *store_get(store *s, holding **held, const shared_value *wanted, void **out);
/* Takes the lock only if anything is held. */
void store_release(store *s, holding **held);

/* What tells one constant, in one order, from another. */
void operand_key(const plumb_operand *operand, int64_t out[OPERAND_KEY_SIZE]);
/* `so_far` starts as 0. */
uint64_t hash_bytes(uint64_t so_far, const void *bytes, size_t size);

#endif
