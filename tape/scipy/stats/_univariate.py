"""From a family's formulas in standard form to SciPy's methods.

A formula need only be right inside the support, for valid parameters. Everything else is replaced
through `np.where`, so whatever NaN it gave there reaches no gradient.
"""

import functools
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape.backends import Array
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function
from tape.scipy.stats._proxies import DISTRIBUTIONS, Distribution, by_scipy, stats

_TAILS = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-np.inf, 0), "logsf": (0, -np.inf)}
"""The values below the support and above it."""


def _all_positive(*shapes: Array) -> Array:
    return functools.reduce(np.logical_and, [shape > 0 for shape in shapes], True)


def define(
    name: str,
    support: tuple[float, float] | Function = (-np.inf, np.inf),
    closed: bool = True,
    valid: Function = _all_positive,
    **formulas: Function,
) -> None:
    """Make one of SciPy's univariate distributions differentiable.

    Args:
        support: Its ends, or a function from the shape parameters to them.
        closed: Whether the density's formula holds at the ends.
        valid: A function that tells which values of the shape parameters are allowed.
        formulas: `logpdf` or `logpmf`, and any of the other pointwise methods, as functions of the
            standardised point and the shape parameters. `cdf` and `sf` give their logarithms.
    """
    ends = support if callable(support) else lambda *_: support
    DISTRIBUTIONS[name] = Distribution(name, _Family(name, ends, closed, valid, formulas).methods())


def floats(value: Any) -> Array:
    """SciPy's distributions give double precision whatever they are given."""
    return cast(asarray(value), np.float64)


@dataclass
class _Family:
    name: str
    support: Function
    closed: bool
    valid: Function
    formulas: dict[str, Function]

    def __post_init__(self) -> None:
        self.theirs = getattr(stats, self.name)
        self.discrete = "logpmf" in self.formulas
        names = (self.theirs.shapes or "").replace(",", " ").split()
        shapes = dict.fromkeys(names, inspect.Parameter.empty)
        defaults = {**shapes, "loc": 0} if self.discrete else {**shapes, "loc": 0, "scale": 1}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature(
            [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
        )

    def methods(self) -> dict[str, Function]:
        names = ["pmf", "logpmf"] if self.discrete else ["pdf", "logpdf"]
        names += _TAILS if "cdf" in self.formulas else ()
        if not self.discrete:
            names += "ppf", "isf", "rvs", "mean", "median", "std", "var", "entropy"
        return {name: functools.partial(self.call, name) for name in names}

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Array:
        of_draws = ("size", "random_state") if method == "rvs" else ()
        options = {name: kwargs.pop(name) for name in of_draws if name in kwargs}
        point = None
        if method.endswith("f"):  # pdf, cdf, ppf and the like take a point
            by_name = "k" if self.discrete else "q" if method in ("ppf", "isf") else "x"
            point, args = (args[0], args[1:]) if args else (kwargs.pop(by_name), ())
        elif method == "rvs" and len(args) > len(self.signature.parameters):
            args, options["size"] = args[:-1], args[-1]
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        *shapes, loc, scale = map(floats, (*bound.args, 1) if self.discrete else bound.args)
        if method == "rvs":
            return self.sample(shapes, loc, scale, **options)
        with np.errstate(all="ignore"):
            valid = self.valid(*shapes) & (scale > 0)
            if point is None:
                value = self.summary(method, shapes, loc, scale)
            elif method in ("ppf", "isf"):
                value = loc + scale * self.quantile(method, floats(point), shapes)
            else:
                z = (floats(point) - loc) / scale
                valid = valid & ~np.isnan(z)
                at = self.tail if method in _TAILS else self.density
                value = at(method, z, shapes, scale)
        return np.where(valid, value, np.nan)[()]

    def standard(self, method: str, *args: Any, **options: Any) -> Array:
        """What SciPy gives with no location and no scale. It has no derivative in the rest."""
        return by_scipy(f"{self.name}.{method}", getattr(self.theirs, method), *args, **options)

    def density(self, method: str, z: Array, shapes: list[Array], scale: Array) -> Array:
        low, high = self.support(*shapes)
        inside = (low <= z) & (z <= high) if self.closed else (low < z) & (z < high)
        inside = inside & np.isfinite(z)
        if self.discrete:
            k = np.floor(z)
            log, inside = self.formulas["logpmf"](k, *shapes), inside & (k == z)
            if method == "pmf" and method in self.formulas:
                return np.where(inside, self.formulas[method](k, *shapes), 0)
        else:
            log = self.formulas["logpdf"](z, *shapes) - np.log(scale)
            inside = inside & (log != -np.inf)  # an end where the density vanishes, for any shapes
        if method.startswith("log"):
            return np.where(inside, log, -np.inf)
        return np.where(inside, np.exp(log), 0)

    def tail(self, method: str, z: Array, shapes: list[Array], scale: Array) -> Array:
        formulas, z = self.formulas, np.floor(z) if self.discrete else z
        if method in formulas:
            value = formulas[method](z, *shapes)
        else:
            own, other = (formulas["cdf"], formulas["sf"])[:: 1 if method == "logcdf" else -1]
            mass = own(z, *shapes)
            value = np.where(mass < 0.5, np.log(mass), np.log1p(-other(z, *shapes)))
        (low, high), (below, above) = self.support(*shapes), _TAILS[method]
        is_below = z < low if self.discrete else z <= low
        return np.where(is_below, below, np.where(z >= high, above, value))

    def quantile(self, method: str, q: Array, shapes: list[Array]) -> Array:
        if method not in self.formulas:
            return self.standard(method, q, *shapes)
        first, last = self.support(*shapes)[:: 1 if method == "ppf" else -1]
        inner = np.where((q > 0) & (q < 1), self.formulas[method](q, *shapes), np.nan)
        return np.where(q == 0, first, np.where(q == 1, last, inner))

    def summary(self, method: str, shapes: list[Array], loc: Array, scale: Array) -> Array:
        if method == "median":
            return loc + scale * self.quantile("ppf", floats(0.5), shapes)
        value = self.standard(method, *shapes)
        if method == "mean":
            return loc + scale * value
        scale = scale + np.zeros_like(loc)
        if method == "entropy":
            return value + np.log(scale)
        return value * (scale if method == "std" else scale * scale)

    def sample(
        self, shapes: list[Array], loc: Array, scale: Array, size: Any = None, **options: Any
    ) -> Array:
        full = np.broadcast_shapes(*[p.shape for p in (*shapes, loc, scale)])
        draws = self.standard("rvs", *shapes, size=full if size is None else size, **options)
        if np.broadcast_shapes(full, np.shape(draws)) != np.shape(draws):
            raise ValueError(f"size {size} does not match the parameters' shape {full}")
        if np.any(scale < 0):
            raise ValueError("The `scale` parameter must be positive for all distributions.")
        draws = loc + scale * draws
        return (draws + np.pi) % (2 * np.pi) - np.pi if self.name == "vonmises" else draws
