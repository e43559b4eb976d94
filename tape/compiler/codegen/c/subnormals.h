/* Note [Subnormals]
   Many x86 processors take a hundred times as long over a product that reads or makes a subnormal
   number. A float32 gradient that vanishes spends many steps in that range. So the code of a backward
   pass in single precision runs in the mode that makes such results zero. The function's own values
   never do, since a logarithm or a quotient would turn that zero into an infinity.

   The mode belongs to the thread and applies to every precision. It is set only around kernels of
   ours, and never while Python or BLAS runs: a thread that they started would keep it for ever. */

#ifdef __x86_64__
enum { FLUSH_TO_ZERO = 0x8000 };

/* Returns whether it was on. */
static int set_flushing(int on) {
    const unsigned mode = __builtin_ia32_stmxcsr(), was_on = (mode & FLUSH_TO_ZERO) != 0;
    if (on != was_on) __builtin_ia32_ldmxcsr(mode ^ FLUSH_TO_ZERO);
    return was_on;
}
#else
static int set_flushing(int on) { return 0; }
#endif
