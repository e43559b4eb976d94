"""Products and factorisations.

By default CuPy answers a singular matrix with numbers that mean nothing. It can be told to raise as
NumPy does, and then waits for the card: so a factorisation waits, and a product does not.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends.halves import FLOAT32
from tape.backends.protocol import Array, Kernel

if TYPE_CHECKING:
    from tape.backends.cuda.gpu import Gpu

_SINGULAR = np.linalg.LinAlgError("singular matrix")


def matmul(gpu: Gpu, x: Any, y: Any) -> Array:
    if not (getattr(x, "ndim", 0) and getattr(y, "ndim", 0)):
        raise ValueError("matmul: an operand does not have enough dimensions")
    out = np.matmul.resolve_dtypes((x.dtype, y.dtype, None))[-1]
    # cuBLAS sums float16 in float32. CuPy has no product of stacks of bfloat16.
    working = FLOAT32 if out.kind == "V" else np.dtype(np.int32) if out.kind == "b" else out
    x, y = gpu.array(x, working), gpu.array(y, working)
    if x.ndim > 2 and y.ndim == 2:  # one large product, in place of a batch of small ones
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        result = gpu.cp.matmul(rows, y).reshape(*x.shape[:-1], y.shape[-1])
    else:
        result = gpu.cp.matmul(x, y)
    return result.astype(out, copy=False)


def _inexact(gpu: Gpu, *arrays: Array) -> list[Array]:
    """In the dtype in which NumPy would compute, or NumPy's error if it has none."""
    dtype = np.linalg.solve(*[np.ones((1, 1), arrays[k].dtype) for k in (0, -1)]).dtype
    return [gpu.array(x, dtype) for x in arrays]


def _factor(name: str, gpu: Gpu, a: Array, *args: Any) -> Any:
    with gpu.load("cupyx").errstate(linalg="raise"):
        return getattr(gpu.cp.linalg, name)(*_inexact(gpu, a), *args)


def _determinant(name: str, gpu: Gpu, a: Array) -> Any:
    with gpu.load("cupyx").errstate(linalg="ignore"):  # a singular matrix has one too
        return getattr(gpu.cp.linalg, name)(*_inexact(gpu, a))


def _batched_alike(gpu: Gpu, a: Array, b: Array) -> list[Array]:
    """CuPy's solvers do not broadcast."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [gpu.cp.broadcast_to(x, batch + x.shape[-2:]) for x in _inexact(gpu, a, b)]


def solve(gpu: Gpu, a: Array, b: Array) -> Array:
    with gpu.load("cupyx").errstate(linalg="raise"):
        return gpu.cp.linalg.solve(*_batched_alike(gpu, a, b))


def solve_triangular(gpu: Gpu, a: Array, b: Array, *, lower: bool) -> Array:
    gpu.defer(_SINGULAR, gpu.own.flag_any, gpu.cp.equal(a.diagonal(0, -2, -1), 0))
    return gpu.load("cupyx.scipy.linalg").solve_triangular(*_batched_alike(gpu, a, b), lower=lower)


def _diagonal_matrix(gpu: Gpu, values: Array, dtype: Any) -> Array:
    on_diagonal = gpu.cp.eye(values.shape[-1], dtype=bool)
    return gpu.own.keep(values.astype(dtype)[..., None, :], on_diagonal)


def _phases(gpu: Gpu, anchors: Array) -> Array:
    """The unit factors that make these elements real, as they are in LAPACK's results.

    The derivative rules assume that normalisation.
    """
    cp = gpu.cp
    angles = cp.arctan(cp.divide(anchors.imag, anchors.real))
    return cp.exp(cp.multiply(gpu.own.keep(angles, cp.not_equal(anchors, 0)), -1j))


def eigh(gpu: Gpu, a: Array, *, lower: bool, vectors: bool, routine: Kernel) -> Any:
    """Serves NumPy's and SciPy's `eigh`, which differ only in the signs of the vectors."""
    w, v = _factor("eigh", gpu, a, "L" if lower else "U")
    if v.dtype.kind == "c":
        v = gpu.cp.multiply(v, _phases(gpu, v[..., 0 if lower else -1, None, :]))
    return w, v, _diagonal_matrix(gpu, w, v.dtype)


def svd(gpu: Gpu, a: Array, *, full: bool, vectors: bool) -> Any:
    u, s, vh = _factor("svd", gpu, a, full)
    k = s.shape[-1]
    rest = u[..., k:] if a.shape[-2] > k else gpu.cp.conjugate(vh[..., k:, :].swapaxes(-1, -2))
    residual = gpu.cp.zeros((*a.shape[:-2], max(a.shape[-2:]), k), u.dtype)
    thin_u, thin_vh = u[..., :k].copy("C"), vh[..., :k, :].copy("C")
    if u.dtype.kind == "c":
        is_wide = a.shape[-2] < a.shape[-1]
        phases = _phases(gpu, thin_u[..., 0, :] if is_wide else gpu.cp.conjugate(thin_vh[..., 0]))
        thin_u = gpu.cp.multiply(thin_u, phases[..., None, :])
        thin_vh = gpu.cp.divide(thin_vh, phases[..., None])
    return thin_u, s, thin_vh, _diagonal_matrix(gpu, s, u.dtype), residual, rest.copy("C")


KERNELS: dict[str, Kernel] = {
    **{name: partial(_factor, name) for name in ("cholesky", "inv", "qr")},
    **{name: partial(_determinant, name) for name in ("det", "slogdet")},
    **{f.__name__: f for f in (eigh, matmul, solve, solve_triangular, svd)},
}
