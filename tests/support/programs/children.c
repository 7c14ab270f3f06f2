/* usage: children FD SOCKET   Writes through FD when it is told to. As a library, it starts such children for racer.py. */
#include "children.h"

pid_t start(const char *way, char *program, int fd, int as, int line) { return start_writer(way, program, fd, as, line); }

int main(int argc, char **argv) {
    CHECK(argc == 3);
    write_when_told(atoi(argv[1]), atoi(argv[2]));
}
