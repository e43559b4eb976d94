"""The rules of `scipy.integrate` for samples, in the values and in their places."""

from typing import Any

import numpy as np
import scipy.integrate

from tape.backends import Array
from tape.ops.arrays import asarray
from tape.ops.dispatch import call_constant, implements
from tape.scipy._black_box import valued


def _along_last(y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Array]:
    """The samples and the widths between them, with `axis` moved to the end."""
    y = np.moveaxis(asarray(y), axis, -1)
    given = asarray(dx if x is None else x)
    given = np.moveaxis(given, axis, -1) if given.ndim > 1 else given
    return y, given * np.ones(y.shape[-1] - 1, np.int8) if x is None else np.diff(given)


def _trapezoids(y: Array, widths: Array) -> Array:
    return widths * (y[..., :-1] + y[..., 1:]) / 2


def _parabolas(y: Array, widths: Array) -> Array:
    """Each interval's area under the parabola of its pair. An odd one out uses the one before."""
    n = widths.shape[-1]
    if n < 2:
        return _trapezoids(y, widths)
    pairs = np.minimum(np.arange(n) // 2 * 2, n - 2)
    slopes = np.diff(y) / widths
    curvatures = np.diff(slopes) / (widths[..., :-1] + widths[..., 1:])
    return _trapezoids(y, widths) - curvatures[..., pairs] * widths**3 / 6


def _running(areas: Array, axis: int, initial: Any) -> Array:
    if initial is None:
        return np.moveaxis(np.cumsum(areas, -1), -1, axis)
    start = np.zeros_like(areas, shape=(*areas.shape[:-1], 1))
    return np.moveaxis(np.cumsum(np.concatenate([start, areas], -1), -1), -1, axis) + asarray(
        initial
    )


@implements(scipy.integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    return np.trapezoid(asarray(y), None if x is None else asarray(x), dx, axis)


@implements(scipy.integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    value = call_constant(scipy.integrate.cumulative_trapezoid, y, x, dx, axis, initial)
    areas = _trapezoids(*_along_last(y, x, dx, axis))
    return valued(_running(areas, axis, None if initial is None else 0), value)


@implements(scipy.integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    value = call_constant(scipy.integrate.simpson, y, x, dx=dx, axis=axis)
    return valued(_parabolas(*_along_last(y, x, dx, axis)).sum(-1), value)


@implements(scipy.integrate.cumulative_simpson)
def cumulative_simpson(
    y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    options = {"x": x, "dx": dx, "axis": axis, "initial": initial}
    value = call_constant(scipy.integrate.cumulative_simpson, y, **options)
    return valued(_running(_parabolas(*_along_last(y, x, dx, axis)), axis, initial), value)


@implements(scipy.integrate.romb)
def romb(y: Any, dx: Any = 1.0, axis: int = -1, show: bool = False) -> Array:
    value = call_constant(scipy.integrate.romb, y, dx, axis, show)
    y = np.moveaxis(asarray(y), axis, -1)
    steps = [2**k for k in range((y.shape[-1] - 1).bit_length())]
    estimates = np.stack([_trapezoids(y[..., ::step], step).sum(-1) for step in steps])
    for step in steps[1:]:  # Richardson's extrapolation
        estimates = estimates[:-1] + (estimates[:-1] - estimates[1:]) / (step**2 - 1)
    return valued(estimates[0] * dx, value)
