/* usage: racing_calls KIND ftruncate|mmap MEETINGS CHILD_PROGRAM
 *
 * In each round the main thread starts a move, and a rival thread or process aims one call at a random moment of it.
 * What the call did must show afterwards. A round is a meeting if the two overlapped and the file moved.
 * It goes on until there were MEETINGS, and prints the numbers of rounds, moves and meetings. */
#include "children.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { SIZE = 100 * MIB, LONG_AGO = 5000, ROUNDS_A_MEETING = 200 };
static const char PATH[] = "/dev/shm/table", OTHER[] = "/dev/shm/other", THIRD[] = "/dev/shm/third";

static struct {
    sem_t go, done;
    double due, began, ended;
    volatile int fd, is_moving;
} *shared;
static int fd, second, line[2], by_mmap;
static pid_t mover, child;
static char *child_program, *mapping;
static const struct kind *kind;

struct kind {
    const char *name;
    enum { THREAD, PROCESS } rival;
    void (*act)(void), (*check)(void);
};

static int starts_with(const char *path, const char *expected) {
    char found[32] = "";
    int reader = open(path, O_RDONLY);
    CHECK(reader >= 0 && read(reader, found, strlen(expected)) >= 0 && close(reader) == 0);
    return !strcmp(found, expected);
}

static void put(int to, const char *text) { CHECK(write(to, text, strlen(text)) == strlen(text)); }

static struct stat status(const char *path) {
    struct stat about;
    CHECK(stat(path, &about) == 0);
    return about;
}

static void do_write(void) { put(fd, "-one"), put(fd, "-two"); }
static void check_write(void) { put(fd, "-end"); CHECK(starts_with(PATH, "head-one-two-end")); }

static void do_pwrite(void) { CHECK(pwrite(fd, "EA", 2, 1) == 2); }
static void check_pwrite(void) { CHECK(starts_with(PATH, "hEAd")); }

/* Whichever thread moves the file, the other's bytes have to be in it. */
static void do_size(void) { CHECK(ftruncate(fd, SIZE) == 0); do_pwrite(); }

static void do_dup(void) { CHECK((second = dup(fd)) >= 0); }
static void check_dup(void) { put(second, "-one-two"); CHECK(close(second) == 0); check_write(); }

static void do_flock(void) { CHECK(flock(fd, LOCK_EX) == 0); }
static void check_flock(void) {
    CHECK((second = open(PATH, O_RDWR)) >= 0 && flock(second, LOCK_EX | LOCK_NB) == -1 && close(second) == 0);
}

static void do_record_lock(void) { CHECK(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0); }
static void check_record_lock(void) {
    struct flock lock = {.l_type = F_WRLCK};
    CHECK((second = open(PATH, O_RDWR)) >= 0 && fcntl(second, F_OFD_GETLK, &lock) == 0 && close(second) == 0);
    CHECK(lock.l_type == F_WRLCK);
}

static void do_start(void) { child = start_writer(kind->name, child_program, fd, 100, line[1]); }
static void check_child(void) {
    char is_written;
    CHECK(write(line[0], ".", 1) == 1 && read(line[0], &is_written, 1) == 1 && is_written && waitpid(child, NULL, 0) > 0);
    put(fd, "-end");
    CHECK(starts_with(PATH, "headchild-end"));
}

/* The mover's call may find either file under the number, or none. The library may be borrowing it, too. */
static void do_reopen(void) {
    CHECK(close(fd) == 0);
    while ((second = open(OTHER, O_RDWR)) != fd) CHECK(second >= 0 && close(second) == 0 && usleep(10) == 0);
}
static void check_reopen(void) { put(fd, "O"); CHECK(starts_with(OTHER, "Other") && starts_with(PATH, "head")); }

static void do_link(void) { CHECK(unlink(OTHER) == 0 && link(PATH, OTHER) == 0); }
static void check_link(void) { put(fd, "-end"); CHECK(starts_with(OTHER, "head-end") && starts_with(PATH, "head-end")); }

static void do_chmod(void) { CHECK(chmod(PATH, 0604) == 0); }
static void check_chmod(void) { CHECK(status(PATH).st_mode == 0100604); }

/* ftruncate sets the time of the last change anew, and mmap that of the last access. */
static void do_utimensat(void) { CHECK(utimensat(AT_FDCWD, PATH, (struct timespec[]){{LONG_AGO}, {LONG_AGO}}, 0) == 0); }
static void check_utimensat(void) { CHECK((by_mmap ? status(PATH).st_mtime : status(PATH).st_atime) == LONG_AGO); }

static void do_rename(void) { CHECK(rename(OTHER, PATH) == 0); }
static void check_rename(void) { put(fd, "-end"); CHECK(starts_with(PATH, "other") && access(OTHER, F_OK) == -1); }

static void do_renames(void) { CHECK(rename(OTHER, PATH) == 0 && rename(THIRD, PATH) == 0); }
static void check_renames(void) { put(fd, "-end"); CHECK(starts_with(PATH, "third")); }

static void do_truncate(void) { CHECK(truncate(PATH, 2) == 0); }
static void check_truncate(void) {
    char found[4] = "";
    CHECK(pread(fd, found, 4, 0) >= 2 && !memcmp(found, "he\0\0", 4));
    CHECK(status(PATH).st_size == 2 || (!by_mmap && status(PATH).st_size == SIZE));
}

