/* Mutations that libFuzzer's own would seldom make: an extreme in the place of a number, and a
 * change deep inside a protobuf message that leaves the sizes around it right. */
#include <ctype.h>
#include <stdlib.h>

#include "format/protobuf.h"
#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

enum { MOST_FIELDS = 256, GROWTH = 64, VARINT = 0, SIZED = 2 };

static unsigned state;

static size_t below(size_t bound)
{
    return (size_t)rand_r(&state) % bound;
}

static int64_t draw_integer(void)
{
    static const int bits[] = {7, 8, 16, 31, 32, 40, 61, 62, 63, 63};
    uint64_t size = below(2)   ? below(6)
                    : below(4) ? (1ULL << bits[below(10)]) - below(2)
                               : below(99);
    return (int64_t)(below(4) ? size : -size);
}

static void add_changed_bytes(buffer *out, span bytes)
{
    size_t start = out->size;
    buffer_take(out, bytes);
    buffer_repeat(out, 0, GROWTH);
    out->size =
        start + LLVMFuzzerMutate((uint8_t *)out->data + start, bytes.size, out->size - start);
}

static void add_changed_text(buffer *out, span text)
{
    static const char *const odd[] = {"1e308", "1e999", "1e-320", "NaN",
                                      "0.5",   "-0.0",  "null",   "[]"};
    size_t start = below(text.size), end;
    while (start < text.size && !isdigit(text.data[start]))
        start++;
    for (end = start; end < text.size && (isdigit(text.data[end]) || text.data[end] == '.');)
        end++;
    while (start && isdigit(text.data[start - 1]))
        start--;
    buffer_add(out, text.data, start);
    if (below(3))
        buffer_signed(out, draw_integer());
    else
        buffer_puts(out, odd[below(COUNT_OF(odd))]);
    buffer_take(out, span_from(text, end));
}

static void add_changed_elements(buffer *out, span bytes)
{
    static const uint32_t floats[] = {0x7fc00000, 0x7f800000, 0xff800000, 0x7f7fffff,
                                      0x5f000000, 0xbf800000, 1,          0};
    size_t each = bytes.size % 8 || below(3) == 0 ? 4 : 8, start = out->size;
    int64_t value = each == 4 && below(2) ? floats[below(COUNT_OF(floats))] : draw_integer();
    buffer_take(out, bytes);
    memcpy(out->data + start + below(bytes.size / each) * each, &value, each);
}

static void add_varint(buffer *out, uint64_t value)
{
    for (; value >= 128; value >>= 7)
        buffer_repeat(out, (char)(value | 128), 1);
    buffer_repeat(out, (char)value, 1);
}

typedef struct {
    uint64_t key;
    span whole, content;
} field;

/* 0 if it is no message. */
static size_t list_fields(span rest, field out[MOST_FIELDS])
{
    size_t count = 0;
    for (field *f = out; rest.size && count < MOST_FIELDS; count++, f++) {
        const uint8_t *start = rest.data;
        uint64_t size = 0;
        if (!pb_varint(&rest, &f->key) || f->key < 8)
            return 0;
        unsigned type = f->key % 8;
        if (type != 1 && type != 5 &&
            ((type != VARINT && type != SIZED) || !pb_varint(&rest, &size)))
            return 0;
        size = type == SIZED ? size : type == 1 ? 8 : type == 5 ? 4 : 0;
        if (size > rest.size)
            return 0;
        f->content = (span){rest.data, size};
        rest = span_from(rest, size);
        f->whole = (span){start, (size_t)(rest.data - start)};
    }
    return count;
}

static void add_changed(buffer *out, span bytes);

static void add_changed_field(buffer *out, const field *f)
{
    buffer content = {0};
    add_varint(out, f->key);
    if (f->key % 8 == VARINT) {
        add_varint(out, (uint64_t)draw_integer());
    } else if (f->key % 8 != SIZED) {
        add_changed_elements(out, f->content);
    } else {
        add_changed(&content, f->content);
        add_varint(out, content.size);
        buffer_take(out, buffer_span(&content));
        buffer_free(&content);
    }
}

static void add_changed_message(buffer *out, span bytes, const field *fields, size_t count)
{
    /* Mostly by size, or what is deep would seldom be reached. */
    const uint8_t *at = below(3) ? bytes.data + below(bytes.size) : fields[below(count)].whole.data;
    const field *f = fields;
    while (f < fields + count - 1 && f[1].whole.data <= at)
        f++;
    size_t start = (size_t)(f->whole.data - bytes.data), choice = below(24);
    buffer_add(out, bytes.data, start);
    if (choice == 0 || choice == 1)
        buffer_take(out, f->whole);
    if (choice == 0)
        buffer_take(out, fields[below(count)].whole);
    else if (choice != 2)
        add_changed_field(out, f);
    buffer_take(out, span_from(bytes, start + f->whole.size));
}

static bool is_text(span bytes)
{
    return bytes.size > 12 && !memchr(bytes.data, 0, 12) && isprint(bytes.data[bytes.size / 2]) &&
           isprint(bytes.data[bytes.size / 3]);
}

static void add_changed(buffer *out, span bytes)
{
    field fields[MOST_FIELDS];
    size_t count = list_fields(bytes, fields);
    if (count && below(40))
        add_changed_message(out, bytes, fields, count);
    else if (is_text(bytes) && below(3) == 0)
        add_changed_text(out, bytes);
    else if (!is_text(bytes) && bytes.size >= 4 && below(4) < (bytes.size % 4 ? 1 : 3))
        add_changed_elements(out, bytes);
    else
        add_changed_bytes(out, bytes);
}

/* The line that names the form is left as it is. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    span body = {data, size};
    buffer out = {0};
    state = seed;
    fuzz_take(&body, "\n");
    buffer_add(&out, data, size - body.size);
    add_changed(&out, body);
    size = MIN(out.size, room);
    memcpy(data, buffer_text(&out), size);
    buffer_free(&out);
    return size;
}
