/* usage: descriptor_hooks SCENARIO. Awkward uses of the calls that pass a descriptor's gate. A file must move after each. */
#include "scenario.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/time.h>

#define PATH "/dev/shm/moving"
#define LARGE (100 * MIB)

static _Atomic int segment, count, is_over;

static int create(void) {
    int fd = shm_open("moving", O_CREAT | O_EXCL | O_RDWR, 0600);
    CHECK(fd >= 0 && write(fd, "precious", 8) == 8);
    return fd;
}

/* `fd` must be the name's memory, with the bytes that `create` wrote. */
static void check_moved(int fd, long offset) {
    char bytes[8];
    int peer = open(PATH, O_RDONLY);
    CHECK(has_spilled(PATH) && read(peer, bytes, 8) == 8 && !memcmp(bytes, "precious", 8));
    CHECK(lseek(fd, 0, SEEK_CUR) == offset && pwrite(fd, "x", 1, LARGE - 1) == 1);
    CHECK(pread(peer, bytes, 1, LARGE - 1) == 1 && bytes[0] == 'x' && close(peer) == 0);
}

static void discard(int fd) { CHECK(close(fd) == 0 && unlink(PATH) == 0); }

static void move_and_discard(int fd) {
    long offset = lseek(fd, 0, SEEK_CUR);
    CHECK(!has_spilled(PATH) && ftruncate(fd, 2 * LARGE) == 0);
    check_moved(fd, offset);
    discard(fd);
}

static void check_number_is_fresh(int number) {
    CHECK(create() == number);
    move_and_discard(number);
}

static void move(void) {
    int fd = create(), duplicate = dup(fd);
    CHECK(ftruncate(fd, LARGE) == 0 && write(fd, "!", 1) == 1);
    check_moved(duplicate, 9);
    CHECK(close(duplicate) == 0);
    discard(fd);
}

/* The kernel sends SIGXFSZ from within the write, so the handler runs while the hook still counts that call. */
static struct rlimit file_size;
static void interrupt_a_write(void (*handler)(int)) {
    CHECK(getrlimit(RLIMIT_FSIZE, &file_size) == 0 && sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = handler}, NULL) == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8, file_size.rlim_max}) == 0);
    int result = write(segment, "!", 1), error = errno;
    CHECK(setrlimit(RLIMIT_FSIZE, &file_size) == 0 && result == -1 && error == EFBIG && count == 1);
}
static void enter_handler(void) { CHECK(++count == 1 && setrlimit(RLIMIT_FSIZE, &file_size) == 0); }

static void size_in_handler(int signal) {
    enter_handler();
    CHECK(ftruncate(segment, LARGE) == 0 && write(segment, "handler", 7) == 7);
}

static void handler_sizes(void) {
    char bytes[7];
    segment = create();
    interrupt_a_write(size_in_handler);
    CHECK(ftruncate(segment, 2 * LARGE) == 0 && pread(segment, bytes, 7, 8) == 7 && !memcmp(bytes, "handler", 7));
    check_moved(segment, 15);
    discard(segment);
}

static void replace_in_handler(int signal) {
    enter_handler();
    discard(segment);
    CHECK(create() == segment);
}

static void handler_replaces(void) {
    segment = create();
    interrupt_a_write(replace_in_handler);
    move_and_discard(segment);
}

static sigjmp_buf way_out;
static void jump_from_handler(int signal) { enter_handler(), siglongjmp(way_out, 1); }

static void handler_jumps(void) {
    segment = create();
    if (!sigsetjmp(way_out, 1)) interrupt_a_write(jump_from_handler);
    CHECK(count == 1 && write(segment, "!", 1) == 1 && ftruncate(segment, LARGE) == 0);
    discard(segment);
    check_number_is_fresh(segment);
}

static void write_in_handler(int signal) {
    int saved = errno, duplicate = dup(segment);
    CHECK(write(duplicate, "!", 1) == 1 && close(duplicate) == 0);
    count++;
    errno = saved;
}

/* The timer runs out a little later in each round, until it has done so during 20 sizings. */
static void handler_writes_during_move(void) {
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = write_in_handler}, NULL) == 0);
    for (int round = 0, met = 0; met < 20; round++) {
        CHECK(round < 2000);
        segment = create();
        count = 0;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 10 + round % 20 * 10}, NULL);
        int before = count;
        CHECK(ftruncate(segment, LARGE) == 0);
        met += count - before;
        while (!count) usleep(100);
        check_moved(segment, 9);
        discard(segment);
    }
}

