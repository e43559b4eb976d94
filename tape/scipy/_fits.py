"""The least-squares solvers of `scipy.optimize`. Each is a minimum of its cost."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.ops.arrays import as_tensor, asarray
from tape.ops.dispatch import Function
from tape.scipy._black_box import Call, is_tracked, plain, valued, with_fields
from tape.scipy._equations import stand_ins
from tape.scipy._optimality import Constraint, minimum
from tape.scipy._triangular import solve_triangular
from tape.transforms.jacobians import jacobian
from tape.transforms.reverse import grad

_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}
_LARGEST_JACOBIAN = 1_000_000
"""The most elements for which a result's Jacobian is recorded, in case it is used."""


class _Fit:
    """A least-squares problem, and its solution `x`, which is None if nothing is tracked."""

    def __init__(
        self,
        call: Call,
        residuals: Function,
        found: Any,
        success: bool | None,
        bounds: Any = (-np.inf, np.inf),
        loss: Any = "linear",
        f_scale: Any = 1.0,
    ) -> None:
        self._residuals, self.loss, self.f_scale = residuals, loss, f_scale
        limits = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
        self.x = minimum(call.name, self.cost, found, success, [Constraint(None, *limits)])

    def residuals(self, x: Any) -> Any:
        return np.ravel(asarray(self._residuals(x.copy())))

    def cost(self, x: Any) -> Any:
        z = (self.residuals(x) / self.f_scale) ** 2
        losses = self.loss(z)[0] if callable(self.loss) else _LOSSES[self.loss](z)
        return 0.5 * self.f_scale**2 * np.sum(losses)

    def jacobian(self) -> Any:
        """None where SciPy reports a modified Jacobian, or where it would be too large."""
        if self.loss != "linear" or self.x.size * self.residuals(self.x).size > _LARGEST_JACOBIAN:
            return None
        return jacobian(self.residuals)(self.x)

    def covariance(self, key: int, scale: Any = 1) -> dict[int, Any]:
        """The formula for the field `key`, if there is one."""
        if (j := self.jacobian()) is None or j.shape[0] < j.shape[1]:
            return {}
        return {key: np.linalg.inv(j.T @ j) * scale}


def _least_squares(call: Call, result: Any) -> Any:
    def residuals(x: Any) -> Any:
        return call.fun(x, *call.args, **(call.kwargs or {}))

    fit = _Fit(call, residuals, result.x, result.success, call.bounds, call.loss, call.f_scale)
    if (x := fit.x) is None:
        return None
    formulas = {"x": x, "cost": fit.cost(x), "fun": fit.residuals(x), "grad": grad(fit.cost)(x)}
    if isinstance(result.jac, np.ndarray) and (j := fit.jacobian()) is not None:
        formulas["jac"] = j
    return with_fields(call, result, x, formulas)


def _leastsq(call: Call, result: Any) -> Any:
    fit = _Fit(call, lambda x: call.func(x, *call.extra), result[0], result[-1] in (1, 2, 3, 4))
    if (x := fit.x) is None:
        return None
    if not call.full_output:
        return valued(x, result[0]), result[1]
    info = with_fields(call, result[2], x, {"fvec": fit.residuals(x)})
    return *with_fields(call, result[:2], x, {0: x, **fit.covariance(1)}), info, *result[3:]


def _curve_fit(call: Call, result: Any) -> Any:
    xdata, ydata, sigma = call.xdata, asarray(call.ydata), call.sigma
    if isinstance(xdata, list | tuple):
        xdata = asarray(xdata) * 1.0
    if sigma is not None:
        sigma = asarray(sigma)
    if call.nan_policy == "omit":
        gaps = np.isnan(np.asarray(plain(xdata), float))
        (kept,) = np.nonzero(~(np.isnan(plain(ydata)) | gaps.reshape(-1, len(ydata)).any(0)))
        xdata, ydata = asarray(xdata)[..., kept], ydata[kept]
        if sigma is not None and sigma.size > 1:
            sigma = sigma[np.ix_(*[kept] * sigma.ndim)]
    is_matrix = sigma is not None and sigma.ndim == 2 and sigma.size > 1
    factor = np.linalg.cholesky(sigma) if is_matrix else None

    def residuals(x: Any) -> Any:
        errors = asarray(call.f(xdata, *x)) - ydata
        if is_matrix:
            return solve_triangular(factor, errors, lower=True, check_finite=False)
        return errors if sigma is None else errors / sigma

    robust = {name: call.kwargs[name] for name in ("loss", "f_scale") if name in call.kwargs}
    fit = _Fit(call, residuals, result[0], True, call.bounds, **robust)
    if (x := fit.x) is None:
        return None
    formulas, spare = {0: x}, ydata.size - x.size
    if np.all(np.isfinite(result[1])):
        formulas |= fit.covariance(1, 1 if call.absolute_sigma else 2 * fit.cost(x) / spare)
    estimates = with_fields(call, result[:2], x, formulas)
    if len(result) == 2:
        return estimates
    return *estimates, with_fields(call, result[2], x, {"fvec": fit.residuals(x)}), *result[3:]


def _linear_residuals(call: Call) -> Function:
    a = call.A if hasattr(call.A, "tocsr") or hasattr(call.A, "matvec") else asarray(call.A)
    return lambda x: a @ x - np.ravel(asarray(call.b))


def _nnls(call: Call, result: Any) -> Any:
    fit = _Fit(call, _linear_residuals(call), result[0], True, (0, np.inf))
    if (x := fit.x) is None:
        return None
    return with_fields(call, result, x, {0: x, 1: np.linalg.norm(fit.residuals(x))})


def _lsq_linear(call: Call, result: Any) -> Any:
    fit = _Fit(call, _linear_residuals(call), result.x, bool(result.success), call.bounds)
    if (x := fit.x) is None:
        return None
    return with_fields(call, result, x, {"x": x, "cost": fit.cost(x), "fun": fit.residuals(x)})


def _isotonic_regression(call: Call, result: Any) -> Any:
    """The fit is the weighted mean over each of the blocks that SciPy found."""
    if not is_tracked([call.y, call.weights]):
        return None
    y = as_tensor(asarray(call.y))
    weights = np.ones_like(y) if call.weights is None else asarray(call.weights)
    sums, totals = (np.add.reduceat(v, result.blocks[:-1]) for v in (y * weights, weights))
    x = np.repeat(sums / totals, np.diff(result.blocks))
    return with_fields(call, result, x, {"x": x, "weights": totals})


FUNCTIONS = stand_ins(
    {
        "least_squares": _least_squares,
        "leastsq": _leastsq,
        "curve_fit": _curve_fit,
        "nnls": _nnls,
        "lsq_linear": _lsq_linear,
        "isotonic_regression": _isotonic_regression,
    }
)
