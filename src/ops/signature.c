/* Reading a row's `types` and `attributes`, and holding a node to them. */
#include "base/text.h"
#include "ops/rule.h"

typedef struct {
    char letter;
    bool optional;
} parameter;

static const char *letters_of(const op_def *def, bool outputs)
{
    return outputs ? strchr(def->types, '>') + 1 : def->types;
}

static parameter parameter_at(const char *letters, size_t index)
{
    for (size_t at = 0; *letters && *letters != '>'; at++) {
        char letter = *letters++;
        bool optional = *letters == '?', repeats = letters[optional] == '*';
        if (at == index || repeats)
            return (parameter){letter, optional};
        letters += optional;
    }
    return (parameter){0};
}

char op_input_letter(const op_def *def, size_t index)
{
    return parameter_at(letters_of(def, false), index).letter;
}

char op_output_letter(const op_def *def, size_t index)
{
    return parameter_at(letters_of(def, true), index).letter;
}

size_t op_letter_count(const op_def *def, bool outputs)
{
    size_t count = 0;
    for (const char *at = letters_of(def, outputs); *at && *at != '>'; at++)
        count += *at != '?' && *at != '*';
    return count;
}

static plumb_error *check_names(const op_def *def, const name_list *names, bool outputs)
{
    const char *what = outputs ? "output" : "input";
    size_t letters = op_letter_count(def, outputs);
    for (size_t i = 0; i < MAX(names->count, letters); i++) {
        parameter wanted = parameter_at(letters_of(def, outputs), i);
        bool given = i < names->count && *names->items[i];
        if (given && !wanted.letter)
            return error_invalid("it has %zu %ss, and takes at most %zu in this opset",
                                 names->count, what, letters);
        /* A repeated output may go unused. */
        if (!given && wanted.letter && !wanted.optional && !(outputs && i < names->count))
            return error_invalid("%s %zu is missing", what, i);
    }
    return NULL;
}

typedef struct {
    span name, type;
    bool required;
} attribute_spec;

static bool next_spec(const char **rest, attribute_spec *out)
{
    const char *start = *rest ? *rest + strspn(*rest, " ") : "";
    size_t size = strcspn(start, " "), name = strcspn(start, ":");
    if (!size)
        return false;
    out->required = start[size - 1] == '!';
    out->name = (span){(const uint8_t *)start, name};
    out->type = (span){(const uint8_t *)start + name + 1, size - name - 1 - out->required};
    *rest = start + size;
    return true;
}

