/* For programs whose one argument names the scenario to run. */
#include "spill.h"
#include <sys/wait.h>

#define SCENARIO(function) if (!strcmp(argv[1], #function)) return function(), write(1, "OK\n", 3) != 3

static inline void finish(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
