/* What the C of an exported function is written in terms of. */

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* Types are named by their kind and their size in bytes. */
typedef _Bool b1;
typedef int8_t i1;
typedef int16_t i2;
typedef int32_t i4;
typedef int64_t i8;
typedef uint8_t u1;
typedef uint16_t u2;
typedef uint32_t u4;
typedef uint64_t u8;
typedef float f4;
typedef double f8;
typedef float _Complex c8;
typedef double _Complex c16;

/* A product that is fused with a sum in one place and not in another would round in two ways, and
   then `x == max(x)` might find nothing. TAPE_EXACT says that the compiler has been told so. */
#if defined(__GNUC__) && !defined(__clang__) && !defined(TAPE_EXACT)
#pragma GCC optimize("fp-contract=off")
#elif !defined(TAPE_EXACT)
#pragma STDC FP_CONTRACT OFF
#endif

/* Each argument, and each element of a small array, has a name, whether or not anything reads it. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#else
#define UNLIKELY(x) (x)
#endif

#define INLINE static inline

/* SIMD marks a loop whose iterations may run side by side. */
#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#if defined(TAPE_SIMD) || defined(_OPENMP)
#define SIMD(...) PRAGMA(omp simd __VA_ARGS__)
#else
#define SIMD(...)
#endif

enum { NO_ROOM = 1, STOPPED = 2, BAD_DATA = 3, WORK_BETWEEN_POLLS = 1 << 27 };

#define TRY(call)                                                                                 \
    do {                                                                                          \
        const int failed = call;                                                                  \
        if (failed) return failed;                                                                \
    } while (0)

/* In a loop, with a guess at the work of one iteration. The function declares `until_poll`. */
#ifdef TAPE_SHOULD_STOP
int TAPE_SHOULD_STOP(void);
#define POLL(work)                                                                                \
    if (UNLIKELY((until_poll -= work) < 0)) {                                                     \
        if (TAPE_SHOULD_STOP()) return STOPPED;                                                   \
        until_poll = WORK_BETWEEN_POLLS;                                                          \
    }
#else
#define POLL(work)
#endif

/* A derivative of -0.0 is one that a branch has discarded. It stays so even if it meets a NaN. */
#define NUMBERS(T, U, C)                                                                          \
    typedef union { C whole; T parts[2]; } parts_##C;                                             \
    INLINE T real_##C(C z) { return (parts_##C){z}.parts[0]; }                                    \
    INLINE T imag_##C(C z) { return (parts_##C){z}.parts[1]; }                                    \
    INLINE C complex_##T(T x, T y) { return (parts_##C){.parts = {x, y}}.whole; }                 \
    INLINE b1 is_kept_##T(T x) {                                                                  \
        const union { T real; U bits; } number = {x};                                             \
        return number.bits != (U)1 << (8 * sizeof x - 1);                                         \
    }                                                                                             \
    INLINE b1 is_kept_##C(C z) { return is_kept_##T(real_##C(z)); }

NUMBERS(f4, u4, c8)
NUMBERS(f8, u8, c16)

/* The helpers that expressions call, for C and CUDA C alike. */

#define ARITHMETIC(T, f, C)                                                                       \
    /* A sine from a vector routine can pass 1 by rounding. */                                    \
    INLINE T bounded_##T(T y) { return y > 1 ? 1 : y < -1 ? -1 : y; }                             \
    INLINE T remainder_##T(T a, T b) {                                                            \
        T r = fmod##f(a, b);                                                                      \
        return r == 0 ? copysign##f((T)0, b) : (r < 0) != (b < 0) ? r + b : r;                    \
    }                                                                                             \
    INLINE T floor_divide_##T(T a, T b) {                                                         \
        T r = fmod##f(a, b), q = (a - r) / b - (r != 0 && (r < 0) != (b < 0));                    \
        return b == 0 ? a / b : q == 0 ? copysign##f((T)0, a / b) : rint##f(q);                   \
    }                                                                                             \
    INLINE C multiply_##C(C a, C b) {                                                             \
        T p = real_##C(a), q = imag_##C(a), r = real_##C(b), s = imag_##C(b);                     \
        return complex_##T(p * r - q * s, p * s + q * r);                                         \
    }                                                                                             \
    /* Smith's method (1962), which squares nothing. */                                           \
    INLINE C divide_##C(C a, C b) {                                                               \
        T p = real_##C(a), q = imag_##C(a), r = real_##C(b), s = imag_##C(b);                     \
        if (r == 0 && s == 0) return complex_##T(p / fabs##f(r), q / fabs##f(r));                 \
        if (fabs##f(r) >= fabs##f(s)) {                                                           \
            T t = s / r, scale = 1 / (r + s * t);                                                 \
            return complex_##T((p + q * t) * scale, (q - p * t) * scale);                         \
        }                                                                                         \
        T t = r / s, scale = 1 / (s + r * t);                                                     \
        return complex_##T((p * t + q) * scale, (q * t - p) * scale);                             \
    }

ARITHMETIC(f4, f, c8)
ARITHMETIC(f8, , c16)

/* As in NumPy, dividing by zero gives zero. Nor may the lowest integer over -1 trap. */
INLINE i8 remainder_i8(i8 a, i8 b) {
    i8 r = b == 0 || b == -1 ? 0 : a % b;
    return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}
INLINE i8 floor_divide_i8(i8 a, i8 b) {
    return b == 0 ? 0 : b == -1 ? (i8)-(u8)a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
