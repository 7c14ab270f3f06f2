/* usage: moves free|mapped COUNT. It ends by printing how many of its files have moved. */
#include "timing.h"
#include <pthread.h>

enum { TOO_LARGE = 100 * MIB };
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

int main(int argc, char **argv) {
    CHECK(argc == 3);
    printf("moved %d\n", size_beside_a_thread(!strcmp(argv[1], "mapped"), atoi(argv[2])));
}
