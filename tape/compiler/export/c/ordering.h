/* Sorting, with NaN after all numbers. This is read once for each type T. */

INLINE int NAME(precedes)(T a, T b) { return a < b || (isnan((f8)b) && !isnan((f8)a)); }

/* A stable merge sort of each of `count` rows. `scratch` has room for one. */
INLINE int NAME(argsort)(i8 count, i8 n, const T *x, i8 *order, i8 *scratch) {
    for (; count--; x += n, order += n) {
        for (i8 i = 0; i < n; i++) order[i] = i;
        for (i8 width = 1; width < n; width *= 2) {
            memcpy(scratch, order, n * sizeof *order);
            for (i8 start = 0; start + width < n; start += 2 * width) {
                const i8 middle = start + width, stop = middle + width < n ? middle + width : n;
                for (i8 at = start, i = start, j = middle; at < stop; at++) {
                    const int takes_right =
                        i == middle || (j < stop && NAME(precedes)(x[scratch[j]], x[scratch[i]]));
                    order[at] = takes_right ? scratch[j++] : scratch[i++];
                }
            }
        }
    }
    return 0;
}
