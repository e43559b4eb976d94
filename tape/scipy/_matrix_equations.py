"""The discrete Lyapunov equation and the Riccati equations.

SciPy solves them. The derivative of a Riccati equation is a Lyapunov equation in the closed-loop
matrix, which the implicit rule is given to solve with.
"""

from typing import Any

import numpy as np
import scipy.linalg

import tape.gradients.linalg.matrix_functions  # noqa: F401 (registers its rules)
from tape.backends import Array
from tape.core import recording
from tape.core.modes.pauses import no_recording
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import Function, call_constant, implements
from tape.ops.linalg.matrices import adjoint, inv, solve
from tape.ops.linalg.matrix_functions import solve_sylvester
from tape.ops.values import complain_if
from tape.scipy._black_box import valued
from tape.scipy._checks import operands
from tape.scipy._equations import NotConvergedError
from tape.transforms.roots import follow_root


def _solve_stein(a: Array, q: Array) -> Array:
    """Solves `x - a @ x @ adjoint(a) = q`. The Cayley transform makes it a continuous equation."""
    eye = np.eye(a.shape[-1], dtype=a.dtype)
    scale = inv(a + eye)
    b = scale @ (a - eye)
    return solve_sylvester(b, adjoint(b), -2 * scale @ q @ adjoint(scale))


@implements(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Array:
    value = call_constant(scipy.linalg.solve_discrete_lyapunov, *operands(a, q), method)
    return valued(_solve_stein(*map(np.atleast_2d, operands(a, q))), value)


def _check_solved(caller: str, x: Array, step: Array) -> None:
    """SciPy's balancing can give a matrix that is no solution, if `e` is not diagonal."""
    eps = np.finfo(x.dtype).eps
    error = NotConvergedError(
        f"{caller} did not converge to a solution, so its result has no derivative. Pass "
        "balanced=False, or scale the states alike."
    )
    sizes = [np.max(np.abs(matrix), (-2, -1), initial=0) for matrix in (step, x)]
    complain_if(~(sizes[0] <= eps**0.25 * sizes[1] + eps**0.75), error)


def _riccati(theirs: Function, is_discrete: bool) -> None:
    @implements(theirs)
    def ours(
        a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
    ) -> Array:
        a, b, q, r = map(np.atleast_2d, operands(a, b, q, r))
        e, s = (x if x is None else np.atleast_2d(*operands(x)) for x in (e, s))
        value = call_constant(theirs, a, b, q, r, e, s, balanced)
        e = np.eye(a.shape[-1], dtype=a.dtype) if e is None else e

        def gain(x: Array) -> tuple[Array, Array]:
            """The feedback gain, and its product with the weight of the inputs."""
            weighted = adjoint(b) @ x @ (a if is_discrete else e) + (0 if s is None else adjoint(s))
            return solve(r + adjoint(b) @ x @ b if is_discrete else r, weighted), weighted

        def residual(x: Array) -> Array:
            k, weighted = gain(x := (x + adjoint(x)) / 2)
            if is_discrete:
                return adjoint(e) @ x @ e - adjoint(a) @ x @ a + adjoint(weighted) @ k - q
            return adjoint(a) @ x @ e + adjoint(e) @ x @ a - adjoint(weighted) @ k + q

        with no_recording():
            scale = inv(stop_gradient(e))
            loop = (a - b @ gain(value)[0]) @ scale

        def invert(values: Array) -> Array:
            c = adjoint(scale) @ (values + adjoint(values)) @ scale / 2
            if is_discrete:
                return _solve_stein(adjoint(loop), c)
            return solve_sylvester(adjoint(loop), loop, c)

        if recording.is_active():
            with no_recording():
                _check_solved(theirs.__name__, value, invert(residual(value)))
        return valued(follow_root(residual, value, invert), value)


_riccati(scipy.linalg.solve_continuous_are, is_discrete=False)
_riccati(scipy.linalg.solve_discrete_are, is_discrete=True)
