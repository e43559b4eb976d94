/* Runs a table of kernel calls. `table.py` writes the tables, and describes their format. */

#include <pthread.h>

typedef KERNEL((*kernel));

typedef struct {
    const word *band;
    i8 worker, workers;
    char *taken; /* a flag for each lane */
} share;

enum { POOL, POOL_SIZE, THREADS, LANES, UNITS, TILE, STEPS, HEADER };

/* See Note [Bands]. A tile's scratch memory, which alone moves with the units, is the worker's. */
static void run_lane(const word *band, i8 lane, i8 worker) {
    i8 lanes = band[LANES].i8, units = band[UNITS].i8, tile = band[TILE].i8;
    i8 start = units * lane / lanes, stop = units * (lane + 1) / lanes;
    for (i8 lo = start; lo < stop; lo += tile) {
        const word *step = band + HEADER;
        for (i8 left = band[STEPS].i8; left; left--) {
            i8 scale = step[1].i8, count = step[2].i8;
            const word *given = step + 3, *apart = given + count, *per_unit = apart + count;
            word w[count];
            for (i8 k = 0; k < count; k++) {
                i8 copy = per_unit[k].i8 ? worker : lane;
                w[k].i8 = given[k].i8 + copy * apart[k].i8 - lo * per_unit[k].i8;
            }
            ((kernel)step[0].at)(w, lo * scale, MIN(lo + tile, stop) * scale, lo == start);
            step = per_unit + count;
        }
    }
}

/* Its own lanes first, whose rows it may have in cache. Then, from the end, those not yet begun. */
static void *run_share(void *argument) {
    const share *own = argument;
    const i8 lanes = own->band[LANES].i8;
    const i8 start = lanes * own->worker / own->workers;
    const i8 count = lanes * (own->worker + 1) / own->workers - start;
    for (i8 k = 0; k < lanes; k++) {
        i8 lane = k < count ? start + k : (start + count - 1 - k + lanes) % lanes;
        if (!__atomic_test_and_set(own->taken + lane, __ATOMIC_RELAXED))
            run_lane(own->band, lane, own->worker);
    }
    return 0;
}

/* OpenBLAS's threads spin between its calls, and would take the cores from any of ours. So where
   it has a pool, that runs our kernels too, with as many threads as the user now allows it. */
KERNEL(run_band) {
    int (*pool)(int, void *, void *, int) = w[POOL].at, (*pool_size)(void) = w[POOL_SIZE].at;
    const i8 workers = pool ? MAX(MIN(w[THREADS].i8, pool_size()), 1) : w[THREADS].i8;
    char taken[w[LANES].i8];
    __builtin_memset(taken, 0, sizeof taken);
    share shares[workers];
    for (i8 k = 0; k < workers; k++) shares[k] = (share){w, k, workers, taken};
    if (pool && workers > 1) {
        pool(workers, run_share, shares, sizeof(share));
        return 0;
    }
    pthread_t threads[workers];
    i8 started = 1;
    while (started < workers && !pthread_create(threads + started, 0, run_share, shares + started))
        started++;
    run_share(shares);
    while (--started) pthread_join(threads[started], 0);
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
