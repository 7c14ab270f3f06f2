/* Another preloaded library, such as a tracer. It counts three calls, uses hooked ones itself, and reports at exit. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static _Atomic int reads, writes, closes;

static void note(_Atomic int *calls, int fd) {
    int saved = errno;
    ++*calls;
    lseek(fd, 0, SEEK_CUR), fcntl(fd, F_GETFL);
    errno = saved;
}

#define NEXT(name) ({ static __typeof__(name) *_Atomic next; next ?: (next = dlsym(RTLD_NEXT, #name)); })

ssize_t read(int fd, void *bytes, size_t size) { return note(&reads, fd), NEXT(read)(fd, bytes, size); }
ssize_t write(int fd, const void *bytes, size_t size) { return note(&writes, fd), NEXT(write)(fd, bytes, size); }
int close(int fd) { return note(&closes, fd), NEXT(close)(fd); }

__attribute__((destructor)) static void report(void) { fprintf(stderr, "seen: %d %d %d\n", reads, writes, closes); }
