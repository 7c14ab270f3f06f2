/* usage: semaphores SCENARIO             Checks one rule of named semaphores, and prints OK.
 *        semaphores CALL NAME [MODE]     Makes one call, which creates if it has a mode, and prints its errno. */
#include "check.h"
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define STAND_IN "/tmp/.shmspill-shm"
#define FAILS(call, error) CHECK((call) == SEM_FAILED && errno == (error))

static sem_t *make(const char *name, unsigned value) {
    sem_t *made = sem_open(name, O_CREAT | O_EXCL, 0600, value);
    CHECK(made != SEM_FAILED);
    return made;
}

static int value_of(sem_t *semaphore) {
    int value;
    CHECK(semaphore != SEM_FAILED && sem_getvalue(semaphore, &value) == 0);
    return value;
}

static int is_mapped(void *address) { return msync(address, 1, MS_ASYNC) == 0; }

static void join(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void one_address(void) {
    sem_t *first = make("/a", 3), *other = make("/b", 4);
    CHECK(other != first && sem_open("/a", 0) == first && sem_open("/a", O_CREAT, 0600, 9) == first);
    for (int opens = 3; opens > 0; opens--) CHECK(value_of(first) == 3 && sem_close(first) == 0);
    CHECK(!is_mapped(first) && value_of(other) == 4);
    CHECK(value_of(sem_open("/a", 0)) == 3 && sem_unlink("/a") == 0 && sem_unlink("/b") == 0);
}

static void exclusive(void) {
    sem_t *first = make("/a", 1);
    FAILS(sem_open("/a", O_CREAT | O_EXCL, 0600, 2), EEXIST);
    CHECK(sem_close(first) == 0);
    FAILS(sem_open("/a", O_CREAT | O_EXCL, 0600, 2), EEXIST);
    /* A segment of the same name is another thing. */
    CHECK(shm_open("/a", O_RDWR | O_CREAT | O_EXCL, 0600) >= 0 && shm_unlink("/a") == 0);
    CHECK(value_of(sem_open("/a", 0)) == 1 && sem_unlink("/a") == 0);
}

static void unlink_while_open(void) {
    sem_t *old = make("/a", 1);
    CHECK(sem_unlink("/a") == 0 && sem_unlink("/a") == -1 && errno == ENOENT);
    FAILS(sem_open("/a", 0), ENOENT);
    sem_t *new = make("/a", 5);
    CHECK(new != old && sem_open("/a", 0) == new);
    CHECK(sem_post(old) == 0 && value_of(old) == 2 && value_of(new) == 5);
    CHECK(sem_close(old) == 0 && value_of(new) == 5 && sem_unlink("/a") == 0);
}

static void replaced_by_another_process(void) {
    sem_t *old = make("/a", 1);
    pid_t child = fork();
    if (child == 0) _exit(sem_close(old) || sem_unlink("/a") || !make("/a", 7));
    join(child);
    CHECK(value_of(sem_open("/a", 0)) == 7 && value_of(old) == 1 && sem_unlink("/a") == 0);
}

static void bad_arguments(void) {
    char name[NAME_MAX + 2] = {0};
    sem_t unnamed;
    CHECK(value_of(make("/a", SEM_VALUE_MAX)) == SEM_VALUE_MAX && sem_unlink("/a") == 0);
    FAILS(sem_open("/a", O_CREAT, 0600, SEM_VALUE_MAX + 1u), EINVAL);
    FAILS(sem_open("/a", 0), ENOENT);
    FAILS(sem_open("/", O_CREAT, 0600, 0), EINVAL);
    CHECK(sem_open("/a/b", O_CREAT, 0600, 0) == SEM_FAILED);
    CHECK(shm_open("/../.shmspill-shm/b", O_RDWR | O_CREAT, 0600) == -1);
    CHECK(make(memset(name, 'n', NAME_MAX - 4), 0) && sem_unlink(name) == 0);
    CHECK(sem_open(memset(name, 'n', NAME_MAX + 1), O_CREAT, 0600, 0) == SEM_FAILED);
    CHECK(sem_init(&unnamed, 0, 0) == 0 && sem_close(&unnamed) == -1 && errno == EINVAL);
}

static void wakes_another_process(void) {
    sem_t *ping = make("/ping", 0), *pong = make("/pong", 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(sem_close(ping) == 0 && sem_close(pong) == 0);
        ping = sem_open("/ping", 0), pong = sem_open("/pong", 0);
        for (int turn = 0; turn < 200; turn++) CHECK(sem_wait(ping) == 0 && sem_post(pong) == 0);
        _exit(0);
    }
    for (int turn = 0; turn < 200; turn++) CHECK(sem_post(ping) == 0 && sem_wait(pong) == 0);
    join(child);
    CHECK(sem_unlink("/ping") == 0 && sem_unlink("/pong") == 0);
}

static void more_than_descriptors(void) {
    static sem_t *all[2000];
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
    for (int at = 0; at < 2000; at++) CHECK((all[at] = make("/a", at)) && sem_unlink("/a") == 0);
    for (int at = 0; at < 2000; at++) CHECK(value_of(all[at]) == at && sem_close(all[at]) == 0);
}

static pthread_barrier_t together;
static int inside, overlaps;

/* Each round, all threads open a name that the process does not have open. */
static void *open_together(void *slot) {
    static sem_t *got[4];
    while (1) {
        pthread_barrier_wait(&together);
        if (__sync_fetch_and_add(&inside, 1)) __sync_fetch_and_add(&overlaps, 1);
        sem_t *mine = got[(long)slot] = sem_open("/a", O_CREAT, 0600, 0);
        __sync_fetch_and_sub(&inside, 1);
        CHECK(mine != SEM_FAILED && sem_post(mine) == 0);
        pthread_barrier_wait(&together);
        int is_enough = overlaps >= 30;
        CHECK(mine == got[0] && value_of(mine) == 4 && (slot || sem_unlink("/a") == 0));
        pthread_barrier_wait(&together);
        CHECK(sem_close(mine) == 0);
        if (is_enough) return NULL;
    }
}

static void racing_threads(void) {
    pthread_t threads[4];
    CHECK(pthread_barrier_init(&together, NULL, 4) == 0);
    for (long at = 0; at < 4; at++) CHECK(pthread_create(&threads[at], NULL, open_together, (void *)at) == 0);
    for (long at = 0; at < 4; at++) CHECK(pthread_join(threads[at], NULL) == 0);
}

/* Starts a process that opens /a, with 100 if it is new, and adds 1. Holds it at that many system call stops.
 * Returns 0 if it has ended by then. */
static pid_t held_creator(int stops) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && kill(getpid(), SIGSTOP) == 0);
        sem_t *semaphore = sem_open("/a", O_CREAT, 0600, 100);
        CHECK(semaphore != SEM_FAILED && sem_post(semaphore) == 0);
        _exit(0);
    }
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        if (stops-- == 0) return child;
        CHECK(ptrace(PTRACE_SYSCALL, child, 0, 0) == 0);
    }
    CHECK(status == 0);
    return 0;
}

