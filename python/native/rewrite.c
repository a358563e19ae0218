/* Rewrites, checks and engines. */
#include "native.h"

PyMethodDef rewrite_functions[] = {{0}};
