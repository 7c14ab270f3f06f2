/* usage: one_at_a_time MEGABYTES ROUNDS [LOOKUPS]
 * Makes, allocates and removes one segment after another. First looks up that many missing names,
 * which fills the kernel's cache of them. */
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>

int main(int argc, char **argv) {
    char name[200];
    CHECK(argc >= 3);
    for (int i = 0; argc > 3 && i < atoi(argv[3]); i++) {
        snprintf(name, sizeof name, "/data/%0150d", i);
        CHECK(access(name, F_OK) != 0);
    }
    for (int round = 0; round < atoi(argv[2]); round++) {
        snprintf(name, sizeof name, "/ucx_shm_posix_%d", round);
        int fd = shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600);
        CHECK(fd >= 0 && fallocate(fd, 0, 0, atol(argv[1]) << 20) == 0);
        CHECK(close(fd) == 0 && shm_unlink(name) == 0);
    }
    puts("OK");
}
