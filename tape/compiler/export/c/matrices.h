/* Factors and solutions for stacks of `count` matrices, which are dense and lie by rows. Each
   routine works in place, and returns 0, or 1 if a matrix is singular or not positive definite. */

INLINE f8 dot(i8 n, const f8 *x, const f8 *y) {
    f8 total = 0;
    SIMD(reduction(+: total))
    for (i8 i = 0; i < n; i++) total += x[i] * y[i];
    return total;
}

INLINE int cholesky(i8 count, i8 n, f8 *a) {
    for (; count--; a += n * n)
        for (i8 i = 0; i < n; i++) {
            f8 *row = a + i * n;
            for (i8 j = 0; j < i; j++) row[j] = (row[j] - dot(j, row, a + j * n)) / a[j * n + j];
            const f8 rest = row[i] - dot(i, row, row);
            if (rest <= 0) return 1;
            row[i] = sqrt(rest);
            for (i8 j = i + 1; j < n; j++) row[j] = 0;
        }
    return 0;
}

/* b is n by k, and becomes the solution. Only one triangle of a is read. */
INLINE int solve_triangular(i8 count, i8 n, i8 k, int lower, const f8 *a, f8 *b) {
    for (; count--; a += n * n, b += n * k)
        for (i8 turn = 0; turn < n; turn++) {
            const i8 i = lower ? turn : n - 1 - turn, first = lower ? 0 : i + 1;
            if (a[i * n + i] == 0) return 1;
            for (i8 j = first; j < first + turn; j++) {
                const f8 factor = a[i * n + j];
                SIMD()
                for (i8 c = 0; c < k; c++) b[i * k + c] -= factor * b[j * k + c];
            }
            for (i8 c = 0; c < k; c++) b[i * k + c] /= a[i * n + i];
        }
    return 0;
}

INLINE int solve(i8 count, i8 n, i8 k, f8 *a, f8 *b) {
    for (; count--; a += n * n, b += n * k) {
        if (eliminate(n, k, a, b) == 0) return 1;
        substitute(n, k, a, b);
    }
    return 0;
}

/* The sign of the determinant, and the logarithm of its size. */
INLINE int slogdet(i8 count, i8 n, f8 *a, f8 *sign, f8 *size) {
    for (; count--; a += n * n, sign++, size++) {
        *sign = eliminate(n, 0, a, NULL), *size = *sign == 0 ? -INFINITY : 0;
        for (i8 i = 0; i < n && *sign != 0; i++) {
            *sign *= a[i * n + i] < 0 ? -1 : 1;
            *size += log(fabs(a[i * n + i]));
        }
    }
    return 0;
}

/* The gradient of the determinant, which is det(a) inv(a).T. For a singular matrix each minor is
   worked out by itself. `scratch` has room for two matrices. */
INLINE int cofactors(i8 count, i8 n, const f8 *a, f8 *out, f8 *scratch) {
    f8 *factors = scratch, *inverse = scratch + n * n;
    for (; count--; a += n * n, out += n * n) {
        for (i8 at = 0; at < n * n; at++) factors[at] = a[at], inverse[at] = at % (n + 1) == 0;
        f8 determinant = eliminate(n, n, factors, inverse);
        const int is_regular = determinant != 0;
        for (i8 i = 0; i < n; i++) determinant *= factors[i * n + i];
        if (is_regular) substitute(n, n, factors, inverse);
        for (i8 i = 0; i < n; i++)
            for (i8 j = 0; j < n; j++) {
                if (is_regular && isnormal(determinant)) {
                    out[i * n + j] = determinant * inverse[j * n + i];
                    continue;
                }
                for (i8 at = 0; at < n * n; at++) factors[at] = at / n == i ? at % n == j : a[at];
                out[i * n + j] = eliminate(n, 0, factors, NULL);
                for (i8 d = 0; d < n; d++) out[i * n + j] *= factors[d * n + d];
            }
    }
    return 0;
}
