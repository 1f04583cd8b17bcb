/* A data type that stores each run of equal cells once, and a sum that never decodes them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daphne_extension.h"

typedef struct {
    int64_t rows, columns, count;
    struct {
        double value;
        int64_t end; /* The cell after its last, counted row by row. */
    } runs[];
} Runs;

daphne_type_create rle_create;
daphne_type_destroy rle_destroy;
daphne_type_describe rle_describe;
daphne_type_decode rle_decode;
daphne_function rleSum;

/* By their bits, so that NaN and -0 are kept. */
static int ends_run(const double *cells, int64_t at, int64_t total) {
    return at + 1 == total || memcmp(&cells[at], &cells[at + 1], sizeof *cells) != 0;
}

int rle_create(const daphne_array *matrix, void **instance, char *error, size_t error_size) {
    if (matrix->type != DAPHNE_F64) {
        snprintf(error, error_size, "it stores only f64");
        return 1;
    }
    const double *cells = matrix->data;
    int64_t total = matrix->rows * matrix->columns, count = 0;
    for (int64_t at = 0; at < total; at++) count += ends_run(cells, at, total);
    Runs *own = malloc(sizeof *own + count * sizeof own->runs[0]);
    if (!own) {
        snprintf(error, error_size, "there is too little memory");
        return 2;
    }
    *own = (Runs){matrix->rows, matrix->columns, 0};
    for (int64_t at = 0; at < total; at++) {
        if (ends_run(cells, at, total)) {
            own->runs[own->count].value = cells[at];
            own->runs[own->count++].end = at + 1;
        }
    }
    *instance = own;
    return 0;
}

void rle_destroy(void *instance) {
    free(instance);
}

size_t rle_describe(const void *instance, daphne_array *matrix) {
    const Runs *own = instance;
    *matrix = (daphne_array){NULL, own->rows, own->columns, DAPHNE_F64};
    return sizeof *own + own->count * sizeof own->runs[0];
}

int rle_decode(const void *instance, int64_t first_row, const daphne_array *block, char *error, size_t error_size) {
    const Runs *own = instance;
    int64_t first = first_row * own->columns, run = 0;
    for (int64_t past = own->count; run < past;) {
        int64_t middle = run + (past - run) / 2;
        if (own->runs[middle].end <= first) run = middle + 1;
        else past = middle;
    }
    double *cells = block->data;
    for (int64_t at = 0; at < block->rows * block->columns; at++) {
        run += first + at == own->runs[run].end;
        cells[at] = own->runs[run].value;
    }
    return 0;
}

int rleSum(const daphne_array *inputs, const daphne_array *outputs, char *error, size_t error_size) {
    const Runs *own = inputs[0].data;
    double *total = outputs[0].data;
    for (int64_t run = 0, start = 0; run < own->count; start = own->runs[run++].end) {
        *total += own->runs[run].value * (double)(own->runs[run].end - start);
    }
    return 0;
}
