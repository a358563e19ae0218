/* The searches. */
#include "native.h"

PyMethodDef debug_functions[] = {{0}};
