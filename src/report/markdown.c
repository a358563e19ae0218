/* A summary in GitHub's Markdown, which always fits a comment on a pull request.
 *
 * GitHub and GitLab find mentions and links in text after it is rendered, whatever was escaped.
 * Only code is safe from that, so anything but plain words and numbers is set as code. */
#include <ctype.h>

#include "base/ascii.h"
#include "base/text.h"
#include "report/ci_report.h"

/* Together these stay below GitHub's 65,536 characters, though markup may triple a text. */
enum { MOST_ROWS = 20, MOST_NOTES = 5, MOST_LINES = 16 };
enum { NAME_CELL_BYTES = 120, CELL_BYTES = 240, LINE_BYTES = 400, COMMAND_BYTES = 2000 };

/* Makes the text printable, and takes out its middle if it is too long. */
static void fit(buffer *out, const char *text, size_t size, size_t most)
{
    buffer whole = {0};
    text_printable(&whole, text, size);
    const char *all = buffer_text(&whole);
    size_t head = whole.size, tail = whole.size;
    if (whole.size > most) {
        for (head = most * 2 / 3; (all[head] & 0xc0) == 0x80;)
            head--;
        for (tail = whole.size - most / 3; (all[tail] & 0xc0) == 0x80;)
            tail++;
    }
    buffer_add(out, all, head);
    buffer_puts(out, head < tail ? "\u2026" : "");
    buffer_puts(out, all + tail);
    out->failed |= whole.failed;
    buffer_free(&whole);
}

static size_t longest_backticks(const char *text, size_t size)
{
    size_t longest = 0;
    for (size_t i = 0, run = 0; i < size; i++) {
        run = text[i] == '`' ? run + 1 : 0;
        longest = MAX(longest, run);
    }
    return longest;
}

static void add_code(buffer *out, const char *text, size_t size, bool in_table)
{
    size_t ticks = longest_backticks(text, size) + 1;
    if (!size)
        return;
    const char *padding = strchr("` ", text[0]) || strchr("` ", text[size - 1]) ? " " : "";
    buffer_repeat(out, '`', ticks);
    buffer_puts(out, padding);
    for (size_t i = 0; i < size; i++) {
        /* Renderers disagree on whether a bar after two backslashes ends the cell. */
        if (in_table && text[i] == '\\' && i + 1 < size && text[i + 1] == '|')
            buffer_puts(out, "\\x5c");
        else if (in_table && text[i] == '|')
            buffer_puts(out, "\\|");
        else
            buffer_add(out, text + i, 1);
    }
    buffer_puts(out, padding);
    buffer_repeat(out, '`', ticks);
}

/* Such as "infer/s", "default's", "1.5e-05" or "95%", and not "www.a.org", "GH-1" or "--atol". */
static bool is_plain(const char *word, size_t size)
{
    bool number = isdigit((unsigned char)word[word[0] == '-' && size > 1]);
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)word[i];
        bool before_digit = i + 1 < size && isdigit((unsigned char)word[i + 1]);
        bool joins = number ? strchr(".+-%/", c) && (before_digit || c == '%' || c == '/')
                            : i && strchr("'/-", c) && !before_digit;
        if (c > 0x7f || !(ascii_isalnum(c) || joins))
            return false;
    }
    return true;
}

/* Adds one word, or one quotation, with its punctuation. Returns what is left. */
static const char *add_word(buffer *out, const char *word, bool first, bool in_table)
{
    if (*word == '(')
        buffer_add(out, word++, 1);
    const char *close = *word == '`' || *word == '\'' ? strchr(word + 1, *word) : NULL;
    const char *after = close ? close + 1 + strspn(close + 1, ",.;:)") : NULL;
    if (close && close > word + 1 && (!*after || *after == ' ')) {
        add_code(out, word + 1, (size_t)(close - word - 1), in_table);
        buffer_add(out, close + 1, (size_t)(after - close - 1));
        return after;
    }
    size_t whole = strcspn(word, " "), size = whole;
    while (size && strchr(",.;:)", word[size - 1]))
        size--;
    /* A line that starts with "1." would be a list. */
    bool numbers_line = first && size < whole && strspn(word, "0123456789") == size;
    if (is_plain(word, size) && !numbers_line)
        buffer_add(out, word, size);
    else
        add_code(out, word, size, in_table);
    buffer_add(out, word + size, whole - size);
    return word + whole;
}

static void add_text(buffer *out, const char *text, ci_column_kind kind, bool in_table)
{
    buffer shown = {0};
    size_t cell_bytes = kind == COLUMN_NAME ? NAME_CELL_BYTES : CELL_BYTES;
    fit(&shown, text, strlen(text), in_table ? cell_bytes : LINE_BYTES);
    const char *rest = buffer_text(&shown);
    if (kind == COLUMN_NAME)
        add_code(out, rest, shown.size, in_table);
    for (bool first = true; kind != COLUMN_NAME && *(rest += strspn(rest, " ")); first = false) {
        buffer_puts(out, first ? "" : " ");
        rest = add_word(out, rest, first && !in_table, in_table);
    }
    out->failed |= shown.failed;
    buffer_free(&shown);
}

