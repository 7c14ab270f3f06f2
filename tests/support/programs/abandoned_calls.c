/* usage: abandoned_calls SCENARIO [CALL [THREAD]]
 * Leaves something behind that does not concern a segment, or no longer does. Then it allocates 70 MiB in it. */
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

static const char *call;
static int fd, line[2];
static pthread_t thread;
static atomic_int thread_id, has_jumped;
static sigjmp_buf way_out;

static int make(const char *name) { return shm_open(name, O_RDWR | O_CREAT, 0600); }

static void wait_until_blocked(pid_t id, long number) {
    char path[64], text[32] = "";
    sprintf(path, "/proc/%d/syscall", id);
    for (; text[0] == 0 || text[0] == 'r' || atol(text) != number; usleep(1000)) {
        int file = open(path, O_RDONLY);
        CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    }
}

static void start_blocked(void *(*work)(void *), long number) {
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
    while (!thread_id) usleep(1000);
    wait_until_blocked(thread_id, number);
}

static void *run_shell(void *unused) {
    thread_id = syscall(SYS_gettid);
    return system("exec sleep 1000") ? unused : NULL;
}

static void earlier_shell(void) {
    start_blocked(run_shell, SYS_wait4);
    CHECK((fd = make("/frames")) >= 0 && fcntl(fd, F_SETFD, 0) == 0);
}

static void *read_line(void *unused) {
    char byte;
    thread_id = syscall(SYS_gettid);
    return read(line[0], &byte, 1) ? unused : NULL;
}

static void pipe_under_an_old_number(void) {
    int old = make("/frames");
    CHECK(syscall(SYS_close, old) == 0 && pipe(line) == 0 && line[0] == old);
    start_blocked(read_line, SYS_read);
    fd = make("/frames");
}

static void make_the_call(int file) {
    char byte = 0;
    struct iovec one = {&byte, 1};
    struct flock all = {.l_type = F_WRLCK};
#define CALL(name, ...) if (!strcmp(call, #name)) { CHECK((__VA_ARGS__) >= 0); return; }
    CALL(write, write(file, &byte, 1))
    CALL(pwrite, pwrite(file, &byte, 1, 0))
    CALL(writev, writev(file, &one, 1))
    CALL(read, read(file, &byte, 1))
    CALL(pread, pread(file, &byte, 1, 0))
    CALL(flock, flock(file, LOCK_EX))
    CALL(lockf, lockf(file, F_LOCK, 0))
    CALL(F_SETLKW, fcntl(file, F_SETLKW, &all))
    CALL(F_OFD_SETLKW, fcntl(file, F_OFD_SETLKW, &all))
    CHECK(!"a known call");
}

static void *be_cancelled(void *unused) {
    pthread_cancel(pthread_self());
    make_the_call(fd);
    return unused;
}

static void cancelled(void) {
    void *result;
    fd = make("/frames");
    CHECK(pthread_create(&thread, NULL, be_cancelled, NULL) == 0);
    CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

static void jump(int signal) { siglongjmp(way_out, signal); }

/* Waits for the rival's lock, until the signal comes. */
static void *wait_for_lock(void *stays) {
    if (!sigsetjmp(way_out, 1)) {
        pid_t id = syscall(SYS_gettid);
        CHECK(write(line[0], &id, sizeof id) == sizeof id);
        make_the_call(fd);
        CHECK(!"the lock was free");
    }
    has_jumped = 1;
    while (stays) pause();
    return NULL;
}

static void jumped_out(const char *who) {
    pid_t rival, id;
    int status;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, line) == 0 && signal(SIGUSR1, jump) != SIG_ERR);
    /* Where Yama is on, the rival could not see which call we are in. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if ((rival = fork()) == 0) {
        make_the_call(make("/frames"));
        CHECK(write(line[1], "", 1) == 1 && read(line[1], &id, sizeof id) == sizeof id);
        wait_until_blocked(id, strcmp(call, "flock") ? SYS_fcntl : SYS_flock);
        CHECK(syscall(SYS_tgkill, getppid(), id, SIGUSR1) == 0);
        _exit(read(line[1], &id, 1) != 1);
    }
    CHECK(read(line[0], &id, 1) == 1 && (fd = make("/frames")) >= 0);
    if (!strcmp(who, "mover")) wait_for_lock(NULL);
    else CHECK(pthread_create(&thread, NULL, wait_for_lock, strcmp(who, "ended") ? &fd : NULL) == 0);
    while (!has_jumped) usleep(1000);
    CHECK(strcmp(who, "ended") || pthread_join(thread, NULL) == 0);
    CHECK(write(line[0], "", 1) == 1 && waitpid(rival, &status, 0) == rival && status == 0);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    call = argv[2];
    if (!strcmp(argv[1], "earlier_shell")) earlier_shell();
    else if (!strcmp(argv[1], "pipe_under_an_old_number")) pipe_under_an_old_number();
    else if (!strcmp(argv[1], "cancelled")) cancelled();
    else jumped_out(argv[3]);
    CHECK((errno = posix_fallocate(fd, 0, 70 * MIB)) == 0 && shm_unlink("/frames") == 0);
}
