/* Polygraphy's JSON, laid out as it lays it out. */
#include "format/base64.h"
#include "format/data_file.h"
#include "format/json.h"
#include "format/npy.h"

typedef struct {
    writer *file;
    buffer text; /* What is not yet in the file. */
    size_t depth;
    bool empty; /* Whether the open array or object has no member yet. */
} printer;

static void new_line(printer *p)
{
    buffer_puts(&p->text, "\n");
    buffer_repeat(&p->text, ' ', 4 * p->depth);
}

/* `key` is NULL in an array. */
static void member(printer *p, const char *key)
{
    if (!p->empty)
        buffer_puts(&p->text, ",");
    p->empty = false;
    if (p->depth)
        new_line(p);
    if (key) {
        json_add_string(&p->text, key);
        buffer_puts(&p->text, ": ");
    }
}

static void text_member(printer *p, const char *key, const char *value)
{
    member(p, key);
    json_add_string(&p->text, value);
}

static void begin(printer *p, const char *key, const char *bracket)
{
    member(p, key);
    buffer_puts(&p->text, bracket);
    p->depth++;
    p->empty = true;
}

static void end(printer *p, const char *bracket)
{
    p->depth--;
    if (!p->empty)
        new_line(p);
    p->empty = false;
    buffer_puts(&p->text, bracket);
}

static void end_object(printer *p, const char *class_name)
{
    text_member(p, "polygraphy_class", class_name);
    end(p, "}");
}

static plumb_error *flush(printer *p)
{
    TRY(buffer_error(&p->text));
    writer_add(p->file, p->text.data, p->text.size);
    buffer_clear(&p->text);
    return NULL;
}

static plumb_error *write_tensor(printer *p, const char *name, const plumb_tensor *tensor,
                                 bool lazy)
{
    base64_encoder encoder = {p->file};
    begin(p, name, "{");
    if (!dtype_of(tensor->dtype)->numpy)
        text_member(p, "plumb_dtype", plumb_dtype_name(tensor->dtype));
    if (lazy)
        begin(p, "values", "{");
    member(p, "array");
    buffer_puts(&p->text, "\"");
    TRY(flush(p));
    TRY(plumb_error_wrap(npy_write(tensor, base64_take, &encoder), "tensor '%s'", name));
    base64_finish(&encoder);
    buffer_puts(&p->text, "\"");
    end_object(p, "ndarray");
    if (lazy)
        end_object(p, "LazyArray");
    return NULL;
}

static plumb_error *write_tensors(printer *p, const char *key, const plumb_tensors *tensors)
{
    begin(p, key, "{");
    for (size_t i = 0; i < tensors->names.count; i++)
        TRY(write_tensor(p, tensors->names.items[i], tensors->values.items[i], key != NULL));
    end(p, "}");
    return NULL;
}

static plumb_error *write_runner(printer *p, const data_series *series)
{
    begin(p, NULL, "[");
    text_member(p, NULL, series->name);
    begin(p, NULL, "[");
    for (size_t i = 0; i < series->iterations.count; i++) {
        begin(p, NULL, "{");
        TRY(write_tensors(p, "outputs", series->iterations.items[i]));
        member(p, "runtime");
        json_add_number(&p->text, series->iterations.items[i]->seconds);
        text_member(p, "runner_name", series->name);
        end_object(p, "IterationResult");
    }
    end(p, "]");
    end(p, "]");
    return NULL;
}

static plumb_error *write_all(printer *p, const plumb_data *data)
{
    if (data->kind == PLUMB_DATA_RESULTS) {
        begin(p, NULL, "{");
        begin(p, "lst", "[");
        for (size_t s = 0; s < data->series.count; s++)
            TRY(write_runner(p, &data->series.items[s]));
        end(p, "]");
        end_object(p, "RunResults");
        return flush(p);
    }
    begin(p, NULL, "[");
    for (size_t s = 0; s < data->series.count; s++)
        for (size_t i = 0; i < plumb_data_iteration_count(data, s); i++)
            TRY(write_tensors(p, NULL, plumb_data_iteration(data, s, i)));
    end(p, "]");
    return flush(p);
}

plumb_error *polygraphy_write(const plumb_data *data, writer *file)
{
    printer p = {.file = file, .empty = true};
    plumb_error *err = write_all(&p, data);
    buffer_free(&p.text);
    return err;
}
