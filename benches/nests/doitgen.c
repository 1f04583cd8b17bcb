/* Multiplies each line of A by the matrix M, in place. */
void doitgen(int m, int n, int p, double A[m][n][p], const double M[p][p]) {
#pragma mdh (++, ++, ++, +)
    for (int r = 0; r < m; r++)
        for (int q = 0; q < n; q++) {
            double line[p];
            for (int j = 0; j < p; j++) {
                line[j] = 0;
                for (int k = 0; k < p; k++) line[j] += A[r][q][k] * M[k][j];
            }
            for (int j = 0; j < p; j++) A[r][q][j] = line[j];
        }
}
