/* usage: any_libc SCENARIO [NAME]. Segments and semaphores, in calls that glibc and musl both have. */
#include "spill.h"
#include <dirent.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#define SIZE (70 * MIB)
#define NEW (O_CREAT | O_EXCL | O_RDWR)

static const char *name, *program;
static char path[100];

static long *map(int fd) {
    long *words = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(words != MAP_FAILED);
    return words;
}

/* Each page holds its own number. */
#define EACH_PAGE for (long page = 0; page < SIZE / 4096; page++)
static void fill(int fd) {
    long *words = map(fd);
    EACH_PAGE words[page * 512] = page;
}

static void check_filled(int fd) {
    long *words = map(fd);
    EACH_PAGE CHECK(words[page * 512] == page);
}

static int create(void) {
    int fd = shm_open(name, NEW, 0600);
    CHECK(fd >= 0);
    return fd;
}

static void await(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void by_write(void) {
    int fd = create();
    EACH_PAGE CHECK(write(fd, (long[512]){page}, 4096) == 4096);
}

static void by_ftruncate(void) {
    int fd = create();
    CHECK(ftruncate(fd, SIZE) == 0);
    fill(fd);
}

static void by_posix_fallocate(void) {
    int fd = create();
    CHECK((errno = posix_fallocate(fd, 0, SIZE)) == 0);
    fill(fd);
}

static void by_mapping(void) {
    int fd = create();
    CHECK(lseek(fd, SIZE - 1, SEEK_SET) > 0 && write(fd, "", 1) == 1);
    fill(fd);
}

static void by_mkstemp(void) {
    char temporary[] = "/dev/shm/plasmaXXXXXX";
    int fd = mkstemp(temporary);
    CHECK(ftruncate(fd, SIZE) == 0);
    fill(fd);
    CHECK(rename(temporary, path) == 0);
}

static void check(void) { check_filled(shm_open(name, O_RDWR, 0)); }
static void consume(void) { check(); CHECK(shm_unlink(name) == 0); }

/* Programs that were built before musl 1.2.4 import these names, and its loader still binds them. */
FILE *old_fopen(const char *, const char *) __asm__("fopen64");
int old_mkstemp(char *) __asm__("mkstemp64"), old_fallocate(int, int, off_t, off_t) __asm__("fallocate64");
int old_statvfs(const char *, struct statvfs *) __asm__("statvfs64"), old_lstat(const char *, struct stat *) __asm__("lstat64");
struct dirent *old_readdir(DIR *) __asm__("readdir64");
int old_readdir_r(DIR *, struct dirent *, struct dirent **) __asm__("readdir64_r");

static void old_names(void) {
    char temporary[] = "/dev/shm/plasmaXXXXXX";
    struct statvfs room;
    struct stat about;
    struct dirent entry, *found;
    DIR *folder = opendir("/");
    CHECK(old_fopen("/dev/null", "r") && old_statvfs("/", &room) == 0);
    CHECK(old_readdir(folder) && old_readdir_r(folder, &entry, &found) == 0 && found);
    int fd = old_mkstemp(temporary);
    CHECK(fd >= 0 && old_fallocate(fd, 0, 0, SIZE) == 0);
    CHECK(old_lstat(temporary, &about) == 0 && about.st_size == SIZE && unlink(temporary) == 0);
}

static void start(const char *scenario) {
    extern char **environ;
    pid_t child;
    CHECK(posix_spawn(&child, program, NULL, NULL, (char *[]){"any_libc", (char *)scenario, (char *)name, NULL}, environ) == 0);
    await(child);
}

static void nothing(void) {}

/* The children that were started before the move have ended, and those after it see the same memory. */
static void children_around_a_move(void) {
    int fd = create();
    pid_t child = fork();
    if (child == 0) _exit(0);
    await(child);
    start("nothing");
    CHECK(system("exit 0") == 0 && pclose(popen("exit 0", "r")) == 0 && ftruncate(fd, SIZE) == 0);
    if ((child = fork()) == 0) fill(fd), _exit(0);
    await(child);
    check_filled(fd);
    start("consume");
}

static _Atomic int segment, written, is_over;

static void *write_until_over(void *unused) {
    for (; !is_over; written++) CHECK(write(segment, "!", 1) == 1);
    return unused;
}

static void threads_around_a_move(void) {
    pthread_t threads[2];
    segment = create();
    for (int i = 0; i < 2; i++) CHECK(pthread_create(threads + i, NULL, write_until_over, NULL) == 0);
    /* A busy machine can keep a writer in its call for so long that a move is refused. */
    for (int i = 0; i < 100 && !has_spilled(path); i++) {
        for (int before = written; written == before;) usleep(100);
        CHECK(ftruncate(segment, SIZE + i) == 0);
    }
    is_over = 1;
    for (int i = 0; i < 2; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(lseek(segment, 0, SEEK_CUR) == written && strspn((char *)map(segment), "!") == (size_t)written);
    fill(segment);
    consume();
}

/* Sizes a segment that somebody else holds too. It must stay, so that both still have one file. */
static void check_stays(int fd) { CHECK(ftruncate(fd, SIZE) == 0 && !has_spilled(path) && pwrite(fd, "x", 1, 0) == 1); }

static void forked_holder(void) {
    int fd = create(), ends[2];
    char byte;
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) _exit(read(ends[0], &byte, 1) != 1 || pread(fd, &byte, 1, 0) != 1 || byte != 'x');
    check_stays(fd);
    CHECK(write(ends[1], "", 1) == 1);
    await(child);
}

static void spawned_holder(void) {
    int fd = create(), ends[2];
    pid_t child;
    posix_spawn_file_actions_t actions;
    CHECK(pipe2(ends, O_CLOEXEC) == 0 && posix_spawn_file_actions_init(&actions) == 0);
    CHECK(posix_spawn_file_actions_adddup2(&actions, ends[0], 0) == 0 && posix_spawn_file_actions_adddup2(&actions, fd, 9) == 0);
    char *words[] = {"sh", "-c", "read -r go; test $(head -c 1 <&9) = x", NULL};
    CHECK(posix_spawnp(&child, "sh", &actions, NULL, words, (char *[]){NULL}) == 0);
    check_stays(fd);
    CHECK(write(ends[1], "\n", 1) == 1);
    await(child);
}

/* musl's lengths are 32 bits wide, and the padding beside them may hold anything. */
static void sent_descriptor(void) {
    int fd = create(), ends[2], received;
    char byte = 0;
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof fd)]; } rights;
    struct msghdr message;
    memset(&rights, 0xff, sizeof rights), memset(&message, 0xff, sizeof message);
    rights.header.cmsg_len = CMSG_LEN(sizeof fd), rights.header.cmsg_level = SOL_SOCKET, rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
    message.msg_name = NULL, message.msg_namelen = message.msg_flags = 0;
    message.msg_iov = &(struct iovec){&byte, 1}, message.msg_iovlen = 1;
    message.msg_control = &rights, message.msg_controllen = sizeof rights;
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0 && sendmsg(ends[0], &message, 0) == 1);
    check_stays(fd);
    CHECK(recvmsg(ends[1], &message, 0) == 1 && memcpy(&received, CMSG_DATA(&rights.header), sizeof fd));
    CHECK(pread(received, &byte, 1, 0) == 1 && byte == 'x');
}

