import numpy as np
import pytest
import scipy.spatial
from numpy.testing import assert_allclose

import tape
from tape.scipy import spatial
from tape.scipy.spatial.transform import Rotation
from tests.scipy.calls import Table, lines
from tests.versions import require

RNG = np.random.default_rng(3)
TABLE = Table(
    ["spatial", "spatial.distance", "spatial.transform"],
    {
        "a": RNG.uniform(0.1, 1, (6, 3)),
        "b": RNG.uniform(0.1, 1, (4, 3)),
        "u": RNG.uniform(0.1, 1, 3),
        "v": RNG.uniform(0.1, 1, 3),
        "w": RNG.uniform(0.5, 1, 3),
        "q": RNG.normal(size=(3, 4)),
        "o": np.zeros(3),
        "e": np.array(0.8),
    },
    {},
)
WEIGHTED = "euclidean sqeuclidean cityblock chebyshev cosine correlation canberra braycurtis"
CALLS = [
    *(f"[{name}(u, v), cdist(a, b, {name!r}, w=w)]" for name in WEIGHTED.split()),
    *lines("""
        [minkowski(u, v, 3, w), pdist(a, "minkowski", p=1 + e)]
        [seuclidean(u, v, w), cdist(a, B, "seuclidean")]
        [mahalanobis(u, v, b.T @ b), pdist(a, "mahalanobis")]
        [jensenshannon(a[:4], b, 2, axis=1, keepdims=True), cdist(a, B, "js")]
        [cdist(a, a), cdist(b[:2], B[:2], lambda s, t: s @ t), pdist(b, cosine)]
        squareform(2 * squareform(squareform(pdist(a))))
        directed_hausdorff(a, b)[0]
        [distance_matrix(a, b, 1), minkowski_distance(a, u), minkowski_distance_p(a, u, 3)]
        procrustes(a[:4], b)
        KDTree(a).query(b, 3, distance_upper_bound=0.5)[0]
        [cKDTree(A).query(u)[0], cKDTree(A, boxsize=1.0).query(b, [2], p=1)[0]]
        a[cKDTree(a).query_pairs(0.6, output_type="ndarray")]
        [a[sorted(KDTree(a).query_ball_point(u, e))], e * len(KDTree(a).query_pairs(0.6))]
        [e * KDTree(A).count_neighbors(KDTree(b), 0.5)]
        b[KDTree(a).query_ball_tree(KDTree(b), 1)[0]]
        KDTree(a).sparse_distance_matrix(KDTree(b), 0.6, output_type="coo_matrix").toarray()
        [(h := ConvexHull(a)).volume, h.area, a[h.vertices], ConvexHull(a[:, :2]).area]
        [(d := Delaunay(a[:, :2])).transform, a[d.simplices[d.find_simplex(u[:2])]]]
        Rotation.from_euler("z", e).apply(a)
        Rotation.from_euler("XYZ", 90 * b, degrees=True).as_quat(scalar_first=True)
        Rotation.from_euler("zx", b[:, :2]).apply(u, inverse=True)
        Rotation.from_davenport(np.eye(3), "extrinsic", u).as_matrix()
        [Rotation.from_quat(q).as_euler(s) for s in ("xyz", "XZY", "ZXZ", "zyz")]
        [(r := Rotation(q, scalar_first=True)).as_rotvec(True) / 99, r.as_mrp(), r.as_quat(True)]
        Rotation.from_mrp(b).magnitude()
        Rotation.from_rotvec(o).as_matrix()
        [(r := Rotation.from_rotvec(o)).as_rotvec(), r.magnitude() ** 2]
        Rotation.from_rotvec(b / 50).as_rotvec()
        Rotation.from_matrix(Rotation.from_quat(q).as_matrix()).as_quat()
        Rotation.from_matrix(np.eye(3) + b[:3] / 5).as_quat()
        (Rotation.from_rotvec(U) * Rotation.from_quat(q).inv() * Rotation.identity()).as_quat()
        [(Rotation.from_quat(Q) ** e).as_quat(), (Rotation.from_quat(q)[1:] ** -1).as_quat()]
        [r.apply(u) for r in Rotation.from_quat(Q)]
        Rotation.concatenate([Rotation.from_quat(Q), Rotation.from_rotvec(u)]).mean().as_matrix()
        Rotation.from_quat(Q).mean(w).as_rotvec()
        [(r := Rotation.align_vectors(a[:3], b[:3], w))[0].as_quat(), r[1]]
        Rotation.align_vectors(u, v)[0].as_quat()
        geometric_slerp([1.0, 0], [np.cos(e), np.sin(e)], w)
        RigidTransform.from_components(u, Rotation(q)).inv()[1:].apply(b[:2])
        (RigidTransform.from_translation(U) * RigidTransform.from_rotation(Rotation(q))).as_matrix()
        RigidTransform(RigidTransform.from_translation(u).as_matrix()).apply(v, inverse=True)
        Slerp([0, e, 2], Rotation.from_quat(q))(2 * u).as_quat()
        Slerp([0, 1, 2], Rotation.from_quat(Q))(e).as_matrix()
    """),
]


@pytest.mark.filterwarnings("ignore:`(distance_matrix|minkowski_distance.*)` is deprecated")
@pytest.mark.parametrize("call", CALLS)
def test_values_and_derivatives(call):
    if "Rigid" in call:
        require("scipy", "1.16.0", "there is no RigidTransform")
    if "Q) ** e" in call:
        require("scipy", "1.17.0", "SciPy rounds the power to single precision")
    TABLE.check(call)


def test_every_function_has_a_call():
    TABLE.assert_covers(CALLS)


@pytest.mark.parametrize(
    "call", ["KDTree(a).query(b, 2)[0]", "Rotation.from_rotvec(u).as_euler('xyz')"]
)
def test_compiled_and_batched(call):
    TABLE.check_transforms(call)


def test_a_squared_distance_has_its_curvature_where_points_meet():
    hessian = tape.hessian(lambda x: np.sum(spatial.distance.cdist(x[None], [[1.0, 2.0]]) ** 2))
    assert_allclose(hessian(np.array([1.0, 2.0])), 2 * np.eye(2))


def test_type_tests_know_both_kinds_of_rotation():
    with tape.Tape() as t:
        tracked = Rotation.from_rotvec(t.watch(np.ones(3)))
    assert isinstance(tracked, Rotation)
    assert not isinstance(tracked, spatial.KDTree)
    assert isinstance(Rotation.identity(), scipy.spatial.transform.Rotation)
    assert isinstance(scipy.spatial.transform.Rotation.identity(), Rotation)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("cdist(a, b, 'hamming')", "hamming"),
        ("KDTree(A, boxsize=2 * e)", "boxsize"),
        ("ConvexHull(a).equations", "equations"),
        ("Rotation.from_rotvec(o).as_euler('zxz')", "gimbal"),
        ("Rotation.from_rotvec(u).reduce()", "Rotation.reduce"),
    ],
)
@pytest.mark.filterwarnings("ignore:Gimbal lock")
def test_an_option_without_a_rule_is_named(call, name):
    _, ours, arrays = TABLE.functions(call)
    with pytest.raises(tape.TapeError, match=name):
        tape.vjp(ours, *arrays)
