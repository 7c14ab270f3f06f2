/* usage: host SCENARIO. The awkward things that programs do around the hooked calls. */
#include "scenario.h"
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/time.h>
#include <sys/vfs.h>

static volatile int count, is_over;

static int entries(const char *path) {
    int found = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) found++;
    closedir(folder);
    return found;
}

/* A child that is forked before a segment is sized holds it, so these may have to stay. */
static void *busy(void *unused) {
    while (!is_over) use_segment(0), free(malloc(1 << 20));
    return unused;
}

static void fork_among_threads(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, busy, NULL);
    for (int i = 0; i < 200; i++) {
        pid_t child = fork();
        if (child == 0) alarm(20), spill_once(), _exit(0);
        finish(child);
    }
    is_over = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void vfork_child(void) {
    for (int i = 0; i < 20; i++) {
        pid_t child = vfork();
        if (child == 0) spill_once(), _exit(0);
        finish(child);
    }
    spill_once();
}

static void note(void *unused) { count++; }

/* Opening a FIFO blocks, so the cancellation has to unwind through the hook. */
static void *open_for_ever(void *path) {
    pthread_cleanup_push(note, NULL);
    for (;;) {
        int fd = open(path, O_RDONLY);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        CHECK(close(fd) == 0);
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    }
    pthread_cleanup_pop(0);
    return NULL;
}

static void cancel(void) {
    char *paths[] = {"fifo", "/dev/shm/ucx_shm_posix_fifo", "/dev/shm/vllm_ec_cancelled.mmap"};
    CHECK(mkfifo(paths[0], 0600) == 0 && mkfifo(paths[1], 0600) == 0);
    CHECK(close(open(paths[2], O_CREAT | O_RDWR, 0600)) == 0);
    int before = entries("/proc/self/fd");
    for (int i = 0; i < 150; i++) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, open_for_ever, paths[i % 3]);
        usleep(300 + i);
        CHECK(pthread_cancel(thread) == 0);
        CHECK(pthread_join(thread, &result) == 0);
        CHECK(result == PTHREAD_CANCELED);
    }
    CHECK(count == 150 && entries("/proc/self/fd") == before);
    for (int i = 0; i < 3; i++) CHECK(unlink(paths[i]) == 0);
}

static void spill_in_handler(int signal) {
    int saved = errno;
    spill_once();
    count++;
    errno = saved;
    if (count < 200) setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50 + 7 * count}, NULL);
}

static void signal_handler(void) {
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = spill_in_handler}, NULL) == 0);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200}, NULL);
    while (count < 200) spill_once(), free(malloc(100));
}

static void *idle(void *unused) { return pause(), unused; }

/* With a second thread, which could be using the standard streams. */
static void close_all(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, idle, NULL) == 0);
    char *names[] = {"ucx_shm_posix_0", "ucx_shm_posix_1", "ucx_shm_posix_2"};
    spill_once();
    int out = dup(1), fd;
    for (fd = 0; fd < 1024; fd++)
        if (fd != out) close(fd);
    spill_once();
    /* The third is where stderr was, and must not get a log line. */
    for (fd = 0; fd < 3; fd++) CHECK(shm_open(names[fd], O_CREAT | O_RDWR, 0600) == fd);
    spill_once();
    CHECK(lseek(2, 0, SEEK_END) == 0);
    for (fd = 0; fd < 3; fd++) CHECK(shm_unlink(names[fd]) == 0);
    dup2(out, 1);
}

/* The longest ways through a move: one that another holder refuses, one of a written file, and growth after it. */
static void move_once(void) {
    int fd = shm_open("moving", O_CREAT | O_EXCL | O_RDWR, 0600);
    int unseen = syscall(SYS_openat, AT_FDCWD, "/dev/shm/moving", O_RDONLY);
    CHECK(write(fd, "x", 1) == 1 && ftruncate(fd, 100 * MIB) == 0 && !has_spilled("/dev/shm/moving"));
    CHECK(close(unseen) == 0 && ftruncate(fd, 200 * MIB) == 0 && has_spilled("/dev/shm/moving"));
    CHECK(ftruncate(fd, 8192 * MIB) == 0 && shm_unlink("moving") == 0 && close(fd) == 0);
}

static void *size_below_4_kib(void *unused) {
    char own[4096];
    __asm__ volatile("" : : "r"(own) : "memory");
    move_once();
    spill_once();
    __asm__ volatile("" : : "r"(own) : "memory");
    return unused;
}

