/* Runs a table of kernel calls. `table.py` writes the tables, and describes their format. */

#include <pthread.h>

typedef KERNEL((*kernel));

typedef struct {
    const word *band;
    i8 worker, workers;
} share;

enum { POOL, POOL_SIZE, LANES, UNITS, TILE, STEPS, HEADER };

/* See Note [Bands]. */
static void run_lane(const word *band, i8 lane) {
    i8 lanes = band[LANES].i8, units = band[UNITS].i8, tile = band[TILE].i8;
    i8 start = units * lane / lanes, stop = units * (lane + 1) / lanes;
    for (i8 lo = start; lo < stop; lo += tile) {
        const word *step = band + HEADER;
        for (i8 left = band[STEPS].i8; left; left--) {
            i8 scale = step[1].i8, count = step[2].i8;
            const word *given = step + 3, *per_lane = given + count, *per_unit = per_lane + count;
            word w[count];
            for (i8 k = 0; k < count; k++)
                w[k].i8 = given[k].i8 + lane * per_lane[k].i8 - lo * per_unit[k].i8;
            ((kernel)step[0].at)(w, lo * scale, MIN(lo + tile, stop) * scale, lo == start);
            step = per_unit + count;
        }
    }
}

static void *run_share(void *argument) {
    const share *own = argument;
    for (i8 lane = own->worker; lane < own->band[LANES].i8; lane += own->workers)
        run_lane(own->band, lane);
    return 0;
}

/* OpenBLAS's threads spin between its calls, and would take the cores from any of ours. So where
   it has a pool, that runs our kernels too, with as many threads as the user now allows it. */
KERNEL(run_band) {
    int (*pool)(int, void *, void *, int) = w[POOL].at, (*pool_size)(void) = w[POOL_SIZE].at;
    i8 workers = pool ? MAX(MIN(w[LANES].i8, pool_size()), 1) : w[LANES].i8;
    share shares[workers];
    for (i8 k = 0; k < workers; k++) shares[k] = (share){w, k, workers};
    if (pool && workers > 1) {
        pool(workers, run_share, shares, sizeof(share));
        return 0;
    }
    pthread_t threads[workers];
    int failed[workers];
    for (i8 k = 1; k < workers; k++) failed[k] = pthread_create(threads + k, 0, run_share, shares + k);
    run_share(shares);
    for (i8 k = 1; k < workers; k++) {
        if (failed[k])
            run_share(shares + k);
        else
            pthread_join(threads[k], 0);
    }
    return 0;
}

/* `arrays` is a tuple of NumPy arrays, which the caller keeps alive. */
i8 run_stretch(word *stretch, const char *arrays) {
    const char *const *items = (const char *const *)(arrays + TUPLE_ITEMS);
    const word *step = stretch + 2;
    for (i8 left = stretch[1].i8, i = stretch[0].i8; left; left--, i += 3) {
        char *data = *(char *const *)(items[stretch[i + 1].i8] + ARRAY_DATA);
        stretch[stretch[i].i8].at = data + stretch[i + 2].i8;
    }
    for (const word *end = stretch + stretch[0].i8; step < end; step += 2 + step[1].i8) {
        i8 failed = ((kernel)step[0].at)(step + 2, 0, 0, 1);
        if (failed) return failed;
    }
    return 0;
}
