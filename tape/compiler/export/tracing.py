"""A trace that holds for every input of its signature.

Outside loops, `tape.function` lets Python read a traced value, and guards what it read. Exported
code has no Python to fall back on. But the loop compiler has code for most of what Python does with
a number, so here each such step is traced as a region of its own, which runs once.
"""

from __future__ import annotations

import builtins
import itertools
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tape.compiler.export.procedures import Refusal
from tape.compiler.ir.graph import WRITES, Call, Graph, Untraceable
from tape.compiler.ir.lines import Line, running_lines, user_lines
from tape.compiler.loops.lowering.sizes import is_traced
from tape.compiler.loops.trace import control, rolling
from tape.compiler.loops.trace.rolling import NOT_ROLLED
from tape.compiler.loops.trace.sites import Site
from tape.compiler.rewriting import calls
from tape.compiler.trace.arguments import Arguments
from tape.compiler.trace.capture import Capture, capture
from tape.compiler.trace.numbers import number
from tape.core import recording
from tape.core.tensor import Tensor, wrap

_ON_NUMBERS = int, float, bool, round, min, max
_COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
_AS_IN_NUMPY = "add", "sub", "mul", "neg", "pos", "abs", *_COMPARISONS
"""Python's operators on floats that never raise."""


class WithoutGuards:
    """What an export's trace does outside loops, where another trace would read a value."""

    def __init__(self) -> None:
        self._serials = itertools.count()

    def _once(self, compute: Callable[[], Any]) -> Any:
        """The result of `compute` in a region, or NOT_ROLLED if it cannot be traced there."""
        return rolling.once(compute, Site(compute, 0, next(self._serials)))

    def truth(self, x: Any) -> Any:
        return number(x.reshape(())[()] != 0) if x.size == 1 else bool(x)

    def choose(self, test: Any, a: Any, b: Any) -> Any:
        if (chosen := self._once(lambda: control.choose(test, a, b))) is NOT_ROLLED:
            return a if test else b
        return chosen

    def python_operator(self, name: str, *operands: Any) -> Any:
        """See Note [Numbers]."""
        if _is_as_in_numpy(name, operands):
            return number(getattr(Tensor, f"__{name}__")(*operands))
        result = self._once(lambda: _open_trace().python_operator(name, *operands))
        if result is NOT_ROLLED:
            _open_trace().give_up(f"there is no C for `{name}` of such Python numbers")
        return result

    def callee(self, f: Any) -> Callable[..., Any] | None:
        """A form of a built-in function, or of one of `math`, that takes traced values."""
        original = getattr(f, "__wrapped__", f)
        name = str(getattr(original, "__name__", ""))
        is_built_in = original is vars(builtins).get(name) and original in _ON_NUMBERS
        if not is_built_in and original is not vars(math).get(name):
            return None

        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs or not any(map(_holds_traced, args)):
                return calls.beside_loops(f)(*args, **kwargs)
            result = self._once(lambda: calls.callee(f)(*args))
            return calls.beside_loops(f)(*args) if result is NOT_ROLLED else result

        return call

    def table(self, array: np.ndarray) -> _Table:
        return _Table(array)


class _Table:
    """A plain array that is read, and takes a traced index."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return wrap(self._array)[key] if _holds_traced(key) else self._array[key]


def _holds_traced(x: Any) -> bool:
    return any(map(is_traced, x if type(x) in (tuple, list) else [x]))


def _open_trace() -> Any:
    return recording.frame().trace


def _is_as_in_numpy(name: str, operands: Sequence[Any]) -> bool:
    if any(type(x) is int and abs(x) > 2**53 for x in operands):
        return False
    kinds = {x._array.dtype.kind for x in operands if isinstance(x, Tensor)}
    if name == "truediv":
        return kinds == {"f"} and not isinstance(operands[1], Tensor) and operands[1] != 0
    if kinds <= {"b", "i"}:
        return name in _COMPARISONS and not any(type(x) in (float, complex) for x in operands)
    return kinds == {"f"} and name in _AS_IN_NUMPY


def trace(f: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Arguments, Capture]:
    """A first trace may be filling caches, so it takes a second to show a lasting effect."""
    outer = len(running_lines())
    for _ in range(2):
        try:
            arguments = Arguments(args, kwargs)
            arguments.merges_branches, arguments.without_guards = True, WithoutGuards()
            captured = capture(f, arguments)
        except Untraceable as refusal:
            inner = user_lines(traceback.walk_tb(refusal.__traceback__))
            reason = str(refusal) or "one of its checks fails on these arguments"
            raise Refusal(reason, [None, *inner][-1]) from None
        if not (effects := captured.watch.effects):
            break
    else:
        captured.watch.undo()
        raise Refusal(f"it changes an attribute or a variable, `{effects[0].name}`")
    if captured.assigned:
        raise Refusal("it assigns a Variable (return the new value instead)")
    if captured.graph.device is not None:
        raise Refusal("it works on a device")
    assert captured.graph.origins is not None
    for lines in captured.graph.origins.values():
        del lines[len(lines) - outer :]
    return arguments, captured


def located(graph: Graph) -> Iterator[tuple[Call, Sequence[Line]]]:
    """Each call with the user's lines that led to it, innermost first. A call of the backward pass
    has none, and takes those of the last forward call that touched one of its operands."""
    assert graph.origins is not None
    touched: dict[int, Sequence[Line]] = {}
    for call in graph.calls:
        lines: Sequence[Line] = graph.origins[id(call)]
        numbers = [place[0] for place in call.places()]
        if lines:
            touched |= dict.fromkeys([*numbers, *call.results], lines)
        else:
            lines = next((touched[n] for n in numbers if n in touched), [])
        yield call, lines


def first_varying_guard(graph: Graph, count: int) -> Call | None:
    """A guard can fail only if it depends on the arguments, which are the first `count` inputs."""
    varying = set(graph.inputs[:count])
    for call in graph.calls:
        if not varying.isdisjoint(place[0] for place in call.places()):
            if call.name == "guard":
                return call
            varying.update([call.operands[0][0]] if call.name in WRITES else call.results)
    return None
