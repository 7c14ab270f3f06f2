/* A library with an openat2 of its own, as programs bring along while their libc has none. */
#include <sys/syscall.h>
#include <unistd.h>

int own_openat2_calls;

int openat2(int at, const char *path, const void *how, size_t size) {
    own_openat2_calls++;
    return syscall(SYS_openat2, at, path, how, size);
}
