/* usage: create_every_way PREFIX [FOLDER]
 *
 * Makes a file by each call that can, each in a new process, and writes the call's name into it. The path is PREFIX
 * and that name. With FOLDER, it is relative to a descriptor of that, and only the calls that take one are made. */
#include "check.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define NEW (O_CREAT | O_WRONLY)

static char path[PATH_MAX], folder[PATH_MAX];
static int at = AT_FDCWD;

static int open_how(const char *path, int flags, int resolve) {
    /* glibc has it from 2.43 on, and the library always. */
    int (*call)(int, const char *, void *, size_t) = dlsym(RTLD_DEFAULT, "openat2");
    struct open_how how = {.flags = flags, .mode = 0666, .resolve = resolve};
    return call ? call(at, path, &how, sizeof how) : syscall(SYS_openat2, at, path, &how, sizeof how);
}

static int named(int nameless) {
    char through_proc[32];
    sprintf(through_proc, "/proc/self/fd/%d", nameless);
    return linkat(AT_FDCWD, through_proc, at, path, AT_SYMLINK_FOLLOW) == 0 ? nameless : -1;
}

static int temporary(void) {
    char template[PATH_MAX];
    int fd = mkstemp(strcat(strcpy(template, path), "XXXXXX"));
    return rename(template, path) == 0 ? fd : -1;
}

static int of_stream(FILE *stream) { return stream ? fileno(stream) : -1; }

#define WAY(name, call)                                                                 \
    do {                                                                                \
        int status;                                                                     \
        if (fork() == 0) {                                                              \
            sprintf(path, "%s%s", argv[1], name);                                       \
            CHECK(write(call, name, strlen(name)) == strlen(name));                     \
            _exit(0);                                                                   \
        }                                                                               \
        CHECK(wait(&status) > 0 && status == 0 && write(1, name "\n", sizeof name) > 0); \
    } while (0)

int main(int argc, char **argv) {
    const char *slash = strrchr(argv[1], '/');
    sprintf(folder, "%.*s.", slash ? (int)(slash - argv[1] + 1) : 0, argv[1]);
    /* Behind the library's back, as an inherited descriptor is. */
    if (argc > 2) CHECK((at = syscall(SYS_openat, AT_FDCWD, argv[2], O_PATH)) >= 0);

    WAY("openat", openat(at, path, NEW | O_EXCL, 0666));
    WAY("tmpfile", named(openat(at, folder, O_TMPFILE | O_WRONLY, 0666)));
    WAY("openat2", open_how(path, NEW, 0));
    WAY("openat2-no-magic", open_how(path, NEW, RESOLVE_NO_MAGICLINKS));
    WAY("openat2-tmpfile", named(open_how(folder, O_TMPFILE | O_RDWR, RESOLVE_NO_MAGICLINKS)));
    if (argc > 2) {
        WAY("openat2-beneath", open_how(path, NEW, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV));
        WAY("openat2-in-root", open_how(strcat(strcpy(folder, "/"), path), NEW, RESOLVE_IN_ROOT));
        return 0;
    }
    WAY("open", open(path, NEW | O_APPEND, 0666));
    WAY("creat", creat(path, 0666));
    WAY("mkstemp", temporary());
    WAY("fopen", of_stream(fopen(path, "w")));
    WAY("freopen", of_stream(freopen(path, "a+", stdin)));
    return 0;
}
