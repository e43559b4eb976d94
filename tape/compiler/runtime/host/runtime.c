/* Runs a table of kernel calls. `table.py` writes the tables, and describes their format. */

typedef KERNEL((*kernel));

enum { POOL, THREADS, TASKS, UNITS, TILE, STEPS, HEADER };

/* The thread's own mode, and what the last step wanted. See Note [Subnormals]. */
typedef struct { int was_on, is_wanted; } flushing;

INLINE void flush_if(flushing *f, int is_wanted) {
    if (is_wanted == f->is_wanted) return;
    if (is_wanted) f->was_on = set_flushing(1);
    else set_flushing(f->was_on);
    f->is_wanted = is_wanted;
}

/* See Note [Tiled loops]. An operand with a `per_unit` size is scratch memory for one tile, of
   which each worker has a copy. Of a partial sum, each task has a copy. */
static void run_task(void *job, i8 task, i8 worker) {
    const word *loop = job;
    char *const scratch = thread_scratch();
    flushing mode = {0};
    i8 tasks = loop[TASKS].i8, units = loop[UNITS].i8, tile = loop[TILE].i8;
    i8 start = units * task / tasks, stop = units * (task + 1) / tasks;
    for (i8 lo = start; lo < stop; lo += tile) {
        const word *step = loop + HEADER;
        for (i8 left = loop[STEPS].i8; left; left--) {
            i8 scale = step[2].i8, count = step[3].i8;
            const word *given = step + 4, *apart = given + count, *per_unit = apart + count;
            word w[count];
            for (i8 k = 0; k < count; k++) {
                i8 copy = per_unit[k].i8 ? worker : task;
                w[k].i8 = given[k].i8 + copy * apart[k].i8 - lo * per_unit[k].i8;
            }
            flush_if(&mode, step[1].i8);
            ((kernel)step[0].at)(w, lo * scale, MIN(lo + tile, stop) * scale, lo == start, scratch);
            step = per_unit + count;
        }
    }
    flush_if(&mode, 0);
}

KERNEL(run_tiled_loop) {
    const pool *threads = w[POOL].at;
    threads->run(threads->workers(w[THREADS].i8), w[TASKS].i8, run_task, (void *)w);
    return 0;
}

/* `arrays` is a tuple of NumPy arrays, which the caller keeps alive. */
i8 run_call_list(word *calls, const char *arrays) {
    const char *const *items = (const char *const *)(arrays + TUPLE_HEAD);
    const word *step = calls + 2;
    char *const scratch = thread_scratch();
    flushing mode = {0};
    for (i8 left = calls[1].i8, i = calls[0].i8; left; left--, i += 3) {
        char *data = *(char *const *)(items[calls[i + 1].i8] + OBJECT_HEAD);
        calls[calls[i].i8].at = data + calls[i + 2].i8;
    }
    i8 failed = 0;
    for (const word *end = calls + calls[0].i8; step < end && !failed; step += 3 + step[2].i8) {
        flush_if(&mode, step[1].i8);
        failed = ((kernel)step[0].at)(step + 3, 0, 0, 1, scratch);
    }
    flush_if(&mode, 0);
    return failed;
}

/* ---- The steps of `short_loops.py` ---- */

KERNEL(copy_bytes) {
    __builtin_memcpy(w[0].at, w[1].at, w[2].i8);
    return 0;
}

/* The loop's own `run`, and then its table. */
KERNEL(run_rolled_loop) { return ((i8 (*)(const word *, void *))w[0].at)(w + 1, 0); }

/* A gradient, its size, and whether its mask matters. As `_is_doubtful` in `rolled.py`. */
#define IS_DOUBTFUL(T)                                                                            \
    KERNEL(is_doubtful_##T) {                                                                     \
        const T *g = w[0].at;                                                                     \
        int has_nan = 0, has_zero = 0;                                                            \
        for (i8 k = 0; k < w[1].i8; k++)                                                          \
            has_nan |= g[k] != g[k], has_zero |= (g[k] == 0) & !__builtin_signbit(g[k]);          \
        return has_nan || (has_zero && w[2].i8);                                                  \
    }
IS_DOUBTFUL(f4)
IS_DOUBTFUL(f8)
