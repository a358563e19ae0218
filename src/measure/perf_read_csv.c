/* The CSV of perf_analyzer's -f. A column that is not known is passed over. */
#include <math.h>

#include "base/ascii.h"
#include "base/text.h"
#include "measure/perf_read.h"

typedef LIST(char *) cell_list;

typedef struct {
    perf_reader *reader;
    perf_level *level;
    plumb_server_times server;
    double send_and_receive_ms;
    bool ends_text; /* Not even a line end follows the cell. */
} row;

/* What is between the cells if the line is the header, and else 0. */
static char header_separator(const char *line)
{
    const char *name = "Inferences/Second", *found = ascii_strcasestr(line, name);
    const char *rest = found ? found + strlen(name) + strspn(found + strlen(name), " \"") : NULL;
    if (rest && !*rest)
        rest = strpbrk(line, ",;\t");
    return *(rest && strchr(",;\t", *rest) ? rest : "");
}

/* A title may stand above the header. */
bool perf_is_csv(const perf_lines *lines)
{
    enum { MOST_TITLES = 5 };
    for (size_t i = 0; i < MIN(lines->count, MOST_TITLES + 1); i++)
        if (header_separator(lines->items[i].text))
            return true;
    return false;
}

/* A spreadsheet that has saved the file may have put quotes around cells. It writes
 * semicolons between them where the comma is the decimal sign. */
static plumb_error *split_cells(arena *pool, char *line, char separator, cell_list *out)
{
    bool quoted = false;
    char *start = line, *to = line;
    out->count = 0;
    for (const char *c = line;; c++) {
        bool is_last = !*c;
        if (*c == '"') {
            quoted = !quoted;
        } else if (is_last || (*c == separator && !quoted)) {
            *to++ = 0;
            TRY(LIST_ADD(pool, out, perf_trim(start)));
            start = to;
        } else {
            *to++ = *(*c == ',' && separator == ';' ? "." : c);
        }
        if (is_last)
            return NULL;
    }
}

/* NaN for a cell that is empty. */
static plumb_error *read_cell(const char *cell, double *out)
{
    const char *rest = perf_number(cell, out);
    if (rest && !*rest)
        return NULL;
    *out = NAN;
    if (!*cell || ascii_strcasecmp(cell + (*cell == '-'), "nan") == 0)
        return NULL;
    return error_invalid("'%.40s' is not a number of 0 or more", cell);
}

/* UUID:VALUE;UUID:VALUE */
static plumb_error *read_gpus(row *r, size_t column, char *cell)
{
    while (cell) {
        char *entry = perf_trim(strsep(&cell, ";")), *colon = strrchr(entry, ':');
        double value;
        /* A semicolon ends each, so the one that the text ends in may lack digits. */
        if (!*entry || (!cell && r->ends_text))
            continue;
        if (!colon)
            return error_invalid("'%.40s' is not a GPU's name, a colon and a number", entry);
        *colon = 0;
        TRY(read_cell(colon + 1, &value));
        /* Rounded, so that 0.809 is 80.9 and not the number next to it. */
        value = column == GPU_BUSY ? round(value * 1e11) / 1e9 : value;
        TRY(perf_set_gpu(r->reader, r->level, entry, column, value));
    }
    return NULL;
}

static double *time_named(row *r, const char *name)
{
    plumb_point *p = r->level->point;
    const struct {
        const char *name;
        double *ms;
    } times[] = {
        {"Client Send", &p->send_ms},
        {"Client Recv", &p->receive_ms},
        {"Server Queue", &r->server.queue_ms},
        {"Server Compute Input", &r->server.input_ms},
        {"Server Compute Infer", &r->server.infer_ms},
        {"Server Compute Output", &r->server.output_ms},
        {"Avg latency", &p->mean_ms.value},
        {"request/response", &r->send_and_receive_ms},
        {"response wait", &p->wait_ms},
    };
    for (size_t i = 0; i < COUNT_OF(times); i++)
        if (ascii_strcasecmp(name, times[i].name) == 0)
            return times[i].ms;
    return NULL;
}

