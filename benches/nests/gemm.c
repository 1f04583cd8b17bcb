/* C = alpha A B + beta C */
void gemm(int m, int n, int depth, double alpha, double beta, double C[m][n], const double A[m][depth],
          const double B[depth][n]) {
#pragma mdh (++, +, ++)
    for (int i = 0; i < m; i++) {
        for (int j = 0; j < n; j++) C[i][j] *= beta;
        for (int k = 0; k < depth; k++)
            for (int j = 0; j < n; j++) C[i][j] += alpha * A[i][k] * B[k][j];
    }
}
