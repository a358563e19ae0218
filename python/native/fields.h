/* Tables that fill the library's structs from dictionaries. It is a part of native.h.
 * A table's macros name members of the struct T, and each member's name is its key. A key that is
 * missing or None leaves its member zero, and one that the table lacks is a TypeError. */
#ifndef FIELDS_H
#define FIELDS_H

typedef struct field field;
typedef bool field_reader(call *c, PyObject *value, const field *f, void *base);

struct field {
    const char *name;
    size_t offset;
    field_reader *read;
    const void *detail;  /* A form, a handle's kind or a list of choices. */
    size_t count_offset; /* Of an array's length. */
    bool always;         /* It has no key, and is read from NULL. */
};

typedef struct {
    size_t size;
    bool sized;
    const field *fields;
} form;

/* Sets all of *out. `dict` may be None. */
bool call_read(call *c, PyObject *dict, const form *f, void *out);
/* `what` names the argument in an error. */
bool call_text(call *c, PyObject *value, const char *what, const char **out);
bool call_path(call *c, PyObject *value, const char *what, const char **out);
/* A tuple, which the call holds, of an iterable that is not text. */
PyObject *call_items(call *c, PyObject *value, const char *what);
/* Raises TypeError. */
bool wrong_type(const char *what, const char *wanted, PyObject *value);

static inline void *field_in(const field *f, void *base)
{
    return (char *)base + f->offset;
}

field_reader read_bool, read_int, read_size, read_uint32, read_int64, read_double, read_text,
    read_path, read_names, read_paths, read_dtype, read_choice, read_nested, read_inline,
    read_array, read_ints, read_dims, read_options, read_handle, read_data, read_criteria,
    read_callback, read_stop, read_observer;

extern const form runner_form, input_form, judge_form, marks_form, model_form, save_form,
    shape_form;

/* clang-format off */
#define FORM(...) {sizeof(T), true, (const field[]){__VA_ARGS__, {0}}}
#define PLAIN_FORM(...) {sizeof(T), false, (const field[]){__VA_ARGS__, {0}}}
#define CUSTOM(member, reader) {#member, offsetof(T, member), reader}
#define COUNTED(member, count, reader, detail) \
    {#member, offsetof(T, member), reader, detail, offsetof(T, count)}

#define BOOL(member) CUSTOM(member, read_bool)
#define INT(member) CUSTOM(member, read_int)
#define SIZE(member) CUSTOM(member, read_size)
#define INT64(member) CUSTOM(member, read_int64)
#define DOUBLE(member) CUSTOM(member, read_double)
#define TEXT(member) CUSTOM(member, read_text)
#define PATH(member) CUSTOM(member, read_path)
#define NAMES(member) CUSTOM(member, read_names)
#define PATHS(member) CUSTOM(member, read_paths)
#define DTYPE(member) CUSTOM(member, read_dtype)
#define DATA(member) CUSTOM(member, read_data)
#define CRITERIA(member) CUSTOM(member, read_criteria)
#define CALLBACK(member) CUSTOM(member, read_callback)
#define CHOICE(member, ...) \
    {#member, offsetof(T, member), read_choice, (const char *const[]){__VA_ARGS__, NULL}}
#define NESTED(member, form) {#member, offsetof(T, member), read_nested, &(form)}
#define INLINE(member, form) {#member, offsetof(T, member), read_inline, &(form)}
#define HANDLE(member, kind) {#member, offsetof(T, member), read_handle, &(kind)}
#define ARRAY(member, count, form) COUNTED(member, count, read_array, &(form))
#define INTS(member, count) COUNTED(member, count, read_ints, NULL)
#define DIMS(member, rank) COUNTED(member, rank, read_dims, NULL)
#define OPTIONS(member, count) COUNTED(member, count, read_options, NULL)
#define STOP(member) {#member, offsetof(T, member), read_stop, .always = true}
#define OBSERVER(member) {#member, offsetof(T, member), read_observer, .always = true}
/* clang-format on */

#endif
