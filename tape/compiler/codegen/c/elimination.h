/* Gaussian elimination with partial pivoting, for matrices so small that calling LAPACK would take
   longer. `a` is n by n and becomes its upper factor; `b` is n by k, and gets the same row steps.
   Returns the sign of the permutation, or 0 if `a` is singular. */
static f8 eliminate(i8 n, i8 k, f8 *restrict a, f8 *restrict b) {
    f8 sign = 1;
    for (i8 j = 0; j < n; j++) {
        i8 best = j;
        for (i8 i = j + 1; i < n; i++)
            if (fabs(a[i * n + j]) > fabs(a[best * n + j])) best = i;
        if (a[best * n + j] == 0) return 0;
        if (best != j) {
            f8 held;
            for (i8 c = j; c < n; c++)
                held = a[j * n + c], a[j * n + c] = a[best * n + c], a[best * n + c] = held;
            for (i8 c = 0; c < k; c++)
                held = b[j * k + c], b[j * k + c] = b[best * k + c], b[best * k + c] = held;
            sign = -sign;
        }
        for (i8 i = j + 1; i < n; i++) {
            const f8 factor = a[i * n + j] / a[j * n + j];
            for (i8 c = j + 1; c < n; c++) a[i * n + c] -= factor * a[j * n + c];
            for (i8 c = 0; c < k; c++) b[i * k + c] -= factor * b[j * k + c];
        }
    }
    return sign;
}

static void substitute(i8 n, i8 k, const f8 *restrict upper, f8 *restrict b) {
    for (i8 i = n - 1; i >= 0; i--) {
        for (i8 j = i + 1; j < n; j++)
            for (i8 c = 0; c < k; c++) b[i * k + c] -= upper[i * n + j] * b[j * k + c];
        for (i8 c = 0; c < k; c++) b[i * k + c] /= upper[i * n + i];
    }
}
