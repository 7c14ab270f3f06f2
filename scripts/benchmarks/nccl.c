/* Segments made by NCCL's calls. One process plays both the creator and the peer. */
#include "timing.h"
#include <dirent.h>
#include <sched.h>

enum { CREATE, ALLOCATE, FILL, ATTACH, UNLINK, READ, CLOSE, LIFE, PHASES };
static const char *PHASE_NAMES[PHASES] = {"create", "allocate", "map+fill", "attach", "unlink", "read", "unmap+close", "life"};

/* Ways to depart from NCCL's calls, to see what a phase's time is made of. */
static enum { PLAIN, ONE_CPU, PROGRAM_FREES, KEEPER_FREES, BARE_MEMFD, VARIANTS } variant;
static const char *VARIANT_NAMES[VARIANTS] = {"plain", "one-cpu", "program-frees", "keeper-frees", "bare-memfd"};

static int keeper;

/* The pid in a new segment's link, or 0 if no keeper holds it. The hooks would hide the link. */
static int find_keeper(void) {
    char path[] = "/dev/shm/nccl-XXXXXX", target[256] = "";
    int pid = 0;
    CHECK(close(mkstemp(path)) == 0);
    syscall(SYS_readlinkat, AT_FDCWD, path, target, sizeof target - 1);
    sscanf(target, "/proc/%d/", &pid);
    CHECK(unlink(path) == 0);
    return pid;
}

static DIR *keepers_folder(const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", keeper, name);
    DIR *folder = opendir(path);
    CHECK(folder);
    return folder;
}

/* A keeper does not inherit its starter's CPUs, so each of its threads is told. */
static void share_one_cpu(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    if (!keeper) return;
    DIR *threads = keepers_folder("task");
    for (struct dirent *thread; (thread = readdir(threads));)
        if (atoi(thread->d_name)) CHECK(sched_setaffinity(atoi(thread->d_name), sizeof one, &one) == 0);
    closedir(threads);
}

static int keeper_holds_a_segment(void) {
    DIR *fds = keepers_folder("fd");
    int found = 0;
    for (struct dirent *fd; !found && (fd = readdir(fds));) {
        char target[8] = "";
        syscall(SYS_readlinkat, dirfd(fds), fd->d_name, target, sizeof target - 1);
        found = !strcmp(target, "/memfd:");
    }
    closedir(fds);
    return found;
}

static void wait_for_keeper_to_let_go(void) {
    double deadline = seconds() + 10;
    while (keeper_holds_a_segment()) {
        CHECK(seconds() < deadline);
        sched_yield();
    }
    /* A descriptor leaves the table a moment before its file is released. */
    for (double until = seconds() + 20e-6; seconds() < until;) sched_yield();
}

static double lap_start;

static double lap(void) {
    double before = lap_start;
    lap_start = seconds();
    return lap_start - before;
}

/* Gives the time of each phase, and their sum. As in NCCL, the name goes once the peer has attached. */
static void life(size_t size, double took[PHASES]) {
    char path[32] = "/dev/shm/nccl-XXXXXX";
    lap();
    int fd = variant == BARE_MEMFD ? memfd_create("bare", 0) : mkstemp(path);
    if (variant == BARE_MEMFD) snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    took[CREATE] = lap();
    CHECK(fallocate(fd, 0, 0, size) == 0);
    took[ALLOCATE] = lap();
    char *mine = map(fd, size);
    memset(mine, 1, size);
    took[FILL] = lap();
    int peer = open(path, O_RDWR);
    char *theirs = map(peer, size);
    took[ATTACH] = lap();
    if (variant != BARE_MEMFD && variant != KEEPER_FREES) CHECK(unlink(path) == 0);
    took[UNLINK] = lap();
    read_ones(theirs, size);
    took[READ] = lap();
    if (variant == PROGRAM_FREES) {
        wait_for_keeper_to_let_go();
        lap();
    }
    CHECK(close(peer) == 0 && munmap(theirs, size) == 0 && close(fd) == 0 && munmap(mine, size) == 0);
    took[CLOSE] = lap();
    if (variant == KEEPER_FREES) {
        CHECK(unlink(path) == 0);
        took[UNLINK] = lap();
    }
    took[LIFE] = 0;
    for (int phase = 0; phase < LIFE; phase++) took[LIFE] += took[phase];
}

static void lives(size_t size, int count) {
    double times[PHASES][count], took[PHASES];
    life(size, took);
    for (int i = 0; i < count; i++) {
        life(size, took);
        for (int phase = 0; phase < PHASES; phase++) times[phase][i] = took[phase];
    }
    for (int phase = 0; phase < PHASES; phase++) say_median(PHASE_NAMES[phase], times[phase], count);
}

/* The variable VARIANT names one. */
static void lives_in_turns(size_t size, int count) {
    while (getenv("VARIANT") && strcmp(getenv("VARIANT"), VARIANT_NAMES[variant])) CHECK(++variant < VARIANTS);
    while (next_turn()) {
        /* An idle keeper leaves, so it may be a new one each turn. */
        keeper = find_keeper();
        CHECK(keeper || (variant != PROGRAM_FREES && variant != KEEPER_FREES));
        if (variant == ONE_CPU) share_one_cpu();
        lives(size, count);
    }
}

static void make_names(int count) {
    for (int i = 0; i < count; i++) {
        char path[] = "/dev/shm/nccl-XXXXXX";
        CHECK(close(mkstemp(path)) == 0);
    }
}

/* Segments pile up, as at a job's start, so none can reuse the huge pages that the last one freed. */
static void pile(size_t size, int count) {
    double start = seconds();
    for (int i = 0; i < count; i++) {
        char path[] = "/dev/shm/nccl-XXXXXX";
        int fd = mkstemp(path);
        CHECK(fallocate(fd, 0, 0, size) == 0 && unlink(path) == 0);
        memset(map(fd, size), 1, size);
    }
    say("pile", (seconds() - start) / count);
}

/* The first segment of a process that has `resident` bytes of memory. */
static void first_life(size_t resident) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    CHECK(mmap(NULL, resident + 1, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED);
    double took[PHASES];
    life(4096, took);
    say("first", took[LIFE]);
}

/* usage: nccl TASK BYTES [COUNT [OTHER_NAMES]] */
int main(int argc, char **argv) {
    CHECK(argc >= 3);
    const char *task = argv[1];
    long size = atol(argv[2]), count = argc > 3 ? atol(argv[3]) : 0;
    if (argc > 4) make_names(atoi(argv[4]));
    if (!strcmp(task, "life")) lives(size, count);
    else if (!strcmp(task, "turns")) lives_in_turns(size, count);
    else if (!strcmp(task, "pile")) pile(size, count);
    else if (!strcmp(task, "first")) first_life(size);
    else CHECK(!"a known task");
}
