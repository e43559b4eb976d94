/* Fourier transforms by Stockham's algorithm, which needs no reordering. It works in double
   precision, on a few lines at once. Their elements are interleaved, and real and imaginary parts
   are kept apart, so that every innermost loop is over neighbours and vectorises. */

typedef struct { f8 *re, *im; } split;

/* A pass turns `s` transforms of length `radix * m` into `radix * s` of length m. Of the nth roots of
   unity, each `step`th is one for the longer length. */

static void radix_4_pass(i8 m, i8 s, const c16 *roots, i8 step, split x, split y) {
    for (i8 p = 0; p < m; p++) {
        const c16 w1 = roots[p * step], w2 = roots[2 * p * step], w3 = roots[3 * p * step];
        const f8 *re = x.re + p * s, *im = x.im + p * s;
        f8 *to_re = y.re + 4 * p * s, *to_im = y.im + 4 * p * s;
#define TURN(k, w, a, b)                                       \
    to_re[q + k * s] = (a) * real_c16(w) - (b) * imag_c16(w), \
    to_im[q + k * s] = (a) * imag_c16(w) + (b) * real_c16(w)
#pragma omp simd
        for (i8 q = 0; q < s; q++) {
            const i8 b = q + m * s, c = b + m * s, d = c + m * s;
            const f8 even_re = re[q] + re[c], odd_re = re[b] + re[d];
            const f8 even_im = im[q] + im[c], odd_im = im[b] + im[d];
            const f8 u_re = re[q] - re[c], v_re = im[b] - im[d]; /* v is -i (x[b] - x[d]) */
            const f8 u_im = im[q] - im[c], v_im = re[d] - re[b];
            to_re[q] = even_re + odd_re, to_im[q] = even_im + odd_im;
            TURN(1, w1, u_re + v_re, u_im + v_im);
            TURN(2, w2, even_re - odd_re, even_im - odd_im);
            TURN(3, w3, u_re - v_re, u_im - v_im);
        }
#undef TURN
    }
}

static void any_pass(i8 radix, i8 m, i8 s, const c16 *roots, i8 step, split x, split y) {
    const i8 n = radix * m * step;
    for (i8 p = 0; p < m; p++)
        for (i8 k = 0; k < radix; k++) {
            f8 *to_re = y.re + (radix * p + k) * s, *to_im = y.im + (radix * p + k) * s;
            for (i8 j = 0, power = p * k * step; j < radix; j++, power += k * m * step) {
                const c16 w = roots[power -= power < n ? 0 : n];
                const f8 *re = x.re + (p + j * m) * s, *im = x.im + (p + j * m) * s;
#pragma omp simd
                for (i8 q = 0; q < s; q++) {
                    const f8 a = re[q] * real_c16(w) - im[q] * imag_c16(w);
                    const f8 b = re[q] * imag_c16(w) + im[q] * real_c16(w);
                    to_re[q] = j ? to_re[q] + a : a, to_im[q] = j ? to_im[q] + b : b;
                }
            }
        }
}

/* The forward transform of the lines in x. Returns x or y, whichever then holds it. */
static split stockham(i8 n, i8 lines, const c16 *roots, split x, split y) {
    for (i8 m = n, step = 1; m > 1;) {
        i8 radix = m % 4 ? 2 : 4;
        while (m % radix) radix++;
        m /= radix;
        if (radix == 4) radix_4_pass(m, lines * step, roots, step, x, y);
        else any_pass(radix, m, lines * step, roots, step, x, y);
        const split done = y;
        y = x, x = done, step *= radix;
    }
    return x;
}

/* The inverse transform is the forward one between two of these. */
INLINE split exchanged(split x) { return (split){x.im, x.re}; }
