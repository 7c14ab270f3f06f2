/* usage: refuse CALL ERRNO COMMAND...   Runs COMMAND with one system call failing, as under seccomp.
 * CALL may be fcntl:N, for one command of fcntl. */
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define CALL(name) if (!strcmp(argv[1], #name)) number = SYS_##name

int main(int argc, char **argv) {
    int number = -1;
    CHECK(argc > 3);
    CALL(memfd_create);
    CALL(inotify_init1);
    CALL(pidfd_open);
    CALL(madvise);
    CALL(getrandom);
    CALL(clone);
    int command = 0, is_command = sscanf(argv[1], "fcntl:%d", &command) == 1;
    if (is_command) number = SYS_fcntl;
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, command, 0, is_command),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | atoi(argv[2])),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(number >= 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, steps}) == 0);
    CHECK(execvp(argv[3], argv + 3) == 0);
}
