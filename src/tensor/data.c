#include "tensor/data.h"

#include <math.h>

#include "base/memory.h"

plumb_error *plumb_tensors_new(plumb_tensors **out)
{
    if (!(*out = memory_zeroed(1, sizeof **out)))
        return error_no_memory();
    (*out)->seconds = NAN;
    return NULL;
}

void plumb_tensors_free(plumb_tensors *tensors)
{
    if (!tensors)
        return;
    for (size_t i = 0; i < tensors->values.count; i++)
        plumb_tensor_free(tensors->values.items[i]);
    arena_free(&tensors->pool);
    memory_free(tensors);
}

static void release_tensors(void *tensors)
{
    plumb_tensors_free(tensors);
}

plumb_error *tensors_keep(arena *pool, plumb_tensors *tensors)
{
    return arena_own(pool, release_tensors, tensors);
}

plumb_error *tensors_new_in(arena *pool, plumb_tensors **out)
{
    TRY(plumb_tensors_new(out));
    return tensors_keep(pool, *out);
}

plumb_error *plumb_tensors_set(plumb_tensors *tensors, const char *name, const plumb_tensor *tensor)
{
    arena *pool = &tensors->pool;
    size_t place = map_get(&tensors->places, name);
    if (place == NOT_FOUND) {
        const char *copy = arena_string(pool, name);
        if (!copy || !list_reserve(pool, &tensors->names, sizeof copy) ||
            !list_reserve(pool, &tensors->values, sizeof(void *)))
            return error_no_memory();
        place = tensors->names.count;
        TRY(map_set(pool, &tensors->places, copy, place));
        tensors->names.items[tensors->names.count++] = copy;
        tensors->values.items[tensors->values.count++] = NULL;
    }
    plumb_tensor *old = tensors->values.items[place];
    tensors->values.items[place] = plumb_tensor_retain(tensor);
    plumb_tensor_free(old);
    return NULL;
}

plumb_error *tensors_take(plumb_tensors *tensors, const char *name, plumb_tensor *tensor)
{
    if (map_has(&tensors->places, name))
        name = arena_printf(&tensors->pool, "%s (%zu)", name, tensors->names.count);
    plumb_error *err = name ? plumb_tensors_set(tensors, name, tensor) : error_no_memory();
    plumb_tensor_free(tensor);
    return err;
}

size_t plumb_tensors_count(const plumb_tensors *tensors)
{
    return tensors->names.count;
}

const char *plumb_tensors_name(const plumb_tensors *tensors, size_t index)
{
    return index < tensors->names.count ? tensors->names.items[index] : NULL;
}

const plumb_tensor *plumb_tensors_at(const plumb_tensors *tensors, size_t index)
{
    return index < tensors->values.count ? tensors->values.items[index] : NULL;
}

const plumb_tensor *plumb_tensors_find(const plumb_tensors *tensors, const char *name)
{
    return plumb_tensors_at(tensors, map_get(&tensors->places, name));
}

plumb_error *tensors_merge(plumb_tensors *into, const plumb_tensors *from)
{
    for (size_t i = 0; i < from->names.count; i++)
        TRY(plumb_tensors_set(into, from->names.items[i], from->values.items[i]));
    return NULL;
}

plumb_error *plumb_data_new(plumb_data_kind kind, plumb_data **out)
{
    if (!(*out = memory_zeroed(1, sizeof **out)))
        return error_no_memory();
    (*out)->kind = kind;
    return NULL;
}

void plumb_data_free(plumb_data *data)
{
    if (data)
        arena_free(&data->pool);
    memory_free(data);
}

static void release_data(void *data)
{
    plumb_data_free(data);
}

plumb_error *data_keep(arena *pool, plumb_data *data)
{
    return arena_own(pool, release_data, data);
}

plumb_error *data_new_in(arena *pool, plumb_data_kind kind, plumb_data **out)
{
    TRY(plumb_data_new(kind, out));
    return data_keep(pool, *out);
}

plumb_error *plumb_data_add_series(plumb_data *data, const char *name)
{
    data_series series = {arena_string(&data->pool, name ? name : "")};
    return series.name ? LIST_ADD(&data->pool, &data->series, series) : error_no_memory();
}

plumb_error *data_next_iteration(plumb_data *data, plumb_tensors **out)
{
    if (!data->series.count)
        TRY(plumb_data_add_series(data, NULL));
    TRY(tensors_new_in(&data->pool, out));
    data_series *last = &data->series.items[data->series.count - 1];
    return LIST_ADD(&data->pool, &last->iterations, *out);
}

plumb_error *plumb_data_add_iteration(plumb_data *data, const plumb_tensors *tensors)
{
    plumb_tensors *copy;
    TRY(data_next_iteration(data, &copy));
    copy->seconds = tensors->seconds;
    plumb_error *err = tensors_merge(copy, tensors);
    if (err)
        data->series.items[data->series.count - 1].iterations.count--;
    return err;
}

plumb_error *data_extend(plumb_data *data, const data_series *series)
{
    for (size_t i = 0; i < series->iterations.count; i++)
        TRY(plumb_data_add_iteration(data, series->iterations.items[i]));
    return NULL;
}

size_t plumb_data_series_count(const plumb_data *data)
{
    return data->series.count;
}

const char *plumb_data_series_name(const plumb_data *data, size_t series)
{
    return series < data->series.count ? data->series.items[series].name : NULL;
}

size_t plumb_data_iteration_count(const plumb_data *data, size_t series)
{
    return series < data->series.count ? data->series.items[series].iterations.count : 0;
}

const plumb_tensors *plumb_data_iteration(const plumb_data *data, size_t series, size_t iteration)
{
    if (iteration >= plumb_data_iteration_count(data, series))
        return NULL;
    return data->series.items[series].iterations.items[iteration];
}

static plumb_error *merge_series(plumb_data *merged, const data_series *series)
{
    for (size_t i = 0; i < series->iterations.count; i++) {
        plumb_tensors *target = (plumb_tensors *)plumb_data_iteration(merged, 0, i);
        if (!target)
            TRY(data_next_iteration(merged, &target));
        TRY(tensors_merge(target, series->iterations.items[i]));
    }
    return NULL;
}

plumb_error *plumb_data_to_inputs(const plumb_data *const *sources, size_t count, plumb_data **out)
{
    plumb_error *err = plumb_data_new(PLUMB_DATA_INPUTS, out);
    for (size_t i = 0; i < count; i++)
        for (size_t s = 0; s < sources[i]->series.count && !err; s++)
            err = merge_series(*out, &sources[i]->series.items[s]);
    if (err) {
        plumb_data_free(*out);
        *out = NULL;
    }
    return err;
}
