/* libFuzzer's way in. FUZZ_TARGET names the target, and FUZZ_SECONDS the CPU time to spend. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "fuzz.h"

void __lsan_do_leak_check(void);

static const fuzz_form *forms;
static double budget_s;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static size_t runs;
    bool is_known;
    if (!forms) {
        const char *target = getenv("FUZZ_TARGET"), *seconds = getenv("FUZZ_SECONDS");
        EXPECT(target && (forms = fuzz_begin(target)));
        budget_s = seconds ? strtod(seconds, NULL) : 0;
    }
    plumb_error_free(fuzz_one(forms, (span){data, size}, &is_known));
    /* libFuzzer's own limit is on the clock, which on a busy machine says little. SIGUSR1 has it
     * print its figures and end, with no check for leaks. */
    if (++runs % 16 == 0 && budget_s > 0 && (double)clock() / CLOCKS_PER_SEC > budget_s) {
        fprintf(stderr, "Spent %.0f s of CPU time on %zu inputs\n", budget_s, runs);
        budget_s = 0;
        __lsan_do_leak_check();
        raise(SIGUSR1);
    }
    return 0;
}
