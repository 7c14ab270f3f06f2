/* usage: stress churn OPENS | kill ROUNDS | grow ROUNDS */
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { NAMES = 8, WORKERS = 4 };

static volatile long *shared;

static char *name_of(const char *family, int number) {
    static char name[64];
    sprintf(name, "/%s%d", family, number);
    return name;
}

static void finish(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* Each segment holds its name's number. An open that finds another number got somebody else's bytes. */
static void churn(long opens) {
    pid_t children[WORKERS];
    for (int worker = 0; worker < WORKERS; worker++) {
        if ((children[worker] = fork())) continue;
        srand(worker);
        while (shared[0] < opens) {
            int number = rand() % NAMES, found, fd;
            if (worker < 2 && rand() % 8 == 0) {
                CHECK(shm_unlink(name_of("ucx_shm_posix_", number)) == 0 || errno == ENOENT);
                fd = shm_open(name_of("ucx_shm_posix_", number), O_CREAT | O_RDWR, 0600);
                CHECK(fd >= 0 && pwrite(fd, &number, sizeof number, 0) == sizeof number);
                __atomic_add_fetch(&shared[2], 1, __ATOMIC_RELAXED);
            } else {
                __atomic_add_fetch(&shared[0], 1, __ATOMIC_RELAXED);
                fd = shm_open(name_of("ucx_shm_posix_", number), O_RDONLY, 0);
                CHECK(fd >= 0 || errno == ENOENT);
                if (read(fd, &found, sizeof found) == sizeof found) {
                    CHECK(found == number);
                    __atomic_add_fetch(&shared[1], 1, __ATOMIC_RELAXED);
                }
            }
            close(fd);
        }
        _exit(0);
    }
    for (int worker = 0; worker < WORKERS; worker++) finish(children[worker]);
    for (int number = 0; number < NAMES; number++) shm_unlink(name_of("ucx_shm_posix_", number));
    printf("%ld %ld %ld\n", shared[0], shared[1], shared[2]);
}

static void make_and_remove(const char *name, long size) {
    int fd = shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600);
    CHECK(fd >= 0 && ftruncate(fd, size) == 0 && pwrite(fd, "x", 1, 0) == 1);
    CHECK(shm_unlink(name) == 0 && close(fd) == 0);
}

/* Kills creators at random moments. Their names have to work again at once.
 * On a busy machine most die before they have run, so it goes on until enough have died holding a name. */
static void kill_creators(long rounds) {
    for (int round = 0; round < rounds || shared[0] <= rounds / 20; round++) {
        pid_t child = fork();
        while (child == 0) {
            make_and_remove("/ucx_shm_posix_killed", round % 2 ? 4096 : 70 * MIB);
            make_and_remove(name_of("nccl-shm-send-", round), round % 8 ? 4096 : 3 * MIB);
        }
        usleep(rand() % 3000);
        int status;
        CHECK(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status));
        shared[0] += shm_unlink("/ucx_shm_posix_killed") == 0;
        make_and_remove("/ucx_shm_posix_killed", 4096);
    }
    printf("%ld\n", shared[0]);
}

/* Workers allocate overlapping ranges of one segment while the others are already writing to it. */
static void grow(long rounds) {
    for (int round = 0; round < rounds; round++) {
        pid_t children[WORKERS];
        int fd = shm_open("/ucx_shm_posix_grown", O_CREAT | O_EXCL | O_RDWR, 0600);
        long least = 9 * MIB + 17, words = least / sizeof(long), *at;
        CHECK(fd >= 0 && (round % 2 || ftruncate(fd, least) == 0));
        CHECK((at = mmap(NULL, least, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) != MAP_FAILED);
        for (int worker = 0; worker < WORKERS; worker++) {
            if ((children[worker] = fork())) continue;
            int is_writing_first = round % 2 == 0 && worker == 0;
            if (!is_writing_first) CHECK(posix_fallocate(fd, 0, least + worker * 3 * MIB) == 0);
            for (long word = worker; word < words; word += WORKERS) at[word] = word + round;
            _exit(0);
        }
        for (int worker = 0; worker < WORKERS; worker++) finish(children[worker]);
        for (long word = 0; word < words; word++) CHECK(at[word] == word + round);
        CHECK(lseek(fd, 0, SEEK_END) == least + (WORKERS - 1) * 3 * MIB);
        CHECK(shm_unlink("/ucx_shm_posix_grown") == 0 && munmap(at, least) == 0 && close(fd) == 0);
    }
    puts("OK");
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    (!strcmp(argv[1], "churn") ? churn : !strcmp(argv[1], "kill") ? kill_creators : grow)(atol(argv[2]));
}
