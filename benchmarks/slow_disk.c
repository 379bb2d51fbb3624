/* Preloaded into PostgreSQL on Linux: each WAL flush first waits 2 ms, as on network storage. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int fdatasync(int descriptor)
{
    const struct timespec latency = {.tv_nsec = 2 * 1000 * 1000};

    nanosleep(&latency, NULL);
    return syscall(SYS_fdatasync, descriptor);
}
