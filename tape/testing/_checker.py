"""`check_gradients`: derivatives of any order and mode, against finite differences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import tape
from tape.core.containers import nest
from tape.core.modes.pauses import no_recording
from tape.errors import TapeError, describe
from tape.testing._blame import suspects
from tape.testing._diagnosis import hint, report
from tape.testing._differences import noise, residues, scales
from tape.testing._judge import Fault, Verdict, find_fault
from tape.testing._plain_call import compare_with_plain_call
from tape.testing._power import warn_if_powerless
from tape.testing._problem import (
    Arguments,
    Claim,
    Function,
    Problem,
    Space,
    Vector,
    has_derivative,
    numbered,
    products,
)
from tape.transforms.forward import jvp
from tape.transforms.reverse import vjp

_MODES = ("reverse", "forward")


def check_gradients(
    f: Function,
    *args: Any,
    order: int = 1,
    modes: Sequence[str] = _MODES,
    compiled: bool = False,
    seed: int = 0,
) -> None:
    """Raise AssertionError unless the derivatives of `f` at `args` match finite differences.

    Every float or complex value in the nests `args` is varied, in double precision and on its own
    device. The error says whether a rule is wrong, and which, or whether the function has a kink
    there or is too noisy to judge. A RuntimeWarning names an argument for which a wrong rule could
    have passed. The value of `f` under a tape must also be the one that it has on plain arrays.

    Args:
        f: Returns an array or a nest of arrays.
        order: Check derivatives up to this order.
        modes: The modes to check. Higher orders are checked in every combination of them.
        compiled: Also check each derivative under `tape.function`, and that of `tape.function(f)`.
        seed: For the random directions.

    Raises:
        TapeError: There is nothing to check: no finite argument, or no float in the result.
    """
    __tracebackhide__ = True
    if (
        not modes
        or not set(modes) <= set(_MODES)
        or not isinstance(order, int | np.integer)
        or order < 1
    ):
        raise TapeError(f"check_gradients needs a whole order >= 1 and modes from {_MODES}.")
    with no_recording():
        arguments = Arguments("check_gradients", f, args)
        flat, points = _flattened(f, arguments)
        checker = _Checker(modes, compiled, np.random.default_rng(seed))
        problem = checker.problem(flat, points, arguments.names)
        if failure := checker.run(problem, flat, points, order):
            with np.errstate(all="ignore"):
                lines = _explained(failure, flat, points, arguments.titles, checker)
            raise AssertionError("\n  ".join(lines))
        if lines := compare_with_plain_call(f, arguments, problem):
            raise AssertionError("\n  ".join(lines))
        warn_if_powerless(problem, arguments.titles)


def recorded_problem(caller: str, f: Function, args: Sequence[Any]) -> Problem:
    """`f` at `args`, with the claim that reverse mode makes."""
    arguments = Arguments(caller, f, args)
    checker = _Checker(["reverse"], False, np.random.default_rng(0))
    return checker.problem(*_flattened(f, arguments), arguments.names)


def _flattened(f: Function, arguments: Arguments) -> tuple[Function, list[Any]]:
    """`f` as a function from the varied arrays to a list, and those in double precision."""

    def flat(*values: Any) -> list[Any]:
        if (result := f(*arguments.replaced(values))) is None:
            raise TapeError("The function to check returned None. Make it return its result.")
        leaves = nest.leaves(result)
        # A Python int is how a branch may spell a constant.
        if leaves and not any(has_derivative(y) or type(y) is int for y in leaves):
            raise TapeError(
                f"The function to check returned no floats ({describe(leaves[0])}), so it has no "
                "derivative to check. Make it return float or complex values."
            )
        return list(filter(has_derivative, leaves))

    space = arguments.space(arguments.values())
    return flat, space.unpack(space.pack(space.likes))


class _Failure(NamedTuple):
    fault: Fault
    path: tuple[str, ...]
    """The modes of the derivatives below the one that failed, outermost first."""


@dataclass
class _Checker:
    modes: Sequence[str]
    compiled: bool
    rng: np.random.Generator

    def run(
        self,
        problem: Problem,
        f: Function,
        points: list[Any],
        order: int,
        path: tuple[str, ...] = (),
    ) -> _Failure | None:
        """Check `f`, which is itself the derivative by the modes in `path`, and its derivatives."""
        with np.errstate(all="ignore"):
            if fault := find_fault(problem, self.rng):
                return _Failure(fault, path)
        for mode in self.modes if order > 1 else ():
            # The derivative is linear in its seeds, and those may be tracked as well.
            space = problem.outputs if mode == "reverse" else problem.inputs
            size = 1 if mode == "reverse" else scales(space, problem.x)
            seeds = space.unpack(noise(self.rng, space.size) * size)
            names = problem.inputs.names + [f"seed{len(path) + 1}_of_{n}" for n in space.names]
            derivative = partial(_derivative, mode, f, len(points))
            inner = self.problem(derivative, points + seeds, names, "derivative")
            if mode == "reverse":
                inner = replace(inner, residue=residues(inner.y, scales(problem.inputs, problem.x)))
            if failure := self.run(inner, derivative, points + seeds, order - 1, (mode, *path)):
                return failure
        return None

    def problem(
        self, f: Function, points: list[Any], names: list[str], stem: str = "result"
    ) -> Problem:
        values, first_pullback = vjp(f, *points)
        inputs, outputs = Space(names, points), Space(numbered(stem, len(values)), values)
        x = inputs.pack(points)

        def claims_at(at: Vector) -> list[Claim]:
            here, claims = inputs.unpack(at), []
            for mode in self.modes:
                slow = partial(_derivative, mode, f, len(here))
                if mode == "forward":
                    ways = {mode: partial(slow, *here)}
                else:
                    pullback = first_pullback if at is x else vjp(f, *here)[1]
                    ways = {mode: lambda *seeds, pull=pullback: pull(list(seeds))}  # type: ignore[dict-item]
                if self.compiled:
                    inside = partial(_derivative, mode, tape.function(f), len(here))
                    ways[f"compiled {mode}"] = partial(_replayed, tape.function(slow), *here)
                    ways[f"{mode} of compiled"] = partial(_replayed, inside, *here)
                form = _pushed if mode == "forward" else _pulled
                claims += [Claim(k, partial(form, way, inputs, outputs)) for k, way in ways.items()]
            return claims

        return Problem(
            inputs,
            outputs,
            x,
            outputs.pack(values),
            partial(_values, f, inputs),
            claims_at,
        )


def _values(f: Function, inputs: Space, at: Vector) -> list[Any]:
    """Nothing is watched, which is faster. The tape is open so that new arrays are Tensors."""
    with tape.Tape(watch_variables=False):
        return [y if hasattr(y, "dtype") else np.asarray(y) for y in f(*inputs.unpack(at))]


def _derivative(mode: str, f: Function, count: int, *values: Any) -> list[Any]:
    """A function of the first `count` values, and of the seeds that follow them."""
    if mode == "forward":
        return list(jvp(f, values[:count], values[count:])[1])
    return list(vjp(f, *values[:count])[1](list(values[count:])))


def _replayed(function: Function, *values: Any) -> Any:
    """The result of a second call, since the first may be answered by the trace itself."""
    function(*values)
    return function(*values)


def _pulled(pull: Function, inputs: Space, outputs: Space, w: Vector, v: Vector) -> Vector:
    return products(inputs.pack(pull(*outputs.unpack(w))), v)


def _pushed(push: Function, inputs: Space, outputs: Space, w: Vector, v: Vector) -> Vector:
    pairs = zip(inputs.unpack(v), inputs.parts, strict=True)
    return products(outputs.pack(push(*[t if v[part].any() else None for t, part in pairs])), w)


def _explained(
    failure: _Failure, f: Function, points: list[Any], titles: list[str], checker: _Checker
) -> list[str]:
    fault, path = failure
    order, names = len(path) + 1, fault.line.problem.inputs.names
    subject = f"The derivative of order {order} ({' over '.join((fault.claim.label, *path))})"
    lines = report(fault, subject, [*titles, *names[len(titles) :]])
    if fault.verdict not in (Verdict.WRONG, Verdict.KINK):
        return lines
    if "compiled" in fault.claim.label:
        return [
            *lines,
            "It is right without tape.function. Look for a captured value that changes.",
        ]
    alone = _Checker(checker.modes, False, checker.rng)
    for step in suspects(f, points):
        try:
            problem = alone.problem(step, step.points, [f"input{k}" for k in step.tracked])
            local = alone.run(problem, step, step.points, order)
        except (TapeError, ValueError):  # by itself it is asked for more than `f` needs of it
            continue
        if local is not None and local.fault.verdict is fault.verdict:
            lines.append(f"{'At fault' if fault.verdict is Verdict.WRONG else 'From'}: {step}.")
            lines.append(str(step.site))
            fault = local.fault
            break
    else:
        if fault.verdict is Verdict.WRONG:
            lines.append(
                "No op is wrong by itself. Look for a value that leaves the tape: stop_gradient, "
                "no_recording, .numpy() or int()."
            )
    if fault.verdict is Verdict.WRONG and (advice := hint(fault)):
        lines.append(f"Hint: {advice}")
    return lines
