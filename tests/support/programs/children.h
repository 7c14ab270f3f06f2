/* Every way to start a child that inherits a descriptor. */
#include "check.h"
#include <dlfcn.h>
#include <spawn.h>

/* The child's work: it waits for a byte on the socket `line`, writes through `fd`, and answers. */
static inline void write_when_told(int fd, int line) {
    char byte;
    CHECK(read(line, &byte, 1) == 1);
    byte = write(fd, "child", 5) == 5;
    _exit(write(line, &byte, 1) != 1);
}

/* `program` calls write_when_told with its last two arguments. The child has `fd` under the number `as` alone,
 * except by system and popen. Returns its pid, or 0 if it is not the caller's to wait for. */
static inline pid_t start_writer(const char *way, char *program, int fd, int as, int line) {
    char numbers[2][16], command[4200], *words[] = {program, numbers[0], numbers[1], NULL};
    pid_t child = 0;
    sprintf(numbers[0], "%d", as);
    sprintf(numbers[1], "%d", line);
    snprintf(command, sizeof command, "'%s' %d %d &", program, fd, line);
    if (!strcmp(way, "system")) {
        CHECK(system(command) == 0);
    } else if (!strcmp(way, "popen")) {
        CHECK(pclose(popen(command, "w")) == 0);
    } else if (!strcmp(way, "posix_spawn") || !strcmp(way, "posix_spawnp")) {
        posix_spawn_file_actions_t steps;
        CHECK(posix_spawn_file_actions_init(&steps) == 0);
        CHECK(posix_spawn_file_actions_adddup2(&steps, fd, as) == 0);
        CHECK(as == fd || posix_spawn_file_actions_addclose(&steps, fd) == 0);
        CHECK((strcmp(way, "posix_spawn") ? posix_spawnp : posix_spawn)(&child, program, &steps, NULL, words, environ) == 0);
        posix_spawn_file_actions_destroy(&steps);
    } else if (!strcmp(way, "vfork")) {
        if ((child = vfork()) == 0) {
            if (as == fd || (dup2(fd, as) == as && close(fd) == 0)) execv(program, words);
            _exit(1);
        }
    } else {
        pid_t (*function)(void) = dlsym(RTLD_DEFAULT, way);
        CHECK(function);
        if ((child = function()) == 0) {
            CHECK(as == fd || (dup2(fd, as) == as && close(fd) == 0));
            write_when_told(as, line);
        }
    }
    CHECK(child >= 0);
    return child;
}
