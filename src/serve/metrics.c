/* Prometheus's text format, with Triton's names. */

#include "base/ascii.h"
#include "serve/exchange.h"
#include "serve/gauges.h"
#include "serve/repository.h"

static void add_value(buffer *out, const char *text)
{
    buffer_puts(out, "=\"");
    for (span rest = span_of(text); rest.size;) {
        uint32_t c = utf8_next(&rest);
        if (c == '"' || c == '\\' || c == '\n')
            buffer_puts(out, c == '"' ? "\\\"" : c == '\\' ? "\\\\" : "\\n");
        else
            utf8_add(out, c == UTF8_INVALID ? 0xfffd : c);
    }
    buffer_puts(out, "\"");
}

static char in_label(char c)
{
    return (char)(ascii_isalnum(c) ? c : '_');
}

/* A label that comes twice makes Prometheus drop the whole page. As in any map, the last counts. */
static bool comes_again(const entry_list *tags, size_t index)
{
    for (size_t later = index + 1; later < tags->count; later++) {
        const char *a = tags->items[index]->key, *b = tags->items[later]->key;
        while (*a && *b && in_label(*a) == in_label(*b))
            a++, b++;
        if (!*a && !*b)
            return true;
    }
    return false;
}

static void add_sample(buffer *out, const char *name, const served_version *s, const char *reason,
                       int64_t value)
{
    buffer_printf(out, "%s{", name);
    for (size_t i = 0; i < s->config->metric_tags.count; i++) {
        const map_entry *tag = s->config->metric_tags.items[i];
        if (comes_again(&s->config->metric_tags, i))
            continue;
        buffer_puts(out, "_");
        for (const char *c = tag->key; *c; c++)
            buffer_repeat(out, in_label(*c), 1);
        add_value(out, tag->text);
        buffer_puts(out, ",");
    }
    buffer_puts(out, "model");
    add_value(out, s->name);
    if (reason)
        buffer_printf(out, ",reason=\"%s\"", reason);
    buffer_printf(out, ",version=\"%s\"} %lld\n", s->version, (long long)value);
}

static void add_models(buffer *out, served_version_list models)
{
    static const struct {
        const char *name, *help;
        size_t offset;
        int64_t unit;
    } counters[] = {
#define COUNTER(name, help, member, unit) \
    {"nv_inference_" name, help, offsetof(version_record, member), unit}
        COUNTER("request_success", "Requests that were answered", success.count, 1),
        COUNTER("count", "Rows that were inferred", inferences, 1),
        COUNTER("exec_count", "Batches that were run", executions, 1),
        COUNTER("request_duration_us", "Time from taking a request to its outputs", success.ns,
                1000),
        COUNTER("queue_duration_us", "Time that requests waited", queue.ns, 1000),
        COUNTER("compute_input_duration_us", "Time to join inputs", compute.input.ns, 1000),
        COUNTER("compute_infer_duration_us", "Time in the model", compute.infer.ns, 1000),
        COUNTER("compute_output_duration_us", "Time to divide outputs", compute.output.ns, 1000),
    };
    static const char *const reasons[] = {"REJECTED", "CANCELED", "BACKEND", "OTHER"};
    static const char failure[] = "nv_inference_request_failure";
    static const char pending[] = "nv_inference_pending_request_count";
    for (size_t c = 0; c < COUNT_OF(counters); c++) {
        metric_declare(out, counters[c].name, counters[c].help, true);
        for (size_t i = 0; i < models.count; i++) {
            const char *record = (const char *)models.items[i]->record;
            add_sample(out, counters[c].name, models.items[i], NULL,
                       (int64_t)load_le(record + counters[c].offset, 8) / counters[c].unit);
        }
    }
    metric_declare(out, failure, "Requests that failed", true);
    for (size_t i = 0; i < models.count; i++)
        for (size_t r = 0; r < FAILURE_KINDS; r++)
            add_sample(out, failure, models.items[i], reasons[r],
                       models.items[i]->record->failures[r]);
    metric_declare(out, pending, "Requests that are waiting", false);
    for (size_t i = 0; i < models.count; i++) {
        plumb_pipe *pipe = models.items[i]->pipe;
        add_sample(out, pending, models.items[i], NULL,
                   pipe ? (int64_t)pipe_backlog(pipe, &(bool){0}) : 0);
    }
}

static void read_models(task *self)
{
    exchange *x = (exchange *)self;
    served_version_list models;
    plumb_error *err = repository_list(x->server, &x->pool, "", &models);
    if (!err)
        add_models(&x->reply, models);
    exchange_finish(x, err);
}

/* A GPU's driver may take many milliseconds. */
static void read_machine(task *self)
{
    exchange *x = (exchange *)self;
    gauges_add(x->server->gauges, &x->reply);
    loop_post(&x->server->loop, self, read_models);
}

void metrics_answer(exchange *x)
{
    work_queue_post(&x->server->helpers, &x->task, read_machine);
}
