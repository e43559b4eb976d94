/* Runs a list of elementwise loops over arrays that broadcast. See Note [Fused loops]. */

#include <stdlib.h>

enum {
    MOST_AXES = 8,
    TILE_BYTES = 8192,
    TASK_BYTES = 32768,
    SHORT_ROW = 48,  /* shorter rows are packed together, to be worth a call */
    THREAD_ELEMENTS = 16384,   /* the fewest elements that are worth a thread */
    SUM_TASKS = 16,  /* the same for any number of threads, so that a sum always rounds alike */
};

/* The padding keeps tiles out of each other's cache sets. Each slot of a program may need one, and
   `host/formulas.py` allows 24. */
typedef char tile_buffer[TILE_BYTES + 320];
_Static_assert(24 * sizeof(tile_buffer) <= SCRATCH_BYTES, "the tiles fit the scratch memory");

/* `inner_loops.py` writes these. The slots are the results, then the inputs, then temporaries. */
typedef struct { size item, place; } slot;
typedef struct { LOOP((*run)); void *context, *aux; size count, slots[4]; } step;
typedef struct {
    const pool *pool;
    const reduction *reduces; /* if any: the last slot into the one result, which is in C order */
    size results, arrays, slots, steps;
    slot slot[]; /* and then the steps */
} program;

typedef struct {
    char *data;
    size strides[MOST_AXES]; /* the fastest axis first */
    int is_flat;                /* one stride leads through all of its elements */
} operand;

/* The elements, in order, are cut into tasks, each a whole number of grains. */
typedef struct {
    const program *p;
    operand *operands;
    size ndim, shape[MOST_AXES], total, tile, grain, tasks, workers;
    size tasks_apart; /* in bytes, if each task has a result of its own */
    int packs, errors;
} job;

/* ---- One task ---- */

static char *locate(const job *j, const operand *x, size position) {
    char *at = x->data;
    size axis = 0;
    for (; axis < j->ndim - 1; position /= j->shape[axis++])
        at += position % j->shape[axis] * x->strides[axis];
    return at + position * x->strides[axis];
}

/* How many whole rows between these elements follow each other at one stride. */
static size rows_between(const job *j, size start, size stop) {
    return MIN(j->shape[1] - start / j->shape[0] % j->shape[1], (stop - start) / j->shape[0]);
}

/* Whether it is transposed, with its rows' elements so far apart that they share few cache sets. */
static int is_transposed(const operand *x, size item) {
    return x->strides[1] == item && x->strides[0] && x->strides[0] % 256 == 0;
}

static void pack(const job *j, const operand *x, size item, size start, size stop, char *to) {
    const size width = j->shape[0], by = x->strides[0], row_by = x->strides[1];
    for (size rows; start < stop; start += rows * width) {
        const char *from = locate(j, x, start);
        rows = rows_between(j, start, stop);
        const int down = is_transposed(x, item) && rows > 2; /* to read each cache line once */
#define ROWS(BYTES)                                                                  \
    for (size k = 0; item == BYTES && k < (down ? width : rows); k++)                \
        if (down) move##BYTES(to + k * BYTES, width * BYTES, from + k * by, BYTES, rows); \
        else move##BYTES(to + k * width * BYTES, BYTES, from + k * row_by, by, width);
        ROWS(1) ROWS(4) ROWS(8) ROWS(16)
        to += rows * width * item;
    }
}

static void fold(const job *j, char *to, const void *from, size n, size rows) {
    const size *by = j->operands->strides;
    j->p->reduces->fold(to, by[0], by[1], from, n, rows);
}

static void fold_packed(const job *j, size task, size start, size stop, const char *from) {
    const size apart = task * j->tasks_apart;
    for (size n; start < stop; start += n, from += n * j->p->slot->item) {
        const size rows = rows_between(j, start, stop);
        fold(j, locate(j, j->operands, start) + apart, from, j->shape[0], rows);
        n = rows * j->shape[0];
    }
}

