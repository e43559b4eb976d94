"""See Note [Ties]. The formulas away from ties are those of Giles, "An extended collection of
matrix derivative results" (2008), and Townsend, "Differentiating the SVD" (2016).

Those of `eigh` and `svd` are not holomorphic, so they are applied to the conjugate factors: see
Note [Complex cotangents].
"""

from collections.abc import Sequence

import numpy as np

from tape.backends import Array
from tape.core.recording import is_tracked
from tape.core.tensor import Tensor
from tape.errors import NoGradientError
from tape.gradients.linalg import ties
from tape.gradients.registry import joint_rule, jvp_rule, rule
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import call_constant
from tape.ops.linalg import spectral as ops
from tape.ops.linalg.matrices import adjoint, diagonal_matrix, diagonal_of, inv
from tape.ops.math.elementwise import conj, keep

Arrays = Sequence[Array]


def _hermitian_part(x: Array) -> Array:
    return (x + adjoint(x)) / 2


def _skew_part(x: Array) -> Array:
    return (x - adjoint(x)) / 2


def _over_gaps(c: Array, core: Array, apart: Array) -> Array:
    """`c[i, j] / (values[j] - values[i])`."""
    return ops.solve_cores(-core, core, c, apart)


def _within_ties(name: str, values: Array, g: Array, used: Array, g_core: Array) -> Array:
    """The part of a gradient that comes from the values and the core, in the vectors' basis."""
    tied = call_constant(ties.check_values, name, values, g)
    hazard = (np.sum(tied, -1) > 1) & ties.values_used(g, used)
    slopes = np.zeros_like(values) if g is None else ops.fence(g, hazard, in_reverse=False)
    return diagonal_matrix(slopes) + (0 if g_core is None else keep(g_core, tied))


# LAPACK scales each complex vector so that one of its elements, the anchor, is real.


def _anchors(v: Array, row: int | None) -> Array:
    """A mask of the anchors: in `row`, or else the largest. None that is lost in rounding."""
    rows = np.arange(v.shape[-2])[:, None]
    if row is None and v.size:
        return rows == np.argmax(np.where(v.imag == 0, abs(v), 0), -2, keepdims=True)
    return (rows == (row or 0)) & (abs(v) > np.finfo(v.dtype).eps ** 0.5)


def _over_anchors(x: Array, v: Array, row: int | None) -> Array:
    anchors = call_constant(_anchors, v, row)
    return keep(x / np.where(anchors, v.real, 1), anchors)


def _phase_rate(dv: Array, v: Array, row: int | None) -> Array:
    """The multiple of each vector that keeps its anchor real when added to `dv`."""
    return -1j * np.sum(_over_anchors(dv.imag, v, row), -2, keepdims=True)


def _inner(v: Array, g: Array) -> Array:
    return np.sum(conj(v) * g, -2, keepdims=True)


@joint_rule(ops.eigh)
def eigh(g: Arrays, used: Arrays, out: Arrays, lower: bool) -> tuple[Array]:
    (gw, gv, g_core), w, v, core = g, out[0], conj(out[1]), conj(out[2])
    inner = _within_ties("eigh", w, gw, used[0], g_core)
    if gv is not None:
        floor = call_constant(ties.noise, gv)
        if v.dtype.kind == "c":
            gv = gv - 1j * _over_anchors(_inner(v, gv).imag, v, 0 if lower else w.shape[-1] - 1)
        overlap = adjoint(v) @ gv
        spin = _skew_part(overlap)
        usage = ties.values_used(gw, used[0]), ties.columns_used(gv, used[1])
        apart = call_constant(ties.check_vectors, "eigh", w, overlap, spin, floor, *usage)
        inner = inner + _over_gaps(spin, core, apart)
    return (v @ inner @ adjoint(v),)


