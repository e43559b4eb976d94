"""Elementwise kernels, copies and joins. NumPy chooses every dtype."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends.cuda.corrections import CORRECTIONS
from tape.backends.halves import FLOAT32, is_half, kind_of
from tape.backends.protocol import Array, DType, Kernel, Shape

if TYPE_CHECKING:
    from tape.backends.cuda.gpu import Gpu

_BOOL = np.dtype(bool)
_NEGATIVE_POWER = ValueError("Integers to negative integer powers are not allowed.")


def counterpart(gpu: Gpu, name: str, reference: Kernel) -> Kernel | None:
    """The kernel for one of NumPy's or SciPy's ufuncs, if CuPy has that ufunc."""
    if not isinstance(reference, np.ufunc):
        return None
    is_special = name.startswith("scipy_")
    theirs = getattr(
        gpu.load("cupyx.scipy.special") if is_special else gpu.cp, reference.__name__, None
    )
    return _ufunc(reference, theirs, is_special) if isinstance(theirs, gpu.cp.ufunc) else None


def _ufunc(ours: np.ufunc, theirs: Any, is_special: bool) -> Kernel:
    correction = CORRECTIONS.get(ours.__name__)
    loops = [
        [np.dtype(char) for char in loop.replace("->", "")]
        for loop in theirs.types
        if "E" not in loop
    ]

    @cache
    def choose_dtypes(*given: Any) -> tuple[list[DType], DType, bool] | None:
        """The operands' dtypes, the result's, and whether CuPy's own promotion may differ."""
        *inputs, out = ours.resolve_dtypes((*given, None))
        if "".join(dtype.char for dtype in inputs) + f"->{out.char}" not in theirs.types:
            wider = (
                loop[:-1]
                for loop in loops
                if kind_of(loop[-1]) == kind_of(out) and all(map(np.can_cast, inputs, loop))
            )
            if (inputs := next(wider, [])) == []:
                return None
        halves = any(isinstance(dtype, np.dtype) and is_half(dtype) for dtype in (*given, out))
        return inputs, out, is_special or halves

    def kernel(gpu: Gpu, *operands: Any) -> Any:
        if (chosen := choose_dtypes(*map(_type_of, operands))) is None:
            return NotImplemented
        dtypes, out, casts = chosen
        try:
            ready = [_operand(gpu, x, d, casts) for x, d in zip(operands, dtypes, strict=True)]
        except OverflowError:
            return NotImplemented  # NumPy can compare with an int that does not fit
        if correction and correction.kind == kind_of(out):
            arrays = [gpu.widened(x, dtypes[0]) for x in ready]
            arrays += [theirs(*arrays)] if correction.uses_theirs else []
            return gpu.corrected[ours.__name__](*arrays).astype(out, copy=False)
        if ours is np.power:
            if type(operands[1]) in (int, float) and operands[1] == 2 and out.kind == "f":
                return gpu.cp.square(gpu.array(ready[0], out))
            if out.kind == "i":
                _check_exponent(gpu, ready[1])
        return theirs(*ready).astype(out, copy=False)

    return kernel


def _type_of(x: Any) -> Any:
    return x.dtype if hasattr(x, "dtype") else _BOOL if type(x) is bool else type(x)


def _operand(gpu: Gpu, x: Any, dtype: DType, casts: bool) -> Any:
    """A number travels with the launch, and an array is cast inside the kernel."""
    if isinstance(x, gpu.cp.ndarray):
        return x.astype(dtype, copy=False) if casts else x
    return gpu.array(x, dtype) if dtype.kind == "V" else dtype.type(x)


def _check_exponent(gpu: Gpu, y: Any) -> None:
    if isinstance(y, gpu.cp.ndarray):
        gpu.defer(_NEGATIVE_POWER, gpu.own.flag_any, gpu.cp.less(y, 0))
    elif y < 0:
        raise ValueError(*_NEGATIVE_POWER.args)


