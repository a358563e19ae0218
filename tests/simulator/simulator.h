/* A stand-in for the NVIDIA driver, NVRTC and nvJPEG, which runs the CUDA device's own kernels on
 * the CPU. It shows faults of logic, indexing and alignment, deadlocks, and a stream that was not
 * waited for. It says nothing of races in a kernel, of speed or of the vendors' libraries, so it is
 * no GPU test. hardware.cuh is its side of the kernels.
 *
 * These variables change the machine:
 *   SIMULATED_GPUS, SIMULATED_DRIVER, SIMULATED_CAPABILITY, SIMULATED_MEMORY, SIMULATED_NAME
 *   SIMULATED_NVRTC   a real libnvrtc, which must then accept each kernel too
 *   SIMULATED_NVJPEG  0 if it is not installed, and 2 if it fails on every file
 *   SIMULATED_LOG     a file that gets a line for each compilation, launch and copy */
#ifndef TESTS_SIMULATOR_H
#define TESTS_SIMULATOR_H

enum { SHARED_BYTES = 227 << 10, MOST_WARPS = 32, MOST_CLUSTER = 8 };

typedef struct {
    unsigned arrived, round;
} meeting;

typedef struct {
    __attribute__((aligned(1024))) char shared[SHARED_BYTES];
    meeting all, groups[MOST_WARPS / 4], warps[MOST_WARPS];
    unsigned long long exchanged[MOST_WARPS * 32][4];
} simulated_block;

/* What a kernel is told of the thread that runs. */
typedef struct {
    unsigned thread, block, threads, blocks, rank, cluster_size;
    simulated_block *cluster;
    meeting *of_cluster;
    /* Lets the other threads run. `moved` says that this one has got further since it last did. */
    void (*yield)(int moved);
} simulated_thread;

typedef void simulated_kernel(const simulated_thread *now, const void *argument);

/* What each binary exports as `simulated`. */
typedef struct {
    simulated_kernel *run;
    unsigned argument_size, most_threads;
} simulated_function;

/* What a tensor map holds here. */
typedef struct {
    char *address;
    unsigned dims[4], box[3], steps[2];
    unsigned long long strides[3];
    int lower[2], upper[2];
} simulated_map;

#ifndef __cplusplus
typedef struct {
    const simulated_function *function;
    unsigned blocks, threads, cluster, shared_bytes;
} grid;

/* threads.c */
void run_grid(const grid *g, const void *argument);
/* driver.c */
struct CUstream_st;
void copy_later(struct CUstream_st *stream, void *to, const void *from, unsigned long size);
long setting(const char *name, long usual);
void note(const char *what, unsigned long amount);
_Noreturn void fail(const char *why);
#endif

#endif
