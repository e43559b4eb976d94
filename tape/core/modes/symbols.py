"""An array that has no values yet: the data of a Tensor while `tape.function` traces.

Note [Tracing]
The tracer is a back end, not a recorder. It sits below tapes, `vmap` and the guards on writes, and
sees only the kernels that they run, on memory that is laid out as NumPy would have it. So a
backward pass, a pause or a custom rule needs nothing special to be traced, and code that tries to
reach a value by a side door finds none. Host Tensors take part as constants, and one that is
written with a symbolic value moves into the trace.
"""

from __future__ import annotations

import math
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tape.backends import Array, DType, Shape
from tape.backends.proxy import VALUE_BLIND, Proxy
from tape.backends.tracing import Tracer


class Form(IntEnum):
    """What NumPy would hold in the place of a symbol."""

    ARRAY = 0
    SCALAR = 1
    WEAK = 2
    """A Python number, which takes the precision of the array that it meets."""


PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
"""By the kind of its dtype, what a weak symbol stands for."""


class Layout:
    """All that is known of an array but where it starts. Make one with `layout`."""

    __slots__ = ("_phantom", "dtype", "form", "shape", "size", "strides", "writeable")

    def __init__(
        self, dtype: DType, shape: Shape, strides: Shape, writeable: bool, form: Form
    ) -> None:
        self.dtype, self.shape, self.strides = dtype, shape, strides
        self.writeable, self.form, self.size = writeable, form, math.prod(shape)
        self._phantom: Array | None = None

    @property
    def phantom(self) -> Array:
        """Zeros in this layout, never to be written. NumPy answers questions about it."""
        if self._phantom is None:
            spans = [step * max(n - 1, 0) for step, n in zip(self.strides, self.shape, strict=True)]
            zeros = _zeros((sum(map(abs, spans)) + self.dtype.itemsize).bit_length())
            start = -sum(span for span in spans if span < 0)
            self._phantom = np.ndarray(self.shape, self.dtype, zeros, start, self.strides)
            self._phantom.flags.writeable = self.writeable
        return self._phantom

    def present(self, array: Array) -> Any:
        """An array in this layout, in the form that a kernel would be given."""
        return array if not self.form else array[()] if self.form is Form.SCALAR else array.item()


layout = lru_cache(maxsize=8192)(Layout)


def layout_of(value: Array) -> Layout:
    form = Form.SCALAR if isinstance(value, np.generic) else Form.ARRAY
    return layout(value.dtype, value.shape, value.strides, True, form)


@cache
def _zeros(bits: int) -> Array:
    return np.zeros(1 << bits, np.uint8)  # pages that are never written take no memory


Place: TypeAlias = tuple[int, int, Layout]
"""The number of a buffer, an offset in bytes, and the layout of what lies there."""


class Symbol(Proxy):
    __slots__ = ("backend", "base", "place")

    is_scalar: ClassVar[bool] = False
    is_traced = True

    def __init__(self, trace: Tracer, place: Place, base: Symbol | None) -> None:
        known = place[2]
        self.backend, self.place, self.base = trace, place, base
        self.shape, self.dtype, self.size = known.shape, known.dtype, known.size
        self.ndim = len(known.shape)

    def __del__(self) -> None:
        if self.base is None:
            self.backend.dropped.add(self.place[0])

    def __repr__(self) -> str:
        return f"<traced {self.dtype}, shape {self.shape}>"

    def on_device(self) -> Any:
        return self.backend.device_of(self)

    @property
    def phantom(self) -> Any:
        return self.place[2].present(self.place[2].phantom)

    @property
    def flags(self) -> Any:
        return self.place[2].phantom.flags

    @property
    def strides(self) -> Shape:
        return self.place[2].strides

    def __getitem__(self, key: Any) -> Any:
        return self.backend.run("getitem", (self,), {"key": key})

    def transpose(self, axes: Shape) -> Any:
        return self.backend.run("transpose", (self,), {"axes": tuple(axes)})

    def reshape(self, shape: Shape | int) -> Any:
        return self.backend.run("reshape", (self,), {"shape": shape})

    def copy(self, order: str = "C") -> Any:
        return self.backend.run("copy", (self,), {"order": order})

    def view(self) -> Any:
        self.backend.give_up("it changes the flags of a view")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.backend.to_host(self), dtype)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func is np.may_share_memory or func is np.shares_memory:
            return _overlap(func, *args[:2])
        stand_in = _phantom if func in VALUE_BLIND else _value
        return func(*map(stand_in, args), **{name: stand_in(v) for name, v in kwargs.items()})


class Scalar(Symbol):
    """One that is immutable, and so shares memory with nothing."""

    __slots__ = ()
    is_scalar = True


class Weak(Scalar):
    __slots__ = ()


SYMBOLS = Symbol, Scalar, Weak
"""The class for each `Form`."""


def _phantom(value: Any) -> Any:
    return value.phantom if isinstance(value, Symbol) else value


def _value(value: Any) -> Any:
    return value.backend.to_host(value) if isinstance(value, Symbol) else value


def _overlap(test: Any, a: Any, b: Any) -> bool:
    are_arrays = all(isinstance(x, Symbol) and not x.is_scalar for x in (a, b))
    return are_arrays and a.backend is b.backend and bool(a.backend.overlap(test, a, b))
