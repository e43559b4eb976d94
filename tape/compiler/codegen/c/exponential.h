/* exp and tanh as straight code, which vectorises with the loop around it on any C library. They
   are within 1.5 and 3 ulp, and unlike glibc's they have no slow path: a masked softmax underflows
   in half of its elements.

   x = n ln 2 + r, and exp(r) - 1 is its Taylor series, with enough terms for |r| <= ln(2) / 2. */

#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA) /* gcc, then clang */
#define FMA_f4 __builtin_fmaf
#define FMA_f8 __builtin_fma
#else
#define FMA_f4(a, b, c) ((a) * (b) + (c))
#define FMA_f8 FMA_f4
#endif

static const f8 INVERSE_FACTORIALS[] = {
    1.,         1.,          1. / 2,       1. / 6,        1. / 24,        1. / 120,        1. / 720,
    1. / 5040,  1. / 40320,  1. / 362880,  1. / 3628800,  1. / 39916800,  1. / 479001600,
    1. / 6227020800,
};

/* U is an integer of T's size. LN2_HIGH has so few bits that its multiples are exact. */
#define EXPONENTIAL(T, U, f, FRACTION, BIAS, DEGREE, LN2_HIGH, LN2_LOW, LOWEST, HIGHEST)          \
    /* Adding this rounds to an integer, which is left in the low bits as an exponent. */         \
    static const T SHIFT_##T = 1.5 * (1ull << FRACTION) + BIAS;                                   \
    INLINE T two_to_the_##T(T shifted) {                                                          \
        union { T real; U bits; } number = {shifted};                                             \
        number.bits <<= FRACTION;                                                                 \
        return number.real;                                                                       \
    }                                                                                             \
    INLINE T whole_part_##T(T x) {                                                                \
        return FMA_##T(x, (T)1.4426950408889634, SHIFT_##T) - SHIFT_##T;                          \
    }                                                                                             \
    INLINE T rest_minus_one_##T(T x, T n) {                                                       \
        const T r = FMA_##T(n, -(T)LN2_LOW, FMA_##T(n, -(T)LN2_HIGH, x)), square = r * r;         \
        T even = INVERSE_FACTORIALS[DEGREE - 1], odd = INVERSE_FACTORIALS[DEGREE];                \
        _Pragma("GCC unroll 8") for (int k = DEGREE - 3; k >= 2; k -= 2) {                        \
            even = FMA_##T(even, square, (T)INVERSE_FACTORIALS[k]);                               \
            odd = FMA_##T(odd, square, (T)INVERSE_FACTORIALS[k + 1]);                             \
        }                                                                                         \
        return FMA_##T(FMA_##T(odd, r, even), square, r);                                         \
    }                                                                                             \
    /* 2 ** n is applied in two halves, since it may itself be out of range. */                   \
    INLINE T exp_##T(T given) {                                                                   \
        const T low = given < LOWEST ? LOWEST : given, x = low > HIGHEST ? HIGHEST : low;         \
        const T n = whole_part_##T(x), half = FMA_##T(n, (T)0.5, SHIFT_##T);                      \
        const T first = two_to_the_##T(half);                                                     \
        const T second = two_to_the_##T(n - (half - SHIFT_##T) + SHIFT_##T);                      \
        return FMA_##T(rest_minus_one_##T(x, n), first, first) * second;                          \
    }                                                                                             \
    INLINE T tanh_##T(T given) {                                                                  \
        const T twice = 2 * fabs##f(given), x = twice > 40 ? 40 : twice, n = whole_part_##T(x);   \
        const T scale = two_to_the_##T(n + SHIFT_##T);                                            \
        const T minus_one = FMA_##T(rest_minus_one_##T(x, n), scale, scale - 1);                  \
        return copysign##f(minus_one / (minus_one + 2), given);                                   \
    }

EXPONENTIAL(f4, u4, f, 23, 127, 7, 0x1.62e4p-1, 1.4286068203094173e-06, -105, 89)
EXPONENTIAL(f8, u8, , 52, 1023, 13, 0x1.62e42feep-1, 1.9082149292705877e-10, -746, 710)
