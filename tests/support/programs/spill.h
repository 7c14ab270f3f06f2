/* One segment's whole life. It uses neither the heap nor stdio. To make it move, mount a /dev/shm of under 2 MiB. */
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* A spilled name is a symbolic link. Only the kernel is sure to say so: libc's answer passes through the hooks. */
static inline int has_spilled(const char *path) {
    char target[8];
    return syscall(SYS_readlinkat, AT_FDCWD, path, target, sizeof target) > 0;
}

static inline void use_segment(int must_spill) {
    char path[] = "/dev/shm/nccl-XXXXXX", seen;
    int fd = mkstemp(path), peer;
    struct stat about;
    CHECK(fd >= 0 && ftruncate(fd, 2 * MIB + 4) == 0 && (has_spilled(path) || !must_spill));
    CHECK((peer = open(path, O_RDWR)) >= 0 && fstat(peer, &about) == 0 && about.st_nlink == 1);
    char *bytes = mmap(NULL, 2 * MIB + 4, PROT_READ | PROT_WRITE, MAP_SHARED, peer, 0);
    CHECK(bytes != MAP_FAILED);
    /* hugetlbfs has no `write`. */
    bytes[2 * MIB] = 'x';
    CHECK(pread(fd, &seen, 1, 2 * MIB) == 1 && seen == 'x');
    CHECK(unlink(path) == 0 && munmap(bytes, 2 * MIB + 4) == 0 && close(fd) == 0 && close(peer) == 0);
}

static inline void spill_once(void) { use_segment(1); }
