/* Stand-ins for built-ins, with results that tell them from the originals. */
#include <stdio.h>

#include "../../examples/extension/daphne_extension.h"

daphne_function loudSum, negated, weighted, firstCell;

/* The sum, plus 1000. */
int loudSum(const daphne_array *in, const daphne_array *out, char *error, size_t error_size) {
    double total = 1000;
    for (int64_t at = 0; at < in[0].rows * in[0].columns; at++) total += ((const double *)in[0].data)[at];
    if (total < 0) return snprintf(error, error_size, "the total is below zero"), 7;
    printf("called\n");
    *(double *)out[0].data = total;
    return 0;
}

/* For `solve`: minus the right-hand side. */
int negated(const daphne_array *in, const daphne_array *out, char *error, size_t error_size) {
    for (int64_t at = 0; at < out[0].rows * out[0].columns; at++) ((double *)out[0].data)[at] = -((const double *)in[1].data)[at];
    return 0;
}

/* For `*` of a matrix and a scalar: each cell times the scalar, plus its place. */
int weighted(const daphne_array *in, const daphne_array *out, char *error, size_t error_size) {
    if (in[1].type != DAPHNE_SI64 || out[0].type != DAPHNE_SI64) return 1;
    for (int64_t at = 0; at < in[0].rows * in[0].columns; at++)
        ((int64_t *)out[0].data)[at] = ((const int64_t *)in[0].data)[at] * *(const int64_t *)in[1].data + at;
    return 0;
}

int firstCell(const daphne_array *in, const daphne_array *out, char *error, size_t error_size) {
    *(double *)out[0].data = *(const double *)in[0].data;
    return 0;
}
