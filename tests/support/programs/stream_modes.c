/* usage: stream_modes PATH. Prints what fopen and freopen do in each mode, to a missing and to an existing file. */
#include "check.h"
#include <fcntl.h>
#include <sys/stat.h>
#include <wchar.h>

static void describe(FILE *stream) {
    if (!stream) {
        printf("%m");
        return;
    }
    int fd = fileno(stream), flags = fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK);
    printf("descriptor %d, flags %o and %d, at %ld", fd, flags, fcntl(fd, F_GETFD), ftell(stream));
    if (fwide(stream, 0) > 0) {
        printf(", wide %d", fputws(L"wide", stream));
    } else {
        printf(", read %d", fgetc(stream));
        printf(", seek %d", fseek(stream, 1, SEEK_SET));
        printf(", wrote %d", fputs("new", stream));
    }
    printf(", closed %d", fclose(stream));
}

int main(int argc, char **argv) {
    const char *modes[] = {"r", "r+", "w", "w+", "a", "a+", "rb", "rm", "wb+", "wx", "w+xe", "ax", "re", "rx", "wc", "z", "",
                           "w,ccs=UTF-16LE", NULL};
    for (const char **mode = modes; *mode; mode++)
        for (int way = 0; way < 4; way++) {
            int exists = way & 1, reopens = way & 2, fd;
            char bytes[32];
            struct stat about;
            if (exists) CHECK((fd = creat(argv[1], 0600)) >= 0 && write(fd, "before", 6) == 6 && close(fd) == 0);
            printf("%s '%s' %s: ", reopens ? "freopen" : "fopen", *mode, exists ? "existing" : "missing");
            describe(reopens ? freopen(argv[1], *mode, fopen("/dev/null", "r")) : fopen(argv[1], *mode));
            if ((fd = open(argv[1], O_RDONLY)) >= 0) {
                CHECK(fstat(fd, &about) == 0 && read(fd, bytes, sizeof bytes) == about.st_size);
                printf(", mode %o, holds ", about.st_mode);
                for (int at = 0; at < about.st_size; at++) printf("%02x", bytes[at]);
                CHECK(close(fd) == 0 && unlink(argv[1]) == 0);
            }
            printf("\n");
        }
    return 0;
}
