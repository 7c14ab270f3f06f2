/* usage: looks_like_a_file native|spilled [SCENARIO]
 *
 * Makes a few files in /dev/shm, and checks what each call that takes a path says of them. The checks hold for native
 * files too, which shows that they are right. They run on the smallest stack that a thread can have.
 * With -DWATCH_HEAP, it prints each step that allocates. */
#include "check.h"
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>
#ifdef __GLIBC__
#include <gnu/libc-version.h>
#define HAS_LEAN_REALPATH (strverscmp(gnu_get_libc_version(), "2.33") >= 0)
#else
#define HAS_LEAN_REALPATH 0
#endif

#define TREE "/dev/shm/tree"
#define DATA TREE "/data"
#define NOFOLLOW AT_SYMLINK_NOFOLLOW
#define COUNT(array) (sizeof(array) / sizeof *(array))

static int is_spilled, tree, data;
/* glibc's headers tell the compiler that most of its functions never call back into this file. */
static volatile int allocations;
static struct stat about, wanted;
static char text[PATH_MAX];

#ifdef WATCH_HEAP
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }
#endif

#define STEP(condition)                                                             \
    do {                                                                            \
        int before = allocations;                                                   \
        CHECK(condition);                                                           \
        if (allocations > before) CHECK(write(1, #condition "\n", sizeof #condition) > 0); \
    } while (0)
#define FAILS(call, error) STEP((call) == -1 && errno == error)

/* The types of functions that not every glibc declares, or that it warns of. */
typedef int old_lstat(int, const char *, struct stat *), old_fstatat(int, int, const char *, struct stat *, int);
typedef int new_stat(int, const char *, int, unsigned, void *), read_entry(DIR *, struct dirent *, struct dirent **);
typedef long checked_readlink(const char *, char *, size_t, size_t);
typedef long checked_readlinkat(int, const char *, char *, size_t, size_t);
typedef char *checked_realpath(const char *, char *, size_t);

/* Declares `call`, and runs the next statement for each spelling that exists. The library has them all. */
#define EACH(like, ...)                                                             \
    for (const char **name = (const char *[]){__VA_ARGS__, NULL}; *name; name++)    \
        for (__typeof__(like) *call = spelling(*name); call; call = NULL)

static void *spelling(const char *name) {
#ifndef __GLIBC__
    /* No program calls what musl lacks. */
    if (!dlsym(dlopen("libc.so", RTLD_LAZY), name)) return NULL;
#endif
    void *found = dlsym(RTLD_DEFAULT, name);
    CHECK(found || !is_spilled);
    return found;
}

static int is_data(const struct stat *file) {
    return fstat(data, &wanted) == 0 && S_ISREG(file->st_mode) && memcmp(file, &wanted, sizeof wanted) == 0;
}

static int data_has(mode_t mode, time_t changed) {
    return fstat(data, &about) == 0 && (about.st_mode & 07777) == mode && about.st_mtime == changed;
}

/* Ways to write the file's path, from the working directory. `door` leads to /dev/shm. */
static const char *PATHS[] = {DATA, "/dev//shm/tree/../tree/./data", "door/tree/data"};
#define EACH_PATH for (const char **at = PATHS, *path; at < PATHS + COUNT(PATHS) && (path = *at); at++)

static void make_tree(void) {
    CHECK(mkdir(TREE, 0755) == 0 && (tree = open(TREE, O_RDONLY | O_DIRECTORY)) >= 0);
    CHECK((data = open(DATA, O_CREAT | O_RDWR, 0644)) >= 0 && write(data, "bytes", 5) == 5);
    CHECK(symlink("/dev/shm", "door") == 0 && symlink("data", TREE "/latest") == 0);
    CHECK(symlink("door/tree/latest", "shortcut") == 0 && close(creat("/dev/shm/top", 0644)) == 0);
    CHECK((syscall(SYS_readlinkat, AT_FDCWD, DATA, text, sizeof text) > 0) == is_spilled);
}

static void remove_tree(void) {
    CHECK(unlink(DATA) == 0 && unlink(TREE "/latest") == 0 && rmdir(TREE) == 0 && unlink("/dev/shm/top") == 0);
    CHECK(unlink("door") == 0 && unlink("shortcut") == 0 && close(data) == 0 && close(tree) == 0);
}

static void stats(void) {
#ifdef __x86_64__
    int version = 1;
#else
    int version = 0;
#endif
    /* `struct statx`, which old headers lack. */
    static struct {
        unsigned mask, block, attributes[2], links, user, group;
        unsigned short mode;
        unsigned long inode, size, rest[26];
    } extended;
    EACH_PATH {
        EACH(lstat, "lstat", "lstat64", "stat", "stat64") STEP(call(path, &about) == 0 && is_data(&about));
        EACH(old_lstat, "__lxstat", "__lxstat64") STEP(call(version, path, &about) == 0 && is_data(&about));
        EACH(fstatat, "fstatat", "fstatat64") STEP(call(AT_FDCWD, path, &about, NOFOLLOW) == 0 && is_data(&about));
    }
    EACH(old_fstatat, "__fxstatat", "__fxstatat64") STEP(call(version, tree, "data", &about, NOFOLLOW) == 0 && is_data(&about));
    EACH(new_stat, "statx") {
        STEP(call(tree, "data", NOFOLLOW, 0x7ff, &extended) == 0 && S_ISREG(extended.mode));
        CHECK(extended.size == 5 && extended.links == 1 && extended.inode == wanted.st_ino);
    }
    STEP(lstat(TREE "/latest", &about) == 0 && S_ISLNK(about.st_mode) && about.st_size == 4);
    STEP(stat("shortcut", &about) == 0 && is_data(&about) && about.st_nlink == 1);
    FAILS(lstat(DATA "/", &about), ENOTDIR);
    EACH_PATH {
        int reference = open(path, O_PATH | O_NOFOLLOW);
        STEP(fstatat(reference, "", &about, AT_EMPTY_PATH) == 0 && is_data(&about) && close(reference) == 0);
    }
}

static int has_names(nlink_t count) { return lstat(DATA, &about) == 0 && is_data(&about) && about.st_nlink == count; }

static void hard_links(void) {
    STEP(link(DATA, "/dev/shm/second") == 0 && has_names(2));
    STEP(linkat(tree, "data", tree, "third", AT_SYMLINK_FOLLOW) == 0 && has_names(3));
    STEP(linkat(tree, "latest", tree, "fourth", AT_SYMLINK_FOLLOW) == 0 && has_names(4));
    STEP(lstat(TREE "/fourth", &about) == 0 && is_data(&about));
    FAILS(linkat(tree, "data", tree, "third", AT_SYMLINK_FOLLOW), EEXIST);
    FAILS(linkat(tree, "data", AT_FDCWD, "outside", AT_SYMLINK_FOLLOW), EXDEV);
    FAILS(link(DATA, "outside"), EXDEV);
    STEP(unlink(DATA) == 0 && rename("/dev/shm/second", DATA) == 0 && has_names(3));
    STEP(unlink(TREE "/third") == 0 && unlink(TREE "/fourth") == 0 && has_names(1));
}

static int is_read_as(long length, const char *target) {
    return length == (long)strlen(target) && memcmp(text, target, length) == 0;
}

static void read_links(void) {
    EACH_PATH for (size_t size = 1; size <= sizeof text; size *= 8) {
        FAILS(readlink(path, text, size), EINVAL);
        FAILS(readlinkat(AT_FDCWD, path, text, size), EINVAL);
        EACH(checked_readlink, "__readlink_chk") FAILS(call(path, text, size, sizeof text), EINVAL);
        EACH(checked_readlinkat, "__readlinkat_chk") FAILS(call(tree, "data", text, size, sizeof text), EINVAL);
    }
    STEP(is_read_as(readlink("door", text, sizeof text), "/dev/shm") && is_read_as(readlink("door", text, 2), "/d"));
    STEP(is_read_as(readlinkat(tree, "latest", text, sizeof text), "data"));
    /* Some programs replace a path by its target in place, and keep it if there is none. */
    EACH(readlink, "readlink") {
        EACH_PATH CHECK(call(strcpy(text, path), text, sizeof text) == -1 && strcmp(text, path) == 0);
        CHECK(is_read_as(call(strcpy(text, "door"), text, sizeof text), "/dev/shm"));
    }
    CHECK(readlink(DATA, strcpy(text, "default"), sizeof text) == -1 && strcmp(text, "default") == 0);
}

static int is_data_path(char *resolved) {
    int is_right = resolved && strcmp(resolved, DATA) == 0;
    if (resolved != text) free(resolved);
    return is_right;
}

static void *resolve_every_way(void *path) {
    STEP(is_data_path(realpath(path, text)));
    STEP(is_data_path(realpath(path, NULL)));
#ifdef __GLIBC__
    STEP(is_data_path(canonicalize_file_name(path)));
#endif
    EACH(checked_realpath, "__realpath_chk") STEP(is_data_path(call(path, text, sizeof text)));
    return NULL;
}

static void real_paths(void) {
    resolve_every_way(DATA);
    resolve_every_way("/dev//shm/tree/../tree/./data");
    /* Old glibc takes 4 KiB of stack for each of the user's links, so even natively these need a larger one. */
    for (char **path = (char *[]){"door/tree/data", "shortcut", NULL}; *path; path++) {
        pthread_t thread;
        if (HAS_LEAN_REALPATH) resolve_every_way(*path);
        else CHECK(pthread_create(&thread, NULL, resolve_every_way, *path) == 0 && pthread_join(thread, NULL) == 0);
    }
    STEP(realpath("/dev/shm/top", text) && strcmp(text, "/dev/shm/top") == 0);
    STEP(!realpath(TREE "/missing", NULL) && errno == ENOENT);
    char *foreign = realpath("/dev/./null", NULL);
    CHECK(foreign && strcmp(foreign, "/dev/null") == 0);
    free(foreign);
}

/* Each entry that should be seen adds its own digit, and any other adds the highest. */
static int seen;
enum { TOP = 1, FOLDER = 10, FILE_IN_FOLDER = 100, USERS_LINK = 1000, OTHER = 10000 };

static void see(const char *name, int type) {
    if (!strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, "shm")) return;
    seen += !strcmp(name, "top") && type == DT_REG      ? TOP
            : !strcmp(name, "tree") && type == DT_DIR   ? FOLDER
            : !strcmp(name, "data") && type == DT_REG   ? FILE_IN_FOLDER
            : !strcmp(name, "latest") && type == DT_LNK ? USERS_LINK
                                                        : OTHER;
}

static int saw(int expected) {
    int found = seen;
    return seen = 0, found == expected;
}

static int see_entry(const struct dirent *entry) {
    see(entry->d_name, entry->d_type);
    if (!strcmp(entry->d_name, "data")) CHECK(fstat(data, &wanted) == 0 && entry->d_ino == wanted.st_ino);
    return entry->d_name[0] != '.';
}

static int see_nothing(const struct dirent *entry) { return 0; }

static int is_list(int count, struct dirent ***list, const char *first) {
    int is_right = count == 2 && strcmp((*list)[0]->d_name, first) == 0;
    while (count > 0) free((*list)[--count]);
    free(*list);
    return is_right;
}

static void listings(void) {
    static struct dirent buffer, *entry, **list;
    const char *folders[] = {"/dev/shm", "door/", TREE, "door/tree"};
    for (int at = 0; at < 4; at++) {
        const char *path = folders[at], *first = at < 2 ? "top" : "data";
        int expected = at < 2 ? TOP + FOLDER : FILE_IN_FOLDER + USERS_LINK;
        /* The next stream is likely to get this one's address, and must not be taken for it. */
        DIR *stream = opendir(".");
        while (readdir(stream)) {}
        CHECK(closedir(stream) == 0 && (stream = opendir(path)));
        EACH(readdir, "readdir", "readdir64") {
            for (rewinddir(stream), entry = &buffer; entry;)
                STEP((errno = 0, entry = call(stream)) ? (see_entry(entry), 1) : !errno);
            CHECK(saw(expected));
        }
        EACH(read_entry, "readdir_r", "readdir64_r") {
            for (rewinddir(stream), entry = &buffer; entry;)
                STEP(call(stream, &buffer, &entry) == 0 && (!entry || (see_entry(entry), 1)));
            CHECK(saw(expected));
        }
        CHECK(closedir(stream) == 0);
        EACH(scandir, "scandir", "scandir64")
            STEP(is_list(call(path, &list, see_entry, alphasort), &list, first) && saw(expected));
#ifdef __GLIBC__
        EACH(scandirat, "scandirat", "scandirat64")
            STEP(is_list(call(AT_FDCWD, path, &list, see_entry, alphasort), &list, first) && saw(expected));
#endif
        CHECK(scandir(path, &list, see_nothing, NULL) == 0 && list == NULL);
    }
}

static int visit_plainly(const char *path, const struct stat *file, int kind) {
    const char *last = strrchr(path, '/') + 1;
    see(last, kind == FTW_F ? DT_REG : kind == FTW_SL ? DT_LNK : kind == FTW_D || kind == FTW_DP ? DT_DIR : 0);
    CHECK(strcmp(last, "data") != 0 || is_data(file));
    return 0;
}

static int visit(const char *path, const struct stat *file, int kind, struct FTW *place) {
    return visit_plainly(path, file, kind);
}

#ifdef __GLIBC__
static int skip_tree(const char *path, const struct stat *file, int kind, struct FTW *place) {
    visit_plainly(path, file, kind);
    return strcmp(path + place->base, "tree") == 0 ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
}
#endif

static int stop(const char *path, const struct stat *file, int kind, struct FTW *place) { return 7; }

static void walks(void) {
    int all = TOP + FOLDER + FILE_IN_FOLDER + USERS_LINK, flags[] = {0, FTW_DEPTH, FTW_CHDIR, FTW_DEPTH | FTW_CHDIR};
    for (int at = 0; at < 4; at++) STEP(nftw("/dev/shm", visit, 4, FTW_PHYS | flags[at]) == 0 && saw(all));
    STEP(nftw64("door/tree", (void *)visit, 1, FTW_PHYS) == 0 && saw(all - TOP));
    STEP(nftw(DATA, visit, 4, FTW_PHYS) == 0 && saw(FILE_IN_FOLDER));
#ifdef __GLIBC__
    STEP(nftw("/dev/shm", skip_tree, 4, FTW_PHYS | FTW_ACTIONRETVAL) == 0 && saw(TOP + FOLDER));
#endif
    STEP(nftw("/dev/shm", stop, 4, FTW_PHYS) == 7);
#ifdef __GLIBC__
    /* glibc's follow the user's link, and so find a file in its place. */
    all += OTHER - USERS_LINK;
#endif
    STEP(ftw("/dev/shm", visit_plainly, 4) == 0 && saw(all));
    STEP(ftw64("/dev/shm", (void *)visit_plainly, 4) == 0 && saw(all));
}

static jmp_buf way_out;
static int jump_out(const char *path, const struct stat *file, int kind, struct FTW *place) { longjmp(way_out, 1); }

static int visit_and_walk(const char *path, const struct stat *file, int kind, struct FTW *place) {
    CHECK(nftw(DATA, stop, 4, FTW_PHYS) == 7);
    if (!setjmp(way_out)) nftw(DATA, jump_out, 4, FTW_PHYS);
    return visit_plainly(path, file, kind);
}

static void nested_walks(void) {
    CHECK(nftw(TREE, visit_and_walk, 4, FTW_PHYS) == 0 && saw(FOLDER + FILE_IN_FOLDER + USERS_LINK));
}

#define TIMEVALS(second) ((struct timeval[]){{second, 0}, {second, 0}})

static void attributes(void) {
    /* Before Linux 6.6, a tmpfs has no user attributes. */
    int has_attributes = fsetxattr(data, "user.a", "1", 1, 0) == 0 && fremovexattr(data, "user.a") == 0;
    EACH_PATH {
        STEP(chmod(path, 0600) == 0 && utime(path, &(struct utimbuf){1, 1}) == 0 && data_has(0600, 1));
        STEP(fchmodat(AT_FDCWD, path, 0640, 0) == 0 && utimes(path, TIMEVALS(2)) == 0 && data_has(0640, 2));
        STEP(lchmod(path, 0604) == 0 && lutimes(path, TIMEVALS(3)) == 0 && data_has(0604, 3));
        STEP(fchmodat(AT_FDCWD, path, 0664, NOFOLLOW) == 0 && futimesat(tree, "data", TIMEVALS(4)) == 0 && data_has(0664, 4));
        STEP(utimensat(AT_FDCWD, path, (struct timespec[]){{5, 0}, {5, 0}}, NOFOLLOW) == 0 && data_has(0664, 5));
        /* Any change of owner, even to the same one, takes the setuid bit away. */
        STEP(fchmod(data, 04644) == 0 && chown(path, getuid(), -1) == 0 && data_has(0644, 5));
        STEP(fchmod(data, 04644) == 0 && lchown(path, getuid(), -1) == 0 && data_has(0644, 5));
        STEP(fchmod(data, 04644) == 0 && fchownat(AT_FDCWD, path, getuid(), -1, NOFOLLOW) == 0 && data_has(0644, 5));
        STEP(truncate(path, 9) == 0 && lseek(data, 0, SEEK_END) == 9 && truncate64(path, 5) == 0);
        STEP(access(path, R_OK | W_OK) == 0 && eaccess(path, R_OK) == 0 && euidaccess(path, W_OK) == 0);
        FAILS(access(path, X_OK), EACCES);
        FAILS(faccessat(tree, "data", X_OK, NOFOLLOW), EACCES);
        if (!has_attributes) continue;
        STEP(lsetxattr(path, "user.a", "1", 1, 0) == 0 && is_read_as(getxattr(path, "user.a", text, 9), "1"));
        STEP(setxattr(path, "user.a", "22", 2, 0) == 0 && is_read_as(lgetxattr(DATA, "user.a", text, 9), "22"));
        STEP(llistxattr(DATA, text, 99) == flistxattr(data, NULL, 0) && listxattr(path, text, 99) >= 7);
        STEP(lremovexattr(path, "user.a") == 0);
        FAILS(removexattr(path, "user.a"), ENODATA);
    }
    /* The user's own link is still the one that these act on. */
    CHECK(futimes(data, TIMEVALS(6)) == 0 && lutimes(TREE "/latest", TIMEVALS(7)) == 0 && data_has(0644, 6));
    CHECK(lstat(TREE "/latest", &about) == 0 && about.st_mtime == 7);
}

static void streams(void) {
    FILE *stream;
    STEP((stream = fopen(TREE "/new", "wx")) && fputs("one", stream) >= 0);
    STEP(freopen(TREE "/newer", "w", stream) == stream && fputs("two", stream) >= 0);
    STEP(freopen64(TREE "/new", "r", stream) == stream && is_read_as(fread(text, 1, 9, stream), "one"));
    STEP(fclose(stream) == 0 && (stream = fopen64(TREE "/newer", "a")) && fputs("!", stream) >= 0);
    STEP(ftell(stream) == 4 && fclose(stream) == 0);
    CHECK((syscall(SYS_readlinkat, tree, "newer", text, sizeof text) > 0) == is_spilled);
    CHECK(unlink(TREE "/new") == 0 && unlink(TREE "/newer") == 0);

    int nameless = open(TREE, O_TMPFILE | O_WRONLY, 0600);
    CHECK(write(nameless, "late", 4) == 4 && sprintf(text, "/proc/self/fd/%d", nameless) > 0);
    STEP(linkat(AT_FDCWD, text, tree, "late", AT_SYMLINK_FOLLOW) == 0 && fstat(nameless, &about) == 0 && about.st_nlink == 1);
    CHECK(close(nameless) == 0 && lstat(TREE "/late", &about) == 0 && about.st_size == 4 && unlink(TREE "/late") == 0);
}

static const struct {
    const char *name;
    void (*run)(void);
} SCENARIOS[] = {
    {"stats", stats},       {"hard_links", hard_links}, {"read_links", read_links},     {"real_paths", real_paths},
    {"listings", listings}, {"walks", walks},           {"nested_walks", nested_walks}, {"attributes", attributes},
    {"streams", streams},
};

static void *run(void *chosen) {
    for (size_t at = 0; at < COUNT(SCENARIOS); at++) {
        if (chosen && strcmp(chosen, SCENARIOS[at].name) != 0) continue;
        make_tree();
        SCENARIOS[at].run();
        remove_tree();
        CHECK(write(1, "OK\n", 3) == 3);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    is_spilled = strcmp(argv[1], "spilled") == 0;
    umask(022);
    /* musl allows 2 KiB, on which its own functions do not run. */
    long least = sysconf(_SC_THREAD_STACK_MIN);
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, least < 16384 ? 16384 : least) == 0);
    CHECK(pthread_create(&thread, &small, run, argv[2]) == 0 && pthread_join(thread, NULL) == 0);
    return 0;
}
