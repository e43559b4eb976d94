"""SciPy's classes of sparse matrix, for values that are tracked or that may come to be.

A matrix of tracked values is a `SparseTensor`. Any other is SciPy's, so that it works with all of
SciPy. But one that is made while recording belongs to a thin subclass, and turns into a
`SparseTensor` when a tracked value is assigned to it.
"""

from __future__ import annotations

import functools
import inspect
from abc import ABC
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import scipy.sparse

from tape.core import recording
from tape.core.containers.adapters import tensors_held
from tape.core.tensor import Tensor
from tape.errors import NoGradientError, TapeError
from tape.interop.mirror import STAND_INS, adapt
from tape.interop.stand_ins import StandIn
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function
from tape.ops.linalg.sparse import coordinates
from tape.scipy.sparse._matrix import SparseTensor, assemble, map_operands, rearrange

FORMATS = "bsr coo csc csr dia dok lil".split()

_OPERATORS = """
    abs add getitem matmul mul neg pow radd rmatmul rmul rsub setattr setitem sub truediv
""".split()
_ASSIGNMENTS = ("__setattr__", "__setitem__", "setdiag")
_TAKE_TENSORS = (*_ASSIGNMENTS, "maximum", "minimum", "multiply", "power")
"""Operators are not among them, since they give way to a Tensor by themselves."""


def plain(leaf: Any) -> Any:
    if isinstance(leaf, SparseTensor):
        return leaf.to_scipy()
    return np.asarray(leaf)[()] if isinstance(leaf, Tensor) else leaf


def _holds_tensor(args: Any, kwargs: Any) -> bool:
    def holds(value: Any) -> bool:
        if type(value) in (tuple, list) and not {int, float}.issuperset(map(type, value)):
            return any(map(holds, value))
        return isinstance(value, Tensor | SparseTensor) or bool(tensors_held(value))

    return holds([*args, *kwargs.values()])


def _call(theirs: Function, ours: Function, args: Any, kwargs: Any) -> Any:
    """SciPy's own result if that loses no gradient."""
    if recording.frame().trace and _holds_tensor(args, kwargs):
        return ours(*args, **kwargs)
    try:
        plain_args, plain_kwargs = map_operands(plain, (args, kwargs))
    except TapeError:
        pass
    else:
        return assignable(theirs(*plain_args, **plain_kwargs))
    return ours(*args, **kwargs)


def either(theirs: Function, ours: Function) -> Function:
    """A function that is `ours` if a gradient is at stake, and otherwise SciPy's."""

    @functools.wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _call(adapt(theirs), ours, args, kwargs)

    return call


def assignable(value: Any) -> Any:
    """`value`. If it is a matrix of SciPy's, made while recording, it now takes tracked values."""
    if isinstance(ours := STAND_INS.get(type(value)), _SparseType) and recording.is_active():
        value.__class__ = ours
    return value


def pattern_of(value: Any) -> Any:
    return value.pattern if isinstance(value, SparseTensor) else value


def _construct(
    kind: type, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any
) -> SparseTensor:
    like = kind((1, 1))
    if not isinstance(arg1, tuple):
        a = SparseTensor.of(arg1)
        data, rows, columns = a.triplets()
        if shape is not None and tuple(shape) != a.shape:
            raise ValueError(f"inconsistent shapes: {shape} != {a.shape}")
        shape = a.shape
    elif like.format not in ("coo", "csc", "csr"):
        indices = map_operands(plain, arg1[1:])
        a = rearrange(lambda x: kind((x, *indices), shape, **options), asarray(arg1[0]))
        (data, rows, columns), shape = a.triplets(), a.shape
    elif len(arg1) == 2:
        data, (rows, columns) = asarray(arg1[0]), map(np.asarray, arg1[1])
    else:
        data, indices, indptr = asarray(arg1[0]), np.asarray(arg1[1]), np.asarray(arg1[2])
        shape = kind((np.ones(data.shape, bool), indices, indptr), shape).shape
        rows, columns = coordinates(indices, indptr, like.format == "csr")
    return assemble(cast(data, dtype), rows, columns, shape, like)


class _SparseType(StandIn, type):
    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return _call(cls.__base__, functools.partial(_construct, cls.__base__), args, kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.__subclasscheck__(type(pattern_of(value)))

    def __subclasscheck__(cls, other: type) -> bool:
        return cls.__base__ in other.__mro__  # `issubclass` would come back here, by way of ABCMeta


class _Keyed(SparseTensor, dict[Any, Any]):  # type: ignore[misc]
    """What a DOK matrix turns into. It is a dict, which an object cannot cease to be."""

    def keys(self) -> Any:
        return dict(self.items()).keys()

    def values(self) -> Any:
        return list(self.data)

    def items(self) -> Any:
        data, rows, columns = self.triplets()
        return list(zip(zip(rows.tolist(), columns.tolist(), strict=True), data, strict=True))

    def __len__(self) -> int:
        return int(self.nnz)

    def __iter__(self) -> Iterator[Any]:
        yield from self.keys()

    def __contains__(self, key: Any) -> bool:
        return key in self.keys()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NoGradientError("Read and assign the elements of a tracked DOK matrix by subscript.")

    clear = get = pop = popitem = setdefault = update = _refuse


class _Abstract(ABC):  # noqa: B024
    pass


class _FromAbstract(_Abstract, SparseTensor):
    pass


_BY_LAYOUT: dict[type, type] = {object: SparseTensor, dict: _Keyed, ABC: _FromAbstract}
"""Python lets an object change its class only for one that adds attributes to the same base."""


def _assign(name: str, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    """Turn `matrix` into a `SparseTensor`, in place, and make the assignment."""
    if name == "__setattr__":  # The new values are in the order of the old ones.
        if args[0] != "data" or matrix.format not in ("coo", "csc", "csr"):
            raise NoGradientError(f"{args[0]} of a {matrix.format} matrix takes no tracked value.")
        coo = matrix.tocoo()
        ours = assemble(asarray(args[1]), coo.row, coo.col, matrix.shape, matrix)
    else:
        ours = SparseTensor.of(matrix)
        getattr(ours, name)(*args, **kwargs)
    base: Any = type(matrix)
    while base.__dictoffset__:
        base = base.__base__
    object.__setattr__(matrix, "__class__", _BY_LAYOUT[base])
    matrix.__dict__ = vars(ours)


def _method(name: str, theirs: Function) -> Function:
    @functools.wraps(theirs)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if name not in _TAKE_TENSORS or not _holds_tensor(args, kwargs):
            result = theirs(self, *args, **kwargs)
            return result if result is None else assignable(result)
        if name in _ASSIGNMENTS:
            ours: Function = functools.partial(_assign, name, self)
        else:
            ours = getattr(SparseTensor.of(self), name)
        return _call(functools.partial(theirs, self), ours, args, kwargs)

    return call


def _install(original: type) -> None:
    names = [*(f"__{n}__" for n in _OPERATORS), *(n for n in dir(original) if n[0] != "_")]
    found = {name: inspect.getattr_static(original, name, None) for name in names}
    methods = {
        name: _method(name, member)
        for name, member in found.items()
        if inspect.isfunction(member) or name == "__setattr__"
    }
    _SparseType.install(original, "tape.scipy.sparse", **methods)


for _format in FORMATS:
    for _family in ("array", "matrix"):
        _install(getattr(scipy.sparse, f"{_format}_{_family}"))
