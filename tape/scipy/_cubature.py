"""Quadrature rules that are fitted to an integrand's derivatives, and recorded.

The nodes that suit an integrand need not suit its derivatives: `sin(p * t)` is zero everywhere at
`p = 0`. So a rule is refined on the values together with their derivatives along a random
direction of the tracked values. The sum over its nodes is then recorded like any other code.

The range is cut into pieces wherever the integrand branches on a tracked value. The ends of a piece
may move with tracked values, and only the nodes next to an end move with it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy.special import expit

from tape.core import recording
from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor, is_inexact, wrap
from tape.core.vspace import Dense
from tape.errors import NoGradientError
from tape.ops.arrays import as_tensor, asarray
from tape.ops.dispatch import Function
from tape.scipy._black_box import is_tracked, plain
from tape.scipy._observer import Observer
from tape.transforms.forward import ForwardAccumulator
from tape.transforms.reverse import grad
from tape.transforms.roots import follow_root, open_order
from tape.transforms.vmap import vmap

_ORDER, _TOLERANCE, _MOST_INTERVALS, _MOST_BREAKS = 20, 1e-9, 20_000, 1000
_JUMP_WIDTH = 2.0**-24
"""Only a jump or a singularity makes an interval this narrow."""


@functools.cache
def gauss(n: int) -> tuple[Any, Any]:
    """The Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(n)
    return (nodes + 1) / 2, weights / 2


