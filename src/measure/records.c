/* The aggregator. */
#include "measure/records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/memory.h"

typedef struct {
    const plumb_record_type *type;
    LIST(plumb_record) records;
} column;

/* A list that grows leaves its old items in the arena, so what has been lent stays good, and a
 * query's callback may even insert. */
struct plumb_records {
    arena pool;
    LIST(column) columns;
    name_list devices;
    name_map device_index;
};

struct plumb_groups {
    arena pool;
    LIST(plumb_group) list;
};

plumb_error *plumb_records_new(plumb_records **out)
{
    return (*out = memory_zeroed(1, sizeof **out)) ? NULL : error_no_memory();
}

void plumb_records_free(plumb_records *records)
{
    if (records)
        arena_free(&records->pool);
    memory_free(records);
}

plumb_error *records_hand_over(plumb_error *err, plumb_records **records)
{
    if (err) {
        plumb_records_free(*records);
        *records = NULL;
    }
    return err;
}

static column *column_of(const plumb_records *records, const plumb_record_type *type)
{
    for (size_t i = 0; i < records->columns.count; i++)
        if (records->columns.items[i].type == type)
            return &records->columns.items[i];
    return NULL;
}

static plumb_error *keep_device(plumb_records *records, const char **device)
{
    size_t index = map_get(&records->device_index, *device);
    if (index == NOT_FOUND) {
        const char *copy = arena_string(&records->pool, *device);
        index = records->devices.count;
        TRY(copy ? LIST_ADD(&records->pool, &records->devices, copy) : error_no_memory());
        TRY(map_set(&records->pool, &records->device_index, copy, index));
    }
    *device = records->devices.items[index];
    return NULL;
}

static plumb_error *check_record(const plumb_record *record)
{
    if (!record || !record->type)
        return error_invalid("a record has no type; get one from plumb_record_type_find");
    if (!isfinite(record->value))
        return error_invalid("a record of %s is %s; leave out what was not measured",
                             record->type->tag, isnan(record->value) ? "NaN" : "infinite");
    return NULL;
}

plumb_error *plumb_records_insert(plumb_records *records, const plumb_record *record)
{
    TRY(check_record(record));
    plumb_record copy = *record;
    column fresh = {record->type}, *known = column_of(records, record->type);
    if (copy.device)
        TRY(keep_device(records, &copy.device));
    if (known)
        return LIST_ADD(&records->pool, &known->records, copy);
    TRY(LIST_ADD(&records->pool, &fresh.records, copy));
    return LIST_ADD(&records->pool, &records->columns, fresh);
}

static plumb_error *error_no_records(const plumb_record_type *type)
{
    return plumb_error_new(PLUMB_NOT_FOUND, "there are no records of %s", type->tag);
}

plumb_error *plumb_records_total(const plumb_records *records, const plumb_record_type *type,
                                 size_t *out)
{
    *out = 0;
    for (size_t i = 0; i < records->columns.count; i++)
        if (!type || records->columns.items[i].type == type)
            *out += records->columns.items[i].records.count;
    return type && !column_of(records, type) ? error_no_records(type) : NULL;
}

const plumb_record_type *plumb_records_type(const plumb_records *records, size_t index)
{
    return index < records->columns.count ? records->columns.items[index].type : NULL;
}

const plumb_record *plumb_records_get(const plumb_records *records, const plumb_record_type *type,
                                      size_t *count)
{
    const column *found = column_of(records, type);
    *count = found ? found->records.count : 0;
    return found ? found->records.items : NULL;
}

/* Checks a query's types, and gives their number. */
static plumb_error *count_types(const plumb_records *records, plumb_record_types types, size_t *out)
{
    *out = types.items ? types.count : records->columns.count;
    for (size_t i = 0; types.items && i < types.count; i++) {
        if (!types.items[i])
            return error_invalid("a type is NULL; get one from plumb_record_type_find");
        for (size_t j = 0; j < i; j++)
            if (types.items[j] == types.items[i])
                return error_invalid("%s is named twice; name it once", types.items[i]->tag);
    }
    return NULL;
}

