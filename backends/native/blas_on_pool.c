/* OpenBLAS's routines, with their own signatures, run on our pool. It is read once for each type T.

   Note [BLAS on our threads]
   After a call, OpenBLAS's threads spin for about a tenth of a second and never yield, so that ours
   would get half of each core. No public function runs our work on them, or puts them to sleep. So
   we avoid waking them: OpenBLAS is held to one thread, as threadpoolctl would hold it, and each of
   our workers calls it on one block of the result. The blocks depend only on the sizes and on the
   limit on threads, so a call always rounds alike. */

#ifndef BLAS_ON_POOL /* What both types share. */
#define BLAS_ON_POOL

enum { BY_ROWS = 101, BY_COLUMNS, AS_IS = 111, TRANSPOSED, LEFT = 141 }; /* CBLAS's options */
enum {
    THREAD_MULTIPLICATIONS = 1 << 19, /* the fewest that are worth a thread */
    THREAD_READS = 1 << 16,           /* the same for a product with a vector, which memory bounds */
    LARGEST_HELD_FACTOR = 1024,       /* a larger Cholesky factor repays waking OpenBLAS's threads */
};

/* Where a part starts, if `length` is cut into `parts` at whole cache lines. */
static i8 cut(i8 length, i8 part, i8 parts) {
    return part == parts ? length : length * part / parts / 16 * 16;
}

/* Into how many rows of blocks to cut a result. Each block packs its rows of a and its columns of
   b, so square ones are best. */
static i8 rows_of_blocks(i8 m, i8 n, i8 blocks) {
    i8 best = blocks;
    for (i8 rows = blocks; rows; rows--)
        if (blocks % rows == 0 && m * (blocks / rows) + n * rows < m * (blocks / best) + n * best)
            best = rows;
    return best;
}

static void run_held(i8 blocks, task_runner *run, void *job) {
    hold_blas();
    run_tasks(blocks, blocks, run, job);
    release_blas();
}

void (*blas_dpotrf_)(const char *, blas_int *, double *, blas_int *, blas_int *, i8);

void pooled_dpotrf_(const char *half, blas_int *n, double *a, blas_int *lda, blas_int *info,
                    i8 letters) {
    const int holds = *n <= LARGEST_HELD_FACTOR;
    if (holds) hold_blas();
    blas_dpotrf_(half, n, a, lda, info, letters);
    if (holds) release_blas();
}
#endif

void (*BLAS(blas, gemm))(int, int, int, blas_int, blas_int, blas_int, T, const T *, blas_int,
                         const T *, blas_int, T, T *, blas_int);
void (*BLAS(blas, gemv))(int, int, blas_int, blas_int, T, const T *, blas_int, const T *, blas_int,
                         T, T *, blas_int);
T (*BLAS(blas, dot))(blas_int, const T *, blas_int, const T *, blas_int);
void (*BLAS(blas, trsm))(int, int, int, int, int, blas_int, blas_int, T, const T *, blas_int, T *,
                         blas_int);

/* ---- c = a @ b ---- */

typedef struct {
    int a_form, b_form;
    i8 m, n, k, lda, ldb, ldc, down, across;
    const T *a, *b;
    T *c;
} NAME(product);

/* y = a @ x, where the matrix is m by k once it has been given its form. */
static void NAME(times_vector)(int form, i8 m, i8 k, const T *a, i8 lda, const T *x, i8 x_step,
                               T *y, i8 y_step) {
    const int as_is = form == AS_IS;
    BLAS(blas, gemv)(BY_ROWS, form, as_is ? m : k, as_is ? k : m, 1, a, lda, x, x_step, 0, y, y_step);
}

