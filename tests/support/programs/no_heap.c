/* Makes hooked calls of each kind with an allocator that aborts. Between the two marks, all are foreign. */
#include "spill.h"
#include <sys/statvfs.h>

static int is_armed;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);

void *malloc(size_t size) { return is_armed ? abort(), NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return is_armed ? abort(), NULL : __libc_calloc(count, size); }
void *memalign(size_t alignment, size_t size) { return is_armed ? abort(), NULL : __libc_memalign(alignment, size); }

int main(int argc, char **argv) {
    struct stat about;
    struct statvfs space;
    is_armed = 1;
    /* The first relative path makes the library ask whether the process works in /dev/shm. */
    CHECK(open("missing", O_RDONLY) == -1);
    getppid();
    int fd = open("some-file", O_CREAT | O_RDWR, 0600);
    CHECK(ftruncate(fd, MIB) == 0 && lseek(fd, 2 * MIB, SEEK_SET) > 0);
    CHECK(fstat(fd, &about) == 0 && stat("python.missing", &about) == -1);
    CHECK(munmap(mmap(NULL, MIB, PROT_READ, MAP_SHARED, fd, 0), MIB) == 0);
    CHECK(munmap(mmap(NULL, 64 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 64 * MIB) == 0);
    CHECK(pwrite(fd, "x", 1, 0) == 1 && read(fd, &about, 1) == 0 && close(dup(fd)) == 0 && close(fd) == 0);
    CHECK(close(open("some-file", O_RDONLY)) == 0 && unlink("some-file") == 0);
    getppid();
    if (argc > 1) {
        spill_once(), spill_once();
        CHECK((fd = shm_open("moving", O_CREAT | O_RDWR, 0600)) >= 0 && write(fd, "x", 1) == 1);
        CHECK(fcntl(fd, F_DUPFD, 1000) == 1000 && ftruncate(fd, 100 * MIB) == 0 && has_spilled("/dev/shm/moving"));
    }
    return statvfs("/dev/shm", &space);
}
