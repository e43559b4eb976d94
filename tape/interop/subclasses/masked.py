"""`numpy.ma` on Tensors. A masked array is a Tensor of data and a plain mask."""

import functools
from typing import Any

import numpy as np

import tape.interop.stand_ins  # noqa: F401 (the copies use its ndarray)
from tape.core import recording
from tape.core.containers.adapters import Function
from tape.core.tensor import Tensor, is_inexact
from tape.interop.subclasses.carrier import Carrier, carry, lifted, tensor_of, tidied
from tape.interop.subclasses.rebinding import Rebinding
from tape.ops.arrays import as_ndarray, asarray
from tape.ops.dispatch import holds_tensor


def _set_mask(self: Any, mask: Any) -> None:
    if isinstance(mask, Tensor):
        mask = np.asarray(mask)
    vars(self)["_mask"] = mask


def _filled(self: Any, fill_value: Any = None) -> Any:
    """NumPy's would convert a `fill_value` that is tracked."""
    x = tensor_of(self)
    if self._mask is np.ma.nomask or not self._mask.any():
        return x
    fill = asarray(self.fill_value if fill_value is None else fill_value)
    return np.where(self._mask, fill.astype(x.dtype), x)


def _set_item(self: Any, key: Any, value: Any) -> None:
    """NumPy's would take a bare Tensor for a masked array, and ask for its data."""
    if isinstance(value, Tensor):
        value = carry(as_ndarray(value), np.ma.MaskedArray, None)
    _COPIES.copy_of(np.ma.MaskedArray.__setitem__)(self, key, value)


def _getdata(a: Any, subok: bool = True) -> Any:
    if isinstance(a, Carrier):
        return tensor_of(a)
    return asarray(a) if holds_tensor(a) else np.ma.getdata(a, subok)


def _delegate_binop(self: Any, other: Any) -> bool:
    return not isinstance(other, Tensor) and bool(np.ma.MaskedArray._delegate_binop(self, other))  # type: ignore[attr-defined]


def _repr(self: Any) -> str:
    return f"masked_array(data={tensor_of(self)!r}, mask={self._mask})"


_COPIES = Rebinding(
    np.ma.MaskedArray,
    [np.ma.core, np.ma.extras],
    {
        "_mask": property(lambda self: vars(self).get("_mask", np.ma.nomask), _set_mask),
        "_baseclass": property(lambda self: np.ndarray, lambda self, kind: None),  # never Tensor
        "_delegate_binop": _delegate_binop,
        "filled": _filled,
        "__setitem__": _set_item,
        "__repr__": _repr,
        "__str__": _repr,
        "__format__": Carrier.__format__,
    },
)
_COPIES.replace(getdata=_getdata, get_data=_getdata)
BASE = _COPIES.base

_CREATING = frozenset(
    "empty empty_like masked_all masked_all_like ones ones_like zeros zeros_like".split()
)


class _Function:
    """One of `numpy.ma`'s functions, or its copy where a Tensor is among the arguments."""

    def __init__(self, name: str, theirs: Any, ours: Any) -> None:
        functools.update_wrapper(self, theirs, updated=())
        self._name, self._theirs, self._ours = name, theirs, ours

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if holds_tensor((args, kwargs)):
            return tidied(self._ours(*args, **kwargs))
        result = self._theirs(*args, **kwargs)
        is_new = self._name in _CREATING and recording.is_active() and is_inexact(result.dtype)
        return lifted(result) if is_new else result  # so that tracked values can go into it

    def __getattr__(self, name: str) -> Any:
        """A masked ufunc has methods, such as `reduce`."""
        theirs = getattr(self._theirs, name)
        return _Function(name, theirs, getattr(self._ours, name)) if callable(theirs) else theirs


def counterpart(name: str) -> Any:
    """What `tape.numpy.ma` has under this name, or None if that is NumPy's own object."""
    theirs = getattr(np.ma, name)
    ours: Function = _getdata if theirs is np.ma.getdata else _COPIES.copy_of(theirs)
    is_function = callable(theirs) and not isinstance(theirs, type)
    return _Function(name, theirs, ours) if is_function and ours is not theirs else None
