/* `make coverage` puts this before every file, since a process that leaves by _exit, as a worker
 * does, would take its counts along. */
#include <gcov.h>
#include <unistd.h>

#define _exit(code) (__gcov_dump(), _exit(code))
