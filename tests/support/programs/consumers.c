/* usage: consumers produce|consume BOARD
 * A producer makes one segment of 70 MiB. The consumer opens it, looks and closes it every millisecond, for ever.
 * BOARD is a file that they share with the test. */
#include "check.h"
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define SIZE (70 * MIB)

/* Each but `round` and `is_sizing` is the last round of which that was true. */
static struct { atomic_int round, is_sizing, was_met, was_opened, was_first_empty, was_seen; } *board;

static void produce(void) {
    char target[8];
    board->round++;
    usleep((long)(seconds() * 1e9) % 1000);
    board->is_sizing = 1;
    int fd = shm_open("/frames", O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(fd >= 0 && ftruncate(fd, SIZE) == 0);
    board->is_sizing = 0;
    char *bytes = mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(bytes != MAP_FAILED);
    /* Filling takes long, and can kill only a producer whose segment has stayed. */
    int is_safe = getenv("HAS_ROOM") || syscall(SYS_readlinkat, AT_FDCWD, "/dev/shm/frames", target, 8) > 0;
    memset(bytes, 1, is_safe ? 4096 : SIZE);
    while (board->was_seen != board->round) usleep(200);
    CHECK(shm_unlink("/frames") == 0);
}

static void consume(void) {
    for (struct stat about;; usleep(1000)) {
        int round = board->round, was_sizing = board->is_sizing, fd = shm_open("/frames", O_RDWR, 0);
        /* Without the library, a spilled name is a link. */
        int has_size = fd < 0 ? errno == ELOOP : fstat(fd, &about) == 0 && about.st_size > 0;
        if (was_sizing || board->is_sizing) board->was_met = board->round;
        CHECK(fd < 0 || close(fd) == 0);
        if (fd >= 0 && board->was_opened != round) {
            if (!has_size) board->was_first_empty = round;
            board->was_opened = round;
        }
        if (has_size) board->was_seen = round;
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    CHECK((board = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[2], O_RDWR), 0)) != MAP_FAILED);
    strcmp(argv[1], "produce") ? consume() : produce();
}