static void add_block(buffer *out, const char *language, const char *lines, size_t line_bytes)
{
    buffer shown = {0};
    for (size_t count = 0; *lines && count < MOST_LINES; count++) {
        size_t size = strcspn(lines, "\n");
        fit(&shown, lines, size, line_bytes);
        buffer_puts(&shown, "\n");
        lines += size + (lines[size] != 0);
    }
    size_t ticks = MAX(longest_backticks(shown.data, shown.size) + 1, 3);
    buffer_puts(out, "\n");
    buffer_repeat(out, '`', ticks);
    buffer_printf(out, "%s\n%s", language, buffer_text(&shown));
    buffer_repeat(out, '`', ticks);
    buffer_puts(out, "\n");
    out->failed |= shown.failed;
    buffer_free(&shown);
}

static void add_heading(buffer *out, const ci_report *ci)
{
    static const char *const verdicts[] = {"\u2705 PASSED", "\u274c FAILED", "\u2796 NO VERDICT",
                                           "\u2757 DID NOT FINISH"};
    buffer_printf(out, MARKDOWN_START "### %s: plumb %s", verdicts[ci->verdict], ci->command);
    if (ci->subject) {
        buffer_puts(out, " ");
        add_text(out, ci->subject, COLUMN_NAME, false);
    }
    buffer_puts(out, "\n\n");
    if (ci->runners) {
        add_text(out, ci->runners, COLUMN_NAME, false);
        buffer_puts(out, ": ");
    }
    add_text(out, ci->headline, COLUMN_WORDS, false);
    buffer_puts(out, "\n");
}

static void add_first_fault(buffer *out, const ci_report *ci)
{
    const ci_case *c = ci->cases.items, *end = c + ci->cases.count;
    while (c < end && c->verdict != VERDICT_FAILED && c->verdict != VERDICT_ERROR)
        c++;
    if (c == end)
        return;
    if (c->message != ci->headline) {
        buffer_puts(out, "\n**First fault:** ");
        add_text(out, c->name, COLUMN_NAME, false);
        buffer_puts(out, ". ");
        add_text(out, c->message, COLUMN_WORDS, false);
        buffer_puts(out, "\n");
    }
    if (c->details && *c->details)
        add_block(out, "text", c->details, LINE_BYTES);
}

static void add_table(buffer *out, const ci_report *ci)
{
    size_t notable = 0;
    if (!ci->rows.count)
        return;
    for (size_t i = 0; i < ci->rows.count; i++)
        notable += ci->rows.items[i].notable;
    buffer_puts(out, "\n|");
    for (const ci_column *column = ci->columns; column->title; column++)
        buffer_printf(out, " %s |", column->title);
    buffer_puts(out, "\n|");
    for (const ci_column *column = ci->columns; column->title; column++)
        buffer_puts(out, column->kind == COLUMN_NUMBER ? "--:|" : "---|");
    size_t room[2] = {MOST_ROWS - MIN(notable, MOST_ROWS), MOST_ROWS};
    for (const ci_row *row = ci->rows.items; row < ci->rows.items + ci->rows.count; row++) {
        if (!room[row->notable])
            continue;
        room[row->notable]--;
        buffer_puts(out, "\n|");
        for (size_t i = 0; ci->columns[i].title; i++) {
            buffer_puts(out, " ");
            add_text(out, row->cells[i] ? row->cells[i] : "", ci->columns[i].kind, true);
            buffer_puts(out, " |");
        }
    }
    buffer_puts(out, "\n");
    if (ci->rows.count > MOST_ROWS)
        buffer_printf(out, "\nThese are %d of %zu rows; a JSON report has them all.\n", MOST_ROWS,
                      ci->rows.count);
}

static void add_notes(buffer *out, const char *title, const name_list *notes)
{
    if (notes->count)
        buffer_printf(out, "\n**%s**\n\n", title);
    for (size_t i = 0; i < MIN(notes->count, MOST_NOTES); i++) {
        buffer_puts(out, "- ");
        add_text(out, notes->items[i], COLUMN_WORDS, false);
        buffer_puts(out, "\n");
    }
    if (notes->count > MOST_NOTES)
        buffer_printf(out, "- and %zu more\n", notes->count - MOST_NOTES);
}

void ci_markdown(const ci_report *ci, buffer *out)
{
    add_heading(out, ci);
    add_first_fault(out, ci);
    add_table(out, ci);
    add_notes(out, "Warnings", &ci->warnings);
    add_notes(out, "Next", &ci->hints);
    /* With its middle cut out, a command might have a name outside its quotes. */
    if (ci->next_command && strlen(ci->next_command) <= COMMAND_BYTES) {
        buffer_printf(out, "\n%s:\n", ci->next_why);
        add_block(out, "sh", ci->next_command, COMMAND_BYTES);
    }
    /* Another summary may be appended to this one. */
    buffer_puts(out, "\n");
}
