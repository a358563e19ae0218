/* Any result as CI shows it: a verdict, test cases, a table, and what to try next. JUnit and
 * Markdown are drawn from this. Its texts hold users' names as they are. */
#ifndef REPORT_OUTLINE_H
#define REPORT_OUTLINE_H

#include "report/render.h"

typedef enum {
    VERDICT_PASSED,
    VERDICT_FAILED,
    VERDICT_NONE,  /* It was not judged, or its mismatch does not count. */
    VERDICT_ERROR, /* It could not run, or was stopped. */
} outline_verdict;

typedef struct {
    const char *name;
    outline_verdict verdict;
    const char *message; /* One line. */
    const char *details; /* Whole lines, each made printable. May be NULL. */
} outline_case;

typedef enum { COLUMN_WORDS, COLUMN_NAME, COLUMN_NUMBER } outline_column_kind;

typedef struct {
    const char *title;
    outline_column_kind kind;
} outline_column;

enum { OUTLINE_COLUMNS = 6 };

typedef struct {
    bool notable;                       /* A table that is cut short keeps these first. */
    const char *cells[OUTLINE_COLUMNS]; /* NULL is empty. */
} outline_row;

typedef struct {
    arena pool;
    const char *command;           /* Such as "debug blame". */
    const char *subject, *runners; /* Either may be NULL. */
    outline_verdict verdict;
    const char *headline;
    /* One of them has failed exactly if the whole has, and likewise for an error. */
    LIST(outline_case) cases;
    const outline_column *columns; /* Ends with {0}. */
    LIST(outline_row) rows;
    name_list warnings, hints;
    const char *next_why, *next_command; /* Both or neither. */
    buffer text;                         /* The text that is being built. */
    bool failed;
} outline;

/* Fills `out`, which starts as {0} and is freed even on failure. It borrows from the source. */
plumb_error *outline_build(const report_source *source, outline *out);
void outline_free(outline *o);

/* `terminal` is the result as the terminal shows it. */
plumb_error *outline_junit(outline *o, const char *terminal, buffer *out);
void outline_markdown(const outline *o, buffer *out);

/* How each starts, by which a file is known for one of ours. */
#define JUNIT_START "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"plumb\""
#define MARKDOWN_START "<!-- plumb report -->\n"

/* For the builders. A failure sticks. */
plumb_error *outline_result(const plumb_result *result, outline *o);
void outline_findings(const plumb_findings *findings, outline *o);
void outline_diagnosis(const plumb_diagnosis *d, outline *o);
void outline_study(const plumb_study *study, outline *o);
void outline_engine(const engine_record *record, outline *o);

/* Ends the text that is being built, and gives it. Never NULL. */
const char *outline_take(outline *o);
/* The same, after adding to it. */
const char *outline_printf(outline *o, const char *format, ...) PLUMB_PRINTF(2);
/* Adds a line of a case's details to that text. */
void outline_detail(outline *o, const char *label, const char *text);
void outline_note(outline *o, plumb_error *err);
#define OUTLINE_ADD(o, list, ...) outline_note(o, LIST_ADD(&(o)->pool, &(o)->list, __VA_ARGS__))
void outline_add_warnings(outline *o, plumb_names warnings);

#endif
