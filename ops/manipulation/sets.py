"""Sets of numbers. The gradient of each member goes to its first occurrence."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray
from tape.ops.dispatch import Function, call_constant, implements
from tape.ops.manipulation.indexing import read
from tape.ops.manipulation.joining import along
from tape.ops.values import with_value


def _first_occurrences(members: Array, pool: Array) -> Array:
    order = np.argsort(pool, stable=True)
    return order[np.searchsorted(pool[order], members)]


def _drawn_from(members: Array, *arrays: Array) -> Array:
    """The constant `members`, as the elements of `arrays` that they are."""
    if not is_inexact(members.dtype):
        return members
    pool = np.concatenate(arrays, axis=None)
    return with_value(read(pool, call_constant(_first_occurrences, members, pool)), members)


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    **options: Any,
) -> Any:
    x, wanted = asarray(ar), (return_inverse, return_counts)
    if not is_inexact(x.dtype):
        return call_constant(np.unique, x, return_index, *wanted, axis, **options)
    _, index, *rest = call_constant(np.unique, x, True, *wanted, axis, **options)
    if axis is None:
        values = read(x.ravel(), index)
    else:
        values = read(x, along(normalize_axis_index(axis, x.ndim), index))
    results = (values, *[index] * bool(return_index), *rest)
    return results if len(results) > 1 else values


def _unique_with(function: Function) -> None:
    @implements(function)
    def unique_with(x: Any) -> Any:
        found = call_constant(function, x := asarray(x))
        return found._replace(values=_drawn_from(found.values, x))


_function: Function
for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    _unique_with(_function)


@implements(np.unique_values)
def unique_values(x: Any) -> Array:
    return _drawn_from(call_constant(np.unique_values, x := asarray(x)), x)


def _of_two_sets(function: Function) -> None:
    @implements(function)
    def combine(ar1: Any, ar2: Any, *args: Any, **options: Any) -> Any:
        x, y = asarray(ar1), asarray(ar2)
        found = call_constant(function, x, y, *args, **options)
        if isinstance(found, tuple):
            return _drawn_from(found[0], x, y), *found[1:]
        return _drawn_from(found, x, y)


for _function in (np.intersect1d, np.union1d, np.setxor1d):
    _of_two_sets(_function)


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    x = asarray(ar1).ravel() if assume_unique else unique(ar1)
    return read(x, np.flatnonzero(np.isin(x, asarray(ar2), invert=True)))