@jvp_rule(ops.eigh)
def eigh_jvp(tangents: Arrays, out: Arrays, lower: bool, vectors: bool) -> Arrays:
    w, v, core = out
    change = adjoint(v) @ tangents[0] @ v
    floor = call_constant(ties.noise, change)
    apart = call_constant(ties.check_tangent, "eigh", w, change, floor, vectors)
    dv = v @ _over_gaps(change, core, apart)
    if v.dtype.kind == "c":
        dv = dv + v * _phase_rate(dv, v, 0 if lower else w.shape[-1] - 1)
    return diagonal_of(change).real.copy(), dv, keep(change, ~apart)


def _dual_basis(v: Array) -> Array:
    return inv(keep(v, call_constant(_check_independent, v)))


def _check_independent(v: Array) -> Array:
    if (np.linalg.svdvals(v) < np.finfo(v.dtype).eps ** 0.625).any():
        raise NoGradientError(
            "eig has no derivative here: the matrix is defective, or too nearly so for its "
            "eigenvectors to form a basis. Use eigh if it is symmetric, write the loss with trace, "
            "det or tape.scipy.linalg.expm, or perturb the matrix."
        )
    return np.True_


@joint_rule(ops.eig)
def eig(g: Arrays, used: Arrays, out: Arrays) -> tuple[Array]:
    (gw, gv, g_core), (w, v, core) = g, out
    dual = _dual_basis(v)
    inner = _within_ties("eig", w, gw, used[0], g_core)
    if gv is not None:
        floor = call_constant(ties.noise, gv)
        stretch = np.sum(v * gv, -2, keepdims=True)  # undone by the scaling to unit length
        gv = gv - stretch.real * conj(v)
        if v.dtype.kind == "c":
            gv = gv - 1j * _over_anchors(stretch.imag, v, None)
        overlap = v.mT @ gv
        usage = ties.values_used(gw, used[0]), ties.columns_used(gv, used[1])
        apart = call_constant(ties.check_vectors, "eig", w, overlap, overlap, floor, *usage)
        inner = inner + _over_gaps(overlap, core.mT, apart)
    return (dual.mT @ inner @ v.mT,)


@jvp_rule(ops.eig)
def eig_jvp(tangents: Arrays, out: Arrays, vectors: bool) -> Arrays:
    w, v, core = out
    change = _dual_basis(v) @ tangents[0] @ v
    floor = call_constant(ties.noise, change)
    apart = call_constant(ties.check_tangent, "eig", w, change, floor, vectors)
    dv = v @ _over_gaps(change, core, apart)
    dv = dv - v * _inner(v, dv).real
    if v.dtype.kind == "c":
        dv = dv + v * _phase_rate(dv, v, None)
    return diagonal_of(change).copy(), dv, keep(change, ~apart)


# A wide matrix is differentiated as its adjoint, so below `u` is tall and `v` is square. A singular
# value of zero is tied with its own negative, and with the zeros of the missing columns.


def _vanishing(s: Array, u: Array) -> tuple[Array, Array]:
    """Which singular values are zero, and which of those have no smooth continuation."""
    zero = s <= ops.resolution(s)
    if u.shape[-2] > u.shape[-1] or u.dtype.kind == "c":
        return zero, zero
    return zero, zero & (zero.sum(-1, keepdims=True) > 1)


def _check_null(s: Array, null: Array, floor: Array, twist: Array, leak: Array, why: str) -> Array:
    """The pairs that are not both null, unless `twist` or `leak` would be divided by zero."""
    pairs = null[..., None, :] & null[..., :, None]
    moved = (pairs & (abs(twist) > floor)).any(-2) | (null & (abs(leak) > floor).any(-2))
    if moved.any():
        ties.refuse("svd", s, moved, why)
    return ~pairs


def _over_sums(c: Array, core: Array, solvable: Array) -> Array:
    """`c[i, j] / (s[i] + s[j])`. The diagonal of a real `c` is zero, and `s` may be too."""
    if c.dtype.kind != "c":
        solvable = solvable & ~np.eye(c.shape[-1], dtype=bool)
    return ops.solve_cores(core, core, c, solvable)


