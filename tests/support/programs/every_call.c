/* usage: every_call PREFIX FOLDER PREFIX_IN_FOLDER TARGET
 *
 * Makes every hooked call on files in one empty folder, each in a new process. A path starts with PREFIX, or, in the
 * calls that take a descriptor of FOLDER, with PREFIX_IN_FOLDER. One of the files is a link to TARGET.
 * Each prints a line: the function, the bytes of stack that it took, its result, errno, and what it left behind.
 * The set-up and the report use plain system calls, so the library acts only on what the table does. */
#include "check.h"
#include <aio.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdarg.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#define LARGE (100 * MIB)
#define CREATE (O_CREAT | O_RDWR)
#define STAT_VERSION (sizeof(struct stat) == 144) /* 1 on x86-64, 0 on aarch64 */
#define COUNT(array) (int)(sizeof array / sizeof *array)

/* In /dev/shm, NEW, INNER and TEMPLATE would spill as they are made, and OLD would move. */
enum { HERE, OLD, NEW, LINK, SUB, INNER, TEMPLATE };
static const char *NAMES[] = {".", "disk.img", "vllm_ec_a.mmap", "link", "joblib_memmapping_folder_1",
                              "joblib_memmapping_folder_1/a", "mpich_shar_tmpXXXXXX"};
static char path[COUNT(NAMES)][PATH_MAX], in[COUNT(NAMES)][PATH_MAX], **arguments;

/* What the calls fill in. */
static char text[PATH_MAX];
static struct stat about;
static struct statfs space;
static struct statvfs room;
static unsigned long extended[32];
static struct iovec piece = {text, 8};

static const char *name;
static long (*function)(long, ...);
#define LONG_CALL(first, ...) function((long)(first), ##__VA_ARGS__)
#define CALL(...) (int)LONG_CALL(__VA_ARGS__)

static int at(void) { return open(arguments[2], O_RDONLY | O_DIRECTORY); }
static int old(void) { return open(path[OLD], O_RDWR); }
static int new(void) { return open(path[NEW], CREATE, 0600); }
static int nameless(void) { return open(path[HERE], O_TMPFILE | O_RDWR, 0600); }
static int large(int fd) { return ftruncate(fd, LARGE) ? -1 : fd; }
static int map(int fd) { return mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED ? -1 : fd; }
static int end_of(int child) { int status; return child == 0 ? (_exit(3), 0) : wait(&status) > 0 ? status : -1; }
static int filled_pipe(void) { int ends[2]; return pipe(ends) || write(ends[1], "piped", 5) != 5 ? -1 : ends[0]; }
static int put(long stream) { return stream ? (fputs("put", (FILE *)stream), fclose((FILE *)stream)) : -2; }
static int temporary(int fd) { return map(large(fd)) < 0 ? -1 : unlink(path[TEMPLATE]); }
static char *through_proc(int fd) { return sprintf(text, "/proc/self/fd/%d", fd), text; }

/* Listings come in any order, so they are summed. */
static int note(const char *entry, int kind) { return extended[0] += strlen(entry) * (kind + 1), 0; }
static int note_entry(const struct dirent *entry) { return entry ? note(entry->d_name, entry->d_type) + 1 : 0; }
static int visit(const char *entry, const struct stat *seen, int kind) { return note(entry, kind + seen->st_mode); }
static int list(DIR *folder) {
    static struct dirent entry;
    for (struct dirent *found;;) {
        long result = LONG_CALL(folder, &entry, &found);
        if (!note_entry(strstr(name, "_r") ? found : (struct dirent *)result)) return closedir(folder);
    }
}

/* A subreaper's waits pass over keepers, so they are reported under a name of their own. */
static void start_child(int as_subreaper) {
    if (as_subreaper && prctl(PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L) == 0) name = "subreaper";
    if (fork() == 0) poll(NULL, 0, 1), _exit(3); /* A sleep would be taken for the library's. */
}

static int print(int fd, ...) {
    va_list rest;
    va_start(rest, fd);
    return strstr(name, "_chk") ? CALL(fd, 1, "%d", rest) : CALL(fd, "%d", rest);
}

static int send_descriptor(int fd, int flags_or_count) {
    static union { struct cmsghdr header; int words[CMSG_SPACE(sizeof fd) / sizeof fd]; } rights;
    static struct mmsghdr message = {{.msg_iov = &piece, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights}};
    int ends[2];
    rights.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
    return socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) ? -2 : CALL(ends[0], &message, flags_or_count, 0);
}

