"""From a family's formulas in standard form to SciPy's methods.

A formula need only be right inside the support, for valid parameters. Everything else is replaced
through `np.where`, so whatever NaN it gave there reaches no gradient.
"""

import functools
import inspect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core import recording
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function, call_constant, tensors_in
from tape.ops.values import complain_if
from tape.scipy._borrowing import borrowed_distribution, refuse_at
from tape.scipy.stats._proxies import DISTRIBUTIONS, Distribution, by_scipy, stats
from tape.scipy.stats._tails import implicit_quantile, log_far_tail, may_hold

_TAILS = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-np.inf, 0), "logsf": (0, -np.inf)}
"""The values below the support and above it."""


def _all_positive(*shapes: Array) -> Array:
    return functools.reduce(np.logical_and, [shape > 0 for shape in shapes], True)


def define(
    name: str,
    support: tuple[float, float] | Function = (-np.inf, np.inf),
    closed: bool = True,
    valid: Function = _all_positive,
    far: float = 1e-30,
    **formulas: Function,
) -> None:
    """Make one of SciPy's univariate distributions differentiable.

    Args:
        support: Its ends, or a function from the shape parameters to them.
        closed: Whether the density's formula holds at the ends.
        valid: A function that tells which values of the shape parameters are allowed.
        far: The mass below which a tail's derivatives are found from the density.
        formulas: `logpdf` or `logpmf`, and any of the other pointwise methods, as functions of the
            standardised point and the shape parameters. `cdf` and `sf` give their logarithms.
    """
    ends = support if callable(support) else lambda *_: support
    family = _Family(name, ends, closed, valid, far, formulas)
    DISTRIBUTIONS[name] = Distribution(name, family.methods())


def formula_of(name: str, method: str) -> Function:
    """SciPy's own formula for a method in standard form. See Note [Borrowed code]."""

    def formula(*args: Any) -> Any:
        ours = getattr(borrowed_distribution(getattr(stats, name)), f"_{method}")
        return ours(*np.broadcast_arrays(*args))

    return formula


def floats(value: Any) -> Array:
    """SciPy's distributions give double precision whatever they are given."""
    return cast(asarray(value), np.float64)


