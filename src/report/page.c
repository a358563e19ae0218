#include "report/page.h"

#include "base/text.h"
#include "verify/result.h"

const char *tone_prefix(line_tone tone)
{
    static const char *const prefixes[] = {[TONE_PLAIN] = "",
                                           [TONE_INFO] = "[I] ",
                                           [TONE_GOOD] = "[I] ",
                                           [TONE_WARNING] = "[W] ",
                                           [TONE_BAD] = "[E] "};
    return prefixes[tone];
}

void line_printable(buffer *out, line_tone tone, const char *text, size_t size)
{
    static const char verdict[] = "PASSED |";
    const char *end = text + size, *found;
    size_t skipped = tone == TONE_GOOD && size;
    while ((found =
                memmem(text + skipped, (size_t)(end - text) - skipped, verdict, strlen(verdict)))) {
        text_printable(out, text, (size_t)(found - text));
        buffer_puts(out, "PASSED \\x7c");
        text = found + strlen(verdict);
        skipped = 0;
    }
    text_printable(out, text, (size_t)(end - text));
}

static void add_line(void *out, line_tone tone, const char *text, size_t size)
{
    buffer_puts(out, tone_prefix(tone));
    line_printable(out, tone, text, size);
    buffer_puts(out, "\n");
}

page page_into(buffer *text)
{
    return (page){add_line, text};
}

void page_end_line(page *out, line_tone tone)
{
    out->failed |= out->line.failed;
    if (!out->failed)
        out->show(out->context, tone, buffer_text(&out->line), out->line.size);
    buffer_clear(&out->line);
}

void page_printf(page *out, line_tone tone, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buffer_vprintf(&out->line, format, args);
    va_end(args);
    page_end_line(out, tone);
}

void page_lines(page *out, line_tone tone, const char *text)
{
    const char *indent = "";
    do {
        size_t size = strcspn(text, "\n");
        page_printf(out, *indent ? TONE_PLAIN : tone, "%s%.*s", indent, (int)size, text);
        text += size + (text[size] != 0);
        indent = "    ";
    } while (*text);
}

void page_unchecked(page *out, const name_list *phrases)
{
    if (!phrases->count)
        return;
    buffer_puts(&out->line, "Not checked | ");
    unchecked_tell(phrases, &out->line);
    page_printf(out, TONE_WARNING, " | --strict gives no such pass");
}

void page_bar(page *out, size_t count, size_t largest)
{
    enum { WIDTH = 40 };
    buffer_printf(&out->line, " %10zu%s", count, count ? " " : "");
    buffer_repeat(&out->line, '#', count ? MAX(count * WIDTH / largest, 1) : 0);
    page_end_line(out, TONE_PLAIN);
}

plumb_error *page_finish(page *out, plumb_error *err)
{
    buffer_free(&out->line);
    return err || !out->failed ? err : error_no_memory();
}
