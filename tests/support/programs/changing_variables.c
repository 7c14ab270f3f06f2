/* usage: changing_variables freed | changing_variables racing ROUNDS
 * Uses shared memory for the first time while `environ` is not safe to read. */
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

static atomic_int variables, is_done;

/* As when another thread's `setenv` has just freed the array. */
static void freed(void) {
    environ = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int fd = shm_open("/frames", O_RDWR | O_CREAT, 0600), file = open("/dev/shm/file", O_RDWR | O_CREAT, 0600);
    CHECK(fallocate(fd, 0, 0, 100 * MIB) == 0 && shm_unlink("/frames") == 0);
    CHECK(fallocate(file, 0, 0, 100 * MIB) == -1 && errno == ENOSPC && unlink("/dev/shm/file") == 0);
    _exit(0);
}

static void *set_variables(void *unused) {
    for (char name[16]; !is_done && variables < 2000; variables++) sprintf(name, "V%d", variables), setenv(name, "1", 1);
    return unused;
}

/* Exits with whether a variable was set during the call. */
static void race(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, set_variables, NULL) == 0);
    while (variables < 2) sched_yield();
    int before = variables;
    CHECK(shm_open("/frames", O_RDWR | O_CREAT, 0600) >= 0);
    is_done = 1;
    _exit(10 + (variables != before));
}

int main(int argc, char **argv) {
    if (argc == 2) freed();
    int rounds = atoi(argv[2]), in_danger = 0, died = 0, status;
    for (int round = 0; round < rounds || (!in_danger && round < 50 * rounds); round++) {
        if (fork() == 0) race();
        CHECK(wait(&status) > 0);
        died += !WIFEXITED(status) || WEXITSTATUS(status) < 10;
        in_danger += WIFEXITED(status) && WEXITSTATUS(status) == 11;
    }
    printf("%d %d\n", in_danger, died);
}
