/* What every kernel is written in terms of. No system header is read: they take longer to compile
   than most kernels do. */

typedef _Bool b1;
typedef float _Complex c8;
typedef double _Complex c16;

/* An operand: an address, or a number that is the same in every call. */
typedef union word {
    void *at;
    i8 i8;
    f8 f8;
    f4 f4;
} word;

/* A kernel runs rows `lo` to `hi`, if it is tiled, and `first` says that its task has just begun.
   It returns 0, or one more than the number of the check that failed. Its buffers go in `scratch`,
   which is its thread's and starts at a cache line, since the stack may be small. */
#define KERNEL(name) i8 name(const word *restrict w, i8 lo, i8 hi, int first, char *restrict scratch)
#define INFINITY __builtin_inff()

#define REAL(T, f, I, C)                                                                          \
    typedef T T##v __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));     \
    typedef I T##m __attribute__((vector_size(VECTOR_BYTES)));                                    \
    T sqrt##f(T), floor##f(T), ceil##f(T), trunc##f(T), rint##f(T), fabs##f(T);                   \
    T copysign##f(T, T), fmod##f(T, T);                                                           \
                                                                                                  \
    INLINE T##v pick_##T(T##m mask, T##v a, T##v b) {                                             \
        return (T##v)((mask & (T##m)a) | (~mask & (T##m)b));                                      \
    }                                                                                             \
                                                                                                  \
    INLINE T real_##C(C z) { return __real__ z; }                                                 \
    INLINE T imag_##C(C z) { return __imag__ z; }                                                 \
    INLINE C complex_##T(T x, T y) {                                                              \
        C z;                                                                                      \
        __real__ z = x, __imag__ z = y;                                                           \
        return z;                                                                                 \
    }

REAL(f4, f, i4, c8)
REAL(f8, , i8, c16)

/* Fold a run of at least one number. A compiler may not reorder float arithmetic, so the vectors
   are written out: four at a time, which hides the latency of each step. */
#define FOLD(op, T, of_vectors, of_numbers)                                                       \
    INLINE T##v op##_##T##v(T##v a, T##v b) { return of_vectors; }                                \
    INLINE T op##_##T(T a, T b) { return of_numbers; }                                            \
    INLINE T fold_##op##_##T(const T *x, i8 n) {                                                  \
        enum { LANES = VECTOR_BYTES / sizeof(T) };                                                \
        const T##v *v = (const T##v *)x;                                                          \
        i8 count = n / LANES, k = 1;                                                              \
        T total = x[0];                                                                           \
        if (count) {                                                                              \
            T##v a = v[0];                                                                        \
            if (count >= 4) {                                                                     \
                T##v b = v[1], c = v[2], d = v[3];                                                \
                for (k = 4; k + 4 <= count; k += 4) {                                             \
                    a = op##_##T##v(a, v[k]), b = op##_##T##v(b, v[k + 1]);                       \
                    c = op##_##T##v(c, v[k + 2]), d = op##_##T##v(d, v[k + 3]);                   \
                }                                                                                 \
                a = op##_##T##v(op##_##T##v(a, b), op##_##T##v(c, d));                            \
            }                                                                                     \
            for (; k < count; k++) a = op##_##T##v(a, v[k]);                                      \
            _Pragma("GCC unroll 4") for (int half = LANES / 2; half; half /= 2) {                 \
                T##v upper = a;                                                                   \
                _Pragma("GCC unroll 16") for (int i = 0; i < LANES; i++) upper[i] = a[i ^ half];  \
                a = op##_##T##v(a, upper);                                                        \
            }                                                                                     \
            total = a[0];                                                                         \
        }                                                                                         \
        for (k = count ? count * LANES : 1; k < n; k++) total = op##_##T(total, x[k]);            \
        return total;                                                                             \
    }
#define FOLDS(T)                                                                                  \
    FOLD(add, T, a + b, a + b)                                                                    \
    FOLD(multiply, T, a * b, a * b)                                                               \
    FOLD(maximum, T, pick_##T((T##m)((a > b) | (a != a)), a, b), (a > b) | (a != a) ? a : b)      \
    FOLD(minimum, T, pick_##T((T##m)((a < b) | (a != a)), a, b), (a < b) | (a != a) ? a : b)

FOLDS(f4)
FOLDS(f8)

/* The sum of a run of complex numbers, in double precision. Eight sums run side by side. */
#define COMPLEX_SUM(C)                                                                            \
    INLINE c16 sum_##C(const C *z, i8 n) {                                                        \
        c16 sums[8] = {0};                                                                        \
        i8 k = 0;                                                                                 \
        for (; k + 8 <= n; k += 8)                                                                \
            _Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) sums[i] += z[k + i];              \
        for (; k < n; k++) sums[0] += z[k];                                                       \
        c16 low = (sums[0] + sums[1]) + (sums[2] + sums[3]);                                      \
        return low + ((sums[4] + sums[5]) + (sums[6] + sums[7]));                                 \
    }

COMPLEX_SUM(c8)
COMPLEX_SUM(c16)
