"""Distances. Each metric compares vectors along their last axis, and broadcasts the others."""

from typing import Any

import numpy as np
import scipy.spatial
from scipy.spatial import distance

from tape.backends import Array
from tape.ops.arrays import asarray, cast, inexact
from tape.ops.dispatch import Function, call_for_errors
from tape.ops.manipulation.indexing import read
from tape.ops.protocols.storing import store
from tape.scipy._twins import constant, doubles, refuse, replaces


def _total(x: Array, w: Any) -> Array:
    return np.sum(x if w is None else x * asarray(w), -1)


def minkowski(u: Array, v: Array, p: Any = 2, w: Any = None) -> Array:
    gaps = u - v
    if not isinstance(p, int | float | np.number):
        return _total(abs(gaps) ** p, w) ** (1 / p)
    if w is not None:
        if p == 1:
            return _total(abs(gaps), w)
        gaps = gaps * (asarray(w) > 0 if p == np.inf else asarray(w) ** (1 / p))
    return np.linalg.norm(gaps, float(p), axis=-1)


def euclidean(u: Array, v: Array, w: Any = None) -> Array:
    return minkowski(u, v, 2, w)


def cityblock(u: Array, v: Array, w: Any = None) -> Array:
    return minkowski(u, v, 1, w)


def chebyshev(u: Array, v: Array, w: Any = None) -> Array:
    return minkowski(u, v, np.inf, w)


def sqeuclidean(u: Array, v: Array, w: Any = None) -> Array:
    return _total((u - v) ** 2, w)


def seuclidean(u: Array, v: Array, V: Any) -> Array:
    return minkowski(u, v, 2, 1 / asarray(V))


def _root(x: Array) -> Array:
    """The square root, with a slope of zero at zero, as a norm has."""
    return np.where(x == 0, 0, np.sqrt(np.where(x == 0, 1, x)))[()]


def mahalanobis(u: Array, v: Array, VI: Any) -> Array:
    return _root(np.sum((u - v) @ np.atleast_2d(asarray(VI)) * (u - v), -1))


def cosine(u: Array, v: Array, w: Any = None) -> Array:
    y = 1 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))
    return y + constant(lambda y: np.clip(y, 0, 2) - y, y)  # Rounding must not leave the range.


def correlation(u: Array, v: Array, w: Any = None, centered: bool = True) -> Array:
    if centered:
        count = _total(np.ones(u.shape[-1], u.dtype), w)
        u, v = (x - (_total(x, w) / count)[..., None] for x in (u, v))
    return cosine(u, v, w)


def canberra(u: Array, v: Array, w: Any = None) -> Array:
    sizes = abs(u) + abs(v)
    return _total(abs(u - v) / np.where(sizes == 0, 1, sizes), w)


def braycurtis(u: Array, v: Array, w: Any = None) -> Array:
    return _total(abs(u - v), w) / _total(abs(u + v), w)


def _divergence(p: Array, q: Array) -> Array:
    p, q = (x / np.sum(x, -1, keepdims=True) for x in (p, q))
    mean = np.where(p + q == 0, 1, (p + q) / 2)
    return sum(np.sum(x * np.log(np.where(x == 0, mean, x) / mean), -1) for x in (p, q)) / 2


@replaces(distance.jensenshannon, check=True)
def jensenshannon(
    p: Any, q: Any, base: Any = None, *, axis: int = 0, keepdims: bool = False
) -> Array:
    p, q = (np.moveaxis(x, axis, -1) for x in np.broadcast_arrays(asarray(p), asarray(q)))
    y = _divergence(p, q)
    y = _root(y if base is None else cast(y / np.log(base), y.dtype))
    return np.expand_dims(y, axis) if keepdims else y


_METRICS: dict[Function, str] = {
    euclidean: "euclidean euclid eu e",
    sqeuclidean: "sqeuclidean sqe sqeuclid",
    seuclidean: "seuclidean se s",
    minkowski: "minkowski mi m pnorm",
    cityblock: "cityblock cblock cb c",
    chebyshev: "chebyshev chebychev cheby cheb ch",
    mahalanobis: "mahalanobis mahal mah",
    cosine: "cosine cos",
    correlation: "correlation co",
    canberra: "canberra",
    braycurtis: "braycurtis",
}
_BY_NAME = {name: metric for metric, names in _METRICS.items() for name in names.split()}
_BY_NAME |= dict.fromkeys(["jensenshannon", "js"], lambda u, v: _root(_divergence(u, v)))


