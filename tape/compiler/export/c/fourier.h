/* The discrete Fourier transform, by Cooley and Tukey's splitting into prime factors. A factor p
   costs p operations for each element. `roots` holds the nth roots of unity, in the order that
   decides the direction, and `scratch` has room for one row. */

static void transform(i8 n, const c16 *x, i8 step, c16 *out, const c16 *roots, c16 *scratch) {
    i8 p = 2;
    while (p * p <= n && n % p) p++;
    if (p * p > n) p = n;
    const i8 m = n / p;
    for (i8 r = 0; r < p; r++) {
        if (m == 1) out[r] = x[r * step];
        else transform(m, x + r * step, step * p, out + r * m, roots, scratch);
    }
    for (i8 k = 0; k < m; k++) {
        for (i8 r = 0; r < p; r++) scratch[r] = out[r * m + k];
        for (i8 at = k; at < n; at += m) {
            out[at] = scratch[0];
            for (i8 r = 1, power = at; r < p; r++, power += power + at < n ? at : at - n)
                out[at] += multiply_c16(scratch[r], roots[power * step]);
        }
    }
}

static int fourier(i8 count, i8 n, const c16 *x, const c16 *roots, c16 *out, c16 *scratch) {
    for (; count--; x += n, out += n) transform(n, x, 1, out, roots, scratch);
    return 0;
}