static void post(void) {
    sem_t *semaphore = sem_open(name, 0);
    CHECK(semaphore != SEM_FAILED && sem_post(semaphore) == 0 && sem_close(semaphore) == 0);
}

static void semaphores(void) {
    int value;
    sem_t *first = sem_open(name, O_CREAT | O_EXCL, 0600, 2), *second;
    CHECK(first != SEM_FAILED && sem_open(name, 0) == first && sem_open(name, O_CREAT, 0600, 9) == first);
    CHECK(sem_open(name, O_CREAT | O_EXCL, 0600, 1) == SEM_FAILED && errno == EEXIST);
    CHECK(sem_close(first) == 0 && sem_close(first) == 0 && sem_wait(first) == 0 && sem_wait(first) == 0);
    CHECK(sem_trywait(first) == -1 && errno == EAGAIN);
    /* Another program wakes this one, which a semaphore that is private to a process would not allow. */
    pid_t child = fork();
    if (child == 0) start("post"), _exit(0);
    CHECK(sem_wait(first) == 0);
    await(child);
    CHECK(sem_unlink(name) == 0 && sem_open(name, 0) == SEM_FAILED && errno == ENOENT);
    CHECK((second = sem_open(name, O_CREAT, 0600, 5)) != SEM_FAILED && second != first && sem_post(first) == 0);
    CHECK(sem_getvalue(first, &value) == 0 && value == 1 && sem_getvalue(second, &value) == 0 && value == 5);
    CHECK(sem_close(first) == 0 && sem_close(second) == 0 && sem_unlink(name) == 0);
    CHECK(sem_unlink(name) == -1 && errno == ENOENT);
}

#define RUN(scenario) if (!strcmp(argv[1], #scenario)) return scenario(), 0

int main(int argc, char **argv) {
    program = argv[0], name = argc > 2 ? argv[2] : "frames";
    sprintf(path, "/dev/shm/%s", name);
    RUN(by_write); RUN(by_ftruncate); RUN(by_posix_fallocate); RUN(by_mapping); RUN(by_mkstemp);
    RUN(check); RUN(consume); RUN(old_names); RUN(nothing);
    RUN(children_around_a_move); RUN(threads_around_a_move);
    RUN(forked_holder); RUN(spawned_holder); RUN(sent_descriptor);
    RUN(post); RUN(semaphores);
    CHECK(!"a known scenario");
}
