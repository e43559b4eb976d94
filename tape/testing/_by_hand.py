"""`check_gradient_function`: a hand-written gradient of a function that knows nothing of tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.containers import nest
from tape.core.modes.inspection import on_host
from tape.core.modes.pauses import no_recording
from tape.errors import TapeError, describe
from tape.testing._diagnosis import hint, report
from tape.testing._judge import Verdict, find_fault
from tape.testing._power import warn_if_powerless
from tape.testing._problem import Arguments, Claim, Function, Problem, Space, Vector, products


def check_gradient_function(f: Function, df: Function, *args: Any, seed: int = 0) -> None:
    """Raise AssertionError unless `df(*args)` is the gradient of `f` at `args`.

    Both get plain arrays and numbers in double precision, so they may call any code.

    Args:
        f: Returns a real number, or a real array, whose Jacobian `df` then gives in the shape
            result + argument.
        df: Returns the gradient for the first argument, or a tuple with a gradient or None for
            each. That of a nest is the same nest, and that of a complex value is dL/dRe + i dL/dIm.
        seed: For the random directions.
    """
    __tracebackhide__ = True
    with no_recording():
        problem, titles = plain_problem("check_gradient_function", f, df, args)
        with np.errstate(all="ignore"):
            if (fault := find_fault(problem, np.random.default_rng(seed))) is None:
                warn_if_powerless(problem, titles)
                return
            lines = report(fault, "The gradient", titles)
            if fault.verdict is Verdict.WRONG and (advice := hint(fault)):
                lines.append(f"Hint: {advice}")
    raise AssertionError("\n  ".join(lines))


def plain_problem(
    caller: str, f: Function, df: Function, args: Sequence[Any]
) -> tuple[Problem, list[str]]:
    """The problem, and a title for each array that it varies."""
    given = _per_argument(df(*nest.map_leaves(_private, tuple(args))), args)
    arguments = Arguments(caller, f, args, [k for k, g in enumerate(given) if g is None])
    leaves = [arguments.leaves[i] for i in arguments.varied]
    inputs = arguments.space(list(map(on_host, leaves)))

    def call(function: Function, at: Vector) -> Any:
        pairs = zip(inputs.on_host(at), leaves, strict=True)
        values = [array[()] if np.isscalar(leaf) else array for array, leaf in pairs]
        return function(*arguments.replaced(values))

    x = inputs.pack(inputs.likes)
    y = np.asarray(result := call(f, x))
    if y.dtype.kind not in "iuf" or isinstance(result, tuple):
        raise TapeError(f"{caller} needs an f that returns real numbers, not {describe(result)}.")
    outputs = Space(["result"], [y := y.astype(y.dtype if y.dtype.kind == "f" else float)])

    def claims_at(at: Vector) -> list[Claim]:
        found = [
            g
            for arg, part in zip(args, _per_argument(call(df, at), args), strict=True)
            for g in _per_leaf(arg, part, y.ndim)
        ]
        blocks = [
            np.zeros(y.shape + a.shape) if found[i] is None else np.asarray(found[i])
            for i, a in zip(arguments.varied, inputs.likes, strict=True)
        ]
        for block, like, title in zip(blocks, inputs.likes, arguments.titles, strict=True):
            if block.shape != y.shape + like.shape or not np.can_cast(
                block.dtype, like.dtype, "same_kind"
            ):
                raise AssertionError(
                    f"The gradient for {title} is {describe(block)}, but must be {like.dtype}, "
                    f"shape {y.shape + like.shape}."
                    + " Is it transposed?"
                    * (block.shape[::-1] == y.shape + like.shape != block.shape)
                )

        def terms(w: Vector, v: Vector) -> Vector:
            rows = np.flatnonzero(w)
            pulled = [np.tensordot(w[rows], b.reshape(len(w), -1)[rows], 1) for b in blocks]
            return products(inputs.pack(pulled), v)

        return [Claim("df", terms)]

    def run(at: Vector) -> list[Array]:
        return [np.asarray(call(f, at))]

    return Problem(inputs, outputs, x, outputs.pack([y]), run, claims_at), arguments.titles


def _private(leaf: Any) -> Any:
    return leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf


def _per_argument(gradient: Any, args: Sequence[Any]) -> Sequence[Any]:
    """What `df` returned, as a gradient or None for each argument."""
    each = isinstance(gradient, tuple) and len(gradient) == len(args)
    if each and isinstance(args[0], tuple) and len(args[0]) == len(args):
        each = isinstance(gradient[0], tuple | None)  # else it mirrors the first argument
    return gradient if each else [gradient, *[None] * (len(args) - 1)][: len(args)]


def _per_leaf(arg: Any, gradient: Any, rank: int) -> list[Any]:
    if isinstance(arg, list | tuple) and isinstance(gradient, np.ndarray) and gradient.ndim > rank:
        gradient = list(np.moveaxis(gradient, rank, 0))  # as for SciPy, a list stands for a vector
    return list(nest.matching(arg, gradient, "What df returns"))