/* As lsof and process monitors do. The kernel holds the file for a moment in each of these calls. */
static void do_watch(void) {
    char link[64], details[64], text[256];
    struct stat about;
    sprintf(link, "/proc/%d/fd/%d", mover, fd);
    sprintf(details, "/proc/%d/fdinfo/%d", mover, fd);
    do {
        int reader = open(details, O_RDONLY);
        CHECK(read(reader, text, sizeof text) > 0 && close(reader) == 0);
        CHECK(readlink(link, text, sizeof text) > 0 && stat(link, &about) == 0);
    } while (shared->is_moving);
}
static void check_watch(void) { CHECK(starts_with(PATH, "head")); }

static const struct kind KINDS[] = {
    {"write", THREAD, do_write, check_write},
    {"pwrite", THREAD, do_pwrite, check_pwrite},
    {"ftruncate", THREAD, do_size, check_pwrite},
    {"dup", THREAD, do_dup, check_dup},
    {"flock", THREAD, do_flock, check_flock},
    {"record-lock", THREAD, do_record_lock, check_record_lock},
    {"fork", THREAD, do_start, check_child},
    {"vfork", THREAD, do_start, check_child},
    {"posix_spawn", THREAD, do_start, check_child},
    {"close-and-open", THREAD, do_reopen, check_reopen},
    {"link", PROCESS, do_link, check_link},
    {"chmod", PROCESS, do_chmod, check_chmod},
    {"utimensat", PROCESS, do_utimensat, check_utimensat},
    {"rename-over", PROCESS, do_rename, check_rename},
    {"two-renames", PROCESS, do_renames, check_renames},
    {"truncate", PROCESS, do_truncate, check_truncate},
    {"watch", PROCESS, do_watch, check_watch},
    {NULL},
};

static void sleep_until(double time) {
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){time, (time - (long)time) * 1e9}, NULL);
}

static void wait_for(sem_t *signal) {
    while (sem_wait(signal)) CHECK(errno == EINTR);
}

static void *rival(void *unused) {
    for (;;) {
        wait_for(&shared->go);
        if (kind->rival == PROCESS) fd = shared->fd;
        sleep_until(shared->due);
        shared->began = seconds();
        kind->act();
        shared->ended = seconds();
        CHECK(sem_post(&shared->done) == 0);
    }
    return unused;
}

static void make_file(const char *path, const char *text) {
    int file = open(path, O_CREAT | O_EXCL | O_WRONLY, 0600);
    put(file, text);
    CHECK(close(file) == 0);
}

static void prepare(void) {
    int flags = O_CREAT | O_EXCL | O_RDWR;
    make_file(OTHER, "other");
    make_file(THIRD, "third");
    CHECK((shared->fd = fd = shm_open("table", flags, 0600)) >= 0);
    put(fd, "head");
    CHECK(!by_mmap || pwrite(fd, "", 1, SIZE - 1) == 1);
}

static void move(void) {
    mapping = by_mmap ? mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    int has_failed = by_mmap ? mapping == MAP_FAILED : ftruncate(fd, SIZE);
    CHECK(!has_failed || (kind->act == do_reopen && errno == EBADF));
}

/* Only the kernel is sure to say so: libc's answers pass through the hooks. */
static int has_moved(void) {
    char path[32], target[8];
    sprintf(path, "/proc/self/fd/%d", fd);
    if (syscall(SYS_readlinkat, AT_FDCWD, PATH, target, 1) == 1) return 1;
    if (kind->act == do_reopen) return 0;
    return syscall(SYS_readlinkat, AT_FDCWD, path, target, 7) == 7 && !memcmp(target, "/memfd:", 7);
}

static void clear(void) {
    CHECK(close(fd) == 0 && unlink(PATH) == 0 && (mapping == MAP_FAILED || munmap(mapping, SIZE) == 0));
    unlink(OTHER);
    unlink(THIRD);
}

static void end_with_rival(int signal) { _exit(1); }

static void start_rival(void) {
    pthread_t thread;
    if (kind->rival == THREAD) {
        CHECK(pthread_create(&thread, NULL, rival, NULL) == 0);
    } else if (fork() == 0) {
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        rival(NULL);
    } else {
        CHECK(sigaction(SIGCHLD, &(struct sigaction){.sa_handler = end_with_rival}, NULL) == 0);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 5);
    for (kind = KINDS; strcmp(kind->name, argv[1]);) CHECK((++kind)->name);
    by_mmap = !strcmp(argv[2], "mmap"), child_program = argv[4], mover = getpid();
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(sem_init(&shared->go, 1, 0) == 0 && sem_init(&shared->done, 1, 0) == 0);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, line) == 0 && prctl(PR_SET_TIMERSLACK, 1) == 0);
    start_rival();

    int wanted = atoi(argv[3]), rounds = 0, moves = 0, meetings = 0;
    /* It follows the median length of a move. */
    double usual = 500e-6;
    for (; meetings < wanted && rounds < wanted * ROUNDS_A_MEETING; rounds++) {
        prepare();
        double due = seconds() + usual / 4;
        shared->due = due + usual * (1.3 * drand48() - 0.2), shared->is_moving = 1;
        CHECK(sem_post(&shared->go) == 0);
        sleep_until(due);
        double began = seconds();
        move();
        double ended = seconds();
        shared->is_moving = 0;
        wait_for(&shared->done);
        int moved = has_moved();
        /* A watcher that loses its processor inside such a call may outlast the mover's patience. */
        if (kind->act == do_watch) CHECK(moved || ended - began > 0.04);
        moves += moved;
        meetings += moved && shared->began < ended && shared->ended > began;
        if (moved) usual *= ended - began > usual ? 1.05 : 0.95;
        kind->check();
        clear();
    }
    return printf("%d %d %d\n", rounds, moves, meetings) < 0;
}
