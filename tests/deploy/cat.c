/* Prints one file. */
#include "check.h"

int main(int count, char **words) {
    FILE *file = count == 2 ? fopen(words[1], "r") : NULL;
    CHECK(file != NULL);
    for (int byte; (byte = getc(file)) != EOF;) putchar(byte);
}
