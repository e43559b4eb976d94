"""The sizes at which the matrix product of `product.h` is faster than BLAS's."""

from tape.backends.native import pool, toolchain

PANEL_BYTES = 1 << 16
"""While the right-hand matrix is this small, BLAS's set-up and packing cost more than they gain."""
FEWEST_ROWS = 96
"""What a thread must be given, to repay packing the right-hand matrix."""
_CACHED_BYTES = 2 << 20
_MOST_COLUMNS = 1024


def gains_on_wide_vectors(m: int, k: int, n: int, itemsize: int) -> bool:
    """Whether an (m, k) by (k, n) product of middling size is faster than by BLAS.

    With AVX-512 one in float32 is, by about a tenth, since it need not clear the result or pack
    the left-hand matrix. Larger ones need BLAS's blocking for the caches.
    """
    fits = itemsize == 4 and k * n * itemsize <= _CACHED_BYTES and n <= _MOST_COLUMNS
    return fits and m >= FEWEST_ROWS * pool.cores() and "avx512f" in toolchain.processor()
