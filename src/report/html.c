/* A page needs no other file. Its script only sorts and filters the table. */
#include "report/html.h"

#include <math.h>

#include "base/text.h"

static const char head[] =
    "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n<style>\n"
    "body{font:14px/1.5 system-ui,sans-serif;color:#1c2127;background:#fff;max-width:1200px;"
    "margin:24px auto;padding:0 16px;overflow-wrap:anywhere}\n"
    "h1{font-size:24px;margin:0}h2{font-size:17px;margin:24px 0 8px}p{margin:4px 0}\n"
    "svg{max-width:100%;height:auto}.passed{color:#17692f}.failed{color:#b9241f}\n"
    "dl{display:grid;grid-template-columns:max-content 1fr;gap:2px 16px;margin:8px 0}\n"
    "dt{color:#5b6572}dd{margin:0}ul{background:#fff6df;margin:12px 0;padding:8px 8px 8px 28px}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;margin-top:8px;font-size:"
    "13px}\n"
    "th,td{padding:3px 8px;border-bottom:1px solid #dde1e6;text-align:left;white-space:nowrap}\n"
    "td.name{white-space:normal;min-width:220px}.n{text-align:right;font-variant-numeric:tabular-"
    "nums}\n"
    "th{background:#f1f3f5;cursor:pointer}th button{all:unset}th "
    "button:focus-visible{outline:auto}\n"
    "th[aria-sort=ascending] button::after{content:' \\25B4'}\n"
    "th[aria-sort=descending] button::after{content:' "
    "\\25BE'}input,label{font:inherit;margin-right:8px}\n"
    "</style>\n";

static const char script[] =
    "<script>\n"
    "const body = document.querySelector('tbody'), rows = [...body.rows];\n"
    "const heads = [...document.querySelectorAll('th')];\n"
    "heads.forEach((head, column) => head.addEventListener('click', () => {\n"
    "  const up = head.getAttribute('aria-sort') !== 'ascending';\n"
    "  const key = row => {\n"
    "    const cell = row.cells[column];\n"
    "    return 'value' in cell.dataset ? Number(cell.dataset.value) : cell.textContent;\n"
    "  };\n"
    "  heads.forEach(other => other.removeAttribute('aria-sort'));\n"
    "  head.setAttribute('aria-sort', up ? 'ascending' : 'descending');\n"
    "  rows.map(row => [key(row), row])\n"
    "    .sort(([a], [b]) => ((a > b) - (a < b)) * (up ? 1 : -1))\n"
    "    .forEach(([, row]) => body.append(row));\n"
    "}));\n"
    "const find = document.getElementById('find'), only = document.getElementById('only');\n"
    "document.addEventListener('input', () => rows.forEach(row => {\n"
    "  row.hidden = !row.textContent.toLowerCase().includes(find.value.toLowerCase()) ||\n"
    "    (only.checked && !row.querySelector('.failed'));\n"
    "}));\n"
    "</script>\n";

void markup_text(buffer *out, const char *text)
{
    buffer shown = {0};
    text_printable(&shown, text, strlen(text));
    for (const char *c = buffer_text(&shown); *c; c++) {
        if (strchr("<>&\"'", *c))
            buffer_printf(out, "&#%d;", *c);
        else
            buffer_add(out, c, 1);
    }
    out->failed |= shown.failed;
    buffer_free(&shown);
}

void html_element(buffer *out, const char *open, const char *text, const char *close)
{
    buffer_puts(out, open);
    markup_text(out, text ? text : "");
    buffer_puts(out, close);
}

void html_phrase(buffer *out, const char *open, buffer *text, const char *close)
{
    html_element(out, open, buffer_text(text), close);
    out->failed |= text->failed;
    buffer_free(text);
}

static void begin_page(buffer *out, const char *title, const char *style, const char *subject)
{
    buffer_printf(out, "%s<title>%s: ", head, title);
    html_element(out, "", subject, "</title></head><body>\n");
    buffer_printf(out, "<h1 class='%s'>%s</h1>", style, title);
}

void html_begin(buffer *out, bool passed, const char *subject)
{
    begin_page(out, passed ? "PASSED" : "FAILED", passed ? "passed" : "failed", subject);
}

void html_begin_titled(buffer *out, const char *title, const char *subject)
{
    begin_page(out, title, "", subject);
}

void html_end(buffer *out)
{
    buffer_puts(out, "<p>Made by Plumb " PLUMB_VERSION ".</p></body></html>\n");
}

void html_unchecked(buffer *out, plumb_names phrases)
{
    for (size_t i = 0; i < phrases.count; i++)
        html_element(out, "<p>Not checked: ", phrases.items[i], ".</p>\n");
}

void html_warnings(buffer *out, plumb_names warnings)
{
    for (size_t i = 0; i < warnings.count; i++)
        html_element(out, i ? "<li>" : "<ul><li>", warnings.items[i], "</li>\n");
    buffer_puts(out, warnings.count ? "</ul>\n" : "\n");
}

void html_table_begin(buffer *out, const char *title, const html_column *columns, size_t count)
{
    buffer_printf(out,
                  "<h2>%s</h2><input id='find' type='search' placeholder='Filter' "
                  "aria-label='Filter'><label><input id='only' type='checkbox'>Failures only"
                  "</label>\n<div class='scroll'><table><thead><tr>",
                  title);
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "<th%s%s><button>%s</button></th>",
                      columns[i].number ? " class='n'" : "", i ? "" : " aria-sort='ascending'",
                      columns[i].title);
    buffer_puts(out, "</tr></thead><tbody>\n");
}

void html_table_end(buffer *out)
{
    buffer_puts(out, "</tbody></table></div>\n");
    buffer_puts(out, script);
}

void html_number_cell(buffer *out, double value, double missing)
{
    double key = isnan(value) ? missing : value;
    buffer_printf(out, "<td class='n' data-value='%.17g'>", fmax(fmin(key, 1e308), -1e308));
}