static struct aiocb request = {.aio_buf = text, .aio_nbytes = 8, .aio_lio_opcode = LIO_READ}, *requests[] = {&request};
static struct aiocb *request_on(int fd) { return request.aio_fildes = fd, &request; }
static int awaited(int error) {
    while (!error && aio_error(&request) == EINPROGRESS) aio_suspend((void *)requests, 1, NULL);
    return errno = aio_error(&request), error ? error : aio_return(&request);
}

/* The stack below `main` is painted before a call. What the call has used no longer has the paint. */
enum { PAINTED = 32768, PAINT = 0x5a };
static volatile unsigned long painted;

static __attribute__((noinline)) void paint_stack(void) {
    char bytes[PAINTED];
    painted = (unsigned long)memset(bytes, PAINT, PAINTED);
    __asm__ volatile("" : : "r"(bytes) : "memory");
}

static __attribute__((noinline)) int used_stack(void) {
    int intact = 0;
    while (((volatile char *)painted)[intact] == PAINT) intact++;
    return PAINTED - intact;
}

static int home;
static char line[2 * PATH_MAX];
#define SAY(...) snprintf(line + strlen(line), sizeof line - strlen(line), __VA_ARGS__)

static void set_up(void) {
    for (int i = INNER; i >= OLD; i--)
        if (syscall(SYS_unlinkat, home, NAMES[i], 0)) syscall(SYS_unlinkat, home, NAMES[i], AT_REMOVEDIR);
    int fd = syscall(SYS_openat, home, NAMES[OLD], CREATE | O_EXCL, 0644);
    CHECK(syscall(SYS_write, fd, "precious", 8) == 8 && syscall(SYS_close, fd) == 0);
    CHECK(syscall(SYS_symlinkat, arguments[4], home, NAMES[LINK]) == 0 && syscall(SYS_mkdirat, home, NAMES[SUB], 0755) == 0);
    syscall(SYS_setxattr, path[OLD], "user.a", "1", 1, 0); /* A tmpfs has these from Linux 6.6. */
}

static void describe(const struct stat *file) {
    SAY(" (%o %ld %ld %ld %ld %d)", file->st_mode, (long)file->st_size, (long)file->st_blocks, (long)file->st_nlink,
        (long)file->st_dev, file->st_mtime == 7);
}

static void report(int depth, int error, long result) {
    SAY("%s %d %ld errno=%d '%s' %lx %lx %lx", name, depth, result, error, text, extended[0], extended[3], extended[5]);
    SAY(" %ld %ld %ld %ld", (long)space.f_blocks, (long)space.f_bavail, (long)room.f_blocks, (long)room.f_bavail);
    describe(&about);
    for (int i = OLD; i <= INNER; i++)
        if (syscall(SYS_newfstatat, home, NAMES[i], &about, AT_SYMLINK_NOFOLLOW) == 0) SAY(" %s", NAMES[i]), describe(&about);
    for (int fd = home + 1; fd <= home + 4; fd++) {
        if (syscall(SYS_fstat, fd, &about)) continue;
        SAY(" %d@%ld %lo %ld", fd, syscall(SYS_lseek, fd, 0L, SEEK_CUR), syscall(SYS_fcntl, fd, F_GETFL), syscall(SYS_fcntl, fd, F_GETFD));
        describe(&about);
    }
    SAY("\n");
    _exit(syscall(SYS_write, 1, line, strlen(line)) < 0);
}

/* Forks for each of the names that this libc has, and is true in the child. */
static int is_child(char *names) {
    for (int status; (name = strsep(&names, " "));) {
#ifndef __GLIBC__
        /* No program calls what musl lacks. */
        if (!dlsym(dlopen("libc.so", RTLD_LAZY), name)) continue;
#endif
        if (!(function = (long (*)(long, ...))dlsym(RTLD_DEFAULT, name))) continue;
        set_up();
        if (fork() == 0) return errno = EDOM, 1;
        CHECK(wait(&status) > 0);
        if (status) dprintf(2, "%s ended with status %d\n", name, status), _exit(1);
    }
    return 0;
}

