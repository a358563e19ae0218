/* The renderings of a check's findings. */
#ifndef REPORT_FINDINGS_H
#define REPORT_FINDINGS_H

#include "report/page.h"
#include "verify/findings.h"

/* Past verbosity 0, every warning is listed. */
void findings_terminal(const plumb_findings *findings, int verbosity, page *out);
/* Polygraphy's lint report, and with `versioned` Plumb's keys before that. */
void findings_json(const plumb_findings *findings, bool versioned, buffer *out);
void findings_html(const plumb_findings *findings, buffer *out);

#endif
