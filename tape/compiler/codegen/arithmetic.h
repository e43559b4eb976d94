/* The helpers that expressions call, for C and CUDA C alike. */

#define ARITHMETIC(T, f, C)                                                                       \
    /* A sine from a vector routine can pass 1 by rounding. */                                    \
    INLINE T bounded_##T(T y) { return y > 1 ? 1 : y < -1 ? -1 : y; }                             \
    INLINE T remainder_##T(T a, T b) {                                                            \
        T r = fmod##f(a, b);                                                                      \
        return r == 0 ? copysign##f((T)0, b) : (r < 0) != (b < 0) ? r + b : r;                    \
    }                                                                                             \
    INLINE T floor_divide_##T(T a, T b) {                                                         \
        T r = fmod##f(a, b), q = (a - r) / b - (r != 0 && (r < 0) != (b < 0));                    \
        return b == 0 ? a / b : q == 0 ? copysign##f((T)0, a / b) : rint##f(q);                   \
    }                                                                                             \
    INLINE C multiply_##C(C a, C b) {                                                             \
        T p = real_##C(a), q = imag_##C(a), r = real_##C(b), s = imag_##C(b);                     \
        return complex_##T(p * r - q * s, p * s + q * r);                                         \
    }                                                                                             \
    /* Smith's method (1962), which squares nothing. */                                           \
    INLINE C divide_##C(C a, C b) {                                                               \
        T p = real_##C(a), q = imag_##C(a), r = real_##C(b), s = imag_##C(b);                     \
        if (r == 0 && s == 0) return complex_##T(p / fabs##f(r), q / fabs##f(r));                 \
        if (fabs##f(r) >= fabs##f(s)) {                                                           \
            T t = s / r, scale = 1 / (r + s * t);                                                 \
            return complex_##T((p + q * t) * scale, (q - p * t) * scale);                         \
        }                                                                                         \
        T t = r / s, scale = 1 / (s + r * t);                                                     \
        return complex_##T((p * t + q) * scale, (q * t - p) * scale);                             \
    }

ARITHMETIC(f4, f, c8)
ARITHMETIC(f8, , c16)

/* As in NumPy, dividing by zero gives zero. Nor may the lowest integer over -1 trap. */
INLINE i8 remainder_i8(i8 a, i8 b) {
    i8 r = b == 0 || b == -1 ? 0 : a % b;
    return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}
INLINE i8 floor_divide_i8(i8 a, i8 b) {
    return b == 0 ? 0 : b == -1 ? (i8)-(u8)a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
