/* Base64, decoded from any offset, so that a tensor can stay encoded in its file. */
#ifndef FORMAT_BASE64_H
#define FORMAT_BASE64_H

#include "base/cpu.h"
#include "base/writer.h"
#include "tensor/tensor.h"

extern const tensor_codec base64_codec;

/* Decodes `groups` times four characters, without padding. False on any other character. */
bool base64_decode_groups(cpu_level level, const uint8_t *text, size_t groups, uint8_t *out);

/* All of a text, with its padding. The bytes are in the arena. */
plumb_error *base64_decode(arena *pool, span text, span *out);

/* Starts as {file}. */
typedef struct {
    writer *file;
    uint8_t held[3];
    size_t held_size;
} base64_encoder;

byte_sink base64_take;
void base64_finish(base64_encoder *encoder);

#endif
