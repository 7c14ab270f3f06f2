/* usage: fork_while_opening THREADS FORKS. Threads keep opening a segment, and so does each child, once. */
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/wait.h>

static void open_once(void) { CHECK(close(open("/dev/shm/vllm_ec_a.mmap", O_CREAT | O_RDWR, 0600)) == 0); }

static void *open_for_ever(void *unused) {
    for (;;) open_once();
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    pthread_t thread;
    open_once();
    for (int i = 0; i < atoi(argv[1]); i++) CHECK(pthread_create(&thread, NULL, open_for_ever, NULL) == 0);
    for (int i = 0; i < atoi(argv[2]); i++) {
        int status;
        pid_t child = fork();
        if (child == 0) open_once(), _exit(0);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    return puts("OK") < 0;
}