def _over_values(x: Array, core: Array, zero: Array) -> Array:
    """`x / s`."""
    twice = 2 * np.eye(core.shape[-1], dtype=core.dtype)
    return x @ ops.solve_cores(core, core, twice, ~(zero[..., None, :] | zero[..., :, None]))


def _between_nulls(x: Array, u: Array, v: Array, null: Array) -> Array:
    """The part of `x` that takes the right null space to the left one."""
    ranged, nulls = keep(u, ~null[..., None, :]), keep(v, null[..., None, :])
    x = x @ (nulls @ adjoint(nulls))
    return x - ranged @ (adjoint(ranged) @ x)


@joint_rule(ops.svd)
def svd(g: Arrays, used: Arrays, out: Arrays) -> tuple[Array]:
    u, s, v, core, residual = conj(out[0]), out[1], out[2].mT, conj(out[3]), conj(out[4])
    gu, gs, gv, g_residual = g[0], g[1], None if g[2] is None else adjoint(g[2]), g[4]
    used_s, used_u = ties.values_used(gs, used[1]), ties.columns_used(gu, used[0])
    used_v = ties.columns_used(gv, None if used[2] is None else used[2].mT)
    if wide := u.shape[-2] < v.shape[-2]:
        u, v, gu, gv = v, u, gv, gu
    zero, null = call_constant(_vanishing, s, u)
    if gs is not None:  # without its vectors a zero is a kink like that of abs, and gives 0 too
        gs = ops.fence(gs, zero & used_s, in_reverse=False)
        gs = gs - stop_gradient(keep(gs, zero & ~(used_u & used_v)))
    g_core = None if g[3] is None else keep(_hermitian_part(g[3]), ~null[..., None])
    total = u @ _within_ties("svd", s, gs, used[1], g_core)
    if gu is not None or gv is not None:
        gu, gv = (np.zeros_like(x) if gx is None else gx for x, gx in ((u, gu), (v, gv)))
        usage = used_s & ~zero, used_u | used_v, used_s & used_u & used_v & null
        turned = _from_vectors(gu, gv, u, s, v, core, usage)
        total = total + turned
        if isinstance(residual, Tensor) and is_tracked(residual):
            # The residual turns with the vectors. That adds zero here, but not to a derivative.
            ga, kept = turned @ adjoint(v), ~null[..., None, :]
            gu, gv = residual @ (adjoint(ga) @ u), adjoint(residual) @ (ga @ v)
            unused = (np.False_,) * 3
            total = total + _from_vectors(keep(gu, kept), keep(gv, kept), u, s, v, core, unused)
    total = total @ adjoint(v)
    if g_residual is not None:  # the term above is only linear, so a third derivative must raise
        one = 1 + ops.fence(residual, null[..., None], in_reverse=True)
        total = total + _between_nulls(g_residual * one, u, v, null)
    return (adjoint(total) if wide else total,)


def _from_vectors(
    gu: Array, gv: Array, u: Array, s: Array, v: Array, core: Array, usage: Arrays
) -> Array:
    """The gradient of the matrix, times `v`, that comes from those of its vectors."""
    zero, null = call_constant(_vanishing, s, u)
    floor = call_constant(ties.noise, gu, gv)
    if v.dtype.kind == "c":
        gv = gv - 1j * _over_anchors((_inner(u, gu) + _inner(v, gv)).imag, v, 0)
    of_u, of_v = adjoint(u) @ gu, adjoint(v) @ gv
    overlap, twist, leak = of_u + of_v, _skew_part(of_u - of_v), gu - u @ of_u
    spin, (used_values, used_vectors, rebuilt) = _skew_part(overlap), usage
    apart = call_constant(
        ties.check_vectors, "svd", s, overlap, spin, floor, used_values, used_vectors
    )
    bound = np.where(np.broadcast_to(rebuilt, s.shape)[..., None, :], -1, floor)
    why = "the loss depends on how its vectors are chosen"
    solvable = call_constant(_check_null, s, null, bound, twist, leak, why)
    total = u @ (_over_gaps(spin, core, apart) + _over_sums(twist, core, solvable))
    return total + _over_values(leak, core, zero) if u.shape[-2] > u.shape[-1] else total


