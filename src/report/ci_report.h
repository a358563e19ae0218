/* Any result as CI shows it: a verdict, test cases, a table, and what to try next. JUnit and
 * Markdown are drawn from this. Its texts hold users' names as they are. */
#ifndef REPORT_CI_REPORT_H
#define REPORT_CI_REPORT_H

#include "report/render.h"

typedef enum {
    VERDICT_PASSED,
    VERDICT_FAILED,
    VERDICT_NONE,  /* It was not judged, or its mismatch does not count. */
    VERDICT_ERROR, /* It could not run, or was stopped. */
} ci_verdict;

typedef struct {
    const char *name;
    ci_verdict verdict;
    const char *message; /* One line. */
    const char *details; /* Whole lines, each made printable. May be NULL. */
} ci_case;

typedef enum { COLUMN_WORDS, COLUMN_NAME, COLUMN_NUMBER } ci_column_kind;

typedef struct {
    const char *title;
    ci_column_kind kind;
} ci_column;

enum { CI_COLUMNS = 6 };

typedef struct {
    bool notable;                  /* A table that is cut short keeps these first. */
    const char *cells[CI_COLUMNS]; /* NULL is empty. */
} ci_row;

typedef struct {
    arena pool;
    const char *command;           /* Such as "debug blame". */
    const char *subject, *runners; /* Either may be NULL. */
    ci_verdict verdict;
    const char *headline;
    /* One of them has failed exactly if the whole has, and likewise for an error. */
    LIST(ci_case) cases;
    const ci_column *columns; /* Ends with {0}. */
    LIST(ci_row) rows;
    name_list warnings, hints;
    const char *next_why, *next_command; /* Both or neither. */
    buffer text;                         /* The text that is being built. */
    bool failed;
} ci_report;

/* Fills `out`, which starts as {0} and is freed even on failure. It borrows from the source. */
plumb_error *ci_report_build(const report_source *source, ci_report *out);
void ci_report_free(ci_report *ci);

/* `terminal` is the result as the terminal shows it. */
plumb_error *ci_junit(ci_report *ci, const char *terminal, buffer *out);
void ci_markdown(const ci_report *ci, buffer *out);

/* How each starts, by which a file is known for one of ours. */
#define JUNIT_START "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"plumb\""
#define MARKDOWN_START "<!-- plumb report -->\n"

/* For the builders. A failure sticks. */
plumb_error *ci_from_result(const plumb_result *result, ci_report *ci);
void ci_from_findings(const plumb_findings *findings, ci_report *ci);
void ci_from_diagnosis(const plumb_diagnosis *d, ci_report *ci);
void ci_from_study(const plumb_study *study, ci_report *ci);
void ci_from_engine(const engine_record *record, ci_report *ci);

/* Ends the text that is being built, and gives it. Never NULL. */
const char *ci_take(ci_report *ci);
/* The same, after adding to it. */
const char *ci_printf(ci_report *ci, const char *format, ...) PLUMB_PRINTF(2);
/* Adds a line of a case's details to that text. */
void ci_detail(ci_report *ci, const char *label, const char *text);
void ci_note(ci_report *ci, plumb_error *err);
#define CI_ADD(ci, list, ...) ci_note(ci, LIST_ADD(&(ci)->pool, &(ci)->list, __VA_ARGS__))
/* Adds them to the headline, and each as a case that is skipped. */
void ci_add_unchecked(ci_report *ci, const name_list *phrases);
void ci_add_warnings(ci_report *ci, plumb_names warnings);

#endif
