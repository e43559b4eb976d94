"""DataArrays and Datasets that carry gradients. See Note [Other kinds of array].

xarray holds any duck array, so a Tensor only has to give way to it. What remains are the few places
where xarray asks for a plain array.
"""

import importlib
import sys
from typing import Any

import numpy as np
import xarray as xr

from tape.core.containers.adapters import Adapter, Function
from tape.core.tensor import Tensor
from tape.errors import TapeError
from tape.interop.containers import (
    CALLING_METHODS,
    call_on_arrays,
    check_labels,
    holds_live,
    numpy_functions,
    override,
)
from tape.ops.arrays import as_tensor, asarray
from tape.ops.dispatch import holds_tensor

_KEEPING_LABELS = CALLING_METHODS | numpy_functions(
    "array_split fix flip hsplit isneginf isposinf isreal split vsplit"
)
"""NumPy's other functions convert a DataArray."""

_RELABELLING = numpy_functions("linalg.cholesky linalg.inv linalg.pinv linalg.solve")
"""These give their result the labels of their last argument."""


def _variables(value: Any) -> dict[Any, Any]:
    if isinstance(value, xr.Dataset):
        return {name: value.variables[name] for name in value.data_vars}
    return {None: getattr(value, "variable", value)}


def _tensor_in(variable: Any) -> Tensor | None:
    data = variable._data  # `data` would load a variable that is still on disk
    return data if isinstance(data, Tensor) else None


class _XArray(Adapter):
    """The parts of a Dataset are its data variables of floats."""

    def parts(self, value: Any) -> dict[Any, Any]:
        variables = _variables(value).items()
        found = {key: v.data for key, v in variables if key is None or v.dtype.kind in "fc"}
        if not found:
            raise TapeError("A Dataset with no variable of floats has no gradient. Use astype.")
        return found

    def tensors(self, value: Any) -> dict[Any, Any]:
        found = {key: _tensor_in(variable) for key, variable in _variables(value).items()}
        return {key: x for key, x in found.items() if x is not None}

    def with_parts(self, value: Any, parts: dict[Any, Any]) -> Any:
        if not isinstance(value, xr.Dataset):
            return value.copy(deep=False, data=parts[None])
        data = {name: variable._data for name, variable in _variables(value).items()}
        return value.copy(deep=False, data=data | parts)

    def without_constants(self, value: Any) -> Any:
        if not isinstance(value, xr.Dataset):
            return value
        return value.drop_vars(value.data_vars.keys() - self.tensors(value).keys())

    def matching_parts(self, value: Any, other: Any) -> dict[Any, Any]:
        if isinstance(value, xr.Dataset):
            check_labels(hasattr(other, "keys") and self.tensors(value).keys() <= set(other), value)
            pairs = ((name, value[name], other[name]) for name in self.tensors(value))
            return {name: self.matching_parts(x, dx)[None] for name, x, dx in pairs}
        if not isinstance(other, xr.DataArray | xr.Variable):
            return {None: other}
        check_labels(set(other.dims) == set(value.dims), value)
        ours, theirs = (getattr(x, "indexes", {}) for x in (value, other))
        check_labels(all(ours[name].equals(theirs[name]) for name in ours if name in theirs), value)
        return {None: other.transpose(*value.dims).data}

    def as_array(self, value: Any) -> Any:
        x = None if isinstance(value, xr.Dataset) else _tensor_in(_variables(value)[None])
        return np.asarray(value) if x is None else x

    def function(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in _KEEPING_LABELS and args and isinstance(args[0], _LABELLED):
            name = (
                function.__name__.removeprefix("a") if function in _ALIASES else function.__name__
            )
            if function not in CALLING_METHODS or hasattr(type(args[0]), name):
                return function._implementation(*args, **kwargs)  # type: ignore[attr-defined]
        result = call_on_arrays(self, function, args, kwargs)
        if function in _RELABELLING and isinstance(args[-1], _LABELLED):
            return args[-1].__array_wrap__(result)
        return result


_LABELLED = xr.DataArray, xr.Variable, xr.Dataset
_ALIASES = numpy_functions("amax amin around")
ADAPTER = _XArray()


@override((xr.DataArray, xr.Variable), "values", "to_numpy")
def _values(original: Function, self: Any) -> Any:
    x = ADAPTER.tensors(self).get(None)
    return original(self) if x is None else x


@override(xr.DataArray, "item")
def _item(original: Function, self: Any, *index: Any) -> Any:
    x = ADAPTER.tensors(self).get(None)
    return original(self, *index) if x is None else x.item(*index)


@override((xr.DataArray, xr.Variable), "__init__")
def _from_lists(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """Let the data be a nested list of Tensors, or a Series that holds one."""

    def as_data(value: Any) -> Any:
        is_listed = isinstance(value, list) and holds_tensor(value)
        return asarray(value) if is_listed and not any(map(_is_coordinate, value)) else value

    position = 1 if isinstance(self, xr.Variable) else 0
    given = [as_data(x) if k == position else x for k, x in enumerate(args)]
    original(self, *given, **{k: as_data(x) if k == "data" else x for k, x in kwargs.items()})
    if position and getattr(self._data, "dtype", None).__class__.__name__ == "TensorDtype":
        self._data = self._data.array.tensor  # xarray has wrapped the column of a Series


def _is_coordinate(x: Any) -> bool:
    return isinstance(x, tuple) and any(isinstance(item, str) for item in x)


@override((xr.DataArray, xr.Variable), "__setitem__", "_inplace_binary_op")
def _write(original: Function, self: Any, *args: Any) -> Any:
    """Plain data that nothing else can see is exchanged for a Tensor, to take a tracked value."""
    variable = _variables(self)[None]
    if type(variable._data) is np.ndarray and variable._data.flags.owndata and holds_live(args):
        if sys.getrefcount(variable._data) == 2:  # the Variable's reference, and this call's
            variable.data = as_tensor(variable._data)
    return original(self, *args)


@override(getattr(sys.modules.get("xarray.core.missing"), "ScipyInterpolator", ()), "__init__")
def _interpolator(original: Function, self: Any, x: Any, y: Any, *args: Any, **kwargs: Any) -> None:
    """`interp` and `interpolate_na` call SciPy's `interp1d`, and we put ours in its place."""
    if not isinstance(y, Tensor):
        return original(self, x, y, *args, **kwargs)  # type: ignore[no-any-return]
    original(self, x, np.zeros(y.shape, y.dtype), *args, **kwargs)
    ours = importlib.import_module("tape.scipy.interpolate").interp1d
    options = {name: getattr(self.f, name) for name in ("axis", "bounds_error", "fill_value")}
    self.f = ours(x, y, self.method, assume_sorted=True, **options)
