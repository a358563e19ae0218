/* Stands in for libcurl, and sends nothing anywhere. */
#ifndef TESTS_FUZZ_TARGETS_CANNED_CURL_H
#define TESTS_FUZZ_TARGETS_CANNED_CURL_H

#include "fuzz.h"

/* The next transfer gets status 200 and this: lines of headers, a line "--", and the body. */
void curl_will_answer(arena *pool, span answer);

#endif
