"""Hypothesis strategies for points at which to check derivatives.

Hypothesis's own floats favour zeros, ties and extremes, which is where functions have kinks. These
shrink in shape, and their values are in general position. Each takes a `dtype`, which may be
complex. They need the `hypothesis` extra.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tape._extras import require
from tape.backends import Array, Shape
from tape.core.containers import nest
from tape.errors import TapeError

if TYPE_CHECKING:
    from hypothesis import strategies as _st
    from hypothesis.extra import numpy as _shapes
else:
    _st = require("hypothesis.strategies", "hypothesis")
    _shapes = require("hypothesis.extra.numpy", "hypothesis")

__all__ = ["arguments_of", "arrays", "invertible", "positive_definite"]

_DOMAINS = [(-2.0, 2.0), (0.2, 3.0), (-0.9, 0.9), (0.1, 0.9), (1.1, 4.0), (-3.0, -0.2)]


def arrays(
    low: float = -2.0,
    high: float = 2.0,
    *,
    shape: Shape | _st.SearchStrategy[Shape] | None = None,
    dtype: Any = np.float64,
    log: bool = False,
) -> _st.SearchStrategy[Array]:
    """Arrays with values from `low` to `high`. Complex ones lie a little above the real axis.

    Args:
        shape: A shape, or a strategy for one. By default it has up to three short axes.
        log: Spread the values evenly over the orders of magnitude.
    """
    if not -np.inf < low < high < np.inf or (log and low * high <= 0):
        raise TapeError(
            f"arrays needs finite bounds with low < high, and of one sign if log is true, but got "
            f"{low} and {high}."
        )
    dtype = _inexact(dtype)

    def make(shape: Shape, seed: int) -> Array:
        rng = np.random.default_rng(seed)
        t = rng.random(shape)
        x = low * (high / low) ** t if log else low * (1 - t) + high * t
        if dtype.kind == "c":
            x = x + 1j * rng.uniform(0.05, 0.25, shape) * (np.abs(x) if log else high - low)
        return np.asarray(x, dtype)

    default = _shapes.array_shapes(min_dims=0, max_dims=3, max_side=4)
    return _st.builds(make, _strategy(shape, default), _st.integers(0, 2**32 - 1))


def arguments_of(
    f: Callable[..., Any], count: int | None = None, *, dtype: Any = np.float64
) -> _st.SearchStrategy[tuple[Array, ...]]:
    """Tuples of arrays that broadcast together, and lie where the elementwise `f` is finite.

    The domain is found by calling `f` on plain arrays from a few usual ranges.

    Args:
        count: How many arguments it takes. By default that is one, or what a ufunc says.
    """
    count = getattr(f, "nin", 1) if count is None else count
    found = (d for d in itertools.product(_DOMAINS, repeat=count) if _is_finite_on(f, d))
    if (domains := next(found, None)) is None:
        raise TapeError(
            f"{getattr(f, '__name__', 'f')} is not finite on any of the ranges {_DOMAINS}. "
            "Give its domain yourself, with arrays(low, high)."
        )

    def in_shapes(shapes: Any) -> _st.SearchStrategy[tuple[Array, ...]]:
        pairs = zip(domains, shapes.input_shapes, strict=True)
        # Equal seeds would give equal arrays, so each argument skips ahead in its own draw.
        parts = [
            arrays(*domain, shape=(k + 1, *shape), dtype=dtype).map(lambda a: a[-1, ...].copy())
            for k, (domain, shape) in enumerate(pairs)
        ]
        return _st.tuples(*parts)

    return _shapes.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=4).flatmap(
        in_shapes
    )


def _is_finite_on(f: Callable[..., Any], domains: tuple[tuple[float, float], ...]) -> bool:
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        try:
            results = f(*[rng.uniform(low, high, 1000) for low, high in domains])
        except (ValueError, ArithmeticError):
            return False
    return all(np.isfinite(y).all() for y in nest.leaves(results))


def invertible(
    size: int | _st.SearchStrategy[int] | None = None, *, dtype: Any = np.float64
) -> _st.SearchStrategy[Array]:
    """Square matrices whose singular values are distinct, and lie between 1 and 4."""
    return _matrices(size, _inexact(dtype), hermitian=False)


def positive_definite(
    size: int | _st.SearchStrategy[int] | None = None, *, dtype: Any = np.float64
) -> _st.SearchStrategy[Array]:
    """Symmetric or Hermitian matrices whose eigenvalues are distinct, and lie between 1 and 4."""
    return _matrices(size, _inexact(dtype), hermitian=True)


def _matrices(size: Any, dtype: Any, hermitian: bool) -> _st.SearchStrategy[Array]:
    def make(n: int, seed: int) -> Array:
        rng = np.random.default_rng(seed)
        parts = rng.standard_normal((2, 2, n, n))
        u, v = np.linalg.qr(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).Q
        values = 1 + 3 * (np.arange(n) + rng.uniform(0.25, 0.75, n)) / n
        a = (u * values) @ (u if hermitian else v).conj().T
        return np.asarray((a + a.conj().T) / 2 if hermitian else a, dtype)

    return _st.builds(make, _strategy(size, _st.integers(1, 4)), _st.integers(0, 2**32 - 1))


def _strategy(given: Any, default: _st.SearchStrategy[Any]) -> _st.SearchStrategy[Any]:
    if given is None:
        return default
    return given if isinstance(given, _st.SearchStrategy) else _st.just(given)


def _inexact(dtype: Any) -> Any:
    if np.dtype(dtype).kind not in "fc":
        raise TapeError(f"Only float and complex arrays have gradients, not {np.dtype(dtype)}.")
    return np.dtype(dtype)
