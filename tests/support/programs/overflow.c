/* usage: overflow SIZE. Reads 9 bytes of a file in /dev/shm into a buffer of that size. For AddressSanitizer. */
#include "check.h"
#include <fcntl.h>

int main(int argc, char **argv) {
    int fd = open("/dev/shm/nine", O_CREAT | O_RDWR, 0600);
    char *buffer = malloc(atoi(argv[1])), *path = realpath("/dev/shm/nine", NULL);
    CHECK(write(fd, "123456789", 9) == 9 && pread(fd, buffer, 9, 0) == 9 && unlink(path) == 0);
    free(buffer);
    free(path);
    return 0;
}
