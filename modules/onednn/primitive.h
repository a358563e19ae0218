/* A layer in oneDNN's terms. */
#ifndef ONEDNN_PRIMITIVE_H
#define ONEDNN_PRIMITIVE_H

#include "cpu.h"

typedef enum { MD_SOURCE, MD_OUTPUT, MD_WEIGHTS, MD_BIAS, MD_GIVEN, MD_COUNT } descriptor;

/* MD_GIVEN is what weights_as_floats gives, and MD_WEIGHTS leaves the layout to oneDNN. */
typedef struct {
    dnnl_memory_desc_t descriptors[MD_COUNT];
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description; /* At its first implementation. */
} problem;

/* False if oneDNN cannot do it. Free the problem either way. */
bool problem_new(const cpu *device, const plumb_layer *layer, plumb_layout in, plumb_layout out,
                 problem *p);
void problem_free(problem *p);

#endif
