/* The interface of a C function that `--kernel-ext` registers for a built-in. */
#ifndef DAPHNE_EXTENSION_H
#define DAPHNE_EXTENSION_H

#include <stddef.h>
#include <stdint.h>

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
 * No pointer is valid after the call.
 *
 * Returns 0, or any other status to end the script, with a message of up to `error_size` bytes in `error`.
 * In C++, declare the function `extern "C"` and let no exception leave it.
 */
typedef int daphne_function(const daphne_array *inputs, const daphne_array *outputs, char *error, size_t error_size);

#endif
