/* A cluster's threads as coroutines, which take turns until all have ended. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "simulator.h"

enum { STACK_WORDS = 4096, MOST_THREADS = MOST_CLUSTER * 320, SAVED_REGISTERS = 6 };

static simulated_block cluster[MOST_CLUSTER];
static _Alignas(16) uintptr_t stacks[MOST_THREADS][STACK_WORDS];
static void *resumes[MOST_THREADS], *scheduler;
static unsigned current;
static bool progress;
static simulated_thread now;
static simulated_kernel *kernel;
static const void *kernel_argument;

/* ucontext makes a system call for each switch, and the sanitizers object to it. */
void switch_stacks(void **leave, void *resume);
__asm__(".text\n.hidden switch_stacks\n.globl switch_stacks\nswitch_stacks:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");

static void yield(int moved)
{
    progress |= moved;
    switch_stacks(&resumes[current], scheduler);
}

static void start(void)
{
    void *ended;
    kernel(&now, kernel_argument);
    progress = true;
    resumes[current] = NULL;
    switch_stacks(&ended, scheduler);
}

static void run_cluster(const grid *g, unsigned first)
{
    unsigned count = g->threads * g->cluster;
    meeting of_cluster = {0};
    now =
        (simulated_thread){0, 0, g->threads, g->blocks, 0, g->cluster, cluster, &of_cluster, yield};
    /* NaN, for whoever counts on zeros. The byte after it shows an overrun. */
    for (unsigned rank = 0; rank < g->cluster; rank++)
        memset(cluster[rank].shared, 0xff, g->shared_bytes + (g->shared_bytes < SHARED_BYTES));
    for (unsigned i = 0; i < count; i++) {
        stacks[i][STACK_WORDS - 2] = (uintptr_t)start;
        resumes[i] = &stacks[i][STACK_WORDS - 2 - SAVED_REGISTERS];
    }
    for (bool left = true; left;) {
        left = progress = false;
        for (current = 0; current < count; current++) {
            if (!resumes[current])
                continue;
            now.rank = current / g->threads;
            now.thread = current % g->threads;
            now.block = first + now.rank;
            switch_stacks(&scheduler, resumes[current]);
            left |= resumes[current] != NULL;
        }
        if (!progress)
            fail("a kernel is deadlocked");
    }
    if (g->shared_bytes < SHARED_BYTES && cluster->shared[g->shared_bytes] != (char)0xff)
        fail("a kernel wrote past its shared memory");
}

void run_grid(const grid *g, const void *argument)
{
    kernel = g->function->run;
    kernel_argument = argument;
    for (unsigned first = 0; first < g->blocks; first += g->cluster)
        run_cluster(g, first);
}
