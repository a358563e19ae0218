#include "report/csv.h"

#include <math.h>

#include "base/text.h"

void csv_text(buffer *out, const char *text)
{
    buffer shown = {0};
    text_printable(&shown, text ? text : "", text ? strlen(text) : 0);
    const char *c = buffer_text(&shown), *quote = strpbrk(c, ",\"") ? "\"" : "";
    buffer_puts(out, quote);
    /* Where the comma is the decimal sign, a spreadsheet starts a cell at each semicolon. */
    for (bool starts_cell = true; *c; starts_cell = *c++ == ';') {
        const char *first = starts_cell ? c + strspn(c, " \"") : "";
        buffer_puts(out, *first && strchr("=+-@", *first) ? "'" : "");
        buffer_repeat(out, *c, *c == '"' ? 2 : 1);
    }
    buffer_printf(out, "%s,", quote);
    out->failed |= shown.failed;
    buffer_free(&shown);
}

void csv_phrase(buffer *out, buffer *text)
{
    csv_text(out, buffer_text(text));
    out->failed |= text->failed;
    buffer_free(text);
}

void csv_number(buffer *out, double value)
{
    if (!isnan(value))
        text_number(out, value);
    buffer_puts(out, ",");
}

void csv_end_row(buffer *out)
{
    if (out->size && !out->failed)
        out->data[out->size - 1] = '\n';
}
