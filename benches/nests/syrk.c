/* Adds A transpose(A) to the lower triangle of C. */
void syrk(int n, int depth, double C[n][n], const double A[n][depth]) {
#pragma mdh (++, ++, +)
    for (int i = 0; i < n; i++)
        for (int j = 0; j <= i; j++)
            for (int k = 0; k < depth; k++) C[i][j] += A[i][k] * A[j][k];
}
