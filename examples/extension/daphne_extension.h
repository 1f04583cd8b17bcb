/* The interface of the functions, data types and file formats that `--kernel-ext` registers. */
#ifndef DAPHNE_EXTENSION_H
#define DAPHNE_EXTENSION_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DAPHNE_INTERFACE_VERSION 1

/* Every library that includes this header exports it, and daphne refuses one of another version. */
__attribute__((weak, visibility("default"))) int daphne_interface_version(void) {
    return DAPHNE_INTERFACE_VERSION;
}

enum daphne_type {
    DAPHNE_F32,
    DAPHNE_F64,
    DAPHNE_SI8,
    DAPHNE_SI32,
    DAPHNE_SI64,
    DAPHNE_UI8, /* Also booleans. */
    DAPHNE_UI32,
    DAPHNE_UI64,
    DAPHNE_SI16,
    DAPHNE_UI16,
    DAPHNE_F16,
    DAPHNE_BF16
};

/* Dense, row by row, with no gaps. A scalar has one row and one column. */
typedef struct {
    void *data;
    int64_t rows;
    int64_t columns;
    int32_t type; /* A daphne_type. */
} daphne_array;

/*
 * `inputs` has an array for each type in the catalogue's `argTypes`, and `outputs` one for each in `resTypes`.
 * The inputs must not be written. The outputs have the shapes that the built-in gives, and start as zeros.
 * No pointer is valid after the call. For an input of a data type, such as `rle<f64>`, `data` is the instance.
 *
 * Returns 0, or any other status to end the script, with a message of up to `error_size` bytes in `error`.
 * In C++, declare the function `extern "C"` and let no exception leave it.
 */
typedef int daphne_function(const daphne_array *inputs, const daphne_array *outputs, char *error, size_t error_size);

/*
 * A data type NAME has four functions. An instance never changes. Several threads may read it at once, and any may destroy it.
 * Errors are reported as above.
 */

/* NAME_create makes an instance of a matrix. It must copy what it keeps. */
typedef int daphne_type_create(const daphne_array *matrix, void **instance, char *error, size_t error_size);
/* NAME_destroy frees it. */
typedef void daphne_type_destroy(void *instance);
/* NAME_describe sets the rows, the columns and the type of `matrix`, and returns the bytes that the instance takes. */
typedef size_t daphne_type_describe(const void *instance, daphne_array *matrix);
/* NAME_decode fills `block`, which starts as zeros, with the rows from `first_row` on. */
typedef int daphne_type_decode(const void *instance, int64_t first_row, const daphne_array *block, char *error,
                               size_t error_size);

/* A file format NAME has three functions, or only the first two. They see a whole file as bytes. */

/* NAME_inspect sets the rows, the columns and the type of `matrix`. */
typedef int daphne_format_inspect(const unsigned char *bytes, size_t size, daphne_array *matrix, char *error,
                                  size_t error_size);
/* NAME_read fills a matrix of that shape and type, which starts as zeros. */
typedef int daphne_format_read(const unsigned char *bytes, size_t size, const daphne_array *matrix, char *error,
                               size_t error_size);
/* Adds bytes to a file. If it fails, so does the write, whatever NAME_write returns. */
typedef int daphne_append(void *file, const void *bytes, size_t size);
/* NAME_write hands the file's bytes to `append`. */
typedef int daphne_format_write(const daphne_array *matrix, daphne_append *append, void *file, char *error,
                                size_t error_size);

#ifdef __cplusplus
}
#endif

#endif
