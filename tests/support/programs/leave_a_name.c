/* Makes a segment that is larger than /dev/shm, and exits without removing it. */
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>

int main(void) {
    int fd = shm_open("/ucx_shm_posix_left", O_CREAT | O_EXCL | O_RDWR, 0600);
    CHECK(fd >= 0 && fallocate(fd, 0, 0, 70 << 20) == 0);
}