static void *write_until_over(void *unused) {
    for (; !is_over; count++) CHECK(write(segment, "!", 1) == 1);
    return unused;
}

static void thread_writes_during_move(void) {
    pthread_t thread;
    segment = create();
    CHECK(pthread_create(&thread, NULL, write_until_over, NULL) == 0);
    /* The move is refused if the writer is kept in its call, by a busy machine or by another library's hook. */
    for (int i = 0; i < 100 && !has_spilled(PATH); i++) {
        for (int before = count; count == before;) usleep(100);
        CHECK(ftruncate(segment, LARGE + i) == 0);
    }
    is_over = 1;
    CHECK(pthread_join(thread, NULL) == 0);
    check_moved(segment, 8 + count);
    discard(segment);
}

/* AddressSanitizer itself fails if a thread is cancelled with a buffer on its stack. */
static char byte;
static struct flock lock = {.l_type = F_WRLCK};
static void block_in_read(void) { CHECK(read(segment, &byte, 1) == -2); }
static void block_in_fcntl(void) { fcntl(segment, F_SETLKW, &lock); }
/* This one is no cancellation point. */
static void block_in_flock(void) { pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL), flock(segment, LOCK_EX); }

static _Atomic int blocker;
static void note(void *unused) { count++; }

static void *run_blocked(void *block) {
    pthread_cleanup_push(note, NULL);
    blocker = syscall(SYS_gettid);
    ((void (*)(void))block)();
    pthread_cleanup_pop(0);
    return NULL;
}

static int is_asleep(int thread) {
    char text[200] = "";
    sprintf(text, "/proc/self/task/%d/stat", thread);
    int fd = open(text, O_RDONLY);
    CHECK(read(fd, text, sizeof text - 1) > 0 && close(fd) == 0);
    return strstr(text, ") S ") != NULL;
}

static void cancel_in(void (*block)(void), int fd) {
    pthread_t thread;
    void *result;
    segment = fd;
    count = blocker = 0;
    CHECK(pthread_create(&thread, NULL, run_blocked, block) == 0);
    while (!blocker || !is_asleep(blocker)) usleep(1000);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && count == 1);
    CHECK(close(fd) == 0);
    check_number_is_fresh(fd);
}

static void cancel_blocked(void) {
    int ends[2];
    CHECK(pipe(ends) == 0 && mkfifo("/dev/shm/fifo", 0600) == 0);
    cancel_in(block_in_read, ends[0]);
    cancel_in(block_in_read, open("/dev/shm/fifo", O_RDWR));
    int holder = open("/dev/shm/locked", O_CREAT | O_RDWR, 0600);
    CHECK(flock(holder, LOCK_EX) == 0 && fcntl(holder, F_OFD_SETLK, &lock) == 0);
    cancel_in(block_in_fcntl, open("/dev/shm/locked", O_RDWR));
    cancel_in(block_in_flock, open("/dev/shm/locked", O_RDWR));
    CHECK(unlink("/dev/shm/fifo") == 0 && unlink("/dev/shm/locked") == 0);
}

/* The child shares the parent's memory, and so the library's records, but has descriptors of its own. */
static void vfork_closes(void) {
    int fd = create(), duplicate = dup(fd), other = open("/dev/null", O_RDONLY);
    pid_t child = vfork();
    if (child == 0) {
        CHECK(dup2(fd, other) == other && close(fd) == 0 && open("/dev/zero", O_RDONLY) == fd);
        CHECK(dup2(fd, duplicate) == duplicate);
        execle("/bin/true", "true", NULL, (char *[]){NULL});
        _exit(1);
    }
    finish(child);
    CHECK(ftruncate(fd, LARGE) == 0 && read(other, &byte, 1) == 0);
    check_moved(duplicate, 8);
    CHECK(close(duplicate) == 0);
    discard(fd);
}