static column column_at(const plumb_records *records, plumb_record_types types, size_t index)
{
    if (!types.items)
        return records->columns.items[index];
    const column *found = column_of(records, types.items[index]);
    return found ? *found : (column){types.items[index]};
}

static plumb_error *filter_column(column from, const plumb_predicate *predicate, plumb_records *out)
{
    TRY(LIST_ADD(&out->pool, &out->columns, (column){from.type}));
    for (size_t i = 0; i < from.records.count; i++) {
        bool keep = !predicate;
        if (predicate)
            TRY(predicate->test(predicate->context, &from.records.items[i], &keep));
        if (keep)
            TRY(plumb_records_insert(out, &from.records.items[i]));
    }
    return NULL;
}

plumb_error *plumb_records_filter(const plumb_records *records, plumb_record_types types,
                                  const plumb_predicate *predicates, size_t predicate_count,
                                  plumb_records **out)
{
    size_t count;
    *out = NULL;
    TRY(count_types(records, types, &count));
    if (predicate_count && !types.items)
        return error_invalid("there are predicates but no types; name the type that each is for");
    if (predicate_count && predicate_count != count)
        return error_invalid("the types are %zu and the predicates %zu; give one for each type",
                             count, predicate_count);
    plumb_error *err = plumb_records_new(out);
    for (size_t i = 0; i < count && !err; i++)
        err = filter_column(column_at(records, types, i), predicate_count ? &predicates[i] : NULL,
                            *out);
    return records_hand_over(err, out);
}

/* A greatest record is given whole. Any other result has no time, and the device that all have. */
static plumb_record aggregate_by_type(const plumb_record *list, size_t count)
{
    reduction all = {list->type->aggregate};
    const plumb_record *greatest = list;
    const char *device = list->device;
    for (size_t i = 0; i < count; i++) {
        reduction_add(&all, list[i].value);
        greatest = list[i].value > greatest->value ? &list[i] : greatest;
        device = list[i].device == device ? device : NULL;
    }
    return all.how == PLUMB_COMBINE_MAX
               ? *greatest
               : (plumb_record){list->type, reduction_result(&all), 0, device};
}

static plumb_error *reduce(const plumb_record *list, size_t count, const plumb_reducer *reducer,
                           plumb_record *out)
{
    *out = reducer ? (plumb_record){list->type} : aggregate_by_type(list, count);
    if (reducer)
        TRY(reducer->reduce(reducer->context, list, count, out));
    if (out->type != list->type)
        return error_invalid("the reducer of %s gives another type of record", list->type->tag);
    return check_record(out);
}

static plumb_error *aggregate_column(column from, const plumb_reducer *reducer, plumb_records *out)
{
    plumb_record result;
    if (!from.records.count)
        return error_no_records(from.type);
    TRY(reduce(from.records.items, from.records.count, reducer, &result));
    return plumb_records_insert(out, &result);
}

plumb_error *plumb_records_aggregate(const plumb_records *records, plumb_record_types types,
                                     const plumb_reducer *reducer, plumb_records **out)
{
    size_t count;
    *out = NULL;
    TRY(count_types(records, types, &count));
    plumb_error *err = plumb_records_new(out);
    for (size_t i = 0; i < count && !err; i++)
        err = aggregate_column(column_at(records, types, i), reducer, *out);
    return records_hand_over(err, out);
}

static int compare_texts(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) : !b - !a;
}

typedef struct {
    plumb_group_key key;
    size_t index;
} keyed;

static int compare_keys(const plumb_group_key *a, const plumb_group_key *b)
{
    return a->number == b->number  ? compare_texts(a->text, b->text)
           : a->number < b->number ? -1
                                   : 1;
}

