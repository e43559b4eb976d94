"""Trees, triangulations and hulls. SciPy finds the indices, and lengths are computed again."""

import functools
import math
from typing import Any

import numpy as np
import scipy.spatial

from tape.backends import HOST, Array
from tape.core.tensor import Tensor, current
from tape.interop.unsupported import values_of
from tape.ops.dispatch import Function
from tape.ops.manipulation.indexing import read
from tape.scipy._twins import Twin, builds, constant, doubles, is_tracked, refuse
from tape.scipy.spatial._metrics import minkowski


def _indices(search: Function, *args: Any) -> Array:
    """The integers that `search` finds, as plain ones unless they are traced or batched."""
    found = constant(lambda *args: np.asarray(search(*args)), *args)
    is_plain = isinstance(found, Tensor) and HOST.owns(current(found))
    return (values_of(found) if is_plain else found)[()]


def _plain(value: Any) -> Any:
    return value._tree(values_of(value.data)) if isinstance(value, Tree) else values_of(value)


class Tree(Twin):
    original = scipy.spatial.cKDTree

    def __init__(self, data: Array, build: Function, boxsize: Any, built: Any = None) -> None:
        self.data, self.boxsize, self._build, self._built = data, boxsize, build, built
        self.n, self.m = data.shape

    @classmethod
    def of(cls, plain: Any) -> "Tree":
        return plain if isinstance(plain, Tree) else cls(plain.data, type, plain.boxsize, plain)

    def _tree(self, data: Array) -> Any:
        """SciPy's tree of these points. A compiled call or a batch brings new ones."""
        tree = self._built
        if tree is None or (data is not self.data and not np.array_equal(tree.data, data)):
            tree = self._built = self._build(data.copy())
        return tree

    @property
    def mins(self) -> Array:
        return np.min(self.data, 0)

    @property
    def maxes(self) -> Array:
        return np.max(self.data, 0)

    def _distances(self, u: Array, v: Array, p: float) -> Array:
        if self.boxsize is not None:
            box = self.boxsize
            u = u - box * constant(lambda gap: np.round(gap / np.where(box > 0, box, 1)), u - v)
        return minkowski(u, v, p)

    def query(
        self,
        x: Any,
        k: Any = 1,
        eps: float = 0.0,
        p: float = 2.0,
        distance_upper_bound: Any = np.inf,
        workers: int = 1,
    ) -> tuple[Array, Array]:
        def search(data: Array, x: Array, bound: Any) -> Any:
            return self._tree(data).query(x, k, eps, p, bound, workers)[1]

        x = doubles(x)
        found = _indices(search, self.data, x, distance_upper_bound)
        x = x[..., None, :] if found.ndim == x.ndim else x
        lengths = self._distances(x, read(self.data, found % self.n), p)
        return np.where(found == self.n, np.inf, lengths)[()], found

    def query_pairs(self, r: Any, p: float = 2.0, eps: float = 0, output_type: str = "set") -> Any:
        def search(data: Array, r: Any) -> Any:
            return self._tree(data).query_pairs(r, p, eps, output_type)

        if output_type == "ndarray":
            return _indices(search, self.data, r)
        return search(values_of(self.data), values_of(r))

    def _ask(self, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call a method whose result is made of Python's lists or numbers."""
        return getattr(_plain(self), method)(*map(_plain, args), **_mapped(kwargs))

    def query_ball_point(self, *args: Any, **kwargs: Any) -> Any:
        return self._ask("query_ball_point", args, kwargs)

    def query_ball_tree(self, *args: Any, **kwargs: Any) -> Any:
        return self._ask("query_ball_tree", args, kwargs)

    def count_neighbors(
        self, other: Any, r: Any, p: float = 2.0, weights: Any = None, cumulative: bool = True
    ) -> Any:
        if is_tracked(weights):
            refuse("The argument weights of count_neighbors")
        return self._ask("count_neighbors", (other, r, p, weights, cumulative), {})

    def sparse_distance_matrix(
        self, other: Any, max_distance: Any, p: float = 2.0, output_type: str = "dok_matrix"
    ) -> Any:
        from tape.scipy import sparse

        other = Tree.of(other)
        pairs = self._ask("sparse_distance_matrix", (other, max_distance, p, "ndarray"), {})
        i, j = pairs["i"].copy(), pairs["j"].copy()
        lengths = self._distances(read(self.data, i), read(other.data, j), p)
        if output_type == "dict":
            return dict(zip(zip(i.tolist(), j.tolist(), strict=True), lengths, strict=True))
        if output_type not in ("dok_matrix", "coo_matrix"):
            refuse(f"sparse_distance_matrix with output_type={output_type!r}", "Use 'coo_matrix'.")
        return sparse.coo_matrix((lengths, (i, j)), shape=(self.n, other.n))


def _mapped(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in kwargs.items()}


def _tree(original: type, data: Any, *args: Any, **kwargs: Any) -> Tree:
    if is_tracked(args, kwargs):
        refuse(f"The boxsize of a {original.__name__}", "Divide the points by it instead.")
    data, args, kwargs = doubles(data).copy(), values_of(args), values_of(kwargs)

    def build(points: Array) -> Any:
        return original(points, *args, **kwargs)

    return Tree(data, build, build(np.zeros((1, *data.shape[1:]))).boxsize)


for _class in (scipy.spatial.cKDTree, scipy.spatial.KDTree):
    builds(_class, Tree, check=False)(functools.partial(_tree, _class))


class Mesh(Twin):
    """A triangulation or a hull, whose arrays of indices are those of SciPy's object."""

    original: type = scipy.spatial.Delaunay
    _SHARED = """
        simplices neighbors vertices coplanar convex_hull vertex_to_simplex vertex_neighbor_vertices
        good ndim npoints nsimplex close
    """.split()

    def __init__(self, points: Array, plain: Any) -> None:
        self.points, self._plain = points, plain

    @classmethod
    def of(cls, plain: Any) -> "Mesh":
        return cls(plain.points, plain)

    def __getattr__(self, name: str) -> Any:
        if name in self._SHARED:
            return getattr(self._plain, name)
        if not name.startswith("_") and hasattr(self._plain, name):
            refuse(f"{self.original.__name__}.{name}")
        return super().__getattr__(name)


class Triangulation(Mesh):
    def find_simplex(self, xi: Any, *args: Any, **kwargs: Any) -> Array:
        return _indices(lambda x: self._plain.find_simplex(x, *args, **kwargs), doubles(xi))

    @property
    def transform(self) -> Array:
        corners = self.points[self._plain.simplices]
        last = corners[:, -1:]
        return np.concatenate([np.linalg.inv((corners[:, :-1] - last).mT), last], 1)


class Hull(Mesh):
    original = scipy.spatial.ConvexHull

    @property
    def volume(self) -> Array:
        """The sum of the cones from a point inside to each facet."""
        inside = self._plain.points[self._plain.vertices].mean(0)
        cones = np.linalg.det(self.points[self._plain.simplices] - inside)
        return np.sum(abs(cones)) / math.factorial(self._plain.ndim)

    @property
    def area(self) -> Array:
        corners = self.points[self._plain.simplices]
        edges = corners[:, 1:] - corners[:, :1]
        sizes = np.sqrt(np.linalg.det(edges @ edges.mT))
        return np.sum(sizes) / math.factorial(self._plain.ndim - 1)


def _mesh(twin: type[Mesh], points: Any, *args: Any, **kwargs: Any) -> Mesh:
    points = doubles(points).copy()
    return twin(points, twin.original(values_of(points), *args, **kwargs))


for _twin in (Triangulation, Hull):
    builds(_twin.original, _twin, check=False)(functools.partial(_mesh, _twin))