def stretch(v: Any, rest: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """A map from (0, 1) onto a range that may be infinite, and its slope. `rest` is `1 - v`."""
    if np.isinf(low) and np.isinf(high):
        sign = 1 if high > 0 else -1
        return sign * (1 / rest - 1 / v), sign * (1 / rest**2 + 1 / v**2)
    if np.isinf(high):
        sign = 1 if high > 0 else -1
        return low + sign * v / rest, sign / rest**2
    if np.isinf(low):
        t, slope = stretch(rest, v, high, low)
        return t, -slope
    return low * rest + high * v, (high - low) * np.ones_like(v)


class Integrand:
    """A user's function of one point, which is called on many at once if it allows that."""

    def __init__(self, caller: str, function: Function) -> None:
        self.caller, self.function = caller, function
        self.recorders, self.order = recording.frame().recorders, open_order()
        self.is_vectorised = True
        self.observer = Observer(self.recorders)

    def refuse(self, reason: str) -> NoReturn:
        raise NoGradientError(
            f"{self.caller} cannot differentiate this integral, because {reason}. Split the range "
            "where the integrand is not smooth, or change the variable to remove a singularity."
        )

    def __call__(self, points: Any) -> Any:
        if self.is_vectorised:
            try:
                return vmap(lambda t: as_tensor(asarray(self.function(t))))(as_tensor(points))
            except Exception:  # It branches on its argument. A real fault comes again in the loop.
                self.is_vectorised = False
        points = points if isinstance(points, Tensor) else points.tolist()
        return as_tensor(np.stack([asarray(self.function(t)) for t in points]))

    def observe(self, points: Any) -> None:
        with np.errstate(all="ignore"):
            self.observer.call(self, points)

    def probe(self, points: Any) -> Any:
        """Values and derivatives along one direction, with the axes (order, point, element)."""
        rng, accumulators = np.random.default_rng(0), []
        sources = [x for x in self.observer.sources.values() if is_inexact(x.dtype)]
        with no_recording(), np.errstate(all="ignore"), contextlib.ExitStack() as stack:
            for _ in range(min(self.order, 2) if sources else 0):
                accumulators.append(stack.enter_context(ForwardAccumulator([], [])))
                for x in sources:
                    sizes = np.abs(plain(x))
                    tangent = rng.uniform(0.5, 1, x.shape) * np.where(sizes == 0, 1, sizes)
                    accumulators[-1]._recorder.watch(x, Dense(wrap(np.array(tangent, x.dtype))))
            orders = [self(points)]
            for accumulator in accumulators[::-1]:
                orders.append(accumulator.jvp(orders[-1]))
        return np.stack(plain(orders)).reshape(len(orders), len(points), -1)

    def _switches(self, t: Any) -> Any:
        observer = Observer(self.recorders, t)
        with np.errstate(all="ignore"):
            observer.call(self.function, t)
            return observer.switch_values()

    def _branch(self, t: float) -> tuple[bool, ...]:
        with no_recording():
            return tuple((plain(self._switches(t)) > 0).tolist())

    def _branches(self, points: Sequence[float]) -> list[tuple[bool, ...]]:
        if not self.is_vectorised:
            return list(map(self._branch, points))
        with no_recording():
            return list(map(tuple, (plain(vmap(self._switches)(np.array(points))) > 0).tolist()))

    def breaks(self, points: Sequence[float]) -> Iterator[Any]:
        """The places between the sorted `points` where a branch on a tracked value changes."""
        if not self.observer.switches:
            return
        count, branches = 0, zip(points, self._branches(points), strict=True)
        for (left, before), (stop, last) in itertools.pairwise(branches):
            if before != last:  # A batch may record other switches than a single point does.
                before, last = self._branch(left), self._branch(stop)
            while before != last:
                right, after = stop, last
                while left < (middle := (left + right) / 2) < right and right - left > 1e-30:
                    if (branch := self._branch(middle)) == before:
                        left = middle
                    else:
                        right, after = middle, branch
                if (count := count + 1) > _MOST_BREAKS:
                    self.refuse("the integrand changes its branch too often")
                changes = (k for k, (a, b) in enumerate(zip(before, after, strict=False)) if a != b)
                yield self._moving_break(left, next(changes, None))
                left, before = right, after

    def _moving_break(self, t: float, which: int | None) -> Any:
        if which is None:  # The branch is on the argument alone.
            return t

        def switch(t: Any) -> Any:
            return self._switches(t[()])[which]

        with no_recording():
            value, slope = plain([switch(np.float64(t)), grad(switch)(t)])
        if not slope or abs(value) > 1e-9 * abs(slope) * (1 + abs(t)):
            return t  # The switch itself jumps there, at a branch on the argument alone.
        return follow_root(switch, np.float64(t), lambda gap: gap / slope)


class _Nodes(NamedTuple):
    """Points of (0, 1) with their weights. `rest` is `1 - v`, without its rounding error."""

    v: Any
    rest: Any
    weights: Any


def _gauss_nodes(intervals: Any) -> _Nodes:
    nodes, weights = gauss(_ORDER)
    start, width = intervals[:, :1], np.diff(intervals)
    v = (start + width * nodes).ravel()
    return _Nodes(v, 1 - v, (width * weights).ravel())


def _tanh_sinh(width: float, nearest: float) -> _Nodes:
    """A rule on (0, width) for any integrable singularity at 0, which it keeps `nearest` from."""
    u = np.arange(-144, 101) / 32
    s = np.pi * np.sinh(u)
    v, weights = width * expit(s), width * np.pi * np.cosh(u) * expit(s) * expit(-s) / 32
    return _Nodes(v[v > nearest], 1 - v[v > nearest], weights[v > nearest])


class Piece:
    """A range on which no branch moves. It is parametrised by `v`, from 0 to 1."""

    def __init__(self, integrand: Integrand, low: Any, high: Any, visited: Any) -> None:
        self.integrand, self.ends = integrand, (low, high)
        self.limits = a, b = float(plain(low)), float(plain(high))
        t = visited[(a < visited) & (visited < b)]
        if np.isinf(a) or np.isinf(b):
            v = 1 / (1 + b - t) if np.isinf(a) else (t - a) / (1 + t - a)
        else:
            v = (t - a) / (b - a or 1)
        self.seeds = v[20:-10:21]  # SciPy's own nodes show where the integrand has features.
        self.singular = [0.0, 0.0]  # At each end, the width that is left to a tanh-sinh rule.

    def _points(self, nodes: _Nodes) -> tuple[Any, Any]:
        t, slope = stretch(nodes.v, nodes.rest, *self.limits)
        return t, slope * nodes.weights

    def _refine(self) -> Any:
        """Intervals on which a polynomial matches the integrand and its derivatives."""
        first, last = self.singular[0], 1 - self.singular[1]
        inner = self.seeds[(first < self.seeds) & (self.seeds < last)]
        edges = np.unique([first, *inner, (first + last) / 2, last])
        pending, done, scale = np.stack([edges[:-1], edges[1:]], 1), [], 0.0
        degrees = np.polynomial.legendre.legvander(2 * gauss(_ORDER)[0] - 1, _ORDER - 1)[:, -2:]
        while len(pending):
            widths = np.diff(pending)[:, 0]
            for side, limit in enumerate(self.limits):
                narrowest, width = (2.0**-20, 2.0**-16) if np.isinf(limit) else (2.0**-10, 2.0**-6)
                if np.any((pending[:, side] == side) & (widths < narrowest)):
                    self.singular[side] = width
                    return self._refine()
            t, weights = self._points(_gauss_nodes(pending))
            terms = _without_overflow(self.integrand.probe(t)) * weights[:, None]
            terms = terms.reshape(len(terms), len(pending), _ORDER, -1)
            scale = np.maximum(scale, np.abs(terms).sum((1, 2)).max(-1))
            errors = _ORDER * np.abs(degrees.T @ terms).max((2, 3))
            rough = errors > _TOLERANCE * np.reshape(scale, (-1, 1)) + _rounding(scale)
            if self.integrand.observer.has_other_breaks:
                if np.any(rough[: self.integrand.order] & (widths < _JUMP_WIDTH)):
                    self.integrand.refuse("it has a jump or a kink whose movement is not followed")
            split = rough.any(0)
            if np.any(split & (widths < 1e-14)) or split.sum() > _MOST_INTERVALS:
                self.integrand.refuse("the integral of its derivative did not converge")
            done.append(pending[~split])
            left, right = pending[split].T
            middle = (left + right) / 2
            pending = np.stack([np.r_[left, middle], np.r_[middle, right]], 1)
        intervals = np.concatenate(done)
        return intervals[np.argsort(intervals[:, 0])]

    def integral(self) -> tuple[Any, Any]:
        """The recorded integral, and that of the absolute value."""
        intervals = self._refine()
        inner = slice(0 if self.singular[0] else 1, None if self.singular[1] else -1)
        rules = [self._points(_gauss_nodes(intervals[inner]))]
        for side, (end, limit) in enumerate(zip(self.ends, self.limits, strict=True)):
            if width := self.singular[side]:
                length = np.diff(self.limits)[0]
                resolution = 2e-16 * abs(limit) / (1 if np.isinf(length) else length)
                nodes = _tanh_sinh(width, 0 if np.isinf(limit) else 4 * resolution)
                nodes = _Nodes(nodes.rest, nodes.v, nodes.weights) if side else nodes
            else:
                nodes, width = _gauss_nodes(intervals[[-side]]), np.diff(intervals[-side])[0]
            t, weights = self._points(nodes)
            if is_tracked(end) and np.isfinite(limit):
                shift = as_tensor(end).astype(float).reshape(()) - limit
                t = t + shift * (1 - (nodes.rest if side else nodes.v) / width)
                weights = weights + shift * (nodes.weights / (width if side else -width))
            rules.append((t, weights))
        sums = [self._sum(*rule) for rule in rules if len(rule[0])]
        return sum(total for total, _ in sums), sum(size for _, size in sums)

    def _sum(self, t: Any, weights: Any) -> tuple[Any, Any]:
        if np.isinf(self.limits).any():
            orders = self.integrand.probe(plain(t))
            (kept,) = np.nonzero(np.isfinite(orders).all((0, 2)) | ~_has_vanished(orders))
            if not len(kept):
                return 0.0, 0.0
            t, weights = t[kept], weights[kept]
        return weighted_sum(self.integrand(t), weights)


def weighted_sum(values: Any, weights: Any) -> tuple[Any, Any]:
    """The sum over the first axis, and that of the absolute values as a plain array."""
    terms = values * weights.reshape(-1, *[1] * (values.ndim - 1))
    return terms.sum(0), np.abs(plain(terms)).sum(0)


def _rounding(scale: Any) -> Any:
    """A derivative that is this small beside the values is only their rounding error."""
    return 1e-14 * np.max(scale)


def _has_vanished(orders: Any) -> Any:
    """Far out on a tail, an overflow can make the derivatives of a zero NaN."""
    values = np.abs(orders[0]).max(-1)
    return values < 1e-60


def _without_overflow(orders: Any) -> Any:
    return np.where(_has_vanished(orders)[:, None] & ~np.isfinite(orders), 0, orders)


def integrate(
    caller: str, function: Function, a: Any, b: Any, points: Sequence[Any], visited: Any
) -> tuple[Any, Any] | None:
    """The recorded integral and that of the absolute value, or None if nothing is tracked.

    Args:
        points: Places at which the range must be cut.
        visited: Where SciPy evaluated `function`.
    """
    if plain(b) < plain(a):
        reverse = integrate(caller, function, b, a, points, visited)
        return reverse and (-reverse[0], reverse[1])
    low, high = float(plain(a)), float(plain(b))
    integrand, visited = Integrand(caller, function), np.unique(visited)
    v = np.r_[1e-9, 1e-5, gauss(40)[0], 1 - 1e-5, 1 - 1e-9]
    v = v[2 if np.isinf(low) else 0 : -2 if np.isinf(high) else None]
    scan = np.union1d(visited[:: 1 + len(visited) // 200], stretch(v, 1 - v, low, high)[0])
    with _hidden_from_observers(integrand):
        integrand.observe(scan)
        if not integrand.observer.sources and not is_tracked([a, b]):
            return None
        if np.isinf(low) and np.isinf(high):
            points = [*points, 0.0]
        cuts = [a, b]
        for cut in (*integrand.breaks(scan.tolist()), *points):
            place = plain(cut)
            gaps = np.abs(np.subtract(plain(cuts), place))
            if low < place < high and np.all(gaps > 1e-12 * abs(place) + 1e-25):
                cuts.insert(int(np.searchsorted(plain(cuts), place)), cut)
        sums = [Piece(integrand, *ends, visited).integral() for ends in itertools.pairwise(cuts)]
    return sum(total for total, _ in sums), sum(size for _, size in sums)


@contextlib.contextmanager
def _hidden_from_observers(integrand: Integrand) -> Iterator[None]:
    """The branches of an inner integral are not those of the outer integrand, but may kink it."""
    observers = [r for r in integrand.recorders if isinstance(r, Observer) and not r.is_muted]
    for observer in observers:
        observer.is_muted = True
    try:
        yield
    finally:
        inner = integrand.observer
        for observer in observers:
            observer.is_muted = False
            observer.has_other_breaks |= bool(inner.switches) or inner.has_other_breaks
