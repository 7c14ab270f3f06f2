/* usage: reaper ROLE FUNCTION SCENARIO
 * Waits for any child with FUNCTION, in a process that inherits orphans, and so the keeper. */
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static const char *function;
static int code;

/* Sets `code` to the child's exit code. `wait` takes no flags, so `waitpid` stands in where there are some. */
static pid_t wait_for_any(int flags) {
    int status = 0;
    struct rusage usage;
    siginfo_t info = {0};
    pid_t child;
    if (!strcmp(function, "waitid")) {
        if (waitid(P_ALL, 0, &info, WEXITED | flags) < 0) return -1;
        return code = info.si_status, info.si_pid;
    }
    if (!strcmp(function, "wait3")) child = wait3(&status, flags, &usage);
    else if (!strcmp(function, "wait4")) child = wait4(-1, &status, flags, &usage);
    else child = strcmp(function, "wait") || flags ? waitpid(-1, &status, flags) : wait(&status);
    return code = WEXITSTATUS(status), child;
}

static int has_no_children(void) {
    return wait_for_any(WNOHANG) == -1 && errno == ECHILD && wait_for_any(0) == -1 && errno == ECHILD;
}

static const char *read_file(const char *format, pid_t pid) {
    static char text[512];
    char path[64];
    sprintf(path, format, pid, pid);
    int fd = open(path, O_RDONLY), length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length < 0 ? 0 : length] = 0;
    return text;
}

/* It is 0 for a process that is gone. */
static char state_of(pid_t pid) {
    const char *name_end = strrchr(read_file("/proc/%d/stat", pid), ')');
    return name_end ? name_end[2] : 0;
}

static pid_t own_keeper(void) {
    pid_t keeper = atoi(read_file("/proc/%d/task/%d/children", getpid()));
    CHECK(!strcmp(read_file("/proc/%d/comm", keeper), "shmspill-keeper\n"));
    return keeper;
}

static void spill(void) {
    int fd = shm_open("/frames", O_RDWR | O_CREAT, 0600);
    CHECK(posix_fallocate(fd, 0, 4096) == 0 && ftruncate(fd, 100 * MIB) == 0 && close(fd) == 0);
}

/* A child that goes on once this process sleeps, which it does only to wait. */
static pid_t fork_for_later(void) {
    pid_t child = fork();
    while (child == 0 && state_of(getppid()) != 'S') usleep(1000);
    return child;
}

static void only_a_keeper(void) {
    spill();
    CHECK(own_keeper() && has_no_children());
}

static void a_keeper_comes_meanwhile(void) {
    pid_t worker = fork_for_later();
    if (!worker) spill(), _exit(7);
    CHECK(wait_for_any(0) == worker && code == 7 && own_keeper() && has_no_children());
}

static void end_keeper(pid_t keeper) {
    CHECK(kill(keeper, SIGKILL) == 0);
    while (state_of(keeper) && state_of(keeper) != 'Z') usleep(1000);
}

static void a_keeper_ends_meanwhile(void) {
    spill();
    pid_t keeper = own_keeper(), worker = fork_for_later();
    if (!worker) end_keeper(keeper), _exit(7);
    CHECK(wait_for_any(0) == worker && code == 7 && has_no_children() && !state_of(keeper));
}

static void a_keeper_has_ended(void) {
    spill();
    pid_t keeper = own_keeper(), worker = fork();
    while (!worker) pause();
    end_keeper(keeper);
    CHECK(wait_for_any(WNOHANG) == 0 && kill(worker, SIGKILL) == 0);
    CHECK(strcmp(function, "waitid") || (wait_for_any(WNOWAIT) == worker && wait_for_any(WNOWAIT) == worker));
    CHECK(wait_for_any(0) == worker && has_no_children());
}

static void a_keeper_is_only_peeked_at(void) {
    spill();
    end_keeper(own_keeper());
    CHECK(wait_for_any(strcmp(function, "waitid") ? 0 : WNOWAIT) == -1 && errno == ECHILD);
}

static void a_keeper_is_stopped(void) {
    spill();
    pid_t keeper = own_keeper(), worker;
    CHECK(kill(keeper, SIGSTOP) == 0);
    while (state_of(keeper) != 'T') usleep(1000);
    if (!(worker = fork_for_later())) raise(SIGSTOP), _exit(7);
    CHECK(wait_for_any(WUNTRACED) == worker && kill(worker, SIGCONT) == 0 && wait_for_any(0) == worker && code == 7);
}

static void another_orphan(void) {
    spill();
    pid_t reaper = getpid(), parent = fork();
    if (!parent) {
        if (fork()) _exit(0);
        for (setsid(); getppid() != reaper || state_of(reaper) != 'S';) usleep(1000);
        _exit(7);
    }
    CHECK(wait_for_any(0) == parent && wait_for_any(0) > 0 && code == 7 && own_keeper() && has_no_children());
}

/* The kernel then reaps by itself, and a wait ends with ECHILD once the last child has. */
static void sigchld_is_ignored(void) {
    signal(SIGCHLD, SIG_IGN);
    spill();
    pid_t worker = fork_for_later();
    if (!worker) _exit(0);
    CHECK(own_keeper() && wait_for_any(0) == -1 && errno == ECHILD && strchr("ZX", state_of(worker)));
}

static void note(int signal) { (void)signal; }

static void a_signal_interrupts(void) {
    spill();
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note}, NULL) == 0);
    pid_t worker = fork_for_later();
    while (!worker) kill(getppid(), SIGUSR1), usleep(10000);
    CHECK(wait_for_any(0) == -1 && errno == EINTR && kill(worker, SIGKILL) == 0);
}

static void give_up(int signal) { CHECK(!"the wait has ended" && signal); }

int main(int argc, char **argv) {
    CHECK(argc == 4);
    function = argv[2];
    if (!strcmp(argv[1], "first")) CHECK(getpid() == 1);
    if (!strncmp(argv[1], "subreaper", 9)) CHECK(wait_for_any(WNOHANG) == -1 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    if (!strcmp(argv[1], "subreaper before exec")) CHECK(execl(argv[0], argv[0], "heir", function, argv[3], NULL) == 0);
    signal(SIGALRM, give_up);
    alarm(30);
#define SCENARIO(name) if (!strcmp(argv[3], #name)) return name(), 0
    SCENARIO(only_a_keeper);
    SCENARIO(a_keeper_comes_meanwhile);
    SCENARIO(a_keeper_ends_meanwhile);
    SCENARIO(a_keeper_has_ended);
    SCENARIO(a_keeper_is_only_peeked_at);
    SCENARIO(a_keeper_is_stopped);
    SCENARIO(another_orphan);
    SCENARIO(sigchld_is_ignored);
    SCENARIO(a_signal_interrupts);
    return 2;
}