static int compare_keyed(const void *first, const void *second)
{
    const keyed *a = first, *b = second;
    int order = compare_keys(&a->key, &b->key);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static plumb_error *copy_text(arena *pool, const char **text)
{
    return !*text || (*text = arena_string(pool, *text)) ? NULL : error_no_memory();
}

static plumb_error *group_column(arena *scratch, column from, const plumb_grouper *grouper,
                                 const plumb_reducer *reducer, plumb_groups *out)
{
    size_t count = from.records.count;
    keyed *keys;
    plumb_record *sorted;
    TRY(ARENA_NEW(scratch, keys, count));
    TRY(ARENA_NEW(scratch, sorted, count));
    for (size_t i = 0; i < count; i++) {
        keys[i].index = i;
        TRY(grouper->key(grouper->context, &from.records.items[i], &keys[i].key));
        TRY(copy_text(scratch, &keys[i].key.text));
    }
    qsort(keys, count, sizeof *keys, compare_keyed);
    for (size_t start = 0, end = 0; start < count; start = end) {
        plumb_group group = {keys[start].key};
        do
            sorted[group.count++] = from.records.items[keys[end++].index];
        while (end < count && compare_keys(&keys[end].key, &group.key) == 0);
        TRY(reduce(sorted, group.count, reducer, &group.record));
        TRY(copy_text(&out->pool, &group.key.text));
        TRY(copy_text(&out->pool, &group.record.device));
        TRY(LIST_ADD(&out->pool, &out->list, group));
    }
    return NULL;
}

plumb_error *plumb_records_group(const plumb_records *records, plumb_record_types types,
                                 const plumb_grouper *grouper, const plumb_reducer *reducer,
                                 plumb_groups **out)
{
    size_t count;
    arena scratch = {0};
    *out = NULL;
    TRY(count_types(records, types, &count));
    plumb_groups *groups = memory_zeroed(1, sizeof *groups);
    plumb_error *err = groups ? NULL : error_no_memory();
    for (size_t i = 0; i < count && !err; i++)
        err = group_column(&scratch, column_at(records, types, i), grouper, reducer, groups);
    arena_free(&scratch);
    if (err)
        plumb_groups_free(groups);
    else
        *out = groups;
    return err;
}

const plumb_group *plumb_groups_at(const plumb_groups *groups, size_t index)
{
    return index < groups->list.count ? &groups->list.items[index] : NULL;
}

void plumb_groups_free(plumb_groups *groups)
{
    if (groups)
        arena_free(&groups->pool);
    memory_free(groups);
}

/* Adds the aggregate of one device's records, if it has any, and returns the next device by name.
 */
static const char *merge_device(const plumb_records *const *models, size_t count,
                                const plumb_record_type *type, const char *device,
                                reduction *merged)
{
    reduction own = {type->aggregate};
    const char *next = NULL;
    for (size_t m = 0, size; m < count; m++) {
        const plumb_record *list = plumb_records_get(models[m], type, &size);
        for (size_t i = 0; i < size; i++) {
            int order = compare_texts(list[i].device, device);
            if (order == 0)
                reduction_add(&own, list[i].value);
            else if (order > 0 && (!next || compare_texts(list[i].device, next) < 0))
                next = list[i].device;
        }
    }
    if (own.count)
        reduction_add(merged, reduction_result(&own));
    return next;
}

static double merge(const plumb_records *const *models, size_t count, const plumb_record_type *type,
                    size_t first, size_t end)
{
    reduction merged = {type->merge}, others = {type->merge};
    for (size_t m = first; m < end; m++)
        merge_device(&models[m], 1, type, NULL, &merged);
    for (const char *device = merge_device(models, count, type, NULL, &others); device;)
        device = merge_device(models, count, type, device, &merged);
    return reduction_result(&merged);
}

double plumb_records_merge(const plumb_records *const *models, size_t count,
                           const plumb_record_type *type)
{
    return merge(models, count, type, 0, count);
}

double records_of_model(const plumb_records *const *models, size_t count, size_t model,
                        const plumb_record_type *type)
{
    return merge(models, count, type, model, model + 1);
}
