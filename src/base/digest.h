/* A hash for telling things apart. It is no defence against someone who means harm. */
#ifndef BASE_DIGEST_H
#define BASE_DIGEST_H

#include "base/arena.h"
#include "base/blob.h"

/* Starts as {0}. */
typedef struct {
    uint64_t halves[2];
} digest;

/* Takes a digest. */
byte_sink digest_take;
/* With its end, so that no two lists of texts run together. Accepts NULL. */
void digest_add_text(digest *hash, const char *text);
void digest_add_number(digest *hash, uint64_t number);
/* 32 hexadecimal digits. NULL if memory ran out. */
const char *digest_text(arena *pool, const digest *hash);

#endif
