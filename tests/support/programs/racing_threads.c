/* usage: racing_threads write|append|size ROUNDS
 *
 * In each round the main thread gives a file a size that does not fit, while another thread uses the same descriptor:
 * it writes numbered records, or it sizes the file too and writes to a page of its own.
 * Prints how many rounds moved. */
#include "spill.h"
#include <pthread.h>

enum { SIZE = 100 * MIB };
static const char PATH[] = "/dev/shm/journal";
static int fd, records;

static void *write_records(void *unused) {
    for (long record = 2; record <= records; record++) CHECK(write(fd, &record, sizeof record) == sizeof record);
    return unused;
}

static void *size_and_write(void *unused) {
    CHECK(ftruncate(fd, SIZE) == 0 && pwrite(fd, &(long){2}, sizeof(long), 8192) == sizeof(long));
    return unused;
}

/* Appended records lie on both sides of the hole that the new size has made. */
static void check_records(void) {
    int reader = open(PATH, O_RDONLY);
    long expected = 1, page[512];
    for (off_t at = 0; (at = lseek(reader, at, SEEK_DATA)) >= 0; at += sizeof page) {
        ssize_t len = pread(reader, page, sizeof page, at);
        for (int i = 0; i < len / 8; i++) CHECK(page[i] == 0 || page[i] == expected++);
    }
    CHECK(expected == records + 1 && close(reader) == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    int moved = 0, sizes = !strcmp(argv[1], "size"), append = strcmp(argv[1], "append") ? 0 : O_APPEND;
    for (int round = 0; round < atoi(argv[2]); round++) {
        pthread_t thread;
        records = sizes ? 2 : 2 << round % 14;
        CHECK((fd = open(PATH, O_CREAT | O_EXCL | O_RDWR | append, 0600)) >= 0 && write(fd, &(long){1}, 8) == 8);
        CHECK(pthread_create(&thread, NULL, sizes ? size_and_write : write_records, NULL) == 0);
        if (round % 3) usleep(random() % 200);
        CHECK(ftruncate(fd, SIZE) == 0 && pthread_join(thread, NULL) == 0);
        check_records();
        moved += has_spilled(PATH);
        CHECK(close(fd) == 0 && unlink(PATH) == 0);
    }
    return printf("%d\n", moved) < 0;
}
