#include "base/text.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/ascii.h"

enum { LONGEST_WORD = 255 };

/* Edit distance, blind to case, in which swapping two neighbours is one edit. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t rows[3][LONGEST_WORD + 1] = {{0}};
    for (size_t i = 0; i <= a_size; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3], *higher = rows[(i + 1) % 3];
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            bool differ =
                ascii_tolower((unsigned char)a[i - 1]) != ascii_tolower((unsigned char)b[j - 1]);
            size_t insert = MIN(above[j], row[j - 1]) + 1;
            row[j] = MIN(insert, above[j - 1] + differ);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = MIN(row[j], higher[j - 2] + 1);
        }
    }
    return rows[a_size % 3][b_size];
}

const char *text_closest(const char *word, plumb_names candidates)
{
    const char *best = NULL, *container = NULL;
    size_t size = strlen(word), bound = MIN(size / 3 + 1, 6) + (size > 1);
    for (size_t i = 0; i < candidates.count && size <= LONGEST_WORD; i++) {
        const char *name = candidates.items[i];
        size_t other = strlen(name);
        if (size >= 3 && (!container || other < strlen(container)) && ascii_strcasestr(name, word))
            container = name;
        if (other > LONGEST_WORD || MAX(size, other) - MIN(size, other) >= bound)
            continue;
        size_t distance = edit_distance(word, size, name, other);
        if (distance < bound) {
            bound = distance;
            best = name;
        }
    }
    return best && (bound <= 2 || !container) ? best : container;
}

void text_hint(buffer *out, const char *word, plumb_names candidates)
{
    const char *closest = text_closest(word, candidates);
    if (closest) {
        buffer_printf(out, "did you mean '%s'?", closest);
    } else if (candidates.count) {
        buffer_puts(out, "choose from ");
        text_list(out, candidates, 8);
    } else {
        buffer_puts(out, "there are none");
    }
}

plumb_error *error_unknown_name(const char *what, const char *word, plumb_names candidates)
{
    buffer hint = {0};
    text_hint(&hint, word, candidates);
    plumb_error *err =
        error_invalid("there is no %s named '%s'; %s", what, word, buffer_text(&hint));
    buffer_free(&hint);
    return err;
}

void text_list(buffer *out, plumb_names names, size_t most)
{
    for (size_t i = 0; i < MIN(names.count, most); i++) {
        buffer_puts(out, i ? ", '" : "'");
        text_printable(out, names.items[i], strlen(names.items[i]));
        buffer_puts(out, "'");
    }
    if (names.count > most)
        buffer_printf(out, " and %zu more", names.count - most);
}

const char *text_plural(size_t count)
{
    return count == 1 ? "" : "s";
}

void text_bytes(buffer *out, uint64_t bytes)
{
    static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1000 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1000;
    buffer_printf(out, "%.*f %s", unit > 0, amount, units[unit]);
}

bool names_match(const char *a, const char *b)
{
    for (;; a++, b++) {
        if (*a == *b && *a)
            continue;
        while (*a == '_')
            a++;
        while (*b == '_')
            b++;
        if (ascii_tolower((unsigned char)*a) != ascii_tolower((unsigned char)*b) || !*a)
            return !*a && !*b;
    }
}

void text_printable(buffer *out, const char *text, size_t size)
{
    for (span rest = {(const uint8_t *)text, size}; rest.size;) {
        const uint8_t *start = rest.data;
        uint32_t c = utf8_next(&rest);
        if (utf8_is_printable(c))
            buffer_add(out, start, (size_t)(rest.data - start));
        else if (c == UTF8_INVALID)
            buffer_printf(out, "\\x%02x", *start);
        else
            buffer_printf(out, c > 0xff ? "\\u%04x" : "\\x%02x", c);
    }
}

/* $'...' holds only the escapes, so a shell that lacks the form still runs nothing of the word. */
void text_shell_word(buffer *out, const char *word)
{
    bool plain = *word && *word != '='; /* zsh would look for a program of that name. */
    for (const char *c = word; *c; c++)
        plain &= ascii_isalnum(*c) || strchr("_-+=:,./@%", *c);
    if (plain) {
        buffer_puts(out, word);
        return;
    }
    buffer_puts(out, "'");
    for (span rest = span_of(word); rest.size;) {
        const uint8_t *start = rest.data;
        uint32_t c = utf8_next(&rest);
        /* In quotes, fish takes a backslash for an escape, and line_printable may change a bar. */
        if (c == '\'' || c == '\\' || c == '|') {
            buffer_printf(out, "'\\%c'", *start);
        } else if (utf8_is_printable(c)) {
            buffer_add(out, start, (size_t)(rest.data - start));
        } else {
            buffer_puts(out, "'$'");
            while (start < rest.data)
                buffer_printf(out, "\\%03o", *start++);
            buffer_puts(out, "''");
        }
    }
    buffer_puts(out, "'");
}

