/* Text for a terminal, handed over a line at a time. */
#ifndef REPORT_PAGE_H
#define REPORT_PAGE_H

#include "base/buffer.h"

typedef enum {
    TONE_PLAIN, /* Goes on from the line before. */
    TONE_INFO,
    TONE_GOOD,
    TONE_WARNING,
    TONE_BAD,
} line_tone;

/* Starts as {show, context}. A line holds users' text as it is, control characters and all. */
typedef struct {
    void (*show)(void *context, line_tone tone, const char *text, size_t size);
    void *context;
    buffer line;
    bool failed;
} page;

/* A page that adds its lines to a text, as the terminal would show them. */
page page_into(buffer *text);
/* What starts a line of this tone, such as "[W] ". */
const char *tone_prefix(line_tone tone);
/* As text_printable. Scripts look for "PASSED |", so that stays only where it starts a line of
 * TONE_GOOD, and no name can put it anywhere else. */
void line_printable(buffer *out, line_tone tone, const char *text, size_t size);

/* Shows the line that has been built, and starts the next. */
void page_end_line(page *out, line_tone tone);
/* Adds to the line, and ends it. */
void page_printf(page *out, line_tone tone, const char *format, ...) PLUMB_PRINTF(3);
/* A message of one line or more, of which the later ones are indented. */
void page_lines(page *out, line_tone tone, const char *text);
/* "Not checked | ...", if there is any such phrase. */
void page_unchecked(page *out, const name_list *phrases);
/* Adds a count and a bar, and ends the line. */
void page_bar(page *out, size_t count, size_t largest);
/* Frees the page. */
plumb_error *page_finish(page *out, plumb_error *err);

#endif
