"""The ufuncs that have core axes, and the keywords that say where those are."""

from typing import Any

import numpy as np

from tape.backends import Array
from tape.ops.arrays import asarray
from tape.ops.dispatch import implements
from tape.ops.linalg.products import matmul_
from tape.ops.math.elementwise import conj
from tape.ops.protocols.storing import into

_CORE_RANKS = {"matmul": (2, 2), "vecdot": (1, 1), "matvec": (2, 1), "vecmat": (1, 2)}

LAYOUT_KEYWORDS = frozenset({"axes", "axis", "keepdims"})


def _operands(name: str, x1: Any, x2: Any) -> tuple[Array, Array]:
    x, y = asarray(x1), asarray(x2)
    left, right = _CORE_RANKS[name]
    if x.ndim < left or y.ndim < right or x.shape[-1] != y.shape[-right]:
        raise ValueError(f"{name}: the core dimensions of {x.shape} and {y.shape} do not match")
    return x, y


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, /) -> Array:
    x, y = _operands("vecdot", x1, x2)
    if y.ndim == 1:
        return matmul_(conj(x), y)
    products = conj(x) * y
    return products.sum(-1, products.dtype)


def matvec(x1: Any, x2: Any, /) -> Array:
    x, y = _operands("matvec", x1, x2)
    return matmul_(y, x.T) if x.ndim == 2 else matmul_(x, y[..., None])[..., 0]


def vecmat(x1: Any, x2: Any, /) -> Array:
    x, y = _operands("vecmat", x1, x2)
    return matvec(y.mT, conj(x))


if hasattr(np, "matvec"):  # from NumPy 2.2
    implements(np.matvec)(matvec)
    implements(np.vecmat)(vecmat)


@implements(np.linalg.vecdot)
def vecdot_along(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    return call(np.vecdot, x1, x2, axis=axis)


def call(ufunc: np.ufunc, x1: Any, x2: Any, out: Any = None, **options: Any) -> Array:
    """`ufunc(x1, x2)` with any of the `LAYOUT_KEYWORDS` among its options."""
    x, y = asarray(x1), asarray(x2)
    layout = {key: options.pop(key) for key in LAYOUT_KEYWORDS & options.keys()}
    ufunc(*(np.zeros((1,) * z.ndim) for z in (x, y)), **layout)  # NumPy checks the keywords
    axis = layout.get("axis", -1)
    axes = layout.get("axes", [axis, axis] if ufunc is np.vecdot else [(), ()])
    axes = [place if isinstance(place, tuple) else (place,) for place in axes]
    x, y = (np.moveaxis(z, at, range(-len(at), 0)) for z, at in zip((x, y), axes, strict=False))
    result = ufunc(x, y, **options)
    if layout.get("keepdims"):
        result = np.expand_dims(result, axes[2] if len(axes) > 2 else axis)
    elif any(axes[2:]):
        result = np.moveaxis(result, range(-len(axes[2]), 0), axes[2])
    return into(out, result, options.get("casting", "same_kind"))
