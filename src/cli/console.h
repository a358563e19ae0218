/* Everything that the commands print: messages, progress and colour. */
#ifndef CLI_CONSOLE_H
#define CLI_CONSOLE_H

#include "cli/args.h"
#include "report/page.h"

extern const flag_group log_flags;
extern const plumb_observer console_observer;

/* `words` are the whole command line, for the closing line. */
void console_start(plumb_names words);
plumb_error *console_configure(const arguments *args);
/* Leaves the standard output to a page's plain lines, which are then always shown. */
void console_reserve_output(void);
/* 0 by default; -v raises it and -q lowers it. */
int console_verbosity(void);

/* A page whose lines are printed. The caller finishes it. */
page console_page(void);
void console_printf(line_tone tone, const char *format, ...) PLUMB_PRINTF(2);
/* After lines of a page that are not to wait for the rest. */
void console_flush(void);
/* The closing PASSED or FAILED line. */
void console_verdict(bool passed);
/* Prints an error on the standard error stream, and frees it. */
void console_fail(plumb_error *err);
/* Fails if any output was lost. */
plumb_error *console_close(void);

#endif
