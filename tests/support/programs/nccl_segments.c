/* Runs the segment code of a real libnccl.so with no GPU.
 *
 * usage: nccl_segments LIBNCCL RANKS SEGMENTS [BOARD FIRST TOTAL]
 *
 * Each rank makes SEGMENTS segments and fills them; its neighbour attaches by name and checks every
 * word. NVIDIA's builds keep their symbol table, so the private functions can be called by address.
 * With BOARD, a file, these are ranks FIRST and up of TOTAL, and other containers run the rest.
 */
#include "check.h"
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { SIZE = 9637888, MAX_RANKS = 32, MAX_SEGMENTS = 16, PATH_SIZE = 128 };

struct board {
    int arrived;
    char names[MAX_RANKS][MAX_SEGMENTS][PATH_SIZE];
};

struct segment {
    uint64_t *words;
    void *handle;
};

typedef int (*function)(void *, long, long, long, long, long, long);

static char *elf, *base;
static function open_2_11, open_2_15, open_2_22, open_newest, unlink_2_15, close_2_15, close_newest;

static function find(const char *mangled) {
    Elf64_Ehdr *header = (Elf64_Ehdr *)elf;
    Elf64_Shdr *sections = (Elf64_Shdr *)(elf + header->e_shoff);
    for (Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB) continue;
        Elf64_Sym *symbols = (Elf64_Sym *)(elf + table->sh_offset);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
            if (!strcmp(elf + sections[table->sh_link].sh_offset + symbols[i].st_name, mangled))
                return (function)(base + symbols[i].st_value);
    }
    return NULL;
}

static void load(const char *path) {
    struct link_map *object;
    struct stat file;
    void *library = dlopen(path, RTLD_NOW);
    if (!library) dprintf(2, "%s\n", dlerror());
    CHECK(library && dlinfo(library, RTLD_DI_LINKMAP, &object) == 0);
    base = (char *)object->l_addr;
    int fd = open(path, O_RDONLY);
    CHECK(fstat(fd, &file) == 0 && (elf = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0)) != MAP_FAILED);
    open_2_11 = find("_ZL7shmOpenPKciPPvS2_i");
    open_2_15 = find("_Z11ncclShmOpenPciPPvS1_i");
    open_2_22 = find("_Z11ncclShmOpenPcmPPvS1_iS1_");
    open_newest = find("_Z11ncclShmOpenPcmmPPvS1_iS1_");
    unlink_2_15 = find("_Z13ncclShmUnlinkPKc");
    close_2_15 = find("_Z12ncclShmClosePvS_i");
    close_newest = find("_Z12ncclShmClosePv");
    CHECK(open_2_11 || open_2_15 || open_2_22 || open_newest);
}

/* A null device pointer keeps releases from 2.12 on away from CUDA. */
static struct segment nccl_open(char *name, int create) {
    struct segment segment = {0};
    long words = (long)&segment.words, handle = (long)&segment.handle, attachers = create ? 1 : -1;
    if (create && !open_2_11) name[0] = 0;
    int result = open_2_11   ? open_2_11(name, SIZE, words, handle, create, 0, 0)
                 : open_2_15 ? open_2_15(name, SIZE, words, 0, create, 0, 0)
                 : open_2_22 ? open_2_22(name, SIZE, words, 0, attachers, handle, 0)
                             : open_newest(name, PATH_SIZE, SIZE, words, 0, attachers, handle);
    if (result) {
        dprintf(2, "NCCL returned error %d\n", result);
        _exit(1);
    }
    /* 2.11 has its unlink and its close inlined, so they are repeated here. */
    if (!create && open_2_11) CHECK(shm_unlink(name) == 0);
    if (!create && open_2_15) CHECK(unlink_2_15(name, 0, 0, 0, 0, 0, 0) == 0);
    return segment;
}

static void nccl_close(struct segment segment) {
    if (open_2_11) CHECK(munmap(segment.words, SIZE) == 0);
    else if (open_2_15) CHECK(close_2_15(segment.words, 0, SIZE, 0, 0, 0, 0) == 0);
    else CHECK(close_newest(segment.handle, 0, 0, 0, 0, 0, 0) == 0);
}

static void say_where(void *address) {
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof line, maps))
        if (strtoull(line, NULL, 16) == (uintptr_t)address) dprintf(1, "mapped %s", strchr(line, '/'));
    if (maps) fclose(maps);
}

static void barrier(struct board *board, int until) {
    __atomic_add_fetch(&board->arrived, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&board->arrived, __ATOMIC_SEQ_CST) < until) usleep(1000);
}

static uint64_t word(int rank, int segment, size_t at) {
    return (at + 1) * 0x9e3779b97f4a7c15u + rank * MAX_SEGMENTS + segment;
}

static void run_rank(struct board *board, int rank, int total, int count) {
    struct segment mine[MAX_SEGMENTS], theirs[MAX_SEGMENTS];
    int neighbour = (rank + 1) % total;
    for (int k = 0; k < count; k++) {
        sprintf(board->names[rank][k], "nccl-shm-recv-%d-%d", rank, k);
        mine[k] = nccl_open(board->names[rank][k], 1);
    }
    dprintf(1, "created\n");
    barrier(board, total);
    for (int k = 0; k < count; k++) theirs[k] = nccl_open(board->names[neighbour][k], 0);
    barrier(board, 2 * total);
    /* Written after the attach, so that a copy could not pass for the same memory. */
    for (int k = 0; k < count; k++)
        for (size_t at = 0; at < SIZE / 8; at++) mine[k].words[at] = word(rank, k, at);
    barrier(board, 3 * total);
    for (int k = 0; k < count; k++) {
        for (size_t at = 0; at < SIZE / 8; at++) CHECK(theirs[k].words[at] == word(neighbour, k, at));
        say_where(theirs[k].words);
        nccl_close(theirs[k]);
        nccl_close(mine[k]);
    }
    _exit(0);
}

int main(int argc, char **argv) {
    CHECK(argc == 4 || argc == 7);
    int ranks = atoi(argv[2]), count = atoi(argv[3]), status;
    int first = argc == 7 ? atoi(argv[5]) : 0, total = argc == 7 ? atoi(argv[6]) : ranks;
    CHECK(total <= MAX_RANKS && count <= MAX_SEGMENTS);
    int fd = argc == 7 ? open(argv[4], O_CREAT | O_RDWR, 0666) : -1;
    CHECK(argc == 4 || ftruncate(fd, sizeof(struct board)) == 0);
    struct board *board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    setenv("NCCL_DEBUG", "WARN", 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    load(argv[1]);

    pid_t children[MAX_RANKS];
    for (int i = 0; i < ranks; i++)
        if ((children[i] = fork()) == 0) run_rank(board, first + i, total, count);
    for (int left = ranks; left > 0;) {
        pid_t ended = wait(&status);
        for (int i = 0; i < ranks; i++)
            if (children[i] == ended) children[i] = 0, left--;
        if (status == 0) continue;
        dprintf(2, "a rank failed: %s\n", WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exit status 1");
        for (int i = 0; i < ranks; i++)
            if (children[i]) kill(children[i], SIGKILL), waitpid(children[i], NULL, 0);
        return 1;
    }
    dprintf(1, "OK\n");
    return 0;
}
