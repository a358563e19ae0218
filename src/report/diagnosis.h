/* The renderings of what a search found. */
#ifndef REPORT_DIAGNOSIS_H
#define REPORT_DIAGNOSIS_H

#include "debug/diagnosis.h"
#include "report/page.h"

enum { FEW_NODES = 12 };

static inline bool diagnosis_is_of(const plumb_diagnosis *d, const char *name)
{
    return strcmp(d->command, name) == 0;
}

static inline bool diagnosis_names_culprits(const plumb_diagnosis *d)
{
    return diagnosis_is_of(d, "blame") || diagnosis_is_of(d, "fuzz");
}

/* Past verbosity 0, every fault and node is listed. */
void diagnosis_terminal(const plumb_diagnosis *d, int verbosity, page *out);
void diagnosis_json(const plumb_diagnosis *d, buffer *out);
void diagnosis_html(const plumb_diagnosis *d, buffer *out);

/* "'a' (Relu) and 'b' (Gemm)", and where they are if that is inside a body. */
void phrase_culprits(buffer *out, const plumb_diagnosis *d, size_t index);
/* "Fed the trusted runner's values, ..." */
void phrase_finding(buffer *out, const fault *f);
/* How many random graphs show it, and the command. Adds nothing for another search's fault. */
void phrase_origin(buffer *out, const fault *f);
/* "Fault", "Refusal" or "Unexplained". */
const char *fault_title(const fault *f);
/* What brings a fault into ONNX Runtime. Adds nothing if that is not known. */
void phrase_optimizer(buffer *out, const fault *f);
/* "It would pass with --atol 0.01". Adds nothing unless only rounding is to blame. */
void phrase_remedy(buffer *out, const plumb_diagnosis *d);
/* How to go on with a search. Adds nothing unless it was stopped and saved. */
void phrase_going_on(buffer *out, const plumb_diagnosis *d);

#endif