@dataclass
class _Family:
    name: str
    support: Function
    closed: bool
    valid: Function
    far: float
    formulas: dict[str, Function]

    def __post_init__(self) -> None:
        self.theirs = getattr(stats, self.name)
        self.discrete = "logpmf" in self.formulas
        if self.discrete and "cdf" not in self.formulas:
            self.formulas.update(cdf=self.summed, sf=lambda *args: 1 - self.summed(*args))
        names = (self.theirs.shapes or "").replace(",", " ").split()
        shapes = dict.fromkeys(names, inspect.Parameter.empty)
        defaults = {**shapes, "loc": 0} if self.discrete else {**shapes, "loc": 0, "scale": 1}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature(
            [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
        )

    def methods(self) -> dict[str, Function]:
        names = ["pmf", "logpmf"] if self.discrete else ["pdf", "logpdf", "rvs"]
        names += *_TAILS, "ppf", "isf", "mean", "median", "std", "var", "entropy"
        methods: dict[str, Function] = {name: functools.partial(self.call, name) for name in names}
        methods.update(interval=self.interval, support=self.ends, nnlf=self.nnlf)
        methods.update(moment=self.moment, stats=self.stats)
        return methods if self.discrete else methods | {"fit": self.fit}

    def parameters(self, *args: Any, **kwargs: Any) -> tuple[list[Array], Array, Array]:
        """The shapes, the location and the scale."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        *shapes, loc, scale = map(floats, (*bound.args, 1) if self.discrete else bound.args)
        return shapes, loc, scale

    def where_valid(self, value: Array, shapes: list[Array], scale: Array) -> Array:
        return np.where(np.logical_and(self.valid(*shapes), scale > 0), value, np.nan)[()]

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Array:
        of_draws = ("size", "random_state") if method == "rvs" else ()
        options = {name: kwargs.pop(name) for name in of_draws if name in kwargs}
        point = None
        if method.endswith("f"):  # pdf, cdf, ppf and the like take a point
            by_name = "q" if method in ("ppf", "isf") else "k" if self.discrete else "x"
            point, args = (args[0], args[1:]) if args else (kwargs.pop(by_name), ())
        elif method == "rvs" and len(args) > len(self.signature.parameters):
            args, options["size"] = args[:-1], args[-1]
        shapes, loc, scale = self.parameters(*args, **kwargs)
        if method == "rvs":
            return self.sample(shapes, loc, scale, **options)
        with np.errstate(all="ignore"):
            if point is None:
                value = self.summary(method, shapes, loc, scale)
            elif method in ("ppf", "isf"):
                value = loc + scale * self.quantile(method, floats(point), shapes)
            else:
                z = (floats(point) - loc) / scale
                at = self.tail if method in _TAILS else self.density
                value = np.where(np.isnan(z), np.nan, at(method, z, shapes, scale))
            return self.where_valid(value, shapes, scale)

    def by_scipy(self, method: str, *args: Any, **options: Any) -> Array:
        """What SciPy gives with no location and no scale. It has no derivative in the rest."""
        return by_scipy(f"{self.name}.{method}", getattr(self.theirs, method), *args, **options)

    def standard(self, method: str, *args: Any, **options: Any) -> Array:
        """A moment or the entropy, with no location and no scale."""
        if not any(map(recording.is_tracked, tensors_in(args))):
            return self.by_scipy(method, *args, **options)
        if self.name == "genextreme" and method != "entropy":
            refuse_at(args[-1], [0], f"scipy.stats.genextreme.{method}", "c", within=1e-4)
        return getattr(borrowed_distribution(self.theirs), method)(*args, **options)

    def summed(self, k: Array, *shapes: Array) -> Array:
        """A discrete distribution function, as the sum of the masses."""
        low, high = self.support(*shapes)
        last = np.max(np.where(np.isfinite(k), np.minimum(k, high), 0), initial=0)
        points = np.arange(int(np.min(low)), int(last) + 1.0)
        masses = self.density("pmf", points, [shape[..., None] for shape in shapes], 1)
        return np.sum(np.where(points <= k[..., None], masses, 0), -1)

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
            value = value if self.discrete else self.with_far_tail(method, z, shapes, value)
        if method in ("cdf", "sf") and self.far > 1e-30:  # the formula cancels in a thin tail
            log = self.with_far_tail(f"log{method}", z, shapes, np.log(value))
            value = np.where(value < self.far, np.exp(log), value)
        (low, high), (below, above) = self.support(*shapes), _TAILS[method]
        is_below = z < low if self.discrete else z <= low
        return np.where(is_below, below, np.where(z >= high, above, value))

    def with_far_tail(self, method: str, z: Array, shapes: list[Array], log: Array) -> Array:
        """`log`, a tail's logarithm, with finite derivatives wherever SciPy's value is finite."""
        low, high = self.support(*shapes)
        is_far = ~(log >= math.log(self.far)) & (low < z) & (z < high)
        if not may_hold(is_far):
            return log
        end, side = (low, -1) if method == "logcdf" else (high, 1)
        value = call_constant(getattr(self.theirs, method), z, *shapes)
        far = log_far_tail(self.formulas["logpdf"], z, shapes, floats(end), side, value)
        return np.where(is_far, np.where(np.isfinite(value), far, value), log)

    def quantile(self, method: str, q: Array, shapes: list[Array]) -> Array:
        if self.discrete:  # a step function
            return call_constant(getattr(self.theirs, method), q, *shapes)
        if method in self.formulas:
            inner = self.formulas[method](q, *shapes)
        else:
            tail, side = ("logcdf", -1) if method == "ppf" else ("logsf", 1)
            inner = implicit_quantile(
                lambda z: self.tail(tail, z, shapes, 1),
                lambda z: self.formulas["logpdf"](z, *shapes),
                side,
                q,
                call_constant(getattr(self.theirs, method), q, *shapes),
            )
        first, last = self.support(*shapes)[:: 1 if method == "ppf" else -1]
        inner = np.where((q > 0) & (q < 1), inner, np.nan)
        return np.where(q == 0, first, np.where(q == 1, last, inner))

    def interval(self, confidence: Any, *args: Any, **kwargs: Any) -> tuple[Array, ...]:
        level = floats(confidence)
        complain_if(
            (level < 0) | (level > 1), ValueError("alpha must be between 0 and 1 inclusive")
        )
        return tuple(self.call("ppf", (1 + side * level) / 2, *args, **kwargs) for side in (-1, 1))

    def ends(self, *args: Any, **kwargs: Any) -> tuple[Array, ...]:
        shapes, loc, scale = self.parameters(*args, **kwargs)
        ends = [np.where(np.isinf(end), end, loc + scale * end) for end in self.support(*shapes)]
        return tuple(self.where_valid(end, shapes, scale) for end in ends)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        return borrowed_distribution(self.theirs).fit(*args, **kwargs)

    def nnlf(self, theta: Any, x: Any) -> Array:
        total = -np.sum(self.call("logpmf" if self.discrete else "logpdf", x, *theta), 0)
        return np.where(np.isnan(total) & ~np.isnan(floats(x)).any(0), np.inf, total)[()]

    def moment(self, order: int, *args: Any, **kwargs: Any) -> Array:
        shapes, loc, scale = self.parameters(*args, **kwargs)
        total = self.standard("moment", order, *shapes) * scale**order
        for k in range(int(order)):  # by the binomial theorem
            lower = self.standard("moment", k, *shapes) * scale**k
            total = total + math.comb(int(order), k) * loc ** (order - k) * lower
        return self.where_valid(total, shapes, scale)

    def stats(self, *args: Any, moments: str = "mv", **kwargs: Any) -> Any:
        if len(args) > len(self.signature.parameters):
            args, moments = args[:-1], args[-1]
        shapes, loc, scale = self.parameters(*args, **kwargs)
        results = []
        for letter in (letter for letter in "mvsk" if letter in moments):
            value = self.standard("stats", *shapes, moments=letter) + np.zeros_like(loc)
            value = value * scale ** {"m": 1, "v": 2}.get(letter, 0)
            results.append(self.where_valid(value + loc if letter == "m" else value, shapes, scale))
        return results[0] if len(results) == 1 else tuple(results)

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
        draws = self.by_scipy("rvs", *shapes, size=full if size is None else size, **options)
        if np.broadcast_shapes(full, np.shape(draws)) != np.shape(draws):
            raise ValueError(f"size {size} does not match the parameters' shape {full}")
        if np.any(scale < 0):
            raise ValueError("The `scale` parameter must be positive for all distributions.")
        draws = loc + scale * draws
        return (draws + np.pi) % (2 * np.pi) - np.pi if self.name == "vonmises" else draws
