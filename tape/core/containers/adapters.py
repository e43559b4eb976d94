"""How the engine reaches the Tensors inside other kinds of array, such as a pandas Series.

Note [Other kinds of array]
An array with arithmetic of its own is never turned into a Tensor, which would lose its labels, its
mask or its methods. It holds Tensors in the place of its plain arrays, and goes on doing its own
arithmetic on them. An `Adapter` knows one kind. While such an array holds Tensors it is also a
nest of them, which is how transforms take it as an argument and give its gradient the same labels.
The adapters are in `tape.interop`, and each loads when its kind is first met.
"""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


class Adapter:
    """What the engine needs to know of one kind of array."""

    may_convert = True
    """Whether a function that was written for plain arrays may simply take its numbers."""

    def parts(self, value: Any) -> dict[Any, Any]:
        """The arrays of numbers that make up `value`, by key. Each is a Tensor or a plain array."""
        raise NotImplementedError

    def tensors(self, value: Any) -> dict[Any, Any]:
        """The parts that are Tensors."""
        raise NotImplementedError

    def with_parts(self, value: Any, parts: dict[Any, Any]) -> Any:
        """An array like `value` that has these parts in the place of its own."""
        raise NotImplementedError

    def without_constants(self, value: Any) -> Any:
        """`value` without the columns or fields that hold no Tensor, and so have no derivative."""
        return value

    def matching_parts(self, value: Any, other: Any) -> dict[Any, Any]:
        """The parts of a tangent or a weight for `value`, which need not be of the same kind."""
        raise NotImplementedError

    def as_array(self, value: Any) -> Any:
        """What `numpy.asarray` would give, as a Tensor if `value` holds any."""
        raise NotImplementedError

    def view(self, x: Any, kind: type) -> Any:
        """`x.view(kind)` of a Tensor, if `kind` is a subclass of ndarray."""
        raise NotImplementedError

    def operator(self, name: str, x: Any, y: Any) -> Any:
        """`x.__name__(y)`, where one operand is a Tensor and the other is of this kind."""
        return NotImplemented

    def ufunc(self, ufunc: Any, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
        """As `__array_ufunc__`."""
        return NotImplemented

    def function(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call of one of NumPy's other functions."""
        raise NotImplementedError


FINDERS: list[Callable[[type], Adapter | None]] = []


def _find(kind: type) -> Adapter | None:
    return next(filter(None, (find(kind) for find in FINDERS)), None)


adapter_for: Callable[[type], Adapter | None] = functools.lru_cache(maxsize=1024)(_find)


def tensors_held(value: Any) -> dict[Any, Any]:
    """The Tensors in another kind of array, by key. Any other value has none."""
    adapter = adapter_for(type(value))
    return {} if adapter is None else adapter.tensors(value)
