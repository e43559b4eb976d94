/* Stacks of matrix products: by our own kernel where that is faster, and else by BLAS. */

/* `host/products.py` writes this. Strides are in elements, and the result is in C order. */
typedef struct {
    const pool *pool;
    size item, threads;
    size m, k, n, a_row, a_step, b_step, b_column;
    size parts, by_terms; /* a product is cut by rows; or by terms, each part with a result */
    size axes;
    struct { size length, a, b; } axis[]; /* of the stack, the fastest first */
} parameters;

typedef struct {
    const parameters *p;
    char *a, *b, *c;
    size units, tasks;
    int errors;
} job;

/* `product`, for sizes that are not constants. A row vector needs no taller tile. */
#define PANEL(T, VECTORS)                                                                     \
    panel_##T(TALLEST(VECTORS), VECTORS, width, packs, tall, depth, left,                     \
              TALLEST(VECTORS) * (packs_a ? DEPTH : p->a_row), p->a_row,                      \
              packs_a ? TALLEST(VECTORS) : p->a_step, right + j * p->b_column, p->b_step,     \
              p->b_column, out + j, p->n, done, panel)
#define MULTIPLY(T)                                                                           \
    static void multiply_##T(const parameters *p, size rows, size terms, const T *a,          \
                             const T *b, T *c) {                                              \
        const size lanes = VECTOR_BYTES / sizeof(T);                                          \
        T *const panel = (T *)thread_scratch(), *const packed = panel + DEPTH * 3 * lanes;    \
        const int is_spread = terms * p->b_step * sizeof(T) > 8192;                           \
        const int packs = p->b_column != 1 || (rows >= 32 && is_spread);                      \
        const int packs_a = ROOMY && p->a_row == 1 && p->n >= 12 * lanes; /* tiles of one height */ \
        const size blocks = (rows + HEIGHT(T) - 1) / HEIGHT(T), block = (rows + blocks - 1) / blocks; \
        for (size top = 0; top < rows; top += block)                                          \
            for (size done = 0; done < terms; done += DEPTH) {                                \
                const size depth = MIN(DEPTH, terms - done), tall = MIN(block, rows - top);   \
                const T *left = a + top * p->a_row + done * p->a_step;                        \
                const T *right = b + done * p->b_step;                                        \
                T *out = c + top * p->n;                                                      \
                if (packs_a) pack_tiles_##T(8, tall, depth, left, p->a_step, packed), left = packed; \
                for (size j = 0, width; j < p->n; j += width) {                               \
                    width = p->n - j <= 3 * lanes ? p->n - j : (2 + ROOMY) * lanes;           \
                    if (width <= lanes) PANEL(T, 1);                                          \
                    else if (width <= 2 * lanes) PANEL(T, 2);                                 \
                    else PANEL(T, 3);                                                         \
                }                                                                             \
            }                                                                                 \
    }                                                                                         \
    static void weigh_##T(const parameters *p, size terms, const T *a, const T *b, T *restrict c) { \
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
    const parameters *p = j->p;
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

static void run_task(void *argument, i8 task, i8 worker) {
    job *j = argument;
    take_errors();
    for (size unit = j->units * task / j->tasks; unit < j->units * (task + 1) / j->tasks; unit++)
        run_unit(j, unit);
    report_errors(&j->errors);
}

int multiply(const parameters *p, const tuple *arrays) {
    const array *a = arrays->items[0], *b = arrays->items[1];
    if (!(a->flags & b->flags & ALIGNED)) return DECLINED;
    job j = {p, a->data, b->data, arrays->items[2]->data, .units = p->parts};
    for (size k = 0; k < p->axes; k++) j.units *= p->axis[k].length;
    const size workers = p->pool->workers(MIN(p->threads, j.units));
    j.tasks = MIN(8 * workers, j.units);
    p->pool->run(workers, j.tasks, run_task, &j);
    return j.errors;
}

/* Products that are large enough for BLAS to use threads. See Note [BLAS on our threads]. */
typedef struct {
    const pool *pool;
    void *gemm;
    size item, m, k, n, a_form, lda, b_form, ldb;
    size axes;
    struct { size length, a, b; } axis[];
} blas_parameters;

#define GEMM(T)                                                                               \
    ((void (*)(int, int, int, blas_int, blas_int, blas_int, T, void *, blas_int, void *,      \
               blas_int, T, void *, blas_int))p->gemm)(BY_ROWS, p->a_form, p->b_form, p->m,   \
                                                       p->n, p->k, 1, left, p->lda, right,    \
                                                       p->ldb, 0, out, p->n)

int multiply_by_blas(const blas_parameters *p, const tuple *arrays) {
    enum { BY_ROWS = 101 };
    const array *a = arrays->items[0], *b = arrays->items[1];
    if (!(a->flags & b->flags & ALIGNED)) return DECLINED;
    if (a->data == b->data && p->m == p->n && p->m > 1 && p->a_form != p->b_form)
        return DECLINED; /* NumPy computes half of `x @ x.T`, and makes it exactly symmetric */
    size count = 1;
    for (size k = 0; k < p->axes; k++) count *= p->axis[k].length;
    take_errors();
    for (size unit = 0; unit < count; unit++) {
        char *left = a->data, *right = b->data;
        char *out = arrays->items[2]->data + unit * p->m * p->n * p->item;
        for (size k = 0, rest = unit; k < p->axes; rest /= p->axis[k++].length) {
            left += rest % p->axis[k].length * p->axis[k].a * p->item;
            right += rest % p->axis[k].length * p->axis[k].b * p->item;
        }
        if (p->item == 4) GEMM(float);
        else GEMM(double);
    }
    return take_errors();
}
