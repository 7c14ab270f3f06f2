/* usage: own_signals SIGSYS|SIGSEGV|SIGXFSZ SIZE
 * Makes each call on a segment of that size so that the call raises the signal, which a handler deals with.
 * Prints the calls that went wrong. The kernel kills a process whose own call raises a signal that it blocks. */
#include "check.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <ucontext.h>
#include <utime.h>

#define PATH "/dev/shm/frames"
#define OTHER "/dev/shm/other"
#define LARGE (200 * MIB)
#define ANY -1

static int fd, raised;
static long size;
static void *page;
static volatile sig_atomic_t handled;

static void handle(int signal, siginfo_t *info, void *context) {
    handled++;
    if (signal == SIGSEGV) mprotect(page, 4096, PROT_READ);
    if (signal == SIGSYS) ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = -EDOM;
}

/* Traps a system call: on any file, or only on this descriptor. */
static void trap(int number, int file) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[number == SYS_mmap ? 4 : 0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, file, 0, file != ANY),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, steps}) == 0);
}

/* True in the child, which has a new segment. The parent judges the child. */
static int in_child(const char *call) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        CHECK((fd = shm_open("/frames", O_RDWR | O_CREAT | O_EXCL, 0600)) >= 0 && ftruncate(fd, size) == 0);
        return 1;
    }
    CHECK(waitpid(child, &status, 0) == child);
    if (status) dprintf(1, "%s: %s\n", call, WIFSIGNALED(status) ? "killed" : "not as natively");
    unlink(PATH), unlink(OTHER);
    return 0;
}

/* For a spilled file the library may make other system calls, which are not trapped. */
#define TRAPPED(number, file, call)                                                       \
    if (in_child(#call)) {                                                                \
        trap(SYS_##number, file);                                                         \
        long result = (long)call;                                                         \
        _exit(size < 64 * MIB && !(handled && (result == EDOM || errno == EDOM)));        \
    }
#define FAULTS(call) if (in_child(#call)) _exit(call != 0 || handled != 1)
#define TOO_LONG(call)                                                                    \
    if (in_child(#call)) {                                                                \
        CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){150 * MIB, 150 * MIB}) == 0);      \
        long result = call;                                                               \
        _exit(handled != 1 || !(result == EFBIG || (result == -1 && errno == EFBIG)));    \
    }

int main(int argc, char **argv) {
    CHECK(argc == 3);
    raised = !strcmp(argv[1], "SIGSYS") ? SIGSYS : !strcmp(argv[1], "SIGSEGV") ? SIGSEGV : SIGXFSZ;
    size = atol(argv[2]);
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(sigaction(raised, &(struct sigaction){.sa_sigaction = handle, .sa_flags = SA_SIGINFO}, NULL) == 0);
    if (raised == SIGSYS) {
        TRAPPED(unlink, ANY, unlink(PATH))
        TRAPPED(unlink, ANY, shm_unlink("/frames"))
        TRAPPED(unlink, ANY, remove(PATH))
        TRAPPED(unlinkat, ANY, unlinkat(AT_FDCWD, PATH, 0))
        TRAPPED(rename, ANY, rename(PATH, OTHER))
        TRAPPED(renameat, ANY, renameat(AT_FDCWD, PATH, AT_FDCWD, OTHER))
        TRAPPED(renameat2, ANY, renameat2(AT_FDCWD, PATH, AT_FDCWD, OTHER, RENAME_NOREPLACE))
        TRAPPED(link, ANY, link(PATH, OTHER))
        TRAPPED(linkat, ANY, linkat(AT_FDCWD, PATH, AT_FDCWD, OTHER, 0))
        TRAPPED(chmod, ANY, chmod(PATH, 0640))
        TRAPPED(fchmodat, ANY, fchmodat(AT_FDCWD, PATH, 0640, 0))
        TRAPPED(fchmod, fd, fchmod(fd, 0640))
        TRAPPED(chown, ANY, chown(PATH, 0, 0))
        TRAPPED(lchown, ANY, lchown(PATH, 0, 0))
        TRAPPED(fchownat, ANY, fchownat(AT_FDCWD, PATH, 0, 0, 0))
        TRAPPED(fchown, fd, fchown(fd, 0, 0))
        TRAPPED(utimensat, ANY, utimensat(AT_FDCWD, PATH, NULL, 0))
        TRAPPED(utimensat, fd, futimens(fd, NULL))
        TRAPPED(setxattr, ANY, setxattr(PATH, "user.a", "1", 1, 0))
        TRAPPED(removexattr, ANY, removexattr(PATH, "user.a"))
        TRAPPED(fsetxattr, fd, fsetxattr(fd, "user.a", "1", 1, 0))
        TRAPPED(truncate, ANY, truncate(PATH, 1))
        TRAPPED(ftruncate, fd, ftruncate(fd, 1))
        TRAPPED(ftruncate, fd, ftruncate(fd, 16 * MIB))
        /* A move gives the size to the new file, through a descriptor of its own. */
        TRAPPED(ftruncate, ANY, ftruncate(fd, LARGE))
        TRAPPED(fallocate, fd, fallocate(fd, 0, 0, 4 * MIB))
        TRAPPED(fallocate, fd, fallocate(fd, 0, 0, LARGE))
        TRAPPED(fallocate, fd, posix_fallocate(fd, 0, LARGE))
        TRAPPED(mmap, fd, mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, fd, 0))
        TRAPPED(write, fd, write(fd, "x", 1))
        TRAPPED(flock, fd, flock(fd, LOCK_EX))
    } else if (raised == SIGSEGV) {
        /* The C library itself reads these times. */
        FAULTS(utime(PATH, page));
        FAULTS(utimes(PATH, page));
        FAULTS(lutimes(PATH, page));
        FAULTS(futimes(fd, page));
        FAULTS(futimesat(AT_FDCWD, PATH, page));
    } else {
        TOO_LONG(truncate(PATH, LARGE))
        TOO_LONG(ftruncate(fd, LARGE))
        TOO_LONG(fallocate(fd, 0, 0, LARGE))
        TOO_LONG(posix_fallocate(fd, 0, LARGE))
        TOO_LONG(pwrite(fd, "x", 1, LARGE))
    }
}
