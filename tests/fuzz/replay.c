/* fuzz_replay TARGET FILE...: runs each file once, and prints what the parser made of it. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "fuzz.h"

int main(int argc, char **argv)
{
    int folder = open(".", O_RDONLY | O_CLOEXEC);
    const fuzz_form *forms = argc > 2 ? fuzz_begin(argv[1]) : NULL;
    EXPECT(forms && folder >= 0);
    for (int i = 2; i < argc; i++) {
        int fd = openat(folder, argv[i], O_RDONLY | O_CLOEXEC);
        arena pool = {0};
        blob *file;
        bool is_known;
        EXPECT(fd >= 0);
        MUST(blob_from_fd(fd, &file));
        close(fd);
        printf("%s: ", argv[i]);
        fflush(stdout);
        plumb_error *err = fuzz_one(forms, fuzz_copy(&pool, blob_span(file)), &is_known);
        EXPECT(is_known);
        printf("%s%s\n", err ? "refused: " : "accepted", err ? plumb_error_message(err) : "");
        plumb_error_free(err);
        blob_free(file);
        arena_free(&pool);
    }
    return 0;
}
