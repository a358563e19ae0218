/* perf_analyzer's standard output. Indentation differs between releases and is lost in pasting, so
 * only a line's label and the headings before it count. A line that is not known is passed over. */
#include <math.h>

#include "base/ascii.h"
#include "measure/perf_read.h"

typedef enum { IN_SETTINGS, IN_CLIENT, IN_SERVER, IN_GPUS, IN_SUMMARY } section;

typedef struct {
    perf_reader *reader;
    study_method *method;
    section in;
    perf_level *level;
    bool has_heading;           /* The level began with its load. */
    plumb_server_times *server; /* The block that is being read. */
    size_t gpu_column;
    double compute_ms; /* An ensemble's one term for all its steps. */
    size_t next;       /* The first level that the summary has not yet come to. */
} parser;

static bool is(const char *label, const char *word)
{
    return ascii_strcasecmp(label, word) == 0;
}

/* What follows the prefix, or NULL. */
static const char *after(const char *text, const char *prefix)
{
    return text && ascii_strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix)
                                                                        : NULL;
}

/* The unit is what shows that the number is whole. */
static const char *read_ms(const char *text, double *out)
{
    double microseconds;
    const char *rest = text ? after(perf_number(text, &microseconds), "us") : NULL;
    *out = rest ? microseconds / 1000 : NAN;
    return rest;
}

/* The time after a term's name in "(a 1 usec + b 2 usec)", or NaN. */
static double term_ms(const char *text, const char *name)
{
    double ms = NAN;
    for (const char *c = text; isnan(ms) && (c = strpbrk(c, "(+")); c++)
        read_ms(after(c + 1 + strspn(c + 1, " "), name), &ms);
    return ms;
}

static plumb_error *unreadable(const char *label, const char *value, const char *wanted)
{
    return error_invalid("'%.40s: %.40s' does not give %s, as perf_analyzer does", label, value,
                         wanted);
}

static plumb_error *read_time(const char *label, const char *value, double *out)
{
    return read_ms(value, out) ? NULL : unreadable(label, value, "a number of usec");
}

static plumb_error *read_count(const char *label, const char *value, uint64_t *out)
{
    double count;
    const char *rest = perf_number(value, &count);
    if (!rest || *rest == ',' || *rest == '_' || count > 0x1p62)
        return unreadable(label, value, "a count");
    *out = (uint64_t)count;
    return NULL;
}

static double number_after(const char *line, const char *prefix, double otherwise)
{
    double number;
    const char *rest = after(line, prefix);
    return rest && perf_number(rest, &number) && number <= UINT32_MAX ? number : otherwise;
}

static void read_setting(study_method *m, const char *line)
{
    m->batch_size = (size_t)number_after(line, "Batch size:", (double)m->batch_size);
    m->least_s = number_after(line, "Measurement window:", m->least_s * 1000) / 1000;
    m->least_requests = (size_t)number_after(
        line, "Minimum number of samples in each window:", (double)m->least_requests);
    m->latency_limit_ms = number_after(line, "Latency limit:", m->latency_limit_ms);
    m->last_level = number_after(line, "Concurrency limit:", m->last_level);
    m->last_level = number_after(line, "Request Rate limit:", m->last_level);
    m->percentile = number_after(line, "Stabilizing using p", m->percentile);
    if (after(line, "Sending ")) {
        const char *last = ascii_strcasestr(line, " and ");
        double count = number_after(line, "Sending a total of", 0);
        if (ascii_strcasestr(line, "benchmark request"))
            count = last ? number_after(last, " and ", 0) : number_after(line, "Sending ", 0);
        m->request_count = (size_t)count;
    }
    m->load = after(line, "Using poisson distribution") ? LOAD_POISSON : m->load;
    m->asynchronous |= after(line, "Using asynchronous calls") != NULL;
    m->binary_search |= after(line, "Using Binary Search") != NULL;
    if (after(line, "Service Kind:") &&
        (ascii_strcasestr(line, "C-API") || ascii_strcasestr(line, "C_API")))
        m->via = VIA_CALL;
}

/* An ensemble's own times are the sums of its models', if the text has them all. */
static void end_level(parser *p)
{
    double input = 0, infer = 0, output = 0;
    size_t count = p->level ? p->level->server.count : 0;
    for (size_t i = 1; i < count; i++) {
        const plumb_server_times *step = p->level->server.items[i];
        if (isnan(step->input_ms + step->infer_ms + step->output_ms))
            continue;
        input += step->input_ms;
        infer += step->infer_ms;
        output += step->output_ms;
    }
    if (count > 1 && fabs(input + infer + output - p->compute_ms) <= 0.003 * (double)count) {
        plumb_server_times *whole = p->level->server.items[0];
        whole->input_ms = input;
        whole->infer_ms = infer;
        whole->output_ms = output;
    }
    p->level = NULL;
    p->server = NULL;
    p->compute_ms = NAN;
}