/* Every step on `n` elements. One whose inputs all have a stride of 0 is run on one element. */
static void run_steps(const program *p, char *const *at, size *by, size n) {
    const step *s = (const step *)(p->slot + p->slots);
    for (size left = p->steps; left; left--, s++) {
        const size last = s->count - 1, to = s->slots[last];
        char *pointers[4];
        size strides[4], moves = to < p->arrays || left == 1;
        for (size k = 0; k < last; k++)
            pointers[k] = at[s->slots[k]], moves |= strides[k] = by[s->slots[k]];
        if (to >= p->arrays) by[to] = moves ? p->slot[to].item : 0;
        pointers[last] = at[to], strides[last] = by[to];
        s->run(s->context, pointers, &(size){moves ? n : 1}, strides, s->aux);
    }
}

static void run_task(void *argument, i8 task, i8 worker) {
    job *j = argument;
    const program *p = j->p;
    const size width = j->shape[0], grains = (j->total + j->grain - 1) / j->grain;
    const size stop = MIN(grains * (task + 1) / j->tasks * j->grain, j->total);
    const size first = j->packs ? p->results : p->arrays, last = p->slots - 1;
    tile_buffer *scratch = (tile_buffer *)thread_scratch();
    char *at[p->slots];
    size by[p->slots];
    for (size k = p->arrays; k < p->slots; k++) at[k] = scratch[k - first];
    take_errors();
    for (size start = grains * task / j->tasks * j->grain; start < stop;) {
        const size span = j->packs ? j->tile / width * width : width - start % width;
        const size n = MIN(p->slots > p->arrays ? MIN(span, j->tile) : span, stop - start);
        for (size k = 0; k < p->arrays; k++) {
            const operand *x = j->operands + k;
            by[k] = x->strides[0];
            if (x->is_flat) at[k] = x->data + start * by[k];
            else if (!j->packs || k < p->results) at[k] = locate(j, x, start);
            else pack(j, x, by[k] = p->slot[k].item, start, start + n, at[k] = scratch[k - first]);
        }
        at[0] += task * j->tasks_apart;
        size rows = j->ndim > 1 && !j->packs && n == width ? rows_between(j, start, stop) : 1;
        for (; rows; rows--, start += n) {
            run_steps(p, at, by, n);
            if (p->reduces && j->packs) fold_packed(j, task, start, start + n, at[last]);
            else if (p->reduces) fold(j, at[0], at[last], n, 1);
            for (size k = 0; rows > 1 && k < p->arrays; k++) at[k] += j->operands[k].strides[1];
        }
    }
    report_errors(&j->errors);
}

/* ---- All tasks ---- */

static int run(job *j) {
    j->p->pool->run(j->workers, j->tasks, run_task, j);
    return j->errors;
}

/* Tasks take whole slices along the slowest axis if it is kept, and else have their own results. */
static int run_reduction(job *j, size count) {
    operand *out = j->operands;
    const size item = j->p->slot->item, bytes = count * item, slowest = j->ndim - 1;
    const reduction *r = j->p->reduces;
    char *const result = out->data;
    r->start(result, count);
    if (out->strides[slowest]) {
        j->grain = j->total / j->shape[slowest];
        return run(j);
    }
    j->tasks = MAX(MIN(MIN(j->total / THREAD_ELEMENTS, j->total / count / 8), SUM_TASKS), 1);
    j->workers = MIN(j->workers, j->tasks);
    j->tasks_apart = (bytes + 127) / 64 * 64;
    if (!(out->data = malloc(j->tasks * j->tasks_apart))) return DECLINED;
    r->start(out->data, j->tasks * j->tasks_apart / item);
    run(j);
    for (size task = 0; task < j->tasks; task++)
        r->fold(result, item, 0, out->data + task * j->tasks_apart, count, 1);
    free(out->data);
    return j->errors | take_errors();
}

/* ---- Setting a job up ---- */

static size length_along(const array *x, size back) {
    return back > x->ndim ? 1 : x->shape[x->ndim - back];
}

static size stride_along(const array *x, size back) {
    return length_along(x, back) == 1 ? 0 : x->strides[x->ndim - back];
}

static size elements(const array *x) {
    size count = 1;
    for (size axis = 0; axis < x->ndim; axis++) count *= x->shape[axis];
    return count;
}

