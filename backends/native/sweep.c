/* Runs a list of elementwise loops over arrays that broadcast. See Note [Sweeps]. */

#include <fenv.h>
#include <stdint.h>
#include <string.h>

typedef intptr_t size;
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum { MOST_AXES = 8, TILE_BYTES = 8192, SHORT_ROW = 48, LANES_EACH = 4, SHARE = 16384 };
enum { ALIGNED = 0x100, WRITEABLE = 0x400, DECLINED = -1 };

/* The start of NumPy's PyArrayObject. */
typedef struct {
    char head[OBJECT_HEAD];
    char *data;
    int ndim;
    const size *shape, *strides;
    void *base, *dtype;
    int flags;
} array;

#define LOOP(name) int name(void *context, char *const *at, const size *n, const size *by, void *aux)
typedef LOOP((*loop));

/* `sweep.py` writes these. The first slots are the results, then come inputs, then temporaries. */
typedef struct { size item, source; } slot;
typedef struct { loop run; void *context, *aux; size count, slots[4]; } step;
typedef struct {
    int (*pool)(int, void *, void *, int), (*pool_size)(void);
    size results, arrays, slots, steps;
    slot slot[]; /* and then the steps */
} program;

typedef struct {
    char *data;
    size strides[MOST_AXES]; /* the fastest axis first */
    int even;                /* one stride leads through all of its elements */
} operand;

typedef struct {
    const program *p;
    const operand *operands;
    size ndim, shape[MOST_AXES], total, tile;
    size grain, lanes; /* a lane is a whole number of grains */
    char *taken;
    int workers, errors;
} job;

/* Two loops that NumPy does not offer, for items of each size. */