/* Here the library cannot see the close, and still has a record under the number. */
static void number_reused_unseen(void) {
    int fd = create();
    CHECK(syscall(SYS_close, fd) == 0 && syscall(SYS_openat, AT_FDCWD, "own", O_CREAT | O_RDWR, 0600) == fd);
    CHECK(ftruncate(fd, LARGE) == 0 && !has_spilled("own") && !has_spilled(PATH) && unlink("own") == 0);
    discard(fd);
    check_number_is_fresh(fd);
}

static void high_numbers(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, limit.rlim_max}) == 0);
    move();
    /* The limit rises only after the library's first use. */
    limit.rlim_cur = limit.rlim_max < 1 << 20 ? limit.rlim_max : 1 << 20;
    CHECK(limit.rlim_cur > 2048 && setrlimit(RLIMIT_NOFILE, &limit) == 0);
    int numbers[] = {1023, 1024, 1027, limit.rlim_cur / 2 + 3, limit.rlim_cur - 1};
    for (int i = 0; i < 5; i++) {
        int fd = create();
        CHECK(fcntl(fd, F_DUPFD, numbers[i]) == numbers[i] && close(fd) == 0 && open("/dev/null", O_RDONLY) == fd);
        move_and_discard(numbers[i]);
        CHECK(read(fd, &byte, 1) == 0 && close(fd) == 0);
    }
    while (dup(0) < 1100) {}
    check_number_is_fresh(1101);
}

/* More of each kind than there are registers for, so that some come on the stack. */
#define FORMAT "%d %.1f %ld %.1f %d %.1f %s %.1f %d %.1f %d %.1f %d %.1f %d %.1f %d %.1f %.1Lf %.1f %c."
#define VALUES 1, 1.5, 1L << 40, 2.5, 3, 3.5, "four", 4.5, 5, 5.5, 6, 6.5, 7, 7.5, 8, 8.5, 9, 9.5, 10.5L, 11.5, 'z'
#ifdef __GLIBC__
int __dprintf_chk(int, int, const char *, ...);
#else
#define __dprintf_chk(fd, level, ...) dprintf(fd, __VA_ARGS__)
#endif

static int through_list(int fd, ...) {
    va_list values;
    va_start(values, fd);
    int length = vdprintf(fd, FORMAT, values);
    va_end(values);
    return length;
}

static void print_many_arguments(void) {
    char expected[200], printed[200];
    int length = sprintf(expected, FORMAT, VALUES), files[] = {open(".", O_TMPFILE | O_RDWR, 0600), create()};
    for (int i = 0; i < 2; i++) {
        int fd = files[i], start = lseek(fd, 0, SEEK_CUR);
        CHECK(dprintf(fd, FORMAT, VALUES) == length && __dprintf_chk(fd, 1, FORMAT, VALUES) == length);
        CHECK(through_list(fd, VALUES) == length);
        for (int at = start; at < start + 3 * length; at += length)
            CHECK(pread(fd, printed, length, at) == length && !memcmp(printed, expected, length));
    }
    /* An emulator has a thread of its own, and beside that, a descriptor that glibc has used stays where it is. */
    struct stat tasks;
    CHECK(stat("/proc/self/task", &tasks) == 0);
    if (tasks.st_nlink == 3) move_and_discard(files[1]);
    else CHECK(unlink(PATH) == 0);
}

/* A fault for ThreadSanitizer to find. */
static volatile int unguarded;
static void *add_unguarded(void *unused) { return unguarded++, __atomic_store_n((int *)&is_over, 1, __ATOMIC_RELAXED), unused; }

static void data_race(void) {
    pthread_t thread;
    move();
    CHECK(pthread_create(&thread, NULL, add_unguarded, NULL) == 0);
    while (!__atomic_load_n((int *)&is_over, __ATOMIC_RELAXED)) usleep(100);
    unguarded++;
    CHECK(pthread_join(thread, NULL) == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    SCENARIO(move);
    SCENARIO(handler_sizes);
    SCENARIO(handler_replaces);
    SCENARIO(handler_jumps);
    SCENARIO(handler_writes_during_move);
    SCENARIO(thread_writes_during_move);
    SCENARIO(cancel_blocked);
    SCENARIO(vfork_closes);
    SCENARIO(number_reused_unseen);
    SCENARIO(high_numbers);
    SCENARIO(print_many_arguments);
    SCENARIO(data_race);
    CHECK(!"a known scenario");
}
