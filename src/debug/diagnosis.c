#include "debug/diagnosis.h"

#include "base/memory.h"

plumb_error *diagnosis_say(plumb_diagnosis *d, const char **text, const char *format, ...)
{
    buffer said = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&said, format, args);
    va_end(args);
    *text = buffer_finish(&said, &d->pool);
    return *text ? NULL : error_no_memory();
}

plumb_error *diagnosis_hint(plumb_diagnosis *d, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    plumb_error *err = names_add_vprintf(&d->pool, &d->hints, format, args);
    va_end(args);
    return err;
}

void plumb_diagnosis_free(plumb_diagnosis *diagnosis)
{
    if (diagnosis)
        arena_free(&diagnosis->pool);
    memory_free(diagnosis);
}

bool plumb_diagnosis_passed(const plumb_diagnosis *diagnosis)
{
    return diagnosis->passed;
}

bool plumb_diagnosis_stopped(const plumb_diagnosis *diagnosis)
{
    return diagnosis->stopped;
}

size_t plumb_diagnosis_trials(const plumb_diagnosis *diagnosis)
{
    return diagnosis->trials;
}

const plumb_named_node *plumb_diagnosis_node(const plumb_diagnosis *diagnosis, size_t index)
{
    return index < diagnosis->nodes.count ? &diagnosis->nodes.items[index] : NULL;
}

const plumb_model *plumb_diagnosis_model(const plumb_diagnosis *diagnosis)
{
    return diagnosis->result;
}

const plumb_data *plumb_diagnosis_inputs(const plumb_diagnosis *diagnosis)
{
    return diagnosis->inputs;
}

const plumb_model *plumb_diagnosis_good_model(const plumb_diagnosis *diagnosis)
{
    return diagnosis->good;
}