static void small_stack(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    /* aarch64 allows none so small. */
    CHECK(!pthread_attr_setstacksize(&attributes, 16384) || !pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
    CHECK(pthread_create(&thread, &attributes, size_below_4_kib, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

#define KEEPS_ERRNO(call) CHECK((errno = EDOM, call) && errno == EDOM)

static void keep_errno(void) {
    char path[] = "/dev/shm/nccl-XXXXXX";
    struct stat about;
    struct statvfs space;
    void *bytes;
    int fd;
    CHECK(dlerror() == NULL);
    KEEPS_ERRNO((fd = mkstemp(path)) >= 0);
    KEEPS_ERRNO(ftruncate(fd, 3 * MIB + 1) == 0);
    KEEPS_ERRNO(fallocate(fd, 0, 0, 5 * MIB + 1) == 0);
    KEEPS_ERRNO(posix_fallocate(fd, 0, 7 * MIB + 1) == 0);
    KEEPS_ERRNO(open(path, O_RDWR) >= 0);
    KEEPS_ERRNO(shm_open(path + 8, O_RDWR | O_CREAT, 0600) >= 0);
    KEEPS_ERRNO(fstat(fd, &about) == 0 && stat(path, &about) == 0);
    KEEPS_ERRNO(statvfs("/dev/shm", &space) == 0);
    KEEPS_ERRNO((bytes = mmap(NULL, 7 * MIB + 1, PROT_READ, MAP_SHARED, fd, 0)) != MAP_FAILED);
    KEEPS_ERRNO(munmap(bytes, 7 * MIB + 1) == 0);
    KEEPS_ERRNO(unlink(path) == 0);
}

#define FAILS(call, code) CHECK((call) == -1 && errno == code)

static void bad_arguments(void) {
    static char long_path[3 * PATH_MAX] = "/dev/shm/nccl-";
    char *volatile null = NULL;
    struct stat about;
    struct statfs space;
    memset(long_path + 14, 'X', sizeof long_path - 15);
    for (int i = 0; i < 2; i++) {
        char *path = i ? long_path : null;
        int code = i ? ENAMETOOLONG : EFAULT;
        FAILS(open(path, O_CREAT | O_RDWR | O_NOFOLLOW, 0600), code);
        FAILS(openat(-1, path, O_RDONLY), code);
        FAILS(unlink(path), code);
        FAILS(rename("/dev/shm", path), code);
        FAILS(stat(path, &about), code);
        FAILS(statfs(path, &space), code);
    }
    FAILS(mkstemp(long_path), ENAMETOOLONG);
    FAILS(openat(-1, "nccl-a", O_CREAT | O_RDWR, 0600), EBADF);
#ifdef __GLIBC__ /* musl itself writes there. */
    FAILS(fstat(0, (struct stat *)null), EFAULT);
#endif
    FAILS(ftruncate(-1, MIB), EBADF);
    FAILS(munmap(long_path + 1, 1), EINVAL);
    int fd = shm_open("ucx_shm_posix_a", O_CREAT | O_RDWR, 0600);
    FAILS(ftruncate(fd, -1), EINVAL);
    FAILS(fallocate(fd, 0, LONG_MAX, 2), EFBIG);
    CHECK(posix_fallocate(fd, 0, 0) == EINVAL && posix_fallocate(fd, 0, LONG_MAX) == ENOSPC);
}

static void count_signal(int signal) { count++; }

static void leave_no_trace(void) {
    sigset_t before = {0}, after = {0};
    int descriptors = entries("/proc/self/fd"), threads = entries("/proc/self/task");
    for (int number = 1; number < 32; number++) signal(number, count_signal);
    sigprocmask(0, NULL, &before);
    spill_once();
    usleep(100000);
    sigprocmask(0, NULL, &after);
    FAILS(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
    CHECK(count == 0 && memcmp(&before, &after, 8) == 0);
    CHECK(entries("/proc/self/fd") == descriptors && entries("/proc/self/task") == threads);
    /* Old glibc caches the ids that these use. */
    CHECK(pthread_kill(pthread_self(), SIGUSR1) == 0 && raise(SIGUSR1) == 0 && count == 2);
}

static void broken_stderr(void) {
    int ends[2];
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], 2) == 2);
    spill_once();
}

static void *outlive_main_thread(void *unused) {
    usleep(100000);
    spill_once();
    CHECK(write(1, "OK\n", 3) == 3);
    _exit(0);
}

static void main_thread_gone(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, outlive_main_thread, NULL);
    pthread_exit(NULL);
}

static void change_folder(void) {
    CHECK(chdir("/dev") == 0);
    spill_once();
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    SCENARIO(spill_once);
    SCENARIO(fork_among_threads);
    SCENARIO(vfork_child);
    SCENARIO(cancel);
    SCENARIO(signal_handler);
    SCENARIO(close_all);
    SCENARIO(small_stack);
    SCENARIO(keep_errno);
    SCENARIO(bad_arguments);
    SCENARIO(leave_no_trace);
    SCENARIO(broken_stderr);
    SCENARIO(main_thread_gone);
    SCENARIO(change_folder);
    CHECK(!"a known scenario");
}
