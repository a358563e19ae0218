/* What measuring reads: reports, perf_analyzer's text and inputs, and a page of metrics. */
#include <math.h>

#include "fuzz.h"
#include "measure/metrics_page.h"
#include "measure/samples.h"
#include "plumb/records.h"
#include "plumb/report.h"
#include "protocol/codec.h"
#include "tune/store.h"

static void release_study(void *study)
{
    plumb_study_free(study);
}

static const char *render(arena *pool, const plumb_study *study, plumb_format format)
{
    char *text;
    MUST(plumb_study_render(study, format, &text));
    const char *copy = fuzz_text(pool, span_of(text));
    plumb_text_free(text);
    return copy;
}

static plumb_error *read_study(arena *pool, span input)
{
    plumb_study *study, *again;
    if (store_is_likely(input))
        return error_invalid("it is for SQLite to read");
    TRY(plumb_study_load(fuzz_save("study", input), &study));
    MUST(arena_own(pool, release_study, study));
    for (plumb_format format = 0; format <= PLUMB_FORMAT_CSV; format++)
        render(pool, study, format);
    MUST(plumb_study_parse(render(pool, study, PLUMB_FORMAT_JSON), &again));
    MUST(arena_own(pool, release_study, again));
    EXPECT(plumb_study_point_count(again) == plumb_study_point_count(study));
    EXPECT(plumb_study_passed(again) == plumb_study_passed(study));
    return NULL;
}

static plumb_error *read_records(arena *pool, span input)
{
    plumb_records *records;
    TRY(plumb_records_parse((const char *)input.data, input.size, &records));
    plumb_records_free(records);
    return NULL;
}

static plumb_error *read_gauges(arena *pool, span input)
{
    metrics_page page;
    TRY(metrics_page_read(pool, fuzz_text(pool, input), &page));
    for (size_t i = 0; i < page.gpus.count; i++)
        EXPECT(page.gpus.items[i].uuid);
    return NULL;
}

static plumb_error *read_intervals(arena *pool, span input)
{
    schedule plan = {0};
    TRY(schedule_read(pool, fuzz_save("intervals", input), &plan));
    EXPECT(plan.gaps.count && plan.level > 0);
    for (size_t i = 0; i < plan.gaps.count; i++)
        EXPECT(plan.gaps.items[i] >= 0 && isfinite(plan.gaps.items[i]));
    return NULL;
}

/* A model's metadata on one line, as a server gives it, and then the file of --input-data. */
static plumb_error *read_input_data(arena *pool, span input)
{
    const plumb_request_options options = {sizeof options};
    target to = {0};
    sample_set samples = {0};
    blob *metadata;
    MUST(blob_borrow(fuzz_take(&input, "\n"), NULL, NULL, &metadata));
    MUST(blob_keep(pool, metadata));
    TRY(message_read(pool, (message_kind){RPC_METADATA, .reply = true}, metadata, ALL_JSON,
                     (void **)&to.metadata));
    TRY(input_data_read(&(sample_source){pool, &to, &options}, fuzz_save("samples", input),
                        &samples));
    for (size_t i = 0; i < samples.inputs.count; i++)
        for (size_t k = 0; k < to.metadata->inputs.count; k++)
            EXPECT(plumb_tensors_find(samples.inputs.items[i], to.metadata->inputs.items[k]->name));
    return NULL;
}

const fuzz_form study_forms[] = {{"study", read_study},           {"records", read_records},
                                 {"gauges", read_gauges},         {"intervals", read_intervals},
                                 {"input-data", read_input_data}, {0}};
