/* Measuring, tuning and serving. */
#include "native.h"

PyMethodDef measure_functions[] = {{0}};
