/* Runs a table of kernel calls. `table.py` writes the tables, and describes their format. */

typedef KERNEL((*kernel));

enum { POOL, POOL_SIZE, THREADS, LANES, UNITS, TILE, STEPS, HEADER };

/* See Note [Bands]. A tile's scratch memory, which alone moves with the units, is the worker's. */
static void run_lane(void *job, i8 lane, i8 worker) {
    const word *band = job;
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

KERNEL(run_band) {
    const pool p = {w[POOL].at, w[POOL_SIZE].at};
    const i8 workers = p.run ? workers_in(p, w[THREADS].i8) : w[THREADS].i8;
    run_lanes(p, workers, w[LANES].i8, run_lane, (void *)w);
    return 0;
}

/* `arrays` is a tuple of NumPy arrays, which the caller keeps alive. */
i8 run_stretch(word *stretch, const char *arrays) {
    const char *const *items = (const char *const *)(arrays + TUPLE_HEAD);
    const word *step = stretch + 2;
    for (i8 left = stretch[1].i8, i = stretch[0].i8; left; left--, i += 3) {
        char *data = *(char *const *)(items[stretch[i + 1].i8] + OBJECT_HEAD);
        stretch[stretch[i].i8].at = data + stretch[i + 2].i8;
    }
    for (const word *end = stretch + stretch[0].i8; step < end; step += 2 + step[1].i8) {
        i8 failed = ((kernel)step[0].at)(step + 2, 0, 0, 1);
        if (failed) return failed;
    }
    return 0;
}
