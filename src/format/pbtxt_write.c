/* Writing protobuf's text format, laid out as people write a config.pbtxt. */
#include "base/text.h"
#include "format/protobuf_text.h"

static void add_string(buffer *out, span text)
{
    bool is_utf8 = utf8_is_valid(text);
    buffer_puts(out, "\"");
    for (size_t i = 0; i < text.size; i++) {
        uint8_t c = text.data[i];
        if (c < ' ' || c == 127 || (c > 127 && !is_utf8))
            buffer_printf(out, "\\%03o", c);
        else
            buffer_printf(out, c == '"' || c == '\\' ? "\\%c" : "%c", c);
    }
    buffer_puts(out, "\"");
}

static void add_fields(buffer *out, const json *object, size_t indent);
static void add_value(buffer *out, const json *value, size_t indent);

static void new_line(buffer *out, size_t indent)
{
    buffer_puts(out, "\n");
    buffer_repeat(out, ' ', indent);
}

static bool holds_messages(const json *value)
{
    return value->type == JSON_OBJECT || (value->first && value->first->type == JSON_OBJECT);
}

static void add_list(buffer *out, const json *list, size_t indent)
{
    bool tall = holds_messages(list);
    buffer_puts(out, "[");
    for (const json *item = list->first; item; item = item->next) {
        if (tall)
            new_line(out, indent + 2);
        else
            buffer_puts(out, " ");
        add_value(out, item, indent + 2);
        buffer_puts(out, item->next ? "," : "");
    }
    if (tall)
        new_line(out, indent);
    buffer_puts(out, tall ? "]" : " ]");
}

static void add_value(buffer *out, const json *value, size_t indent)
{
    int64_t whole;
    if (value->type == JSON_ARRAY) {
        add_list(out, value, indent);
    } else if (value->type == JSON_BOOL) {
        buffer_puts(out, pb_booleans[value->number != 0]);
    } else if (json_to_integer(value, &whole)) {
        buffer_signed(out, whole);
    } else if (value->type == JSON_NUMBER) {
        text_number(out, (double)value->number);
    } else if (value->type == JSON_STRING && value->bare) {
        buffer_add(out, value->text.data, value->text.size);
    } else if (value->type == JSON_STRING) {
        add_string(out, value->text);
    } else if (value->first) {
        buffer_puts(out, "{\n");
        add_fields(out, value, indent + 2);
        buffer_repeat(out, ' ', indent);
        buffer_puts(out, "}");
    } else {
        buffer_puts(out, "{ }");
    }
}

static void add_fields(buffer *out, const json *object, size_t indent)
{
    for (const json *member = object->first; member; member = member->next) {
        buffer_repeat(out, ' ', indent);
        buffer_printf(out, holds_messages(member) ? "%s " : "%s: ", member->key);
        add_value(out, member, indent);
        buffer_puts(out, "\n");
    }
}

void pbtxt_add(buffer *out, const json *object)
{
    add_fields(out, object, 0);
}