/* A second creator comes before and after each system call of the first, those that make the folder included. */
static void racing_creators(void) {
    int wins = 0, losses = 0;
    pid_t first;
    for (int stops = 0; (first = held_creator(stops)); stops++) {
        sem_t *seen = sem_open("/a", 0);
        CHECK(seen == SEM_FAILED ? errno == ENOENT : value_of(seen) / 2 == 50 && sem_close(seen) == 0);
        sem_t *mine = sem_open("/a", O_CREAT, 0600, 200);
        CHECK(mine != SEM_FAILED && sem_post(mine) == 0 && ptrace(PTRACE_DETACH, first, 0, 0) == 0);
        join(first);
        CHECK(value_of(mine) == (seen == SEM_FAILED ? 202 : 102));
        seen == SEM_FAILED ? wins++ : losses++;
        CHECK(sem_close(mine) == 0 && sem_unlink("/a") == 0 && (rmdir(STAND_IN) == 0 || errno == ENOENT));
    }
    CHECK(wins > 4 && losses > 0 && sem_unlink("/a") == 0);
}

static void successful_calls(void) {
    CHECK(fopen("/dev/null", "r")); /* The first use of the heap makes system calls. */
    getppid();
    sem_t *semaphore = make("/a", 1);
    FAILS(sem_open("/a", O_CREAT | O_EXCL, 0600, 1), EEXIST);
    CHECK(sem_open("/a", 0) == semaphore && sem_wait(semaphore) == 0 && sem_post(semaphore) == 0);
    CHECK(sem_close(semaphore) == 0 && sem_close(semaphore) == 0 && sem_unlink("/a") == 0);
    CHECK(sem_open("/b", O_CREAT, 0600, 1) != SEM_FAILED && sem_unlink("/b") == 0);
    getppid();
}

static int one_call(const char *call, const char *name, const char *mode) {
    int flags = mode ? O_CREAT : 0, bits = mode ? strtol(mode, NULL, 8) : 0;
    if (!strcmp(call, "sem_open")) return sem_open(name, flags, bits, 1) == SEM_FAILED ? errno : 0;
    if (!strcmp(call, "shm_open")) return shm_open(name, flags | O_RDWR, bits) < 0 ? errno : 0;
    if (!strcmp(call, "sem_unlink")) return sem_unlink(name) ? errno : 0;
    CHECK(!strcmp(call, "shm_unlink"));
    return shm_unlink(name) ? errno : 0;
}

#define SCENARIO(name) if (!strcmp(argv[1], #name)) return name(), puts("OK") < 0

int main(int argc, char **argv) {
    CHECK(argc > 1);
    SCENARIO(one_address);
    SCENARIO(exclusive);
    SCENARIO(unlink_while_open);
    SCENARIO(replaced_by_another_process);
    SCENARIO(bad_arguments);
    SCENARIO(wakes_another_process);
    SCENARIO(more_than_descriptors);
    SCENARIO(racing_threads);
    SCENARIO(racing_creators);
    SCENARIO(successful_calls);
    CHECK(argc > 2);
    return printf("%d\n", one_call(argv[1], argv[2], argv[3])) < 0;
}
