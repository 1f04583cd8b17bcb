/* y = transpose(A) (A x) */
void atax(int m, int n, const double A[m][n], const double x[n], double y[n]) {
    for (int j = 0; j < n; j++) y[j] = 0;
#pragma mdh (+, ++)
    for (int i = 0; i < m; i++) {
        double along = 0;
        for (int j = 0; j < n; j++) along += A[i][j] * x[j];
        for (int j = 0; j < n; j++) y[j] += A[i][j] * along;
    }
}
