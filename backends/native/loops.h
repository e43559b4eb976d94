/* The inner loops that NumPy does not lend, with its calling convention. */

#include <string.h>

typedef __uint128_t pair __attribute__((aligned(8)));

#define LOOP(name) int name(void *context, char *const *at, const size *n, const size *by, void *aux)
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

#ifdef __AVX2__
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

/* Add `rows` adjacent rows of `from` to `to`, whose strides may be 0. */
#define FOLD(T, BYTES)                                                                          \
    static void fold##BYTES(char *to, size by, size row_by, const T *from, size n, size rows) { \
        for (; rows; rows--, to += row_by, from += n) {                                         \
            if (by == BYTES) EACH(n) ((T *)to)[i] += from[i];                                   \
            else if (by) for (size i = 0; i < n; i++) ITEM(T, to, by) += from[i];               \
            else {                                                                              \
                T sum = 0;                                                                      \
                size done = 0;                                                                  \
                if (n >= 32) {                                                                  \
                    T __attribute__((vector_size(32))) a = {0}, b = {0}, next;                  \
                    for (const size half = 32 / BYTES; done + 2 * half <= n; done += 2 * half) { \
                        memcpy(&next, from + done, 32), a += next;                              \
                        memcpy(&next, from + done + half, 32), b += next;                       \
                    }                                                                           \
                    a += b;                                                                     \
                    for (size i = 0; i < 32 / BYTES; i++) sum += a[i];                          \
                }                                                                               \
                while (done < n) sum += from[done++];                                           \
                *(T *)to += sum;                                                                \
            }                                                                                   \
        }                                                                                       \
    }

FOLD(float, 4)
FOLD(double, 8)
