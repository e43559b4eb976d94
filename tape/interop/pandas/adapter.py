"""What the engine knows of pandas. See Note [Other kinds of array]."""

import operator
from typing import Any

import numpy as np
import pandas as pd

from tape.core import recording
from tape.core.containers.adapters import Adapter, Function
from tape.core.tensor import Tensor, is_inexact
from tape.errors import TapeError
from tape.interop.containers import (
    CALLING_METHODS,
    as_arrays,
    call_on_arrays,
    check_labels,
    numpy_functions,
)
from tape.interop.pandas.array import TensorArray, numbers_in
from tape.interop.pandas.columns import as_array, columns_of, tracked_positions
from tape.ops.arrays import asarray
from tape.ops.dispatch import call_foreign

_KEEPING_LABELS = CALLING_METHODS | numpy_functions("fix flip isneginf isposinf trim_zeros")
"""NumPy's other functions convert a Series."""

_PLAIN_METHODS = numpy_functions("compress imag nonzero real reshape swapaxes argpartition")


def _keys(table: Any) -> list[Any]:
    """The key of each column: its label, or its position if labels repeat."""
    if table.ndim == 1:
        return [None]
    return list(table.columns if table.columns.is_unique else range(table.shape[1]))


def _column(part: Any) -> Any:
    return TensorArray(part) if isinstance(part, Tensor) and is_inexact(part.dtype) else part


class _Pandas(Adapter):
    """The parts of a DataFrame are its columns of floats."""

    def parts(self, value: Any) -> dict[Any, Any]:
        if isinstance(value, TensorArray | pd.Index) or value.ndim == 1:
            return {None: numbers_in(value)}
        pairs = zip(_keys(value), columns_of(value), strict=True)
        found = {key: numbers_in(column) for key, column in pairs if column.dtype.kind in "fc"}
        if not found:
            raise TapeError("A DataFrame with no column of floats has no gradient. Use astype.")
        return found

    def tensors(self, value: Any) -> dict[Any, Any]:
        if value.ndim == 1:
            column = getattr(value, "array", value) if value.dtype.kind in "fc" else None
            return {None: column.tensor} if isinstance(column, TensorArray) else {}
        if not (positions := tracked_positions(value)):
            return {}
        keys = _keys(value)
        return {keys[k]: value.iloc[:, k].array.tensor for k in positions}

    def with_parts(self, value: Any, parts: dict[Any, Any]) -> Any:
        if isinstance(value, TensorArray):
            return _column(parts[None])
        if isinstance(value, pd.Index):
            return pd.Index(_column(parts[None]), name=value.name)
        if value.ndim == 1:
            made = value._constructor(_column(parts[None]), value.index, copy=False)
            return made.__finalize__(value)
        result, keys = value.copy(deep=False), _keys(value)
        for key, part in parts.items():
            result.isetitem(keys.index(key), _column(part))
        return result

    def without_constants(self, value: Any) -> Any:
        return value.iloc[:, tracked_positions(value)] if value.ndim == 2 else value

    def matching_parts(self, value: Any, other: Any) -> dict[Any, Any]:
        keys = self.tensors(value)
        if isinstance(other, pd.Series | pd.DataFrame):
            check_labels(other.ndim == value.ndim and other.index.equals(value.index), value)
            given = dict(zip(_keys(other), map(numbers_in, columns_of(other)), strict=True))
        elif value.ndim == 1 or isinstance(other, dict):
            given = other if value.ndim == 2 else {None: other}
        else:
            check_labels(np.shape(other) == value.shape, value)
            given = dict(zip(_keys(value), asarray(other).T, strict=True))
        check_labels(given.keys() >= keys.keys(), value)
        return {key: given[key] for key in keys}

    def as_array(self, value: Any) -> Any:
        return value.tensor if isinstance(value, TensorArray) else as_array(value)

    def operator(self, name: str, x: Any, y: Any) -> Any:
        if recording.is_active():
            return NotImplemented  # so pandas' own operator runs, with our overrides
        return call_foreign(getattr(operator, f"__{name}__"), None, (x, y), {})

    def ufunc(self, ufunc: Any, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
        if any(isinstance(x, pd.Series | pd.DataFrame) for x in inputs):
            if not recording.is_active():
                return call_foreign(getattr(ufunc, method), None, inputs, options)
            if method == "__call__":
                return NotImplemented
        return getattr(ufunc, method)(*as_arrays(inputs, self), **as_arrays(options, self))

    def function(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        keeps = function in _KEEPING_LABELS and function not in _PLAIN_METHODS
        if keeps and args and isinstance(args[0], pd.Series | pd.DataFrame):
            return function._implementation(*args, **kwargs)  # type: ignore[attr-defined]
        return call_on_arrays(self, function, args, kwargs)


ADAPTER = _Pandas()
