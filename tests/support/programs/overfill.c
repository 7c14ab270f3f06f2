/* usage: overfill CALL FILE. Fills FILE with 70 MiB by that call, and checks its size. */
#include "check.h"
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define SIZE (70 * MIB)
#define BY(name) !strcmp(argv[1], name)

static char block[1 << 16];

int main(int argc, char **argv) {
    CHECK(argc == 3);
    int fd = open(argv[2], O_CREAT | O_WRONLY, 0644), ends[2];
    /* copy_file_range stays within one file system, so the source is made beside the file, and in the same way. */
    char path[256];
    snprintf(path, sizeof path, "%s-source", argv[2]);
    int source = open(path, O_CREAT | O_RDWR, 0644);
    CHECK(fd >= 0 && source >= 0 && write(source, block, sizeof block) == sizeof block && pipe(ends) == 0);
    CHECK(unlink(path) == 0);

    if (BY("fallocate")) CHECK(fallocate(fd, 0, 0, SIZE) == 0);
    if (BY("fwrite")) {
        FILE *stream = fdopen(fd, "w");
        size_t blocks = 0;
        while (blocks < SIZE / sizeof block && fwrite(block, sizeof block, 1, stream)) blocks++;
        CHECK(fclose(stream) == 0 && blocks == SIZE / sizeof block);
    }
    for (off_t done = 0; done < SIZE && !BY("fallocate") && !BY("fwrite"); done += sizeof block) {
        off_t start = 0;
        if (BY("splice")) CHECK(write(ends[1], block, sizeof block) == sizeof block);
        ssize_t written = BY("write")      ? write(fd, block, sizeof block)
                          : BY("pwrite")   ? pwrite(fd, block, sizeof block, done)
                          : BY("writev")   ? writev(fd, &(struct iovec){block, sizeof block}, 1)
                          : BY("sendfile") ? sendfile(fd, source, &start, sizeof block)
                          : BY("splice")   ? splice(ends[0], NULL, fd, NULL, sizeof block, 0)
                                           : copy_file_range(source, &start, fd, NULL, sizeof block, 0);
        CHECK(written == sizeof block);
    }
    struct stat file;
    CHECK(stat(argv[2], &file) == 0 && file.st_size == SIZE && file.st_blocks * 512 >= SIZE);
}