/* Take the axes in the order of `guide`, and join those that every operand steps through. */
static int arrange(job *j, const array *const *arrays, const array *guide) {
    size order[guide->ndim + 1], count = 0;
    for (size back = 1; back <= guide->ndim; back++) {
        if (length_along(guide, back) == 1) continue;
        size k = count++, step = labs(stride_along(guide, back));
        for (; k && labs(stride_along(guide, order[k - 1])) > step; k--) order[k] = order[k - 1];
        order[k] = back;
    }
    for (size a = 0; a < count; a++) {
        const size length = length_along(guide, order[a]), last = j->ndim - 1;
        int joins = last >= 0;
        for (size k = 0; joins && k < j->p->arrays; k++) {
            const size next = j->operands[k].strides[last] * j->shape[last];
            joins = stride_along(arrays[k], order[a]) == next;
        }
        j->total *= length;
        if (joins) { j->shape[last] *= length; continue; }
        if (j->ndim == MOST_AXES) return 0;
        for (size k = 0; k < j->p->arrays; k++)
            j->operands[k].strides[j->ndim] = stride_along(arrays[k], order[a]);
        j->shape[j->ndim++] = length;
    }
    return j->ndim && j->total;
}

static int can_read(const array *x, const array *guide) {
    for (size back = 1; back <= x->ndim; back++)
        if (length_along(x, back) != 1 && length_along(x, back) != length_along(guide, back))
            return 0;
    return x->flags & ALIGNED;
}

/* Whether writing the first result could change an element of an input that is still to be read. */
static int overlaps_result(const job *j, size input) {
    const operand *both[2] = {j->operands, j->operands + input};
    char *low[2], *high[2];
    for (size k = 0; k < 2; k++) {
        low[k] = both[k]->data, high[k] = low[k] + j->p->slot[k * input].item;
        for (size axis = 0; axis < j->ndim; axis++) {
            const size reach = (j->shape[axis] - 1) * both[k]->strides[axis];
            *(reach < 0 ? low + k : high + k) += reach;
        }
    }
    if (high[0] <= low[1] || high[1] <= low[0]) return 0;
    return both[0]->data != both[1]->data ||
           memcmp(both[0]->strides, both[1]->strides, j->ndim * sizeof(size));
}

int run_fused_loop(const program *p, const tuple *given) {
    const array *arrays[p->arrays], *guide = 0;
    operand operands[p->arrays];
    job j = {.p = p, .operands = memset(operands, 0, sizeof operands), .total = 1};
    for (size k = 0; k < p->arrays; k++) {
        arrays[k] = given->items[p->slot[k].place];
        if (!k || (p->reduces && elements(arrays[k]) >= elements(guide))) guide = arrays[k];
    }
    for (size k = 0; k < p->arrays; k++)
        if (!can_read(arrays[k], guide)) return DECLINED;
    if (!(arrays[0]->flags & WRITEABLE) || !arrange(&j, arrays, guide)) return DECLINED;
    for (size k = 0; k < p->arrays; k++) {
        operand *x = operands + k;
        x->data = arrays[k]->data, x->is_flat = 1;
        for (size axis = 1; axis < j.ndim; axis++)
            x->is_flat &= x->strides[axis] == x->strides[axis - 1] * j.shape[axis - 1];
        if (k >= p->results && overlaps_result(&j, k)) return DECLINED;
    }
    size widest = 1;
    for (size k = 0; k < p->slots; k++) widest = MAX(widest, p->slot[k].item);
    j.tile = TILE_BYTES / widest;
    j.packs = j.ndim > 1 && j.shape[0] < SHORT_ROW;
    for (size k = p->results; k < p->arrays && 4 * j.shape[0] <= j.tile; k++)
        j.packs |= is_transposed(operands + k, p->slot[k].item);
    for (size k = 0; k < p->results && !p->reduces; k++) {
        const int is_short = j.shape[0] < SHORT_ROW && j.shape[0] * p->slot[k].item < 256;
        if (!operands[k].strides[0] || (is_short && !operands[k].is_flat)) return DECLINED;
        j.packs &= operands[k].is_flat; /* results are never unpacked */
    }
    j.grain = j.ndim > 1 && j.shape[0] <= j.tile ? j.shape[0] : 64;
    j.workers = p->pool->workers(j.total / THREAD_ELEMENTS);
    const size each = MIN(MAX(j.total * widest / j.workers / TASK_BYTES, 4), 64);
    j.tasks = j.workers > 1 ? each * j.workers : 1;
    if (p->reduces) return run_reduction(&j, elements(arrays[0]));
    return run(&j);
}