static plumb_error *begin_level(parser *p, bool has_heading)
{
    end_level(p);
    p->next = p->in == IN_SUMMARY ? p->reader->levels.count : p->next;
    p->in = IN_CLIENT;
    p->has_heading = has_heading;
    return perf_add_level(p->reader, &p->level);
}

static void read_network(parser *p, const char *label, const char *value)
{
    plumb_point *point = p->level->point;
    double send = fmax(term_ms(value, "send"), term_ms(value, "marshal"));
    double both = fmax(term_ms(value, "send/recv"), term_ms(value, "(un)marshal request/response"));
    p->method->via = is(label, "Avg gRPC time") ? VIA_GRPC : VIA_HTTP;
    point->wait_ms = term_ms(value, "response wait");
    point->receive_ms = fmax(term_ms(value, "receive"), term_ms(value, "unmarshal"));
    /* Alone, it would be taken for the sum. */
    point->send_ms = isnan(point->receive_ms) ? both : send;
}

/* The first line for a figure holds. */
static plumb_error *read_client(parser *p, const char *label, const char *value)
{
    plumb_point *point = p->level->point;
    double percentile, number;
    if (is(label, "Request count") && !point->requests)
        return read_count(label, value, &point->requests);
    if (is(label, "Delayed Request Count"))
        return read_count(label, value, &point->delayed);
    if (is(label, "Avg HTTP time") || is(label, "Avg gRPC time")) {
        read_network(p, label, value);
    } else if (is(label, "Throughput") && isnan(point->throughput.value)) {
        const char *unit = perf_number(value, &number);
        /* What may be left of an exponent is no unit. */
        if (!unit || !*unit || unit[-1] != ' ')
            return unreadable(label, value, "a number of infer/sec");
        point->throughput.value = number;
    } else if (is(label, "Avg latency") && isnan(point->mean_ms.value)) {
        point->deviation_ms = term_ms(value, "standard deviation");
        return read_time(label, value, &point->mean_ms.value);
    } else if (perf_is_percentile(label, &percentile)) {
        TRY(read_time(label, value, &number));
        perf_set_percentile(p->reader, point, percentile, number);
    }
    return NULL;
}

static plumb_error *read_server(parser *p, char *label, const char *value)
{
    plumb_server_times *s = p->server;
    char *comma = strrchr(label, ',');
    if (comma && is(comma, ", version") && p->method->is_ensemble) {
        *comma = 0;
        TRY(perf_add_server(p->reader, p->level, &p->server));
        p->server->name = label;
        p->server->version = value;
    } else if (is(label, "Composing models")) {
        p->method->is_ensemble = true;
    } else if (is(label, "Inference count")) {
        return read_count(label, value, &s->inferences);
    } else if (is(label, "Execution count")) {
        return read_count(label, value, &s->executions);
    } else if (is(label, "Successful request count")) {
        return read_count(label, value, &s->requests);
    } else if (is(label, "Avg request latency")) {
        s->queue_ms = term_ms(value, "queue");
        s->input_ms = term_ms(value, "compute input");
        s->infer_ms = term_ms(value, "compute infer");
        s->output_ms = term_ms(value, "compute output");
        p->compute_ms = p->level->server.count == 1 ? term_ms(value, "compute") : p->compute_ms;
        return read_time(label, value, &s->total_ms);
    }
    return NULL;
}

static plumb_error *read_gpu(parser *p, const char *label, const char *value)
{
    static const char *const units[GPU_COLUMNS] = {"%", "watts", "bytes", "bytes"};
    double number;
    for (size_t column = 0; column < GPU_COLUMNS; column++)
        p->gpu_column = is(label, perf_gpu_columns[column]) ? column : p->gpu_column;
    const char *unit = p->gpu_column < GPU_COLUMNS ? perf_number(value, &number) : NULL;
    return unit && is(unit, units[p->gpu_column]) && !strchr(label, ' ')
               ? perf_set_gpu(p->reader, p->level, label, p->gpu_column, number)
               : NULL;
}

/* The summary has the levels in order. One that was left out above goes into its place. */
static plumb_error *level_summed_up(parser *p, bool is_rate, double load, plumb_point **out)
{
    enum { MOST_SKIPPED = 1000 };
    perf_reader *reader = p->reader;
    perf_level *level;
    for (size_t i = p->next; i < MIN(reader->levels.count, p->next + MOST_SKIPPED); i++) {
        *out = reader->levels.items[i]->point;
        double own = is_rate ? (*out)->request_rate : (double)(*out)->concurrency;
        /* Once a warning has been printed, a rate has two decimals. */
        if (!own || fabs(own - load) <= 0.00501) {
            p->next = i + 1;
            return own ? NULL : perf_set_load(reader, reader->levels.items[i], is_rate, load);
        }
    }
    TRY(perf_add_level(reader, &level));
    perf_level **place = &reader->levels.items[p->next++];
    memmove(place + 1, place, (reader->levels.count - p->next) * sizeof *place);
    *place = level;
    level->only_summed_up = true;
    *out = level->point;
    return perf_set_load(reader, level, is_rate, load);
}