def _between_vectors(metric: Function) -> None:
    original = getattr(distance, metric.__name__)

    @replaces(original)
    def call(u: Any, v: Any, *args: Any, **kwargs: Any) -> Array:
        value = constant(lambda *a, **k: np.asarray(original(*a, **k)), u, v, *args, **kwargs)
        return cast(metric(inexact(asarray(u)), inexact(asarray(v)), *args, **kwargs), value.dtype)


for _metric in _METRICS:
    _between_vectors(_metric)


def _pairwise(u: Array, v: Array, sample: list[Array], name: str, options: dict[str, Any]) -> Array:
    """The distances by a named metric. Two metrics take their scales from the `sample`."""
    if (metric := _BY_NAME.get(name.lower())) is None:
        refuse(f"The metric {name!r}")
    if metric is seuclidean and options.get("V") is None:
        options["V"] = np.var(np.concatenate(sample), axis=0, ddof=1)
    if metric is mahalanobis and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(sample).T)))
    return metric(u, v, **options)


def _metric_name(metric: Any) -> str | None:
    """SciPy's own functions stand for their names. Any other function has none."""
    if isinstance(metric, str):
        return metric
    is_known = str(getattr(metric, "__module__", "")).endswith("scipy.spatial.distance")
    return metric.__name__ if is_known else None


@replaces(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Array:
    a, b = doubles(XA), doubles(XB)
    if (name := _metric_name(metric)) is None:
        return store(out, doubles([[metric(u, v, **options) for v in b] for u in a]))
    call_for_errors(distance.cdist, a, b, name, **options)
    return store(out, _pairwise(a[:, None], b[None], [a, b], name, options))


@replaces(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Array:
    x = doubles(X)
    first, second = np.triu_indices(len(x), 1)
    if (name := _metric_name(metric)) is None:
        pairs = zip(first, second, strict=True)
        return store(out, doubles([metric(x[i], x[j], **options) for i, j in pairs]))
    call_for_errors(distance.pdist, x, name, **options)
    return store(out, _pairwise(x[first], x[second], [x], name, options))


@replaces(distance.squareform, check=True)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Array:
    x = asarray(X)
    if x.ndim == 2:
        return x[np.triu_indices(len(x), 1)]
    places = distance.squareform(np.arange(1, len(x) + 1))
    return np.concatenate([np.zeros(1, x.dtype), x])[places]


@replaces(distance.directed_hausdorff)
def directed_hausdorff(u: Any, v: Any, *args: Any, **kwargs: Any) -> tuple[Array, Any, Any]:
    def search(u: Array, v: Array) -> Array:
        return np.array(distance.directed_hausdorff(u, v, *args, **kwargs)[1:])

    u, v = doubles(u), doubles(v)
    i, j = constant(search, u, v)
    return euclidean(read(u, i), read(v, j)), i, j


@replaces(scipy.spatial.minkowski_distance)
def minkowski_distance(x: Any, y: Any, p: Any = 2) -> Array:
    return minkowski(doubles(x), doubles(y), p)


@replaces(scipy.spatial.minkowski_distance_p)
def minkowski_distance_p(x: Any, y: Any, p: Any = 2) -> Array:
    gaps = doubles(x) - doubles(y)
    if p == np.inf:
        return np.max(abs(gaps), -1)
    return np.sum(abs(gaps) ** p, -1)


@replaces(scipy.spatial.distance_matrix)
def distance_matrix(x: Any, y: Any, p: Any = 2, threshold: int = 1_000_000) -> Array:
    return cdist(x, y, "minkowski", p=p)


@replaces(scipy.spatial.procrustes, check=True)
def procrustes(data1: Any, data2: Any) -> tuple[Array, Array, Array]:
    centred = (x - np.mean(x, 0) for x in (doubles(data1), doubles(data2)))
    a, b = (x / np.linalg.norm(x) for x in centred)
    u, s, vh = np.linalg.svd(b.T @ a)
    b = b @ (u @ vh) * np.sum(s)
    return a, b, np.sum((a - b) ** 2)
