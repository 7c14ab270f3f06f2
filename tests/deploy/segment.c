/* `segment serve` makes a segment that is larger than /dev/shm, and waits. `segment check` attaches it. */
#include "spill.h"

enum { SIZE = 70 * MIB };

int main(int count, char **words) {
    int is_server = count == 2 && strcmp(words[1], "serve") == 0;
    int fd = shm_open("/state", is_server ? O_RDWR | O_CREAT | O_EXCL : O_RDWR, 0600);
    CHECK(fd >= 0 && (!is_server || fallocate(fd, 0, 0, SIZE) == 0));
    char *bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(bytes != MAP_FAILED && has_spilled("/dev/shm/state"));
    if (is_server) {
        bytes[SIZE - 1] = 'x';
        dprintf(1, "ready\n");
        pause();
    }
    CHECK(bytes[SIZE - 1] == 'x');
}
