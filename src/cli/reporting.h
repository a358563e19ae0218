/* --save-report, and what CI finds there when a command does not come to its end. */
#ifndef CLI_REPORTING_H
#define CLI_REPORTING_H

#include "cli/args.h"
#include "report/files.h"

/* The flag, for a table. `formats` are those that it has beside JUnit and Markdown. */
#define SAVE_REPORT_FLAG(formats) \
    {"--save-report", TAKES_ONE_EACH, "FILE", \
     "A report: " formats ", .xml (JUnit) or .md (a summary). May be repeated."}

/* `exit_code` is the one that the command is about to end with. */
plumb_error *save_reports(const arguments *args, name_list paths, report_source source,
                          int exit_code);
/* CI shows a JUnit or Markdown report whatever the exit code, so an earlier run's must not stay.
 * This puts the message in its place, as far as it can. It replaces no file but such a report. */
void save_trouble(const arguments *args, const char *message);
/* Fills `args` for that, from a line whose command is not known. */
void find_reports(plumb_names words, arguments *args);

#endif
