"""Classes that stand in for NumPy's, so that calls carry gradients and type tests know Tensors."""

import functools
from abc import ABCMeta
from types import MethodDescriptorType
from typing import Any

import numpy as np

from tape.core.checks.type_tests import plain_type
from tape.core.tensor import Tensor
from tape.interop.mirror import STAND_INS, promote
from tape.interop.subclasses.carrier import Carrier, carrier_class, carry, tidied
from tape.ops.arrays import array, asarray, is_scalar
from tape.ops.dispatch import Function, holds_tensor
from tape.ops.polynomial.polynomials import poly1d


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
        if isinstance(value, Tensor):
            return issubclass(plain_type(value), cls.__base__)
        return isinstance(value, cls.__base__)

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
        if name == "__new__":
            return _new_array
        is_public = isinstance(member, MethodDescriptorType) and name[0] != "_"
        is_method = is_public or name in ("__getitem__", "__setitem__", "__array_wrap__")
        return functools.partial(_call_method, member) if is_method else member


def _call_method(method: Function, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`np.ndarray.flatten(x)`."""
    if isinstance(x, Tensor | Carrier):
        method = getattr(Tensor if isinstance(x, Tensor) else Carrier, method.__name__)
    return method(x, *args, **kwargs)


def _new_array(
    kind: Any, shape: Any, dtype: Any = float, buffer: Any = None, *rest: Any, **kw: Any
) -> Any:
    """`np.ndarray.__new__(cls, shape, buffer=x)`, with which subclasses make their instances."""
    if not holds_tensor(buffer):
        return np.ndarray.__new__(kind, shape, dtype, buffer, *rest, **kw)
    x = asarray(buffer).view(dtype)
    layout = np.ndarray(shape, np.intp, np.arange(x.size), *rest, **kw)
    is_whole = layout.flags.c_contiguous and layout.size == x.size
    return carry(x.reshape(shape) if is_whole else x.ravel("K")[layout], kind, None)


class SubclassType(StandIn):
    """For `matrix` and `MaskedArray`, whose own constructors would convert a Tensor."""

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        kind = carrier_class(cls.__base__) if holds_tensor((args, kwargs)) else cls.__base__
        return tidied(kind(*args, **kwargs))


class _ScalarType(StandIn):
    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if not holds_tensor(args):
            return super().__call__(*args, **kwargs)
        if len(args) == 2 and issubclass(cls.__base__, np.complexfloating):
            args = (args[0] + 1j * args[1],)
        (value,) = args
        if isinstance(value, Carrier):
            return value.astype(cls.__base__)
        result = array(value, cls.__base__, copy=None)
        return result if result.ndim else result[()]


def isscalar(element: Any) -> bool:
    """As `numpy.isscalar`. A Tensor is a scalar wherever NumPy would have given one."""
    return is_scalar(element) if isinstance(element, Tensor) else np.isscalar(element)


STAND_INS[np.poly1d] = poly1d
_ArrayType.install(np.ndarray)
SubclassType.install(np.matrix)
StandIn.install(np.recarray)
for _type in {base for code in "?bhilqBHILQefdgFDG" for base in np.dtype(code).type.__mro__}:
    if issubclass(_type, np.generic):
        _ScalarType.install(_type)