static bool span_equals(span a, span b)
{
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

static bool find_spec(const op_def *def, const char *name, attribute_spec *out)
{
    for (const char *rest = def->attributes; next_spec(&rest, out);)
        if (span_equals(out->name, span_of(name)))
            return true;
    return false;
}

/* -1 if it is not among them. */
static int place_among(span words, span word)
{
    for (int place = 0; words.size; place++) {
        const uint8_t *bar = memchr(words.data, '|', words.size);
        size_t size = bar ? (size_t)(bar - words.data) : words.size;
        if (span_equals((span){words.data, size}, word))
            return place;
        words = span_from(words, size + (bar != NULL));
    }
    return -1;
}

int op_choice(const op_call *c, const char *name)
{
    attribute_spec spec;
    if (!op_has(c, name) || !find_spec(c->def, name, &spec))
        return 0;
    return place_among(spec.type, op_text(c, name));
}

static plumb_error *unknown_attribute(const op_def *def, const char *name)
{
    attribute_spec spec;
    buffer text = {0};
    const char *before = "; it takes ";
    buffer_printf(&text, "it has no attribute '%s' in this opset", name);
    for (const char *rest = def->attributes; next_spec(&rest, &spec); before = ", ")
        buffer_printf(&text, "%s%.*s", before, (int)spec.name.size, spec.name.data);
    return buffer_to_error(&text, PLUMB_INVALID);
}

static plumb_error *check_attribute(const op_def *def, const onnx_attribute *attribute)
{
    static const char codes[] = " fistgFIS  p y";
    static const char *const names[sizeof codes] = {NULL,
                                                    "a float, such as 1.0",
                                                    "an integer",
                                                    "a string",
                                                    "a tensor",
                                                    "a graph",
                                                    "a list of floats",
                                                    "a list of integers",
                                                    "a list of strings",
                                                    [ATTRIBUTE_SPARSE] = "a sparse tensor",
                                                    [ATTRIBUTE_TYPE] = "a type"};
    attribute_spec spec;
    /* ONNX leaves such names to the tools. */
    if (strncmp(attribute->name, "__", 2) == 0)
        return NULL;
    if (!find_spec(def, attribute->name, &spec))
        return unknown_attribute(def, attribute->name);
    int64_t type = spec.type.size > 1 ? ATTRIBUTE_STRING : strchr(codes, *spec.type.data) - codes;
    if (attribute->type != type || (type == ATTRIBUTE_TENSOR && !attribute->tensor) ||
        (type == ATTRIBUTE_GRAPH && !attribute->graph) ||
        (type == ATTRIBUTE_SPARSE && !attribute->sparse))
        return error_invalid("the attribute '%s' must be %s", attribute->name, names[type]);
    if (spec.type.size == 1 || place_among(spec.type, attribute->text) >= 0)
        return NULL;
    buffer text = {0};
    buffer_printf(&text, "the attribute '%s' is '", attribute->name);
    text_printable(&text, (const char *)attribute->text.data, MIN(attribute->text.size, 64));
    buffer_printf(&text, "', and must be one of %.*s", (int)spec.type.size, spec.type.data);
    return buffer_to_error(&text, PLUMB_INVALID);
}

plumb_error *op_check_node(const op_def *def, const onnx_node *node)
{
    attribute_spec spec;
    TRY(check_names(def, &node->inputs, false));
    TRY(check_names(def, &node->outputs, true));
    for (size_t i = 0; i < node->attributes.count; i++) {
        const onnx_attribute *attribute = node->attributes.items[i];
        TRY(check_attribute(def, attribute));
        if (*attribute->name != '_' && onnx_find_attribute(node, attribute->name) != attribute)
            return error_invalid("it has the attribute '%s' twice", attribute->name);
    }
    for (const char *rest = def->attributes; next_spec(&rest, &spec);) {
        bool found = !spec.required;
        for (size_t i = 0; !found && i < node->attributes.count; i++)
            found = span_equals(spec.name, span_of(node->attributes.items[i]->name));
        if (!found)
            return error_invalid("the attribute '%.*s' is missing", (int)spec.name.size,
                                 spec.name.data);
    }
    return NULL;
}

static plumb_dtype fixed_type(char letter)
{
    static const char letters[] = "bfilus";
    static const plumb_dtype types[] = {PLUMB_BOOL,  PLUMB_FLOAT32, PLUMB_INT32,
                                        PLUMB_INT64, PLUMB_UINT8,   PLUMB_STRING};
    const char *at = strchr(letters, letter);
    return letter && at ? types[at - letters] : PLUMB_UNDEFINED;
}

/* What the letter calls for, or NULL if the type is that. */
static const char *type_wanted(char letter, plumb_dtype dtype)
{
    bool floating = dtype_of(dtype)->kind == KIND_FLOAT, integer = dtype_is_integer(dtype);
    if (fixed_type(letter))
        return dtype == fixed_type(letter) ? NULL : plumb_dtype_name(fixed_type(letter));
    if (letter == 'x')
        return dtype == PLUMB_INT32 || dtype == PLUMB_INT64 ? NULL : "int32 or int64";
    if (strchr("FGH", letter))
        return floating ? NULL : "of a floating-point type";
    if (strchr("IJK", letter))
        return integer ? NULL : "of an integer type";
    return !strchr("NMO", letter) || floating || integer ? NULL : "a number";
}

typedef struct {
    plumb_dtype dtype;
    size_t input;
} binding;

static binding *binding_of(binding bound[26], char letter)
{
    if (letter < 'A' || letter > 'Z')
        return NULL;
    return &bound[(letter == 'S' ? 'T' : letter) - 'A'];
}

static plumb_error *check_input(const op_call *c, size_t index, binding bound[26])
{
    const op_value *value = &c->in[index];
    parameter wanted = parameter_at(c->def->types, index);
    binding *same = binding_of(bound, wanted.letter);
    if (value->kind == VALUE_ABSENT && wanted.letter && !wanted.optional)
        return error_invalid("input %zu is missing", index);
    if (value->kind == VALUE_ABSENT || value->kind == VALUE_UNKNOWN || wanted.letter == '_')
        return NULL;
    if (value->kind != (wanted.letter == 'S' ? VALUE_SEQUENCE : VALUE_TENSOR))
        return error_invalid("input %zu must be a %s", index,
                             wanted.letter == 'S' ? "sequence" : "tensor");
    if (!value->dtype)
        return NULL;
    const char *type = type_wanted(wanted.letter, value->dtype);
    if (type)
        return error_invalid("input %zu must be %s; add a Cast", index, type);
    if (same && same->dtype && same->dtype != value->dtype)
        return error_invalid("inputs %zu and %zu must have one type; add a Cast", same->input,
                             index);
    if (same)
        *same = (binding){value->dtype, index};
    return NULL;
}

plumb_error *op_apply_types(op_call *c)
{
    binding bound[26] = {0};
    for (size_t i = 0; i < c->inputs; i++)
        TRY(check_input(c, i, bound));
    for (size_t i = 0; i < MAX(c->outputs, op_letter_count(c->def, true)); i++) {
        char letter = op_output_letter(c->def, i);
        const binding *same = binding_of(bound, letter);
        c->out[i] = (op_value){letter == 'S' ? VALUE_SEQUENCE : VALUE_TENSOR,
                               .dtype = same ? same->dtype : fixed_type(letter), .rank = -1};
        if (letter == '_' || !letter)
            c->out[i].kind = VALUE_UNKNOWN;
    }
    return NULL;
}