static void NAME(multiply_block)(void *job, i8 block, i8 worker) {
    const NAME(product) *p = job;
    const i8 row = block / p->across, column = block % p->across;
    const i8 top = cut(p->m, row, p->down), m = cut(p->m, row + 1, p->down) - top;
    const i8 left = cut(p->n, column, p->across), n = cut(p->n, column + 1, p->across) - left;
    const int a_as_is = p->a_form == AS_IS, b_as_is = p->b_form == AS_IS;
    const T *a = p->a + top * (a_as_is ? p->lda : 1), *b = p->b + left * (b_as_is ? 1 : p->ldb);
    T *c = p->c + top * p->ldc + left;
    if (!m || !n) return;
    if (p->n == 1)
        NAME(times_vector)(p->a_form, m, p->k, a, p->lda, b, b_as_is ? p->ldb : 1, c, p->ldc);
    else if (p->m == 1)
        NAME(times_vector)(b_as_is ? TRANSPOSED : AS_IS, n, p->k, b, p->ldb, a,
                           a_as_is ? 1 : p->lda, c, 1);
    else
        BLAS(blas, gemm)(BY_ROWS, p->a_form, p->b_form, m, n, p->k, 1, a, p->lda, b, p->ldb, 0, c,
                         p->ldc);
}

/* With one result, it is the terms that are cut. Each part's sum goes to `c`. */
static void NAME(sum_part)(void *job, i8 part, i8 worker) {
    const NAME(product) *p = job;
    const i8 first = cut(p->k, part, p->down), count = cut(p->k, part + 1, p->down) - first;
    const i8 a_step = p->a_form == AS_IS ? 1 : p->lda, b_step = p->b_form == AS_IS ? p->ldb : 1;
    p->c[part] = BLAS(blas, dot)(count, p->a + first * a_step, a_step, p->b + first * b_step, b_step);
}

/* Only for matrices by rows, and factors of 1 and 0. */
void BLAS(pooled, gemm)(int order, int a_form, int b_form, blas_int m, blas_int n, blas_int k, T one,
                        const T *a, blas_int lda, const T *b, blas_int ldb, T zero, T *c,
                        blas_int ldc) {
    const i8 each = m == 1 || n == 1 ? THREAD_READS : THREAD_MULTIPLICATIONS;
    const i8 blocks = allowed_workers((i8)m * n * k / each), down = rows_of_blocks(m, n, blocks);
    NAME(product) p = {a_form, b_form, m, n, k, lda, ldb, ldc, down, blocks / down, a, b, c};
    if (m > 1 || n > 1) return run_held(blocks, NAME(multiply_block), &p);
    T parts[MOST_WORKERS];
    p.c = parts, p.down = blocks;
    run_held(blocks, NAME(sum_part), &p);
    for (i8 part = 1; part < blocks; part++) *parts += parts[part];
    *c = *parts;
}

/* ---- x = inv(a) @ x, whose columns are independent ---- */

typedef struct {
    int order, half, form, diagonal;
    i8 m, n, lda, ldx, blocks;
    const T *a;
    T *x;
} NAME(system);

static void NAME(solve_block)(void *job, i8 block, i8 worker) {
    const NAME(system) *s = job;
    const i8 left = cut(s->n, block, s->blocks), n = cut(s->n, block + 1, s->blocks) - left;
    T *x = s->x + left * (s->order == BY_ROWS ? 1 : s->ldx);
    BLAS(blas, trsm)(s->order, LEFT, s->half, s->form, s->diagonal, s->m, n, 1, s->a, s->lda, x,
                     s->ldx);
}

/* Only for a triangle on the left, and a factor of 1. */
void BLAS(pooled, trsm)(int order, int left, int half, int form, int diagonal, blas_int m,
                        blas_int n, T one, const T *a, blas_int lda, T *x, blas_int ldx) {
    const i8 blocks = allowed_workers(MIN((i8)m * m * n / 2 / THREAD_MULTIPLICATIONS, n / 16));
    NAME(system) s = {order, half, form, diagonal, m, n, lda, ldx, blocks, a, x};
    run_held(blocks, NAME(solve_block), &s);
}