/* ", throughput: F infer/sec, latency N usec" */
static plumb_error *read_summary(parser *p, bool is_rate, double load, const char *rest)
{
    double throughput, ms, percentile = p->method->percentile;
    plumb_point *point;
    const char *text = after(rest, ", throughput:");
    text = text ? after(perf_number(text, &throughput), "infer/sec") : NULL;
    if (!text)
        return NULL;
    end_level(p);
    p->in = IN_SUMMARY;
    read_ms(after(text, ", latency"), &ms);
    TRY(level_summed_up(p, is_rate, load, &point));
    point->throughput.value = isnan(point->throughput.value) ? throughput : point->throughput.value;
    if (percentile)
        perf_set_percentile(p->reader, point, percentile, ms);
    else if (isnan(point->mean_ms.value))
        point->mean_ms.value = ms;
    return NULL;
}

static plumb_error *read_load(parser *p, const char *label, const char *value)
{
    double load;
    bool is_rate = is(label, "Request Rate");
    const char *rest = perf_number(value, &load);
    if (rest && *rest == ',')
        return read_summary(p, is_rate, load, rest);
    if (is(label, "Concurrency") || (is_rate && !after(rest, "inference requests")))
        return NULL;
    if (!rest)
        return unreadable(label, value, "a number");
    TRY(begin_level(p, true));
    return perf_set_load(p->reader, p->level, is_rate, load);
}

/* Text that has lost its headings has a new level wherever one of the two main figures repeats. */
static bool begins_level(const parser *p, const char *label, const char *value)
{
    const plumb_point *point = p->level ? p->level->point : NULL;
    if (is(label, "Client"))
        return !*value && (!point || p->in != IN_CLIENT || !isnan(point->throughput.value) ||
                           !isnan(point->p99_ms.value));
    if (point && p->has_heading)
        return false;
    if (is(label, "Throughput"))
        return ascii_strcasestr(value, " infer/sec") && (!point || !isnan(point->throughput.value));
    return is(label, "p99 latency") && ascii_strcasestr(value, " usec") &&
           (!point || !isnan(point->p99_ms.value));
}

static plumb_error *read_labelled(parser *p, char *label, const char *value)
{
    if (is(label, "Request concurrency") || is(label, "Request Rate") || is(label, "Concurrency"))
        return read_load(p, label, value);
    if (begins_level(p, label, value))
        TRY(begin_level(p, false));
    if (!p->level)
        return NULL;
    if (is(label, "Server") && !*value && !p->server) {
        p->in = IN_SERVER;
        return perf_add_server(p->reader, p->level, &p->server);
    }
    if (is(label, "Server Prometheus Metrics")) {
        p->in = IN_GPUS;
        p->gpu_column = GPU_COLUMNS;
    }
    return p->in == IN_CLIENT   ? read_client(p, label, value)
           : p->in == IN_SERVER ? read_server(p, label, value)
                                : read_gpu(p, label, value);
}

static plumb_error *read_warning(parser *p, const char *line)
{
    plumb_point *point = p->level->point;
    point->steady &= !ascii_strcasestr(line, "Failed to obtain stable");
    point->generator_limited |= ascii_strcasestr(line, "not able to keep up") != NULL;
    return LIST_ADD(&p->reader->study->pool, &p->level->warnings, line + strspn(line, " "));
}

static plumb_error *read_line(parser *p, const perf_line *line)
{
    char *text = line->text, *colon = strchr(text, ':');
    const char *warning = after(text, "[WARNING]");
    if (ascii_strcasestr(text, "*** Measurement Settings ***")) {
        end_level(p);
        p->in = IN_SETTINGS;
        p->next = p->reader->levels.count;
        *p->method = (study_method){.batch_size = 1};
    } else if (after(text, "Inferences/Second vs. Client") && !line->is_open) {
        end_level(p);
        p->in = IN_SUMMARY;
        p->method->percentile = number_after(text, "Inferences/Second vs. Client p", 0);
    } else if (p->level && (warning || after(text, "Failed to obtain stable"))) {
        return read_warning(p, warning ? warning : text);
    } else if (p->in == IN_SETTINGS) {
        read_setting(p->method, text);
    }
    /* A count that ends the text may lack digits. */
    if (!colon || (line->is_open && strchr("0123456789", text[strlen(text) - 1])))
        return NULL;
    *colon = 0;
    return read_labelled(p, perf_trim(text), perf_trim(colon + 1));
}

plumb_error *perf_read_stdout(perf_reader *reader, const perf_lines *lines)
{
    parser p = {reader, &reader->study->method, .compute_ms = NAN};
    for (const perf_line *line = lines->items; line < lines->items + lines->count; line++) {
        plumb_error *err = read_line(&p, line);
        if (err && (!line->is_open || error_is_out_of_memory(err)))
            return plumb_error_wrap(err, "line %zu", line->number);
        plumb_error_free(err);
    }
    end_level(&p);
    return NULL;
}
