/* For Intel's processors gcc uses half of each AVX-512 register unless it is asked. Whole ones are
   faster on long rows, so kernels on large arrays begin with this. Rolled loops do not: their rows
   are often short, and would spend the gain on the elements that are left over. */

#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")
#endif
