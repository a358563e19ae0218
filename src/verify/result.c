#include "verify/result.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

/* False if the text has been noted before. */
static bool note_once(plumb_result *result, name_list *list, const char *text)
{
    if (map_has(&result->noted, text))
        return false;
    const char *copy = arena_string(&result->pool, text);
    plumb_error *err = copy ? LIST_ADD(&result->pool, list, copy) : error_no_memory();
    if (!err)
        err = map_set(&result->pool, &result->noted, copy, 0);
    result->lost_note |= err != NULL;
    plumb_error_free(err);
    return true;
}

static void note_message(void *context, plumb_log_level level, const char *message)
{
    plumb_result *result = context;
    if (level != PLUMB_LOG_WARNING || note_once(result, &result->warnings, message))
        observe_log(result->outer, level, "%s", message);
}

void result_leave_unchecked(plumb_result *result, const char *format, ...)
{
    buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    result->lost_note |= text.failed;
    note_once(result, &result->unchecked, buffer_text(&text));
    buffer_free(&text);
}

void result_note_shared_nodes(plumb_result *result, size_t count, const char *runtime)
{
    if (count)
        result_leave_unchecked(result, "%zu node%s that %s computed for both sides", count,
                               text_plural(count), runtime);
}

void result_note_self_comparison(plumb_result *result, const char *name, bool ran_twice)
{
    result_leave_unchecked(result, "%s, which is compared with itself", name);
    observe_log(&result->observer, PLUMB_LOG_WARNING, "%s is compared with itself%s", name,
                ran_twice ? ", which shows only that it repeats" : "");
}

static void note_work_left(plumb_result *result, compared_side own, compared_side other)
{
    size_t by_reference = strcmp(other.name, "ref") == 0 ? SIZE_MAX : other.on_reference;
    size_t by_onnxrt = strcmp(other.name, "onnxrt") == 0 ? SIZE_MAX : other.handed_over;
    result_note_shared_nodes(result, MIN(own.on_reference, by_reference), "the reference");
    result_note_shared_nodes(result, MIN(own.handed_over, by_onnxrt), "ONNX Runtime");
}

void result_note_shared_work(plumb_result *result, compared_side a, compared_side b)
{
    note_work_left(result, a, b);
    note_work_left(result, b, a);
}

void unchecked_tell(const name_list *phrases, buffer *out)
{
    enum { MOST_TOLD = 4 };
    size_t count = phrases->count;
    for (size_t i = 0; i < MIN(count, MOST_TOLD); i++)
        buffer_printf(out, "%s%s", i ? "; " : "", phrases->items[i]);
    if (count > MOST_TOLD)
        buffer_printf(out, "; and %zu more", count - MOST_TOLD);
}

plumb_error *result_check_complete(const plumb_result *result)
{
    buffer text = {0};
    if (result->lost_note)
        return error_no_memory();
    if (!result->strict || !result->passed || !result->unchecked.count)
        return NULL;
    buffer_puts(&text, "nothing differs, but --strict gives no pass while this is not checked: ");
    unchecked_tell(&result->unchecked, &text);
    return buffer_to_error(&text, PLUMB_INVALID);
}

static void pass_progress(void *context, const char *task, size_t done, size_t total)
{
    observe_progress(((const plumb_result *)context)->outer, task, done, total);
}

plumb_error *result_new(const plumb_observer *outer, plumb_result **out)
{
    if (!(*out = memory_zeroed(1, sizeof **out)))
        return error_no_memory();
    (*out)->observer = (plumb_observer){note_message, pass_progress, *out};
    (*out)->outer = outer;
    return NULL;
}

plumb_error *result_finish(plumb_error *err, plumb_result **result)
{
    if (!err)
        err = result_check_complete(*result);
    (*result)->outer = NULL;
    if (err) {
        plumb_result_free(*result);
        *result = NULL;
    }
    return err;
}

void plumb_result_free(plumb_result *result)
{
    if (result)
        arena_free(&result->pool);
    memory_free(result);
}

bool plumb_result_passed(const plumb_result *result)
{
    return result->passed;
}

size_t plumb_result_tensor_count(const plumb_result *result)
{
    return result->tensors.count;
}

const plumb_tensor_result *plumb_result_tensor(const plumb_result *result, size_t index)
{
    return index < result->tensors.count ? &result->tensors.items[index]->summary : NULL;
}

const plumb_data *plumb_result_inputs(const plumb_result *result)
{
    return result->inputs;
}

const plumb_data *plumb_result_outputs(const plumb_result *result)
{
    return result->outputs;
}

plumb_names plumb_result_warnings(const plumb_result *result)
{
    return names_of(&result->warnings);
}

bool pair_passes(const pair_row *pair, double min_pass_rate)
{
    double needed = min_pass_rate > 0 ? min_pass_rate : 1;
    return !pair->inexcusable && (double)pair->passed_samples / (double)pair->samples >= needed;
}

static int by_order(const void *first, const void *second)
{
    return (*(tensor_row *const *)first)->order < (*(tensor_row *const *)second)->order ? -1 : 1;
}

void result_sort_tensors(plumb_result *result)
{
    if (result->tensors.count)
        qsort((void *)result->tensors.items, result->tensors.count, sizeof(void *), by_order);
}

const tensor_row *result_first_mismatch(const plumb_result *result)
{
    for (size_t i = 0; i < result->tensors.count; i++)
        if (result->tensors.items[i]->failures)
            return result->tensors.items[i];
    return NULL;
}

const tensor_row *result_first_invalid(const plumb_result *result)
{
    for (size_t i = 0; i < result->tensors.count; i++)
        if (result->tensors.items[i]->invalid)
            return result->tensors.items[i];
    return NULL;
}

plumb_error *result_add_details(plumb_result *result, const plumb_observer *observer)
{
    for (size_t i = 0; i < result->tensors.count; i++) {
        observe_progress(observer, "Looking closer", i, result->tensors.count);
        if (result->tensors.items[i]->diff)
            TRY(diff_add_detail(&result->pool, result->tensors.items[i]->diff));
    }
    return NULL;
}

size_t row_closest(const plumb_result *result, const tensor_row *row)
{
    size_t best = SIZE_MAX, equals = 0;
    for (size_t i = 0; row->distances && i < result->series.count; i++) {
        if (isnan(row->distances[i]) ||
            (best != SIZE_MAX && row->distances[i] > row->distances[best]))
            continue;
        equals = best != SIZE_MAX && row->distances[i] == row->distances[best] ? equals + 1 : 0;
        best = i;
    }
    return equals ? SIZE_MAX : best;
}
