/* usage: racing_openers ROUNDS
 *
 * In each round four processes create one name, give it a size that does not fit, and each write a byte of their own.
 * The name must then show all four. Prints in how many rounds the file moved, and in how many it stayed. */
#include "spill.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

enum { RANKS = 4, SIZE = 100 * MIB };
static const char PATH[] = "/dev/shm/ring";

static void take_part(int rank, int stays, pthread_barrier_t *barrier) {
    /* From no delay to several times as long as a move takes, so that openers arrive at each step of one. */
    int delay = random() % (1 << random() % 12);
    if (delay) usleep(delay);
    int flags = O_CREAT | O_RDWR | (rank == 2 ? O_NONBLOCK : 0);
    int fd = rank % 2 ? shm_open("ring", flags, 0600) : open(PATH, flags, 0600);
    CHECK(fd >= 0 && ftruncate(fd, SIZE) == 0);
    /* Each on a page of its own, which a move that went by an earlier look at the file would miss. */
    char *bytes = mmap(NULL, RANKS * 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(bytes != MAP_FAILED);
    /* A rank that stays writes once every move is over, when nothing could carry its byte to another memory. */
    if (stays) pthread_barrier_wait(barrier);
    bytes[rank * 4096] = 1;
    CHECK(munmap(bytes, RANKS * 4096) == 0 && close(fd) == 0);
    if (!stays) pthread_barrier_wait(barrier);
}

static int run_rounds(int rounds, pthread_barrier_t *barrier) {
    int moved = 0;
    for (int round = 0; round < rounds; round++) {
        for (int stage = 0; stage < 3; stage++) pthread_barrier_wait(barrier);
        int fd = open(PATH, O_RDONLY);
        for (int rank = 0; rank < RANKS; rank++) {
            char byte = 0;
            CHECK(pread(fd, &byte, 1, rank * 4096) == 1 && byte == 1);
        }
        moved += has_spilled(PATH);
        CHECK(close(fd) == 0 && unlink(PATH) == 0);
    }
    return moved;
}

static void check_children(int signal) {
    for (int status; waitpid(-1, &status, WNOHANG) > 0;) CHECK(status == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    int rounds = atoi(argv[1]);
    pthread_barrierattr_t shared;
    pthread_barrier_t *barrier = mmap(NULL, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(pthread_barrierattr_init(&shared) == 0);
    CHECK(pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED) == 0);
    CHECK(pthread_barrier_init(barrier, &shared, RANKS + 1) == 0);
    /* A rank that dies would leave the others at the barrier for ever. */
    signal(SIGCHLD, check_children);
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork()) continue;
        srandom(rank + 1);
        for (int round = 0; round < rounds; round++) {
            pthread_barrier_wait(barrier);
            take_part(rank, random() % 4, barrier);
            pthread_barrier_wait(barrier);
        }
        _exit(0);
    }
    int moved = run_rounds(rounds, barrier);
    return printf("%d %d\n", moved, rounds - moved) < 0;
}
