/* usage: moves busy free|mapped COUNT
 *        moves arrays kept|closed COUNT BYTES
 *
 * Each ends by printing how many of its files have moved. */
#include "timing.h"
#include <pthread.h>
#include <sys/resource.h>

enum { TOO_LARGE = 100 * MIB, PARTS = 10 };
static const char DATA[4096] = {1};

/* The hooks would hide the link. */
static int has_moved(const char *path) {
    char target;
    return syscall(SYS_readlinkat, AT_FDCWD, path, &target, 1) == 1;
}

static void *keep_busy(void *unused) {
    for (volatile long count = 0;; count++) continue;
    return unused;
}

/* Sizes files that have data, beside a thread that never sleeps. A mapped one cannot move. */
static int size_beside_a_thread(int is_mapped, int count) {
    pthread_t thread;
    double times[count];
    int moved = 0;
    CHECK(pthread_create(&thread, NULL, keep_busy, NULL) == 0);
    for (int i = 0; i < count; i++) {
        int fd = shm_open("table", O_CREAT | O_EXCL | O_RDWR, 0600);
        CHECK(write(fd, DATA, sizeof DATA) == sizeof DATA);
        char *bytes = is_mapped ? map(fd, sizeof DATA) : NULL;
        double start = seconds();
        CHECK(ftruncate(fd, TOO_LARGE) == 0);
        times[i] = seconds() - start;
        moved += has_moved("/dev/shm/table");
        CHECK(shm_unlink("table") == 0 && close(fd) == 0 && (!bytes || munmap(bytes, sizeof DATA) == 0));
    }
    say_median("sizing", times, count);
    return moved;
}

/* numpy's open_memmap writes a header, opens the file again, and sizes it by a seek and one byte.
 * Python's mmap then keeps a duplicate of the descriptor for as long as the array lives. */
static void make_array(const char *path, long size, int is_kept) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    CHECK(write(fd, DATA, 128) == 128 && close(fd) == 0);
    CHECK((fd = open(path, O_RDWR | O_CLOEXEC)) >= 0 && lseek(fd, 0, SEEK_END) == 128);
    CHECK(lseek(fd, size - 1, SEEK_SET) == size - 1 && write(fd, "", 1) == 1);
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    char *bytes = map(fd, size);
    CHECK(copy >= 0 && close(fd) == 0 && bytes[0] == 1);
    if (!is_kept) CHECK(munmap(bytes, size) == 0 && close(copy) == 0);
}

/* Prints the mean for a file in each tenth of the run, since a median would hide work that comes now and then. */
static int make_arrays(int is_kept, int count, long size) {
    char path[32], part[16];
    int moved = 0;
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0);
    for (int made = 0; made < count;) {
        double start = seconds();
        do {
            snprintf(path, sizeof path, "/dev/shm/%d.npy", made);
            make_array(path, size, is_kept);
        } while (++made % (count / PARTS));
        snprintf(part, sizeof part, "%d", made);
        say(part, (seconds() - start) / (count / PARTS));
    }
    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof path, "/dev/shm/%d.npy", i);
        moved += has_moved(path);
        CHECK(unlink(path) == 0);
    }
    return moved;
}

int main(int argc, char **argv) {
    CHECK(argc >= 4);
    int count = atoi(argv[3]), moved;
    if (!strcmp(argv[1], "busy")) moved = size_beside_a_thread(!strcmp(argv[2], "mapped"), count);
    else moved = make_arrays(!strcmp(argv[2], "kept"), count, atol(argv[4]));
    printf("moved %d\n", moved);
}
