/* usage: size_a_segment BYTES. Makes a segment under a name that no known program uses, with a sparse size. */
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>

int main(int argc, char **argv) {
    CHECK(argc == 2);
    int fd = shm_open("/table", O_CREAT | O_EXCL | O_RDWR, 0600);
    CHECK(fd >= 0 && ftruncate(fd, atol(argv[1])) == 0);
}
