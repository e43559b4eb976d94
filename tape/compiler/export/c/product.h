/* c = a @ b, for stacks of (m, k) and (k, n) matrices. Each of a and b is dense, by rows or else
   turned, and has `apart` elements from one matrix to the next. This is read once for each type T. */

#if defined(TAPE_BLAS) && !defined(cblas_dgemm)
#include <cblas.h>
#endif

#define gemm_f4 cblas_sgemm
#define gemm_f8 cblas_dgemm
#define WIDTH ((i8)(64 / sizeof(T)))
#define DEPTH 128

/* Adds to four rows of c at most, and to a panel's columns. The sums can stay in registers. */
INLINE void NAME(tile)(i8 rows, i8 columns, i8 depth, const T *a, i8 a_row, i8 a_step,
                       const T *restrict panel, T *restrict c, i8 c_row) {
    T sums[4][WIDTH] = {{0}};
    const T *a1 = a + (rows > 1) * a_row, *a2 = a + 2 * (rows > 2) * a_row;
    const T *a3 = a + 3 * (rows > 3) * a_row;
    for (i8 p = 0; p < depth; p++, panel += WIDTH) {
        const T x0 = a[p * a_step], x1 = a1[p * a_step], x2 = a2[p * a_step], x3 = a3[p * a_step];
        SIMD()
        for (i8 j = 0; j < WIDTH; j++) {
            sums[0][j] += x0 * panel[j], sums[1][j] += x1 * panel[j];
            sums[2][j] += x2 * panel[j], sums[3][j] += x3 * panel[j];
        }
    }
    for (i8 i = 0; i < rows && i < 4; i++)
        for (i8 j = 0; j < columns; j++) c[i * c_row + j] += sums[i][j];
}

INLINE int NAME(product)(i8 count, i8 m, i8 k, i8 n, const T *a, int a_turned, i8 a_apart,
                         const T *b, int b_turned, i8 b_apart, T *c) {
    for (; count--; a += a_apart, b += b_apart, c += m * n) {
#ifdef TAPE_BLAS
        NAME(gemm)(CblasRowMajor, a_turned ? CblasTrans : CblasNoTrans,
                   b_turned ? CblasTrans : CblasNoTrans, m, n, k, 1, a, a_turned ? m : k, b,
                   b_turned ? k : n, 0, c, n);
#else
        const i8 a_row = a_turned ? 1 : k, a_step = a_turned ? m : 1;
        const i8 b_step = b_turned ? 1 : n, b_column = b_turned ? k : 1;
        memset(c, 0, m * n * sizeof(T));
        for (i8 first = 0; first < k; first += DEPTH)
            for (i8 left = 0; left < n; left += WIDTH) {
                const i8 depth = k - first < DEPTH ? k - first : DEPTH;
                const i8 columns = n - left < WIDTH ? n - left : WIDTH;
                const T *corner = b + first * b_step + left * b_column;
                T panel[DEPTH * WIDTH];
                for (i8 p = 0; p < depth; p++)
                    for (i8 j = 0; j < WIDTH; j++)
                        panel[p * WIDTH + j] = j < columns ? corner[p * b_step + j * b_column] : 0;
                for (i8 i = 0; i < m; i += 4)
                    NAME(tile)(m - i, columns, depth, a + i * a_row + first * a_step, a_row, a_step,
                               panel, c + i * n + left, n);
            }
#endif
    }
    return 0;
}

#undef WIDTH
#undef DEPTH
