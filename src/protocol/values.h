/* A tensor's elements in the protocol's three forms: raw bytes, typed fields, and a JSON array. */
#ifndef PROTOCOL_VALUES_H
#define PROTOCOL_VALUES_H

#include "protocol/messages.h"
#include "tensor/tensor.h"

/* Each costs far more memory than it takes in a message. */
enum { MOST_STRINGS = 1 << 20 };

/* These make the `value` that the datatype and shape describe, and the arena owns it. The first is
 * a view where it can be, and retains the owner of the bytes. */
plumb_error *values_from_raw(arena *pool, blob *owner, span bytes, wire_tensor *tensor);
plumb_error *values_from_contents(arena *pool, wire_tensor *tensor);
plumb_error *values_from_json(arena *pool, wire_tensor *tensor);

/* Borrowed from the tensor, or for strings in the arena. */
plumb_error *values_to_raw(arena *pool, const plumb_tensor *tensor, span *out);
plumb_error *values_to_json(buffer *out, const plumb_tensor *tensor);

#endif
