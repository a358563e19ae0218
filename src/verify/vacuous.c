#include "verify/vacuous.h"

#include <math.h>

#include "base/ascii.h"
#include "compare/summary.h"

/* In a padding mask, or a float one that is added to scores, zero means "attend". */
static bool is_keep_mask(const char *name, const plumb_tensor *tensor)
{
    dtype_kind kind = dtype_of(tensor->dtype)->kind;
    bool counts = dtype_is_integer(tensor->dtype) || kind == KIND_BOOL ||
                  (kind == KIND_FLOAT && tensor->rank <= 2);
    return counts && tensor->rank && tensor->count && ascii_strcasestr(name, "mask") &&
           !ascii_strcasestr(name, "pad");
}

static plumb_error *count_zero_rows(const plumb_tensor *mask, size_t *rows, size_t *zero_rows)
{
    size_t length = (size_t)mask->dims[mask->rank - 1];
    const void *data;
    TRY(plumb_tensor_data(mask, &data));
    for (size_t start = 0; start < mask->count; start += length) {
        size_t i = 0;
        while (i < length && element_get(mask->dtype, data, start + i) == 0)
            i++;
        *zero_rows += i == length;
        ++*rows;
    }
    return NULL;
}

plumb_error *warn_of_empty_masks(const plumb_data *inputs, const plumb_observer *observer)
{
    const plumb_tensors *first = plumb_data_iteration(inputs, 0, 0), *tensors;
    for (size_t i = 0; first && i < first->names.count; i++) {
        const char *name = first->names.items[i];
        size_t rows = 0, zero_rows = 0;
        for (size_t k = 0; (tensors = plumb_data_iteration(inputs, 0, k)); k++) {
            const plumb_tensor *mask = plumb_tensors_find(tensors, name);
            if (mask && is_keep_mask(name, mask))
                TRY(count_zero_rows(mask, &rows, &zero_rows));
        }
        if (zero_rows)
            observe_log(observer, PLUMB_LOG_WARNING,
                        "The mask '%s' is all zero in %zu of %zu rows, so outputs there may be NaN "
                        "or mean nothing; mend it with --val-range %s:[1,1] or --load-inputs",
                        name, zero_rows, rows, name);
    }
    return NULL;
}

/* Each element is compared with the next where they are, which spares fetching it. */
static bool varies_on_its_device(const plumb_tensor *tensor)
{
    const device_bytes *bytes = tensor->on_device;
    plumb_sums sums = {0};
    if (!bytes || tensor->count < 2)
        return false;
    plumb_comparison what = {sizeof what,
                             bytes->address,
                             bytes->address + tensor->size / tensor->count,
                             tensor->dtype,
                             tensor->dtype,
                             tensor->count - 1,
                             .infinities_equal = true,
                             .nans_equal = true};
    plumb_error_free(bytes->methods->compare(bytes, &what, &sums));
    return sums.mismatches > 0;
}

/* *out says how the output is flat in every iteration, or is NULL. */
static plumb_error *flatness(const data_series *series, const char *name, const char **out)
{
    *out = NULL;
    for (size_t i = 0; i < series->iterations.count; i++) {
        const plumb_tensor *tensor = plumb_tensors_find(series->iterations.items[i], name);
        non_finite_count odd = {0};
        bool constant = false;
        double first = 0;
        if (tensor && !tensor->count) {
            *out = *out ? *out : "empty";
            continue;
        }
        *out = NULL;
        if (!tensor || !dtype_is_real(tensor->dtype) || varies_on_its_device(tensor))
            return NULL;
        if (tensor_block_doubles(tensor, 0, 1, &first) && isnan(first))
            TRY(tensor_count_non_finite(tensor, &odd));
        TRY(tensor_is_constant(tensor, &constant));
        if (odd.nans < tensor->count && (!constant || tensor->count == 1))
            return NULL;
        *out = odd.nans ? "all NaN" : "constant";
    }
    return NULL;
}

plumb_error *warn_of_flat_outputs(const data_series *series, const plumb_model *model,
                                  bool any_value, plumb_result *result)
{
    enum { MOST_LIKELY_OUTPUTS = 16 };
    plumb_names names = names_of(&series->iterations.items[0]->names);
    /* Past a few, the rest are marked tensors, and inner ones are often constant with good reason.
     */
    if (names.count > MOST_LIKELY_OUTPUTS)
        names = model ? names_of(&model->declared_outputs)
                      : (plumb_names){names.items + names.count - 1, 1};
    for (size_t i = 0; i < names.count; i++) {
        const char *how;
        TRY(plumb_error_wrap(flatness(series, names.items[i], &how), "tensor '%s'",
                             names.items[i]));
        if (!how || (!any_value && strcmp(how, "empty") == 0))
            continue;
        if (result->pairs.count)
            result_leave_unchecked(result, "what computes '%s', which is %s" ON_THESE_INPUTS,
                                   names.items[i], how);
        observe_log(&result->observer, PLUMB_LOG_WARNING,
                    "Output '%s' is %s, so these inputs test little; choose others with "
                    "--val-range, --input-shapes or --load-inputs",
                    names.items[i], how);
    }
    return NULL;
}
