/* A file format: binary PGM images with a byte for each pixel. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "daphne_extension.h"

daphne_format_inspect pgm_inspect;
daphne_format_read pgm_read;
daphne_format_write pgm_write;

/* The next number of the header, after spaces and comments, or -1. */
static int64_t next_number(const unsigned char *bytes, size_t size, size_t *at) {
    for (int is_comment = 0; *at < size && (is_comment || bytes[*at] == '#' || isspace(bytes[*at])); ++*at) {
        is_comment = bytes[*at] == '#' || (is_comment && bytes[*at] != '\n');
    }
    int64_t number = -1;
    for (; *at < size && isdigit(bytes[*at]) && number < 1 << 26; ++*at) {
        number = (number < 0 ? 0 : 10 * number) + bytes[*at] - '0';
    }
    return number;
}

int pgm_inspect(const unsigned char *bytes, size_t size, daphne_array *matrix, char *error, size_t error_size) {
    size_t at = 2;
    int64_t columns = next_number(bytes, size, &at), rows = next_number(bytes, size, &at);
    int64_t white = next_number(bytes, size, &at);
    if (white < 1 || white > 255 || memcmp(bytes, "P5", 2) != 0 || size != at + 1 + (size_t)(rows * columns)) {
        snprintf(error, error_size, "this is no whole PGM image with a byte for each pixel");
        return 1;
    }
    *matrix = (daphne_array){NULL, rows, columns, DAPHNE_UI8};
    return 0;
}

int pgm_read(const unsigned char *bytes, size_t size, const daphne_array *matrix, char *error, size_t error_size) {
    size_t pixels = matrix->rows * matrix->columns;
    memcpy(matrix->data, bytes + size - pixels, pixels);
    return 0;
}

int pgm_write(const daphne_array *matrix, daphne_append *append, void *file, char *error, size_t error_size) {
    if (matrix->type != DAPHNE_UI8) {
        snprintf(error, error_size, "pixels must be ui8");
        return 1;
    }
    char header[64];
    int length = snprintf(header, sizeof header, "P5\n%lld %lld\n255\n", (long long)matrix->columns, (long long)matrix->rows);
    return append(file, header, length) || append(file, matrix->data, matrix->rows * matrix->columns);
}
