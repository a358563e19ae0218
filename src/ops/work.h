/* What a node costs to compute. Whoever computes constants unasked keeps to a budget of this. */
#ifndef OPS_WORK_H
#define OPS_WORK_H

#include "ops/op.h"

/* Roughly, in elements that are read or written, once the shape rule has run. */
double op_work(const op_call *c);

#endif
