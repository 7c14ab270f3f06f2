/* Segments made by shm_open. One process plays both the creator and the peer. */
#include "timing.h"

enum { TRUNCATES = 1, ALLOCATES = 2 };

static const struct maker {
    const char *kind, *prefix;
    int calls;
} MAKERS[] = {
    {"torch", "torch", TRUNCATES | ALLOCATES},
    {"unlisted", "frames", TRUNCATES},
    {"unlisted-allocated", "frames", ALLOCATES},
}, *maker = MAKERS;

/* The name has PyTorch's shape: PREFIX_PID_RANDOM_N. */
static void next_name(char name[64]) {
    static int made;
    snprintf(name, 64, "/%s_%d_%ld_%d", maker->prefix, getpid(), random(), made++);
}

static int create(const char *name) {
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(fd >= 0);
    return fd;
}

static void give_size(int fd, size_t size) {
    if (maker->calls & TRUNCATES) CHECK(ftruncate(fd, size) == 0);
    if (maker->calls & ALLOCATES) CHECK((errno = posix_fallocate(fd, 0, size)) == 0);
}

/* Both sides ask for the size before they map, as PyTorch's do. */
static double life(size_t size) {
    char name[64];
    struct stat about;
    next_name(name);
    double start = seconds();
    int fd = create(name);
    CHECK(fstat(fd, &about) == 0);
    give_size(fd, size);
    char *mine = memset(map(fd, size), 1, size);
    int peer = shm_open(name, O_RDWR, 0600);
    CHECK(fstat(peer, &about) == 0 && about.st_size == size);
    char *theirs = map(peer, size);
    read_ones(theirs, size);
    CHECK(shm_unlink(name) == 0);
    CHECK(close(peer) == 0 && munmap(theirs, size) == 0 && close(fd) == 0 && munmap(mine, size) == 0);
    return seconds() - start;
}

/* usage: segments KIND BYTES COUNT */
int main(int argc, char **argv) {
    CHECK(argc == 4);
    while (strcmp(maker->kind, argv[1])) CHECK(++maker < MAKERS + sizeof MAKERS / sizeof *MAKERS);
    long size = atol(argv[2]), count = atol(argv[3]);
    for (life(size); next_turn();) {
        double times[count];
        for (int i = 0; i < count; i++) times[i] = life(size);
        say_median("median", times, count);
    }
}
