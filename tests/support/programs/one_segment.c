/* Allocates one segment of 100 MiB. */
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>

int main(void) {
    int fd = shm_open("/psm_a", O_CREAT | O_EXCL | O_RDWR, 0600);
    CHECK(fd >= 0 && fallocate(fd, 0, 0, 100 * MIB) == 0 && shm_unlink("/psm_a") == 0);
}
