/* usage: passing alone|beside. Times read, write and close of a descriptor outside /dev/shm, through the hook and
 * straight into glibc, in turns. `beside` has a file in /dev/shm open meanwhile.
 *
 * /dev/zero makes the calls as short as they can be, so that nanoseconds show. */
#include "timing.h"
#include <dlfcn.h>

enum { ROUNDS = 1500, BATCH = 128 };
static const char *NAMES[] = {"read", "write", "close"};

static double time_batch(long (*function)(), int zero, int closes) {
    int fds[BATCH];
    char byte = 0;
    for (int i = 0; i < BATCH; i++) CHECK((fds[i] = closes ? syscall(SYS_dup, zero) : zero) >= 0);
    double start = seconds();
    for (int i = 0; i < BATCH; i++) CHECK((int)function(fds[i], &byte, 1L) == !closes);
    return (seconds() - start) / BATCH;
}

int main(int argc, char **argv) {
    void *homes[2] = {dlopen("libc.so.6", RTLD_NOW), RTLD_DEFAULT};
    int zero = open("/dev/zero", O_RDWR);
    CHECK(argc == 2 && zero >= 0);
    if (!strcmp(argv[1], "beside")) CHECK(shm_open("table", O_CREAT | O_RDWR, 0600) >= 0);
    for (int call = 0; call < 3; call++) {
        double plain[ROUNDS], extra[ROUNDS], took[2];
        long (*functions[2])() = {dlsym(homes[0], NAMES[call]), dlsym(homes[1], NAMES[call])};
        for (int round = 0; round < ROUNDS; round++) {
            for (int way = round; way < round + 2; way++) took[way % 2] = time_batch(functions[way % 2], zero, call == 2);
            plain[round] = took[0], extra[round] = took[1] - took[0];
        }
        char name[32];
        say_median(NAMES[call], plain, ROUNDS);
        snprintf(name, sizeof name, "%s/extra", NAMES[call]);
        say_median(name, extra, ROUNDS);
    }
}
