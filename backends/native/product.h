/* c = a @ b for matrices on which BLAS does not reach full speed. It is read once for each element
   type T. A tile's height and number of vectors are constants where it is inlined, so the loops
   over it unroll and it stays in registers. */

#define LANES ((i8)(VECTOR_BYTES / sizeof(T)))
#define ROOMY (VECTOR_BYTES == 64) /* AVX-512 has 32 registers, where the others have 16 */
#define TALLEST(vectors) (ROOMY || (vectors) == 1 ? 8 : (vectors) == 2 ? 6 : 4) /* a tile's rows */
#define DEPTH (ROOMY ? 192 : 256) /* of a packed panel of b, which then fits the first cache */
#define HEIGHT(T) (768 / (i8)sizeof(T)) /* of a block of a, which then fits the second */
#define V NAME(vector)

typedef T V __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));

/* A tile of at most `height` rows, and of `width` columns. Its rows of b are whole vectors. */
INLINE void NAME(tile)(const int height, const int vectors, int width, i8 rows, i8 depth,
                       const T *a, i8 a_row, i8 a_step, const T *b, i8 b_step, T *c, i8 c_row,
                       int adds) {
    V total[8][3];
    const T *row[8];
    _Pragma("GCC unroll 8") for (int i = 0; i < height; i++) {
        row[i] = a + MIN(i, rows - 1) * a_row;
        _Pragma("GCC unroll 3") for (int j = 0; j < vectors; j++) total[i][j] = (V){0};
    }
    if (depth > 32)
        _Pragma("GCC unroll 8") for (int i = 0; i < height; i++)
            __builtin_prefetch(c + i * c_row + width - 1, 1);
    _Pragma("GCC unroll 1") for (i8 k = 0; k < depth; k++) { /* any more, and gcc spills the tile */
        const V *across = (const V *)(b + k * b_step);
        _Pragma("GCC unroll 8") for (int i = 0; i < height; i++) {
            T x = row[i][k * a_step];
            _Pragma("GCC unroll 3") for (int j = 0; j < vectors; j++) total[i][j] += x * across[j];
        }
    }
    _Pragma("GCC unroll 8") for (int i = 0; i < height; i++) {
        if (i >= rows) break;
        _Pragma("GCC unroll 3") for (int j = 0; j < vectors; j++) {
            T *out = c + i * c_row + j * LANES;
            V sum = total[i][j];
            if (j < vectors - 1 || width == vectors * LANES) {
                if (adds) sum += *(V *)out;
                *(V *)out = sum;
            } else if (__builtin_constant_p(width))
                _Pragma("GCC unroll 16") for (int l = 0; l < width % LANES; l++)
                    out[l] = adds ? out[l] + sum[l] : sum[l];
            else
                for (int l = 0; l < width - j * LANES; l++)
                    out[l] = adds ? out[l] + sum[l] : sum[l];
        }
    }
}

/* The tiles of one column of c. The tiles of a lie `a_tile` apart. `packed` has room for a panel
   of b. */
INLINE void NAME(panel)(const int height, const int vectors, int width, int packs, i8 rows,
                        i8 depth, const T *a, i8 a_tile, i8 a_row, i8 a_step, const T *b, i8 b_step,
                        i8 b_column, T *c, i8 c_row, int adds, T *packed) {
    const int padded = vectors * LANES;
    if (packs || padded != width) {
        for (i8 k = 0; k < depth; k++) {
            const T *from = b + k * b_step;
            T *to = packed + k * padded;
            if (padded != width) *(V *)(to + padded - LANES) = (V){0};
            if (b_column == 1) {
                __builtin_prefetch(from + 2 * padded - 1, 0, 2); /* for the next panel */
                if (width == padded) __builtin_memcpy(to, from, padded * sizeof(T));
                else __builtin_memcpy(to, from, width * sizeof(T));
            } else if (__builtin_constant_p(width))
                _Pragma("GCC unroll 48") for (int j = 0; j < width; j++) to[j] = from[j * b_column];
            else
                for (int j = 0; j < width; j++) to[j] = from[j * b_column];
        }
        b = packed, b_step = padded;
    }
    for (i8 i = 0; i < rows; i += height, a += a_tile)
        NAME(tile)(height, vectors, width, rows - i, depth, a, a_row, a_step, b, b_step,
                   c + i * c_row, c_row, adds);
}

/* A block of a transposed a, tile by tile. Its terms would otherwise each be on another line. */
INLINE void NAME(pack_tiles)(const int height, i8 rows, i8 depth, const T *a, i8 a_step, T *to) {
    for (i8 k = 0; k < depth; k++, a += a_step, to += height) {
        i8 i = 0;
        for (; i + height <= rows; i += height)
            __builtin_memcpy(to + i * DEPTH, a + i, height * sizeof(T));
        for (i8 r = i; r < rows; r++) to[i * DEPTH + r - i] = a[r];
    }
}

/* Of an (m, k) by (k, n) product, the first `rows` rows and `terms` terms; added to c if `adds`.
   This is for sizes that are all constants. */
INLINE void NAME(product)(const i8 m, const i8 k, const i8 n, i8 rows, i8 terms, int adds,
                          const T *a, i8 a_row, i8 a_step, const T *b, i8 b_step, i8 b_column, T *c,
                          i8 c_row, char *scratch) {
    const i8 count = (n + LANES - 1) / LANES;
    const int takes_three = ROOMY ? count != 4 : count % 3 == 0 && count % 2;
    const int vectors = MIN(count, 2 + takes_three), width = vectors * LANES;
    const int tallest = TALLEST(vectors);
    const int tiles = (m + tallest - 1) / tallest, height = (m + tiles - 1) / tiles;
    const int packs = b_column != 1 || (m >= 32 && k * b_step * sizeof(T) > 8192 && b_step > width);
    const int packs_a = a_row == 1 && k * a_step * sizeof(T) > 32768 && n >= 4 * width;
    const i8 blocks = (rows + HEIGHT(T) - 1) / HEIGHT(T), block = (rows + blocks - 1) / blocks;
    T *const panel = __builtin_assume_aligned(scratch, 64), *const packed = panel + DEPTH * 3 * LANES;
    _Static_assert(DEPTH * (3 * LANES + HEIGHT(T) + 8) * sizeof(T) <= SCRATCH_BYTES, "both fit");
    for (i8 top = 0; top < rows; top += block)
        for (i8 done = 0; done < terms; done += DEPTH) {
            const i8 depth = MIN(DEPTH, terms - done), tall = MIN(block, rows - top);
            const T *left = a + top * a_row + done * a_step, *right = b + done * b_step;
            if (packs_a) NAME(pack_tiles)(height, tall, depth, left, a_step, packed), left = packed;
            const i8 a_tile = height * (packs_a ? DEPTH : a_row), step = packs_a ? height : a_step;
            const i8 rest = n - n % width;
            T *out = c + top * c_row;
            for (i8 j = 0; j < rest; j += width)
                NAME(panel)(height, vectors, width, packs, tall, depth, left, a_tile, a_row, step,
                            right + j * b_column, b_step, b_column, out + j, c_row, adds || done,
                            panel);
            if (n % width)
                NAME(panel)(height, (n % width + LANES - 1) / LANES, n % width, packs, tall, depth,
                            left, a_tile, a_row, step, right + rest * b_column, b_step, b_column,
                            out + rest, c_row, adds || done, panel);
        }
}

#undef LANES
#undef V
