/* A compensated sum, which keeps the small terms that a plain one rounds away. */
#include <math.h>
#include <stdio.h>

#include "daphne_extension.h"

daphne_function kahanSum;

int kahanSum(const daphne_array *inputs, const daphne_array *outputs, char *error, size_t error_size) {
    const double *cells = inputs[0].data;
    double total = 0, lost = 0;
    for (int64_t at = 0; at < inputs[0].rows * inputs[0].columns; at++) {
        if (!isfinite(cells[at])) {
            snprintf(error, error_size, "row %lld is not finite", (long long)(at / inputs[0].columns));
            return 1;
        }
        double next = total + cells[at];
        lost += fabs(total) >= fabs(cells[at]) ? (total - next) + cells[at] : (cells[at] - next) + total;
        total = next;
    }
    *(double *)outputs[0].data = total + lost;
    return 0;
}
