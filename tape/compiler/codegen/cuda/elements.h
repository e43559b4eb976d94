/* What every CUDA kernel is written in terms of. No header is read, so NVRTC needs no toolkit. */

typedef bool b1;

#define INLINE static __device__ __forceinline__
#define KERNEL(name) extern "C" __global__ void name(i8 *table, const i8 *w)
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif

#ifdef __CUDACC_RTC__
INLINE u2 to_half(f4 x) {
    u2 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
INLINE f4 from_half(u2 bits) {
    f4 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
#endif

/* The upper half of a float, rounded to the nearest, and from a tie to the even one. */
INLINE u2 to_bfloat16(f4 x) {
    u4 bits = __float_as_int(x);
    return x != x ? 0x7fc0 | (bits >> 16 & 0x8000) : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
INLINE f4 from_bfloat16(u2 bits) { return __int_as_float((u4)bits << 16); }

#define HALF(T, format)                                                                           \
    struct T {                                                                                    \
        u2 bits;                                                                                  \
        T() = default;                                                                            \
        __device__ T(f4 x) : bits(to_##format(x)) {}                                              \
        __device__ operator f4() const { return from_##format(bits); }                            \
    };

HALF(V2_float16, half)
HALF(V2_bfloat16, bfloat16)

template <class T> struct Complex {
    T re, im;
    Complex() = default;
    __device__ Complex(T x, T y = 0) : re(x), im(y) {}
    template <class U> __device__ Complex(Complex<U> z) : re(z.re), im(z.im) {}
    __device__ Complex operator+(Complex z) const { return Complex(re + z.re, im + z.im); }
    __device__ Complex operator-(Complex z) const { return Complex(re - z.re, im - z.im); }
    __device__ Complex operator-() const { return Complex(-re, -im); }
    __device__ bool operator==(Complex z) const { return re == z.re && im == z.im; }
    __device__ bool operator!=(Complex z) const { return !(*this == z); }
};

#define COMPLEX(T, C)                                                                             \
    typedef Complex<T> C;                                                                         \
    INLINE T real_##C(C z) { return z.re; }                                                       \
    INLINE T imag_##C(C z) { return z.im; }                                                       \
    INLINE C complex_##T(T x, T y) { return C(x, y); }

COMPLEX(f4, c8)
COMPLEX(f8, c16)

template <class T> INLINE void add_to(T *at, T x) { atomicAdd(at, x); }
INLINE void add_to(i8 *at, i8 x) { atomicAdd((u8 *)at, (u8)x); }
template <class T> INLINE void add_to(Complex<T> *at, Complex<T> z) {
    atomicAdd(&at->re, z.re);
    atomicAdd(&at->im, z.im);
}

/* An operand's word holds a slot of the table in its low bits, and an offset in bytes above them.
   See Note [Addresses]. */
template <class T> INLINE T *operand(const i8 *table, i8 word) {
    return (T *)(table[word & ((1 << SLOT_BITS) - 1)] + (word >> SLOT_BITS));
}

/* A guard on a value leaves one more than its number, and a bad index, whose word is 0, sets the
   back end's flag. After a failed guard the call is on a path that Python would not have taken, so
   nothing more counts. */
INLINE void fail(i8 *table, i8 word) {
    if (table[FAILED]) return;
    if (word) table[FAILED] = word;
    else *(i4 *)table[BAD_INDEX] = 1;
}