void text_shell_path(buffer *out, const char *path)
{
    buffer_puts(out, *path == '-' ? "./" : "");
    text_shell_word(out, path);
}

static locale_t c_locale;

static void make_c_locale(void)
{
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

void *text_locale_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_c_locale);
    return uselocale(c_locale);
}

void text_locale_leave(void *previous)
{
    uselocale(previous);
}

int text_format(char *out, size_t size, const char *format, va_list args)
{
    void *locale = text_locale_enter();
    int written = vsnprintf(out, size, format, args);
    text_locale_leave(locale);
    return written;
}

void text_number(buffer *out, double value)
{
    char digits[32];
    void *locale = text_locale_enter();
    for (int precision = 15; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value)
            break;
    }
    text_locale_leave(locale);
    buffer_puts(out, isnan(value) ? "nan" : digits);
}

void text_float(buffer *out, float value)
{
    char digits[32];
    void *locale = text_locale_enter();
    for (int precision = 6; precision <= 9; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, (double)value);
        if (strtof(digits, NULL) == value)
            break;
    }
    text_locale_leave(locale);
    buffer_puts(out, isnan(value) ? "nan" : digits);
}

bool text_to_number(const char *text, long double *out)
{
    char *end;
    void *locale = text_locale_enter();
    /* Integers stay exact; anything else must round as a double does, and only once. */
    bool integer = text[strspn(text, "+-0123456789 ")] == 0;
    *out = integer ? strtold(text, &end) : strtod(text, &end);
    text_locale_leave(locale);
    return end != text && end[strspn(end, " ")] == 0;
}

uint32_t utf8_next(span *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = text->data;
    size_t size = bytes[0] < 0x80 ? 1 : (size_t)__builtin_clz(~((uint32_t)bytes[0] << 24));
    bool valid = bytes[0] < 0x80 || (size >= 2 && size <= 4 && size <= text->size);
    uint32_t c = size == 1 ? bytes[0] : bytes[0] & (0x7fu >> size);
    for (size_t i = 1; valid && i < size; i++) {
        valid = (bytes[i] & 0xc0) == 0x80;
        c = c << 6 | (bytes[i] & 0x3f);
    }
    valid = valid && c >= smallest[size] && c <= 0x10ffff && (c < 0xd800 || c > 0xdfff);
    *text = span_from(*text, valid ? size : 1);
    return valid ? c : UTF8_INVALID;
}

void utf8_add(buffer *out, uint32_t code_point)
{
    static const uint8_t lead[] = {0, 0, 0xc0, 0xe0, 0xf0};
    bool valid = code_point <= 0x10ffff && (code_point < 0xd800 || code_point > 0xdfff);
    uint32_t c = valid ? code_point : 0xfffd;
    size_t size = 1 + (size_t)(c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = size - 1; i > 0; i--, c >>= 6)
        bytes[i] = 0x80 | (c & 0x3f);
    bytes[0] = (uint8_t)(lead[size] | c);
    buffer_add(out, bytes, size);
}

bool utf8_is_valid(span text)
{
    while (text.size) {
        if (utf8_next(&text) == UTF8_INVALID)
            return false;
    }
    return true;
}

bool utf8_is_printable(uint32_t code_point)
{
    /* The joiners, which some scripts need, are not here. XML cannot hold U+FFFE or U+FFFF. */
    static const uint32_t hidden[][2] = {
        {0, 0x1f},        {0x7f, 0x9f},
        {0x61c, 0x61c},   {0x200b, 0x200b},
        {0x200e, 0x200f}, {0x2028, 0x202e},
        {0x2060, 0x206f}, {0xfeff, 0xfeff},
        {0xfffe, 0xffff}, {UTF8_INVALID, UTF8_INVALID},
    };
    size_t i = 0;
    while (hidden[i][1] < code_point)
        i++;
    return code_point < hidden[i][0];
}

void text_rounded_up(buffer *out, double value)
{
    char digits[32];
    void *locale = text_locale_enter();
    snprintf(digits, sizeof digits, "%.2g", value);
    for (double raised = value; strtod(digits, NULL) < value;) {
        raised = nextafter(raised * 1.004, INFINITY);
        snprintf(digits, sizeof digits, "%.2g", raised);
    }
    text_locale_leave(locale);
    buffer_puts(out, digits);
}