def _result_type(*operands: Any) -> DType:
    return np.result_type(*[getattr(x, "dtype", x) for x in operands])


def _own(gpu: Gpu, kernel: Kernel, out: DType, *operands: tuple[Any, DType]) -> Array:
    arrays = [gpu.array(x, dtype) for x, dtype in operands]
    result = gpu.cp.empty(np.broadcast_shapes(*[x.shape for x in arrays]), out)
    return kernel(*arrays, result)


def where(gpu: Gpu, condition: Any, x: Any, y: Any) -> Array:
    dtype = _result_type(x, y)
    return _own(gpu, gpu.own.where, dtype, (condition, _BOOL), (x, dtype), (y, dtype))


def keep(gpu: Gpu, x: Any, mask: Any) -> Array:
    dtype = _result_type(x, 0)
    return _own(gpu, gpu.own.keep, dtype, (x, dtype), (mask, _BOOL))


def share(gpu: Gpu, x: Any, kept: Any, ties: Any) -> Array:
    dtype = _result_type(x, 0.5)
    return _own(gpu, gpu.own.share, dtype, (x, dtype), (kept, _BOOL), (ties, _BOOL))


def complex_(gpu: Gpu, x: Any, y: Any) -> Array:
    shape = np.broadcast_shapes(getattr(x, "shape", ()), getattr(y, "shape", ()))
    z = gpu.cp.empty(shape, _result_type(x, y, 1j))
    for part, value in (z.real, x), (z.imag, y):
        gpu.cp.copyto(part, gpu.array(value, part.dtype))
    return z


def _one_output(ufunc: np.ufunc, position: int) -> Kernel:
    def kernel(gpu: Gpu, x: Array) -> Array:
        given, *outputs = ufunc.resolve_dtypes((x.dtype, None, None))
        results = getattr(gpu.cp, ufunc.__name__)(gpu.widened(x, given))
        return results[position].astype(outputs[position], copy=False)

    return kernel


def full(gpu: Gpu, *, shape: Shape, dtype: DType, value: Any) -> Array:
    return gpu.full(shape, value)


def draw(gpu: Gpu, like: Array, *, rng: Any, function: Kernel) -> Array:
    """Draw on the host and upload, so that a seed gives the same numbers on every device."""
    return gpu.cp.array(function(rng, like.shape))


def copy(gpu: Gpu, x: Array, *, order: str) -> Array:
    return x.copy(order)


def astype(gpu: Gpu, x: Array, *, dtype: DType) -> Array:
    if dtype.char in "gG":
        return NotImplemented
    if "V" in (x.dtype.kind, dtype.kind) and FLOAT32 not in (x.dtype, dtype):
        x = x.astype(FLOAT32)  # the one conversion that CUDA's bfloat16 is sure to have
    return x.astype(dtype, order="C")


def _alike(gpu: Gpu, parts: tuple[Any, ...]) -> list[Array]:
    dtype = np.result_type(*[x.dtype if hasattr(x, "dtype") else np.array(x).dtype for x in parts])
    return [gpu.array(x, dtype) for x in parts]


def stack(gpu: Gpu, *arrays: Any, axis: int) -> Array:
    return gpu.cp.stack(_alike(gpu, arrays), axis)


def concatenate(gpu: Gpu, *arrays: Array, axis: int, bounds: Shape) -> Array:
    return gpu.cp.concatenate(_alike(gpu, arrays), axis)


def roll(gpu: Gpu, x: Array, *, shifts: Shape, axis: Shape) -> Array:
    return gpu.cp.roll(x, shifts, axis) if axis and x.size else x.copy("C")


KERNELS: dict[str, Kernel] = {
    **{f.__name__: f for f in (astype, concatenate, copy, full, keep, roll, share, stack, where)},
    "binary_exponent": _one_output(np.frexp, 1),
    "complex": complex_,
    "draw": draw,
    "fractional_part": _one_output(np.modf, 0),
}