#define TYPED_LOOPS(T, BYTES)                                                                    \
    static inline void move##BYTES(char *to, size to_by, const char *from, size by, size n) {    \
        if (to_by == BYTES && !by) {                                                             \
            const T value = *(const T *)from;                                                    \
            _Pragma("omp simd") for (size i = 0; i < n; i++) ((T *)to)[i] = value;               \
        } else if (to_by == BYTES && by == BYTES && n > 4)                                       \
            memmove(to, from, n * BYTES);                                                        \
        else                                                                                     \
            for (size i = 0; i < n; i++) *(T *)(to + i * to_by) = *(const T *)(from + i * by);   \
    }                                                                                            \
    LOOP(copy##BYTES) { return move##BYTES(at[1], by[1], at[0], by[0], *n), 0; }                 \
    LOOP(where##BYTES) {                                                                         \
        const char *c = at[0];                                                                   \
        const T *x = (const T *)at[1], *y = (const T *)at[2], x0 = *x, y0 = *y;                  \
        T *out = (T *)at[3];                                                                     \
        const size count = *n, dense = by[0] == 1 && by[3] == BYTES;                             \
        if (dense && by[1] == BYTES && by[2] == BYTES) SELECT(T, x[i], y[i])                     \
        else if (dense && by[1] == BYTES && !by[2]) SELECT(T, x[i], y0)                          \
        else if (dense && !by[1] && by[2] == BYTES) SELECT(T, x0, y[i])                          \
        else if (dense && !by[1] && !by[2]) SELECT(T, x0, y0)                                    \
        else for (size i = 0; i < count; i++) {                                                  \
            const size k = c[i * by[0]] ? 1 : 2;                                                 \
            *(T *)(at[3] + i * by[3]) = *(const T *)(at[k] + i * by[k]);                         \
        }                                                                                        \
        return 0;                                                                                \
    }
#define SELECT(T, X, Y) \
    _Pragma("omp simd") for (size i = 0; i < count; i++) out[i] = Y ^ ((X ^ Y) & -(T)(c[i] != 0));

typedef __uint128_t pair __attribute__((aligned(8)));
TYPED_LOOPS(uint8_t, 1)
TYPED_LOOPS(uint32_t, 4)
TYPED_LOOPS(uint64_t, 8)
TYPED_LOOPS(pair, 16)

/* Where an element is, and its index on each axis. */
static char *locate(const job *j, const operand *x, size position, size *index) {
    char *at = x->data;
    for (size axis = 0; axis < j->ndim - 1; position /= j->shape[axis++])
        at += (index[axis] = position % j->shape[axis]) * x->strides[axis];
    return at + (index[j->ndim - 1] = position) * x->strides[j->ndim - 1];
}

/* Copy whole rows of `x`, from the element `start` on, into `to` without gaps. */
static void pack(const job *j, const operand *x, size item, size start, size count, char *to) {
    const size width = j->shape[0], by = x->strides[0], row_by = x->strides[1];
    for (size index[MOST_AXES], rows; count; start += rows * width, count -= rows * width) {
        const char *from = locate(j, x, start, index);
        rows = MIN(j->shape[1] - index[1], count / width);
#define ROWS(BYTES) \
    for (size r = 0; item == BYTES && r < rows; r++, to += width * BYTES) \
        move##BYTES(to, BYTES, from + r * row_by, by, width);
        ROWS(1) ROWS(4) ROWS(8) ROWS(16)
    }
}

/* Every step on `n` elements. One whose inputs all stand still is run on one element. */
static void run_steps(const program *p, char *const *at, size *by, size n) {
    const step *s = (const step *)(p->slot + p->slots);
    for (size left = p->steps; left; left--, s++) {
        const size last = s->count - 1, to = s->slots[last];
        char *pointers[4];
        size strides[4], moves = to < p->arrays;
        for (size k = 0; k < last; k++)
            pointers[k] = at[s->slots[k]], moves |= strides[k] = by[s->slots[k]];
        if (to >= p->arrays) by[to] = moves ? p->slot[to].item : 0;
        pointers[last] = at[to], strides[last] = by[to];
        s->run(s->context, pointers, &(size){moves ? n : 1}, strides, s->aux);
    }
}

static void run_lane(const job *j, size start, size stop) {
    const program *p = j->p;
    const size width = j->shape[0], packs = j->grain == width && j->ndim > 1 && width < SHORT_ROW;
    const size first = packs ? p->results : p->arrays;
    /* The padding keeps tiles out of each other's cache sets. */
    _Alignas(64) char scratch[p->slots - first + 1][TILE_BYTES + 320];
    char *at[p->slots];
    size by[p->slots], index[MOST_AXES];
    for (size k = p->arrays; k < p->slots; k++) at[k] = scratch[k - first];
    while (start < stop) {
        const size column = packs ? 0 : start % width;
        const size span = packs ? MIN(j->tile / width * width, stop - start) : width - column;
        const size n = MIN(p->slots > p->arrays ? MIN(span, j->tile) : span, stop - start);
        for (size k = 0; k < p->arrays; k++) {
            const operand *x = j->operands + k;
            by[k] = x->strides[0];
            if (x->even) at[k] = x->data + start * by[k];
            else if (!packs) at[k] = locate(j, x, start, index);
            else pack(j, x, by[k] = p->slot[k].item, start, n, at[k] = scratch[k - first]);
        }
        size rows = 1; /* that follow at one stride, so that they need no locating */
        if (j->ndim > 1 && !packs && n == width)
            rows = MIN(j->shape[1] - start / width % j->shape[1], (stop - start) / width);
        for (; rows; rows--, start += n) {
            run_steps(p, at, by, n);
            if (rows > 1) for (size k = 0; k < p->arrays; k++) at[k] += j->operands[k].strides[1];
        }
    }
}

typedef struct { job *j; size worker; } share;

/* Its own lanes first, which it may have in cache. Then, from the end, those not yet begun. */
static void *run_share(const share *own) {
    job *j = own->j;
    const size each = j->lanes / j->workers, grains = (j->total + j->grain - 1) / j->grain;
    const int errors[] = {FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INVALID}; /* NumPy's order */
    const int watched = errors[0] | errors[1] | errors[2] | errors[3];
    if (fetestexcept(watched)) feclearexcept(watched);
    for (size k = 0; k < j->lanes; k++) {
        const size first = own->worker * each;
        const size lane = k < each ? first + k : (first + each - 1 - k + j->lanes) % j->lanes;
        if (__atomic_test_and_set(j->taken + lane, __ATOMIC_RELAXED)) continue;
        const size stop = grains * (lane + 1) / j->lanes * j->grain;
        run_lane(j, grains * lane / j->lanes * j->grain, MIN(stop, j->total));
    }
    const int raised = fetestexcept(watched);
    for (int bit = 0; raised && bit < 4; bit++)
        if (raised & errors[bit]) __atomic_fetch_or(&j->errors, 1 << bit, __ATOMIC_RELAXED);
    return 0;
}

static size stride_along(const array *x, size axis_from_end) {
    const size axis = x->ndim - axis_from_end;
    return axis < 0 || x->shape[axis] == 1 ? 0 : x->strides[axis];
}

static int broadcasts_to(const array *x, const array *out) {
    int fits = x->ndim <= out->ndim;
    for (size back = 1; fits && back <= x->ndim; back++) {
        const size length = x->shape[x->ndim - back];
        fits = length == 1 || length == out->shape[out->ndim - back];
    }
    return fits;
}

static size magnitude(size n) { return n < 0 ? -n : n; }

/* Take the axes in the first result's order, and join those that every operand steps through. */
static int arrange(job *j, operand *operands, const array *const *arrays) {
    const array *out = arrays[0];
    size order[out->ndim], count = 0;
    for (size axis = 1; axis <= out->ndim; axis++) {
        if (out->shape[out->ndim - axis] == 1) continue;
        size k = count++, step = magnitude(stride_along(out, axis));
        for (; k && magnitude(stride_along(out, order[k - 1])) > step; k--) order[k] = order[k - 1];
        order[k] = axis;
    }
    for (size a = 0; a < count; a++) {
        const size length = out->shape[out->ndim - order[a]], last = j->ndim - 1;
        int joins = last >= 0;
        for (size k = 0; joins && k < j->p->arrays; k++)
            joins = stride_along(arrays[k], order[a]) == operands[k].strides[last] * j->shape[last];
        j->total *= length;
        if (joins) { j->shape[last] *= length; continue; }
        if (j->ndim == MOST_AXES) return 0;
        for (size k = 0; k < j->p->arrays; k++)
            operands[k].strides[j->ndim] = stride_along(arrays[k], order[a]);
        j->shape[j->ndim++] = length;
    }
    return j->ndim && j->total;
}

/* Whether writing to `out` could change an element of `x` that is still to be read. */
static int clashes(const job *j, size out, size x) {
    const operand *pair[2] = {j->operands + out, j->operands + x};
    char *low[2], *high[2];
    for (size k = 0; k < 2; k++) {
        low[k] = pair[k]->data, high[k] = low[k] + j->p->slot[k ? x : out].item;
        for (size axis = 0; axis < j->ndim; axis++) {
            const size reach = (j->shape[axis] - 1) * pair[k]->strides[axis];
            *(reach < 0 ? low + k : high + k) += reach;
        }
    }
    if (high[0] <= low[1] || high[1] <= low[0]) return 0;
    return pair[0]->data != pair[1]->data ||
           memcmp(pair[0]->strides, pair[1]->strides, j->ndim * sizeof(size));
}

/* `tuple` holds the arrays. Returns NumPy's flags for floating-point errors, or DECLINED. */
int sweep(const program *p, const char *tuple) {
    const array *arrays[p->arrays];
    operand operands[p->arrays];
    job j = {.p = p, .operands = operands, .total = 1, .workers = 1, .lanes = 1, .grain = 64};
    size widest = 1;
    for (size k = 0; k < p->slots; k++) widest = MAX(widest, p->slot[k].item);
    for (size k = 0; k < p->arrays; k++) {
        arrays[k] = ((const array *const *)(tuple + TUPLE_HEAD))[p->slot[k].source];
        if (!(arrays[k]->flags & ALIGNED) || !broadcasts_to(arrays[k], arrays[0])) return DECLINED;
    }
    if (!(arrays[0]->flags & WRITEABLE) || !arrange(&j, operands, arrays)) return DECLINED;
    if (!operands[0].strides[0]) return DECLINED; /* the slowest way to write one element */
    for (size k = 0; k < p->arrays; k++) {
        operand *x = operands + k;
        x->data = arrays[k]->data, x->even = 1;
        for (size axis = 1; axis < j.ndim; axis++)
            x->even &= x->strides[axis] == x->strides[axis - 1] * j.shape[axis - 1];
        if (k < p->results ? !x->even && j.shape[0] < SHORT_ROW : clashes(&j, 0, k)) return DECLINED;
    }
    j.tile = TILE_BYTES / widest;
    if (j.ndim > 1 && j.shape[0] <= j.tile) j.grain = j.shape[0];
    if (p->pool) j.workers = MAX(MIN(j.total / SHARE, p->pool_size()), 1);
    if (j.workers > 1) j.lanes = j.workers * LANES_EACH;
    char taken[j.lanes];
    share shares[j.workers];
    j.taken = memset(taken, 0, sizeof taken);
    for (size k = 0; k < j.workers; k++) shares[k] = (share){&j, k};
    if (j.workers > 1) p->pool(j.workers, run_share, shares, sizeof(share));
    else run_share(shares);
    return j.errors;
}
