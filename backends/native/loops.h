/* The inner loops that NumPy does not lend, with its calling convention. */

#include <string.h>

typedef __uint128_t pair __attribute__((aligned(8)));

#define LOOP(name) \
    int name(void *context, char *const *at, const size *n, const size *by, void *aux)
#define EACH(count) _Pragma("omp simd") for (size i = 0; i < (count); i++)
#define ITEM(T, pointer, stride) (*(T *)((pointer) + i * (stride)))

#define SELECT(T, X, Y) EACH(count) out[i] = Y ^ ((X ^ Y) & -(T)(c[i] != 0));

/* `copy` and `where`, which need to know only an item's size. */
#define MOVES(T, BYTES)                                                                       \
    static inline void move##BYTES(char *to, size to_by, const char *from, size by, size n) { \
        const T first = *(const T *)from;                                                     \
        if (to_by == BYTES && !by) EACH(n) ((T *)to)[i] = first;                              \
        else if (to_by == BYTES && by == BYTES && n > 4) memmove(to, from, n * BYTES);        \
        else for (size i = 0; i < n; i++) ITEM(T, to, to_by) = ITEM(const T, from, by);       \
    }                                                                                         \
    LOOP(copy##BYTES) { return move##BYTES(at[1], by[1], at[0], by[0], *n), 0; }              \
    LOOP(where##BYTES) {                                                                      \
        const char *c = at[0];                                                                \
        const T *x = (const T *)at[1], *y = (const T *)at[2], x0 = *x, y0 = *y;               \
        T *out = (T *)at[3];                                                                  \
        const size count = *n, dense = by[0] == 1 && by[3] == BYTES;                          \
        if (dense && by[1] == BYTES && by[2] == BYTES) SELECT(T, x[i], y[i])                  \
        else if (dense && by[1] == BYTES && !by[2]) SELECT(T, x[i], y0)                       \
        else if (dense && !by[1] && by[2] == BYTES) SELECT(T, x0, y[i])                       \
        else if (dense && !by[1] && !by[2]) SELECT(T, x0, y0)                                 \
        else for (size i = 0; i < count; i++)                                                 \
            ITEM(T, at[3], by[3]) = c[i * by[0]] ? ITEM(T, at[1], by[1]) : ITEM(T, at[2], by[2]); \
        return 0;                                                                             \
    }

MOVES(uint8_t, 1)
MOVES(uint32_t, 4)
MOVES(uint64_t, 8)
MOVES(pair, 16)

#if defined(__AVX2__) && !defined(__AVX512F__)
/* A function from libmvec, as the context. Every element goes through it, the last ones too, so
   that equal arguments give equal results. Its sines and cosines can pass 1, so those are cut. */
#define VECTOR_MATHS(NAME, T, ARITY, BOUNDED)                                               \
    LOOP(NAME) {                                                                            \
        typedef T V __attribute__((vector_size(32), aligned(sizeof(T))));                   \
        enum { LANES = 32 / sizeof(T) };                                                    \
        V (*const f)(V, V) = context, x[2];                                                 \
        for (size done = 0; done < *n; done += LANES) {                                     \
            const size count = MIN(LANES, *n - done);                                       \
            for (size k = 0; k < ARITY; k++) {                                              \
                const char *from = at[k] + done * by[k];                                    \
                if (count == LANES && by[k] == sizeof(T)) x[k] = *(const V *)from;          \
                else for (size i = 0; i < LANES; i++)                                       \
                    x[k][i] = *(const T *)(from + MIN(i, count - 1) * by[k]);               \
            }                                                                               \
            V y = f(x[0], x[ARITY - 1]);                                                    \
            if (BOUNDED) EACH(LANES) y[i] = y[i] > 1 ? 1 : y[i] < -1 ? -1 : y[i];           \
            char *to = at[ARITY] + done * by[ARITY];                                        \
            if (count == LANES && by[ARITY] == sizeof(T)) *(V *)to = y;                     \
            else for (size i = 0; i < count; i++) ITEM(T, to, by[ARITY]) = y[i];            \
        }                                                                                   \
        return 0;                                                                           \
    }

VECTOR_MATHS(float32_of_1, float, 1, 0)
VECTOR_MATHS(float32_of_2, float, 2, 0)
VECTOR_MATHS(float64_of_1, double, 1, 0)
VECTOR_MATHS(float64_of_2, double, 2, 0)
VECTOR_MATHS(float64_bounded, double, 1, 1)
#endif

/* The casts that lose nothing. */
#define CAST(NAME, FROM, TO)                                                          \
    LOOP(NAME) {                                                                      \
        const FROM *x = (const FROM *)at[0];                                          \
        TO *out = (TO *)at[1];                                                        \
        const size count = *n;                                                        \
        if (by[0] == sizeof(FROM) && by[1] == sizeof(TO)) EACH(count) out[i] = x[i];  \
        else for (size i = 0; i < count; i++) ITEM(TO, at[1], by[1]) = ITEM(FROM, at[0], by[0]); \
        return 0;                                                                     \
    }

CAST(bool_to_float32, uint8_t, float)
CAST(bool_to_float64, uint8_t, double)
CAST(float32_to_float64, float, double)
CAST(float32_to_complex64, float, float _Complex)
CAST(float64_to_complex128, double, double _Complex)

#define ADD(a, b) ((a) + (b))
#define LARGER(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define SMALLER(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))

/* A reduction: `start` fills its result, and `fold` takes in adjacent rows. Strides may be 0. */
typedef struct {
    void (*start)(char *to, size n);
    void (*fold)(char *to, size by, size row_by, const void *rows, size n, size count);
} reduction;

#define REDUCTION(NAME, T, JOIN, NEUTRAL)                                                       \
    static void start_##NAME(char *to, size n) { EACH(n) ((T *)to)[i] = NEUTRAL; }              \
    static void fold_##NAME(char *to, size by, size row_by, const void *rows, size n,           \
                            size count) {                                                       \
        enum { HALF = 32 / sizeof(T) };                                                         \
        for (const T *x = rows; count; count--, to += row_by, x += n) {                         \
            T *out = (T *)to;                                                                   \
            if (by == sizeof(T)) EACH(n) out[i] = JOIN(out[i], x[i]);                           \
            else if (by)                                                                        \
                for (size i = 0; i < n; i++) ITEM(T, to, by) = JOIN(ITEM(T, to, by), x[i]);     \
            else {                                                                              \
                T all = NEUTRAL, a[HALF], b[HALF];                                              \
                size done = 0;                                                                  \
                if (n >= 32) {                                                                  \
                    EACH(HALF) a[i] = x[i], b[i] = x[HALF + i];                                 \
                    for (done = 2 * HALF; done + 2 * HALF <= n; done += 2 * HALF) {             \
                        EACH(HALF) a[i] = JOIN(a[i], x[done + i]);                              \
                        EACH(HALF) b[i] = JOIN(b[i], x[done + HALF + i]);                       \
                    }                                                                           \
                    EACH(HALF) a[i] = JOIN(a[i], b[i]);                                         \
                    for (size i = 0; i < HALF; i++) all = JOIN(all, a[i]);                      \
                }                                                                               \
                for (; done < n; done++) all = JOIN(all, x[done]);                              \
                *out = JOIN(*out, all);                                                         \
            }                                                                                   \
        }                                                                                       \
    }                                                                                           \
    const reduction NAME = {start_##NAME, fold_##NAME};

REDUCTION(add_float32, float, ADD, 0)
REDUCTION(add_float64, double, ADD, 0)
REDUCTION(maximum_float32, float, LARGER, -__builtin_inff())
REDUCTION(maximum_float64, double, LARGER, -__builtin_inf())
REDUCTION(minimum_float32, float, SMALLER, __builtin_inff())
REDUCTION(minimum_float64, double, SMALLER, __builtin_inf())
