/* Usage: read_files FILE...
 * Prints how many bytes a second all cores can read from these files: the best of three tries each
 * of mapping them and of pread, with nothing done but to load or copy each word. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/parallel.h"
#include "base/process.h"

enum { PIECE = 2 << 20, SLICE = 128 << 10 };

typedef struct {
    int fd;
    size_t size;
    const uint8_t *mapped; /* NULL for pread. */
    atomic_ullong sum;
} reading;

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static uint64_t add_words(const uint8_t *bytes, size_t size)
{
    uint64_t sum = 0;
    for (size_t at = 0; at + 8 <= size; at += 8)
        sum += load_le(bytes + at, 8);
    return sum;
}

static void read_piece(void *context, size_t index, int thread)
{
    reading *file = context;
    size_t start = index * PIECE, end = MIN(start + PIECE, file->size);
    uint8_t slice[SLICE];
    (void)thread;
    if (file->mapped)
        file->sum += add_words(file->mapped + start, end - start);
    for (size_t at = start; !file->mapped && at < end; at += SLICE)
        file->sum += pread(file->fd, slice, SLICE, (off_t)at) > 0 ? slice[0] : 0;
}

static size_t read_file(const char *path, bool mapped)
{
    reading file = {open(path, O_RDONLY)};
    if (file.fd < 0)
        return 0;
    file.size = (size_t)lseek(file.fd, 0, SEEK_END);
    void *mapping = mapped ? mmap(NULL, file.size, PROT_READ, MAP_SHARED, file.fd, 0) : NULL;
    if (mapping != MAP_FAILED) {
        file.mapped = mapping;
        parallel_for((file.size + PIECE - 1) / PIECE, read_piece, &file);
    }
    if (file.mapped)
        munmap(mapping, file.size);
    close(file.fd);
    return mapping == MAP_FAILED ? 0 : file.size;
}

int main(int argc, char **argv)
{
    double best = 0;
    for (int attempt = 0; attempt < 6; attempt++) {
        double start = clock_seconds(), bytes = 0;
        for (int i = 1; i < argc; i++)
            bytes += (double)read_file(argv[i], attempt % 2);
        double rate = bytes / (clock_seconds() - start);
        best = MAX(best, rate);
    }
    printf("%.0f\n", best);
    return best > 0 ? 0 : 2;
}
