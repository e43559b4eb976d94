"""Slices whose length changes from one iteration to the next, such as `x[:i]`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tape.backends import Array, Shape
from tape.compiler.loops.ir.statements import Value
from tape.compiler.loops.lowering.arrays import CannotRoll, Strided, is_one, largest
from tape.core.modes.batched import unbatched
from tape.core.modes.symbols import Form, Layout, Symbol, layout
from tape.core.tensor import Tensor


class Size:
    """Such a length, in a shape. It is no `int`, so code that needs to know it cannot go wrong."""

    __slots__ = ("region", "value")
    __array_ufunc__ = None

    def __init__(self, region: Any, value: Value) -> None:
        self.region, self.value = region, value

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> Any:
        if type(other) is Size and (other.value is self.value or other.region is not self.region):
            return other.value is self.value
        return self.number() == other

    def __index__(self) -> int:
        raise CannotRoll("it uses a slice whose length varies in an op that needs to know it")

    def __bool__(self) -> bool:
        return bool(self.number())

    def number(self) -> Any:
        """The length as a traced Python int."""
        return self.region.tensor(self.value, Form.WEAK)


def is_traced(x: Any) -> bool:
    """Whether it is a value that Python does not know while tracing."""
    return type(x) is Size or (isinstance(x, Tensor) and isinstance(unbatched(x._array), Symbol))


def _as_number(name: str) -> Callable[..., Any]:
    function = getattr(operator, name.removeprefix("r"))
    if name.startswith("r"):
        return lambda size, other: function(other, size.number())
    return lambda size, *other: function(size.number(), *other)


for _name in "add sub mul truediv floordiv mod pow".split():
    setattr(Size, f"__{_name}__", _as_number(_name))
    setattr(Size, f"__r{_name}__", _as_number(f"r{_name}"))
for _name in "ne lt le gt ge neg".split():
    setattr(Size, f"__{_name}__", _as_number(_name))


class VaryingLayout(Layout):
    __slots__ = ("at_most",)

    def __init__(self, x: Strided, shape: tuple[Any, ...], strides: Shape, writeable: bool) -> None:
        self.dtype, self.shape, self.strides, self.size = x.dtype, shape, strides, math.prod(shape)
        self.writeable, self.form = writeable, Form.ARRAY
        self.at_most = layout(x.dtype, largest(x.shape), strides, writeable, Form.ARRAY)

    @property
    def phantom(self) -> Array:
        raise CannotRoll("it uses a slice whose length varies in an op that needs to know it")


class VaryingSymbol(Symbol):
    __slots__ = ()

    @property
    def flags(self) -> Any:
        known: Any = self.place[2]
        return known.at_most.phantom.flags

    def rearranged(self, name: str, attrs: Mapping[str, Any]) -> Strided:
        """The views that need no length: transposes, and reshapes that add or drop axes of 1."""
        region: Any = self.backend
        x: Strided = region.array(self)
        axes = list(zip(x.shape, x.strides, strict=True))
        if name == "transpose":
            axes = [axes[k] for k in attrs["axes"]]
        elif name == "reshape":
            long, axes = [axis for axis in axes if not is_one(axis[0])], []
            wanted = (
                attrs["shape"] if isinstance(attrs["shape"], tuple | list) else [attrs["shape"]]
            )
            for n in map(region.integer, wanted):
                fits = long and (n is long[0][0] or n.high == -1)
                axes.append(long.pop(0) if fits else (n, 0))
            if long or not all(stride or is_one(n) for n, stride in axes):
                raise CannotRoll("it reshapes a slice whose length varies")
        elif name != "real":
            raise CannotRoll(f"it applies {name} to a slice whose length varies")
        shape, strides = zip(*axes, strict=True)
        return x._replace(shape=shape, strides=strides)
