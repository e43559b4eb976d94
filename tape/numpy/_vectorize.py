"""`vectorize`: a Python loop, through which gradients pass."""

import re
from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.interop.mirror import promote
from tape.numpy._iteration import may_meet_tensors
from tape.ops.arrays import asarray
from tape.ops.dispatch import holds_tensor
from tape.ops.protocols.callbacks import collect, snapshot

__all__ = ["vectorize"]

Core = tuple[str, ...]
"""The names of the axes that one argument or result has in each call."""


class vectorize(np.vectorize):  # noqa: N801
    """As `numpy.vectorize`. The function may be given Tensors, or close over them."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        mapped = {name: value for name, value in given.items() if name not in self.excluded}
        if not (callable(self.pyfunc) and mapped and may_meet_tensors(given)):
            return super().__call__(*args, **kwargs)
        inputs, outputs = _cores(self.signature, len(mapped))
        arrays = [asarray(x) if holds_tensor(x) else np.asarray(x) for x in mapped.values()]
        sizes: dict[str, int] = {}
        shape = np.broadcast_shapes(
            *(_outer_shape(x, core, sizes) for x, core in zip(arrays, inputs, strict=True))
        )
        if 0 in shape:
            empty = {n: np.empty(x.shape, x.dtype) for n, x in zip(mapped, arrays, strict=True)}
            return promote(_call(super().__call__, given | empty), (), {})
        arrays = [
            np.broadcast_to(x, shape + tuple(sizes[name] for name in core))
            for x, core in zip(arrays, inputs, strict=True)
        ]
        rows = []
        for index in np.ndindex(shape):
            items = {n: self._item(x, index) for n, x in zip(mapped, arrays, strict=True)}
            results = _call(self.pyfunc, given | items)
            rows.append(list(map(_kept, results if isinstance(results, tuple) else (results,))))
        columns = list(zip(*rows, strict=True))
        outputs = outputs or [()] * len(columns)
        dtypes = self.otypes or [None] * len(columns)
        if not len(columns) == len(outputs) == len(dtypes):
            raise ValueError(f"wrong number of outputs from pyfunc: it returned {len(columns)}")
        gathered = tuple(
            _gather(list(column), shape, core, sizes, dtype)
            for column, core, dtype in zip(columns, outputs, dtypes, strict=True)
        )
        return promote(gathered if len(gathered) > 1 else gathered[0], (), {})

    def _item(self, x: Array, index: Shape) -> Any:
        """Without a signature, NumPy hands the function Python's numbers."""
        return x.item(index) if self.signature is None and type(x) is np.ndarray else x[index]


def _call(function: Any, given: dict[Any, Any]) -> Any:
    named = {name: value for name, value in given.items() if isinstance(name, str)}
    return function(*(value for name, value in given.items() if name not in named), **named)


def _cores(signature: str | None, count: int) -> tuple[list[Core], list[Core]]:
    if signature is None:
        return [()] * count, []
    inputs, outputs = (
        [tuple(re.findall(r"\w+", group)) for group in re.findall(r"\((.*?)\)", side)]
        for side in signature.split("->")
    )
    if len(inputs) != count:
        raise TypeError(
            f"wrong number of positional arguments: expected {len(inputs)}, got {count}"
        )
    return inputs, outputs


def _outer_shape(x: Array, core: Core, sizes: dict[str, int]) -> Shape:
    """The shape of `x` without its core axes, whose sizes are checked and added to `sizes`."""
    if (split := x.ndim - len(core)) < 0:
        raise ValueError(f"{x.ndim}-dimensional argument lacks the core dimensions {core}")
    for name, n in zip(core, x.shape[split:], strict=True):
        if sizes.setdefault(name, n) != n:
            raise ValueError(f"inconsistent size for core dimension {name!r}: {n} vs {sizes[name]}")
    return tuple(x.shape[:split])


def _kept(result: Any) -> Any:
    return snapshot(result) if holds_tensor(result) or isinstance(result, np.ndarray) else result


def _gather(results: list[Any], shape: Shape, core: Core, sizes: dict[str, int], dtype: Any) -> Any:
    if not holds_tensor(results):  # they may be strings, or any objects
        dtype = np.asarray(results[0]).dtype if dtype is None else np.dtype(dtype)
        if not core:
            return np.fromiter(results, object).astype(dtype.char).reshape(shape)
    y = collect([asarray(result) for result in results], shape, dtype)
    if _outer_shape(y, core, sizes) != shape:
        raise ValueError("setting an array element with a sequence.")
    return y
