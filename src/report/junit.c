/* JUnit's XML, within the schema of Jenkins's xUnit plug-in, which pytest writes by too. */
#include "base/map.h"
#include "base/text.h"
#include "report/ci_report.h"
#include "report/html.h"

static void add_attribute(buffer *out, const char *key, const char *value)
{
    buffer_printf(out, " %s=\"", key);
    markup_text(out, value);
    buffer_puts(out, "\"");
}

/* Every line is printable already, so a line end is one of ours. */
static void add_lines(buffer *out, const char *lines)
{
    for (const char *c = lines ? lines : ""; *c; c++) {
        if (strchr("<>&", *c))
            buffer_printf(out, "&#%d;", *c);
        else
            buffer_add(out, c, 1);
    }
}

static void add_counts(buffer *out, const ci_report *ci, bool with_skipped)
{
    size_t counts[VERDICT_ERROR + 1] = {0};
    for (size_t i = 0; i < ci->cases.count; i++)
        counts[ci->cases.items[i].verdict]++;
    buffer_printf(out, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\"", ci->cases.count,
                  counts[VERDICT_FAILED], counts[VERDICT_ERROR]);
    if (with_skipped)
        buffer_printf(out, " skipped=\"%zu\"", counts[VERDICT_NONE]);
    buffer_puts(out, ">\n");
}

/* Jenkins takes what is before the last dot for a package. The runners keep apart the reports of
 * one job on one model. */
static const char *class_name(ci_report *ci)
{
    buffer_puts(&ci->text, "plumb.");
    size_t start = ci->text.size;
    buffer_printf(&ci->text, "%s%s%s", ci->command, ci->subject ? " " : "",
                  ci->subject ? ci->subject : "");
    if (ci->runners)
        buffer_printf(&ci->text, " (%s)", ci->runners);
    for (size_t i = start; i < ci->text.size; i++)
        if (ci->text.data[i] == '.')
            ci->text.data[i] = '_';
    return ci_take(ci);
}

/* GitLab keeps only the first case of a name, which might hide a failure. */
static const char *unique_name(ci_report *ci, name_map *seen, const char *name)
{
    text_printable(&ci->text, name, strlen(name));
    const char *shown = ci_printf(ci, "%s", *name ? "" : "(no name)"), *unique = shown;
    size_t copy = map_has(seen, shown) ? map_get(seen, shown) : 1;
    while (!ci->failed && map_has(seen, unique))
        unique = ci_printf(ci, "%s (%zu)", shown, ++copy);
    ci_note(ci, map_set(&ci->pool, seen, unique, 1));
    ci_note(ci, map_set(&ci->pool, seen, shown, copy));
    return unique;
}

/* GitLab shows only an element's text, and others only its message, so both have that. */
static void add_outcome(buffer *out, const ci_case *c)
{
    static const char *const elements[] = {"system-out", "failure", "skipped", "error"};
    buffer_printf(out, "<%s", elements[c->verdict]);
    if (c->verdict != VERDICT_PASSED)
        add_attribute(out, "message", c->message);
    buffer_puts(out, ">");
    markup_text(out, c->message);
    buffer_puts(out, c->details && *c->details ? "\n" : "");
    add_lines(out, c->details);
    buffer_printf(out, "</%s>", elements[c->verdict]);
}

plumb_error *ci_junit(ci_report *ci, const char *terminal, buffer *out)
{
    const char *class = class_name(ci);
    name_map seen = {0};
    buffer_puts(out, JUNIT_START);
    add_counts(out, ci, false);
    buffer_puts(out, "<testsuite");
    add_attribute(out, "name", class);
    add_counts(out, ci, true);
    for (size_t i = 0; i < ci->cases.count; i++) {
        buffer_puts(out, "<testcase");
        add_attribute(out, "classname", class);
        add_attribute(out, "name", unique_name(ci, &seen, ci->cases.items[i].name));
        buffer_puts(out, ">");
        add_outcome(out, &ci->cases.items[i]);
        buffer_puts(out, "</testcase>\n");
    }
    buffer_puts(out, "<system-out>");
    add_lines(out, terminal);
    buffer_puts(out, "</system-out>\n</testsuite>\n</testsuites>\n");
    return ci->failed ? error_no_memory() : NULL;
}
