"""NumPy's own Python code, run on Tensors.

`numpy.ma` and `numpy.matrix` are written in Python over ndarray, so nothing of them needs to be
written again. Only their conversions stand in the way. We make copies of their functions whose
globals give a `np.array` that lets a Tensor through. NumPy's own modules do not change.
"""

import copy
import functools
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tape.core.containers.adapters import Function
from tape.core.tensor import Tensor, is_inexact
from tape.interop.containers import WhileRecording
from tape.interop.mirror import STAND_INS
from tape.interop.subclasses.carrier import Carrier, derive
from tape.ops import dispatch


def _letting_through(function: Function) -> Function:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if not dispatch.holds_tensor(args):
            return function(*args, **kwargs)
        result = dispatch.call(function, args, kwargs)
        is_mask = isinstance(result, Tensor) and not is_inexact(result.dtype)
        return np.asarray(result) if is_mask else result

    return convert


class _NumPy:
    """One of NumPy's namespaces, as the copies see it."""

    def __init__(self, module: ModuleType, rebinding: "Rebinding") -> None:
        self._module, self._rebinding = module, rebinding

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = self._rebinding.copy_of(getattr(self._module, name))
        return found


class Rebinding:
    """Copies of what some of NumPy's modules define, around one subclass of ndarray.

    Args:
        members: Methods to use in the place of the class's own.
    """

    def __init__(self, kind: type, modules: list[ModuleType], members: dict[str, Any]) -> None:
        self._globals: dict[str, dict[str, Any]] = {module.__name__: {} for module in modules}
        self._copies: dict[int, Any] = {id(np.ndarray): STAND_INS[np.ndarray]}
        for function in (np.array, np.asarray, np.asanyarray):
            self._copies[id(function)] = _letting_through(function)
        members = {**self._members(kind), "__slots__": (), **members}
        self.base = type(kind.__name__, (kind, Carrier), members)
        """What the carriers of `kind` and of its subclasses derive from."""
        self._copies[id(kind)] = derive(kind, self.base)
        for module in modules:
            scope = self._globals[module.__name__]
            scope.update({name: self.copy_of(x) for name, x in vars(module).items()})

    def replace(self, **functions: Function) -> None:
        """Let the copies find these functions in the place of those of the same names."""
        for scope in self._globals.values():
            scope.update({name: f for name, f in functions.items() if name in scope})

    def copy_of(self, value: Any) -> Any:
        if id(value) not in self._copies:
            if (made := self._copy(value)) is value:
                return value
            self._copies[id(value)] = made
        return self._copies[id(value)]

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and (scope := value.__globals__["__name__"]) in self._globals:
            cells = value.__closure__ and tuple(map(self._cell, value.__closure__))
            made = FunctionType(
                value.__code__, self._globals[scope], None, value.__defaults__, cells
            )
            made.__kwdefaults__ = value.__kwdefaults__
            return functools.wraps(value)(made)
        if kind is ModuleType and value.__name__ in (
            "numpy",
            "numpy._core.numeric",
            *self._globals,
        ):
            return _NumPy(value, self)
        if kind is WhileRecording:
            return self.copy_of(value.__wrapped__)
        if kind is property:
            get, put = (self.copy_of(f) for f in (value.fget, value.fset))
            return property(get, put, doc=value.__doc__)
        if kind is staticmethod:
            return staticmethod(self.copy_of(value.__func__))
        if kind is dict and any(isinstance(key, np.ufunc) for key in value):
            return {key: self.copy_of(item) for key, item in value.items()}
        if kind is type and value.__module__ in self._globals and "__call__" in vars(value):
            return type(value.__name__, (value,), self._members(value))
        if callable(value) and kind.__module__ in self._globals:  # a masked ufunc, or its domain
            made = copy.copy(value)
            made.__class__ = type(kind.__name__, (kind,), self._members(kind))
            vars(made).update({name: self.copy_of(x) for name, x in vars(value).items()})
            return made
        return value

    def _cell(self, cell: CellType) -> CellType:
        """A decorator's wrapper must find the copy of the function that it wraps."""
        is_function = type(cell.cell_contents) is FunctionType
        return CellType(self.copy_of(cell.cell_contents)) if is_function else cell

    def _members(self, kind: type) -> dict[str, Any]:
        copies = {name: self.copy_of(member) for name, member in vars(kind).items()}
        return {name: made for name, made in copies.items() if made is not vars(kind)[name]}
