"""Classes that stand in for NumPy's, so that calls carry gradients and type tests know Tensors."""

import functools
from abc import ABCMeta
from types import MethodDescriptorType
from typing import Any

import numpy as np

from tape._mirror import STAND_INS, promote
from tape.backends import DeviceArray
from tape.core.symbols import Symbol
from tape.core.tensor import Tensor
from tape.ops.arrays import array, is_scalar
from tape.ops.dispatch import Function, holds_tensor
from tape.ops.polynomials import poly1d


class StandIn(ABCMeta):
    """The type of a subclass that passes for its base: in calls, comparisons and type tests.

    It is an ABCMeta only so that users may list an abstract class beside it among their bases.
    """

    __base__: type  # type: ignore[misc]

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any], **kw: Any) -> Any:
        """A user's subclass derives from the original, and so is none of ours."""
        originals = tuple(b.__base__ if isinstance(b, StandIn) else b for b in bases)
        return type(name, originals, members, **kw)

    @classmethod
    def install(cls, original: type, module: str = "tape.numpy", **members: Any) -> type:
        """Make the stand-in for `original`, which mirrors then give in its place."""
        members.update(__module__=module, __doc__=original.__doc__, __slots__=())
        STAND_INS[original] = type.__new__(cls, original.__name__, (original,), members)
        return STAND_INS[original]

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return promote(cls.__base__(*args, **kwargs), args, kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        data = value._data if isinstance(value, Tensor) else value
        return isinstance(
            data.phantom if isinstance(data, Symbol | DeviceArray) else data, cls.__base__
        )

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__base__)

    def __eq__(cls, other: object) -> bool:
        return other is cls or bool(other == cls.__base__)

    def __hash__(cls) -> int:
        return hash(cls.__base__)


class _ArrayType(StandIn):
    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, np.ndarray | Tensor)

    def __eq__(cls, other: object) -> bool:
        return other is Tensor or super().__eq__(other)

    __hash__ = StandIn.__hash__

    def __getattribute__(cls, name: str) -> Any:
        member = super().__getattribute__(name)
        is_method = isinstance(member, MethodDescriptorType) and name[0] != "_"
        return functools.partial(_call_method, member) if is_method else member


def _call_method(method: Function, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`np.ndarray.flatten(x)`."""
    if isinstance(x, Tensor):
        method = getattr(Tensor, method.__name__)
    return method(x, *args, **kwargs)


class _ScalarType(StandIn):
    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if not holds_tensor(args):
            return super().__call__(*args, **kwargs)
        if len(args) == 2 and issubclass(cls.__base__, np.complexfloating):
            args = (args[0] + 1j * args[1],)
        (value,) = args
        result = array(value, cls.__base__, copy=None)
        return result if result.ndim else result[()]


def isscalar(element: Any) -> bool:
    """As `numpy.isscalar`. A Tensor is a scalar wherever NumPy would have given one."""
    return is_scalar(element) if isinstance(element, Tensor) else np.isscalar(element)


STAND_INS[np.poly1d] = poly1d
_ArrayType.install(np.ndarray)
for _type in {base for code in "?bhilqBHILQefdgFDG" for base in np.dtype(code).type.__mro__}:
    if issubclass(_type, np.generic):
        _ScalarType.install(_type)
