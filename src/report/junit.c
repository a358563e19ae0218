/* JUnit's XML, within the schema of Jenkins's xUnit plug-in, which pytest writes by too. */
#include "base/map.h"
#include "base/text.h"
#include "report/html.h"
#include "report/outline.h"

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

static void add_counts(buffer *out, const outline *o, bool with_skipped)
{
    size_t counts[VERDICT_ERROR + 1] = {0};
    for (size_t i = 0; i < o->cases.count; i++)
        counts[o->cases.items[i].verdict]++;
    buffer_printf(out, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\"", o->cases.count,
                  counts[VERDICT_FAILED], counts[VERDICT_ERROR]);
    if (with_skipped)
        buffer_printf(out, " skipped=\"%zu\"", counts[VERDICT_NONE]);
    buffer_puts(out, ">\n");
}

/* Jenkins takes what is before the last dot for a package. The runners keep apart the reports of
 * one job on one model. */
static const char *class_name(outline *o)
{
    buffer_puts(&o->text, "plumb.");
    size_t start = o->text.size;
    buffer_printf(&o->text, "%s%s%s", o->command, o->subject ? " " : "",
                  o->subject ? o->subject : "");
    if (o->runners)
        buffer_printf(&o->text, " (%s)", o->runners);
    for (size_t i = start; i < o->text.size; i++)
        if (o->text.data[i] == '.')
            o->text.data[i] = '_';
    return outline_take(o);
}

/* GitLab keeps only the first case of a name, which might hide a failure. */
static const char *unique_name(outline *o, name_map *seen, const char *name)
{
    text_printable(&o->text, name, strlen(name));
    const char *shown = outline_printf(o, "%s", *name ? "" : "(no name)"), *unique = shown;
    size_t copy = map_has(seen, shown) ? map_get(seen, shown) : 1;
    while (!o->failed && map_has(seen, unique))
        unique = outline_printf(o, "%s (%zu)", shown, ++copy);
    outline_note(o, map_set(&o->pool, seen, unique, 1));
    outline_note(o, map_set(&o->pool, seen, shown, copy));
    return unique;
}

/* GitLab shows only an element's text, and others only its message, so both have that. */
static void add_outcome(buffer *out, const outline_case *c)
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

plumb_error *outline_junit(outline *o, const char *terminal, buffer *out)
{
    const char *class = class_name(o);
    name_map seen = {0};
    buffer_puts(out, JUNIT_START);
    add_counts(out, o, false);
    buffer_puts(out, "<testsuite");
    add_attribute(out, "name", class);
    add_counts(out, o, true);
    for (size_t i = 0; i < o->cases.count; i++) {
        buffer_puts(out, "<testcase");
        add_attribute(out, "classname", class);
        add_attribute(out, "name", unique_name(o, &seen, o->cases.items[i].name));
        buffer_puts(out, ">");
        add_outcome(out, &o->cases.items[i]);
        buffer_puts(out, "</testcase>\n");
    }
    buffer_puts(out, "<system-out>");
    add_lines(out, terminal);
    buffer_puts(out, "</system-out>\n</testsuite>\n</testsuites>\n");
    return o->failed ? error_no_memory() : NULL;
}