/* In `use`, CALL stands for each of the functions in turn. */
#define CASE(names, use)                         \
    if (is_child(strcpy(spellings, names))) {    \
        paint_stack();                           \
        long result = (use);                     \
        int depth = used_stack();                \
        report(depth, errno, result);            \
    }

int main(int argc, char **argv) {
    static const long how[] = {CREATE, 0600, 0}, times[] = {7, 0, 7, 0}, seconds[] = {7, 7};
    static const struct flock lock = {.l_type = F_WRLCK};
    static char spellings[200], *shell[] = {"sh", "-c", "exit 3", NULL};
    static struct dirent **entries;
    CHECK(argc == 5 && unsetenv("LD_PRELOAD") == 0);
    arguments = argv;
    for (int i = 0; i < COUNT(NAMES); i++) sprintf(path[i], "%s%s", argv[1], NAMES[i]), sprintf(in[i], "%s%s", argv[3], NAMES[i]);
    CHECK((home = syscall(SYS_openat, AT_FDCWD, path[HERE], O_RDONLY)) >= 0);

    /* Opening */
    CASE("open open64", CALL(path[NEW], CREATE, 0600));
    CASE("open", CALL(path[INNER], O_CREAT | O_EXCL | O_WRONLY, 0600));
    CASE("open", CALL(path[OLD], CREATE | O_TRUNC | O_NONBLOCK, 0600));
    CASE("open __open_2 __open64_2", CALL(path[LINK], O_RDWR | O_NOFOLLOW));
    CASE("open __open_2 __open64_2", map(large(CALL(path[OLD], O_RDWR))));
    CASE("openat openat64", map(large(CALL(at(), in[NEW], CREATE, 0600))));
    CASE("openat __openat_2 __openat64_2", CALL(at(), in[LINK], O_RDONLY | O_NOFOLLOW));
    CASE("openat2", CALL(at(), in[NEW], how, sizeof how));
    CASE("creat creat64", CALL(path[INNER], 0600));
    CASE("mkstemp mkstemp64 mkostemp mkostemp64 mkstemps mkstemps64 mkostemps mkostemps64", temporary(CALL(path[TEMPLATE], 0, 0)));
    CASE("fopen fopen64", put(LONG_CALL(path[NEW], "w+")));
    CASE("freopen freopen64", put(LONG_CALL(path[NEW], "w+", fopen(path[OLD], "r"))));
    CASE("shm_open shm_unlink", CALL("../ucx_shm_posix_a", CREATE, 0600));
    CASE("sem_open", !LONG_CALL("/missing", 0));
    CASE("sem_unlink", CALL("/missing"));
    CASE("sem_close", CALL(sem_open("/turns", O_CREAT, 0600, 1)) ?: sem_unlink("/turns"));
    CASE("backtrace_symbols_fd", ((void)CALL((void *[]){(void *)16}, 1, new()), 0));
    CASE("chdir", CALL(path[HERE]) ?: open(NAMES[NEW], CREATE, 0600));
    CASE("fchdir", CALL(at()) ?: open(in[NEW], CREATE, 0600));

    /* Sizing and mapping */
    CASE("ftruncate ftruncate64", CALL(map(old()), LARGE));
    CASE("ftruncate", CALL(nameless(), LARGE));
    CASE("ftruncate", CALL((new(), unlink(path[NEW]), home + 1), LARGE));
    CASE("truncate truncate64", CALL(path[OLD], LARGE));
    CASE("fallocate fallocate64", CALL(old(), 0, 0L, LARGE));
    CASE("posix_fallocate posix_fallocate64", CALL(old(), 0L, LARGE));
    CASE("posix_fallocate", CALL(nameless(), 0L, LARGE));
    CASE("lseek lseek64", CALL(map(old()), LARGE, SEEK_SET));
    CASE("mmap mmap64", LONG_CALL(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_SHARED, large(old()), 0L) == -1);
    CASE("munmap", CALL(mmap(NULL, LARGE, PROT_READ, MAP_SHARED, old(), 0), LARGE));

    /* Bytes */
    CASE("read pread pread64", CALL(old(), text, 5L, 2L));
    CASE("__read_chk __pread_chk __pread64_chk", CALL(old(), text, 5L, 5L, 5L));
    CASE("readv preadv preadv64 preadv2 preadv64v2", CALL(old(), &piece, 1, 2L, 0));
    CASE("write pwrite pwrite64", CALL(new(), "written", 7L, 2L));
    CASE("writev pwritev pwritev64 pwritev2 pwritev64v2", CALL(new(), &piece, 1, 2L, 0));
    CASE("sendfile sendfile64", CALL((old(), new()), home + 1, NULL, 5L));
    CASE("copy_file_range", CALL((new(), old()), NULL, home + 1, NULL, 5L, 0));
    CASE("splice", CALL((new(), filled_pipe()), NULL, home + 1, NULL, 5L, 0));
    CASE("dprintf", CALL(new(), "%d", 42));
    CASE("__dprintf_chk", CALL(new(), 1, "%d", 42));
    CASE("vdprintf __vdprintf_chk", print(new(), 42));
    CASE("fdopen", put(LONG_CALL(new(), "w")));
    CASE("fclose", CALL(fopen(path[OLD], "a")));
    CASE("aio_read aio_read64 aio_write aio_write64", awaited(CALL(request_on(old()))));
    CASE("lio_listio lio_listio64", awaited(CALL(LIO_NOWAIT, (request_on(old()), requests), 1, NULL)));

    /* Descriptors, and who has them */
    CASE("dup dup2 dup3", map(large(CALL(old(), home + 3, O_CLOEXEC))));
    CASE("fcntl fcntl64", CALL(old(), F_DUPFD_CLOEXEC, home + 3));
    CASE("fcntl fcntl64", CALL(old(), F_SETLK, &lock));
    CASE("ioctl", CALL(old(), FIONREAD, extended));
    CASE("flock", CALL(old(), LOCK_EX));
    CASE("lockf lockf64", CALL(old(), F_LOCK, 0L));
    CASE("close close_range", CALL(old(), ~0U, 0));
    CASE("closefrom", (LONG_CALL(old()), 0));
    CASE("sendmsg", send_descriptor(old(), 0));
    CASE("sendmmsg", send_descriptor(old(), 1));
    CASE("fork _Fork vfork", (old(), end_of(CALL(0))));
    CASE("posix_spawn posix_spawnp", (old(), CALL(NULL, "/bin/sh", NULL, NULL, shell, shell + 3) ?: end_of(1)));
    CASE("system", (old(), CALL(shell[2])));
    CASE("popen", (old(), pclose((FILE *)LONG_CALL(shell[2], "r"))));

    /* Waiting. The status goes into `extended`. */
    CASE("prctl", CALL(PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L));
    for (int adopts = 0; adopts <= 1; adopts++) {
        static siginfo_t event;
        CASE("wait wait3", (start_child(adopts), CALL(extended, 0, NULL) > 0));
        CASE("waitpid wait4", (start_child(adopts), CALL(-1, extended, 0, NULL) > 0));
        CASE("waitid", (start_child(adopts), CALL(P_ALL, 0, &event, WEXITED) ?: event.si_status));
    }

    /* Names */
    CASE("unlink remove", CALL(path[LINK]));
    CASE("unlinkat", CALL(at(), in[LINK], 0));
    CASE("remove", CALL(path[SUB]));
    CASE("rename link", CALL(path[LINK], path[INNER]));
    CASE("rename link", CALL(path[OLD], path[LINK]));
    CASE("rename", CALL(path[SUB], path[NEW]));
    CASE("renameat renameat2 linkat", CALL(at(), in[LINK], home + 1, in[NEW], 0));
    CASE("renameat2", CALL(at(), in[OLD], home + 1, in[LINK], 2 /* RENAME_EXCHANGE */));
    CASE("linkat", CALL(AT_FDCWD, through_proc(large(nameless())), AT_FDCWD, path[NEW], AT_SYMLINK_FOLLOW));
    CASE("readlink __readlink_chk", CALL(path[LINK], text, sizeof text, sizeof text));
    CASE("readlinkat __readlinkat_chk", CALL(at(), in[LINK], text, sizeof text, sizeof text));
    CASE("realpath __realpath_chk", !LONG_CALL(path[LINK], text, sizeof text));
    CASE("canonicalize_file_name", !strcpy(text, (char *)LONG_CALL(path[LINK])));

    /* Listings */
    CASE("opendir", !LONG_CALL(path[HERE]));
    CASE("closedir", CALL(opendir(path[HERE])));
    CASE("readdir readdir64 readdir_r readdir64_r", list(opendir(path[HERE])));
    CASE("readdir", list(fdopendir(openat(at(), in[HERE], O_RDONLY))));
    CASE("scandir scandir64", CALL(path[HERE], &entries, note_entry, alphasort));
    CASE("scandirat scandirat64", CALL(at(), in[HERE], &entries, note_entry, alphasort));
    CASE("ftw ftw64 nftw nftw64", CALL(path[HERE], visit, 4, FTW_PHYS));

    /* Asking */
    CASE("stat stat64", CALL(path[OLD], &about));
    CASE("lstat lstat64", CALL(path[LINK], &about));
    CASE("__xstat __xstat64", CALL(STAT_VERSION, path[OLD], &about));
    CASE("__lxstat __lxstat64", CALL(STAT_VERSION, path[LINK], &about));
    CASE("fstat fstat64", CALL(nameless(), &about));
    CASE("__fxstat __fxstat64", CALL(STAT_VERSION, nameless(), &about));
    CASE("fstatat fstatat64", CALL(at(), in[LINK], &about, AT_SYMLINK_NOFOLLOW));
    CASE("fstatat", CALL(nameless(), "", &about, AT_EMPTY_PATH));
    CASE("__fxstatat __fxstatat64", CALL(STAT_VERSION, at(), in[LINK], &about, AT_SYMLINK_NOFOLLOW));
    CASE("statx", CALL(at(), in[LINK], AT_SYMLINK_NOFOLLOW, 0x7ff /* STATX_BASIC_STATS */, extended));
    CASE("syscall", CALL(SYS_statx, at(), in[LINK], AT_SYMLINK_NOFOLLOW, 0x7ff, extended));
    CASE("syscall", CALL(SYS_copy_file_range, (new(), old()), NULL, home + 1, NULL, 5L, 1 /* an unknown flag */));
    CASE("statfs statfs64", CALL(path[HERE], &space));
    CASE("fstatfs fstatfs64", CALL(old(), &space));
    CASE("statvfs statvfs64", CALL(path[OLD], &room));
    CASE("fstatvfs fstatvfs64", CALL(old(), &room));
    CASE("pathconf", LONG_CALL(path[OLD], _PC_NAME_MAX));
    CASE("inotify_add_watch", CALL(inotify_init(), path[LINK], IN_ATTRIB | IN_DONT_FOLLOW));
    CASE("access eaccess euidaccess", CALL(path[OLD], X_OK));
    CASE("faccessat", CALL(at(), in[LINK], X_OK, AT_SYMLINK_NOFOLLOW));
    CASE("getxattr lgetxattr", CALL(path[OLD], "user.a", text, 8L));
    CASE("listxattr llistxattr", CALL(path[OLD], text, 8L));

    /* Changing */
    CASE("chmod lchmod", CALL(path[OLD], 0600));
    CASE("lchmod", CALL(path[LINK], 0600));
    CASE("chmod", CALL(through_proc(old()), 0600));
    CASE("fchmod", CALL(old(), 0600));
    CASE("fchmodat", CALL(at(), in[OLD], 0600, 0));
    CASE("chown lchown", CALL(path[OLD], 0, 0));
    CASE("fchown", CALL(old(), 0, 0));
    CASE("fchownat", CALL(at(), in[LINK], 0, 0, AT_SYMLINK_NOFOLLOW));
    CASE("fchownat", CALL(old(), "", 0, 0, AT_EMPTY_PATH));
    CASE("utime", CALL(path[OLD], seconds));
    CASE("utimes", CALL(path[OLD], times));
    CASE("lutimes", CALL(path[LINK], times));
    CASE("futimes futimens", CALL(old(), times));
    CASE("futimesat", CALL(at(), in[OLD], times));
    CASE("utimensat", CALL(at(), in[LINK], times, AT_SYMLINK_NOFOLLOW));
    CASE("setxattr lsetxattr", CALL(path[OLD], "user.b", "2", 1L, 0) ?: listxattr(path[OLD], NULL, 0));
    CASE("lsetxattr", CALL(path[LINK], "user.b", "2", 1L, 0));
    CASE("fsetxattr", CALL(old(), "user.b", "2", 1L, 0) ?: listxattr(path[OLD], NULL, 0));
    CASE("removexattr lremovexattr", CALL(path[OLD], "user.a") ?: listxattr(path[OLD], NULL, 0));
    CASE("fremovexattr", CALL(old(), "user.a") ?: listxattr(path[OLD], NULL, 0));
    _exit(0);
}
