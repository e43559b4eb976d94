/* Stacks of matrix products, each too small or too narrow for BLAS to share between threads. */

/* `host/products.py` writes this. Strides are in elements, and the result is in C order. */
typedef struct {
    pool pool;
    size item, threads;
    size m, k, n, a_row, a_step, b_step, b_column;
    size parts, by_terms; /* a product is cut by rows; or by terms, each part with a result */
    size axes;
    struct { size length, a, b; } axis[]; /* of the stack, the fastest first */
} plan;

typedef struct {
    const plan *p;
    char *a, *b, *c;
    size units, lanes;
    int errors;
} job;

/* `product`, for sizes that are not constants. A row vector needs no taller tile. */
#define PANEL(T, TALL, VECTORS)                                                               \
    panel_##T(TALL, VECTORS, width, packs, tall, depth, left, TALL * p->a_row, p->a_row,      \
              p->a_step, right + j * p->b_column, p->b_step, p->b_column, out + j, p->n, done)
#define MULTIPLY(T)                                                                           \
    static void multiply_##T(const plan *p, size rows, size terms, const T *a, const T *b, T *c) { \
        const size lanes = VECTOR_BYTES / sizeof(T);                                          \
        const int is_spread = terms * p->b_step * sizeof(T) > 8192;                           \
        const int packs = p->b_column != 1 || (rows >= 32 && is_spread);                      \
        for (size top = 0; top < rows; top += HEIGHT(T))                                      \
            for (size done = 0; done < terms; done += DEPTH) {                                \
                const size depth = MIN(DEPTH, terms - done), tall = MIN(HEIGHT(T), rows - top); \
                const T *left = a + top * p->a_row + done * p->a_step;                        \
                const T *right = b + done * p->b_step;                                        \
                T *out = c + top * p->n;                                                      \
                for (size j = 0, width; j < p->n; j += width) {                               \
                    width = p->n - j <= 3 * lanes ? p->n - j : 2 * lanes;                     \
                    if (width <= lanes) PANEL(T, 8, 1);                                       \
                    else if (width <= 2 * lanes) PANEL(T, 6, 2);                              \
                    else PANEL(T, 4, 3);                                                      \
                }                                                                             \
            }                                                                                 \
    }                                                                                         \
    static void weigh_##T(const plan *p, size terms, const T *a, const T *b, T *restrict c) { \
        const size n = p->n, apart = p->b_step, by = p->a_step;                               \
        __builtin_memset(c, 0, n * sizeof(T));                                                \
        for (; terms >= 4; terms -= 4, a += 4 * by, b += 4 * apart)                           \
            _Pragma("omp simd") for (size j = 0; j < n; j++)                                  \
                c[j] += a[0] * b[j] + a[by] * b[apart + j] + a[2 * by] * b[2 * apart + j] +   \
                        a[3 * by] * b[3 * apart + j];                                         \
        for (; terms; terms--, a += by, b += apart)                                           \
            for (size j = 0; j < n; j++) c[j] += *a * b[j];                                   \
    }

MULTIPLY(float)
MULTIPLY(double)

static void run_unit(const job *j, size unit) {
    const plan *p = j->p;
    const size part = unit % p->parts, whole = p->by_terms ? p->k : p->m;
    const size start = whole * part / p->parts, count = whole * (part + 1) / p->parts - start;
    const size rows = p->by_terms ? p->m : count, terms = p->by_terms ? count : p->k;
    size a = start * (p->by_terms ? p->a_step : p->a_row), b = p->by_terms ? start * p->b_step : 0;
    const size c = (p->by_terms ? unit * p->m : unit / p->parts * p->m + start) * p->n;
    for (size k = 0, rest = unit / p->parts; k < p->axes; rest /= p->axis[k++].length)
        a += rest % p->axis[k].length * p->axis[k].a, b += rest % p->axis[k].length * p->axis[k].b;
    void *left = j->a + a * p->item, *right = j->b + b * p->item, *out = j->c + c * p->item;
    if (p->m == 1 && p->b_column == 1) {
        if (p->item == 4) weigh_float(p, terms, left, right, out);
        else weigh_double(p, terms, left, right, out);
    } else if (p->item == 4) multiply_float(p, rows, terms, left, right, out);
    else multiply_double(p, rows, terms, left, right, out);
}

static void run_lane(void *argument, i8 lane, i8 worker) {
    job *j = argument;
    take_errors();
    for (size unit = j->units * lane / j->lanes; unit < j->units * (lane + 1) / j->lanes; unit++)
        run_unit(j, unit);
    report_errors(&j->errors);
}

int multiply(const plan *p, const tuple *arrays) {
    const array *a = arrays->items[0], *b = arrays->items[1];
    if (!(a->flags & b->flags & ALIGNED)) return DECLINED;
    job j = {p, a->data, b->data, arrays->items[2]->data, .units = p->parts};
    for (size k = 0; k < p->axes; k++) j.units *= p->axis[k].length;
    const size workers = workers_in(p->pool, MIN(p->threads, j.units));
    j.lanes = MIN(8 * workers, j.units);
    run_lanes(p->pool, workers, j.lanes, run_lane, &j);
    return j.errors;
}