@jvp_rule(ops.svd)
def svd_jvp(tangents: Arrays, out: Arrays, vectors: bool) -> Arrays:
    u, s, v, core, da = out[0], out[1], adjoint(out[2]), out[3], tangents[0]
    if wide := u.shape[-2] < v.shape[-2]:
        u, v, da = v, u, adjoint(da)
    zero, null = call_constant(_vanishing, s, u)
    core = ops.fence(core, null[..., None], in_reverse=True) if vectors else core
    moved = da @ v
    change = adjoint(u) @ moved
    stretch, leak = _hermitian_part(change), moved - u @ change
    floor = call_constant(ties.noise, moved)
    apart = call_constant(ties.check_tangent, "svd", s, stretch, floor, vectors)
    bound = floor if vectors else np.inf
    solvable = call_constant(_check_null, s, null, bound, change, leak, ties.IN_FORWARD_MODE)
    spin, twist = _over_gaps(stretch, core, apart), _over_sums(_skew_part(change), core, solvable)
    du, dv = u @ (spin + twist), v @ (spin - twist)
    if u.shape[-2] > u.shape[-1]:
        du = du + _over_values(leak, core, zero)
    if v.dtype.kind == "c":
        rate = _phase_rate(dv, v, 0)
        du, dv = du + u * rate, dv + v * rate
    d_core, d_residual = keep(stretch, ~apart & ~null[..., None]), _between_nulls(da, u, v, null)
    if wide:
        du, dv = dv, du
    ds = keep(diagonal_of(change).real, ~zero | vectors)
    return du, ds, adjoint(dv), d_core, d_residual, None


def _check_spin(overlap: Array, g: Array) -> Array:
    if (abs(_skew_part(overlap)) > ties.noise(g)).any():
        raise NoGradientError(
            "The loss depends on which vectors svd chose to complete its basis, and that choice "
            "has no derivative. Pass full_matrices=False, or use those vectors only through the "
            "space that they span."
        )
    return np.True_


@joint_rule(ops.complement)
def complement(g: Array, basis: Array, out: Array) -> tuple[Array, None]:
    g = keep(g, call_constant(_check_spin, out.mT @ g, g))
    return -conj(out) @ (adjoint(g) @ conj(basis)), None


@jvp_rule(ops.complement)
def complement_jvp(tangents: Arrays, basis: Array, out: Array) -> Array:
    """Only one real vector is determined. Others get NaN, which harms no caller that drops them."""
    if out.shape[-1] > 1 or out.dtype.kind == "c":
        return np.full_like(out, np.nan)
    return -basis @ (adjoint(tangents[0]) @ out)


@joint_rule(ops.solve_cores)
def solve_cores(
    g: Array, needs: Sequence[bool], left: Array, right: Array, apart: Array, out: Array
) -> Arrays:
    gc = ops.solve_cores(left.mT, right.mT, g, apart)
    return -gc @ out.mT if needs[0] else None, -out.mT @ gc if needs[1] else None, gc, None


def _check_fence(hazard: Array) -> Array:
    if hazard.any():
        raise NoGradientError(
            "A higher derivative was asked of eigenvalues or singular values that are repeated or "
            "zero, where it cannot be had from those below. Write the loss with trace, det, norm "
            "or a matrix function, or perturb the matrix."
        )
    return np.True_


@rule(ops.fence)
def fence(g: Array, hazard: Array, in_reverse: bool) -> Array:
    return keep(g, call_constant(_check_fence, hazard)) if in_reverse else g


@jvp_rule(ops.fence)
def fence_jvp(tangents: Arrays, hazard: Array) -> Array:
    return fence(tangents[0], hazard, in_reverse=True)
