// Calls a product at every size of its open range, with two sets of constants in turns.
#include <stdio.h>

#include "libmatmul.h"

enum { MOST = 100, J = 70, K = 33 };

static float a[MOST][K], b[K][J], c[MOST + 1][J];

static float weight(int set, int k, int j) { return (k * (3 + set) + j) % 5 - 2; }

int main(void) {
    void *constants[2];
    for (int set = 0; set < 2; set++) {
        for (int cell = 0; cell < K * J; cell++) b[cell / J][cell % J] = weight(set, cell / J, cell % J);
        constants[set] = MatMul_prepare(*b);
    }
    for (int cell = 0; cell < MOST * K; cell++) a[cell / K][cell % K] = cell % 7 - 3;
    int wrong = 0;
    for (int call = 0; call < 4 * MOST; call++) {
        int set = call % 2, rows = call / 4 * 37 % MOST + 1;
        c[rows][0] = 0.5;
        wrong += MatMul(constants[set], *a, *c, rows) != 0 || c[rows][0] != 0.5;
        for (int cell = 0; cell < rows * J; cell++) {
            float sum = 0;
            for (int k = 0; k < K; k++) sum += a[cell / J][k] * weight(set, k, cell % J);
            wrong += c[cell / J][cell % J] != sum;
        }
    }
    printf("%d wrong, refused with %d %d %d\n", wrong, MatMul(constants[0], *a, *c, 0), MatMul(constants[0], *a, *c, MOST + 1),
           MatMul(NULL, *a, *c, 1));
    MatMul_release(constants[0]);
    MatMul_release(constants[1]);
}