static plumb_error *read_column(row *r, const char *name, char *cell)
{
    double value, percentile, *ms = time_named(r, name);
    bool is_rate = ascii_strcasecmp(name, "Request Rate") == 0;
    for (size_t column = 0; column < GPU_COLUMNS; column++)
        if (ascii_strcasecmp(name, perf_gpu_columns[column]) == 0)
            return read_gpus(r, column, cell);
    if (ascii_strcasecmp(name, "Inferences/Second") == 0)
        return read_cell(cell, &r->level->point->throughput.value);
    if (is_rate || ascii_strcasecmp(name, "Concurrency") == 0) {
        TRY(read_cell(cell, &value));
        return isnan(value) ? NULL : perf_set_load(r->reader, r->level, is_rate, value);
    }
    if (ms) {
        TRY(read_cell(cell, &value));
        *ms = value / 1000;
    } else if (perf_is_percentile(name, &percentile)) {
        TRY(read_cell(cell, &value));
        if (percentile != 50 && percentile != 90 && percentile != 95 && percentile != 99)
            r->reader->study->method.percentile = percentile;
        perf_set_percentile(r->reader, r->level->point, percentile, value / 1000);
    }
    return NULL;
}

static plumb_error *finish_row(const row *r)
{
    plumb_point *p = r->level->point;
    plumb_server_times *server;
    const plumb_server_times *s = &r->server;
    /* Its two parts are each cut to whole microseconds, so the sum is the better figure. */
    if (r->send_and_receive_ms >= p->send_ms) {
        p->receive_ms = r->send_and_receive_ms - p->send_ms;
    } else if (!isnan(r->send_and_receive_ms) || isnan(p->receive_ms)) {
        p->send_ms = r->send_and_receive_ms;
        p->receive_ms = NAN;
    }
    if (isnan(s->queue_ms) && isnan(s->input_ms) && isnan(s->infer_ms) && isnan(s->output_ms))
        return NULL;
    TRY(perf_add_server(r->reader, r->level, &server));
    *server = *s;
    return NULL;
}

/* Without the empty ones at the end. */
static size_t count_filled(const cell_list *cells)
{
    size_t count = cells->count;
    while (count && !*cells->items[count - 1])
        count--;
    return count;
}

static plumb_error *read_row(perf_reader *reader, const cell_list *header, cell_list *cells,
                             bool is_open)
{
    row r = {reader, .server = {"", "", .total_ms = NAN, NAN, NAN, NAN, NAN}, NAN};
    size_t filled = count_filled(cells);
    if (!filled)
        return NULL;
    cells->count = MAX(filled, MIN(cells->count, header->count));
    if (cells->count > header->count || (cells->count < header->count && !is_open))
        return error_invalid("it has %zu cell%s, and the header has %zu", cells->count,
                             text_plural(cells->count), header->count);
    /* The last cell of a row that was cut short may lack digits. */
    size_t count = cells->count - (cells->count < header->count);
    TRY(perf_add_level(reader, &r.level));
    for (size_t i = 0; i < count; i++) {
        r.ends_text = is_open && i + 1 == header->count;
        TRY(plumb_error_wrap(read_column(&r, header->items[i], cells->items[i]), "column '%.40s'",
                             header->items[i]));
    }
    return finish_row(&r);
}

plumb_error *perf_read_csv(perf_reader *reader, const perf_lines *lines)
{
    arena *pool = &reader->study->pool;
    cell_list header = {0}, cells = {0};
    char separator = 0;
    for (const perf_line *line = lines->items; line < lines->items + lines->count; line++) {
        if (header_separator(line->text)) {
            separator = header_separator(line->text);
            TRY(split_cells(pool, line->text, separator, &header));
            header.count = count_filled(&header);
        } else if (separator) {
            TRY(split_cells(pool, line->text, separator, &cells));
            TRY(plumb_error_wrap(read_row(reader, &header, &cells, line->is_open), "line %zu",
                                 line->number));
        }
    }
    return reader->levels.count ? NULL : error_invalid("it has perf_analyzer's header and no rows");
}
