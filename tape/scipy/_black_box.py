"""How SciPy's solvers are run on plain values, so that derivatives can be attached afterwards."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tape.core import recording
from tape.core.containers import nest
from tape.core.modes.pauses import no_recording
from tape.core.modes.symbols import Symbol
from tape.core.op import Kind, Op
from tape.core.operation import offer
from tape.core.tensor import Tensor, current, is_inexact, wrap
from tape.errors import NoGradientError, TapeError
from tape.interop.mirror import promote
from tape.ops.arrays import as_tensor, cast
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import Function, holds_tensor
from tape.ops.values import with_value
from tape.scipy._observer import Observer

_USERS_FUNCTIONS = frozenset(
    "f F fun func jac hess hessp fprime fprime2 fhess fhess_p Dfun loss gfun hfun qfun rfun".split()
)
"""The names under which SciPy takes functions whose results may be Tensors."""

_CONSTRAINTS = ("Bounds", "LinearConstraint", "NonlinearConstraint")


def _parts(value: Any) -> dict[Any, Any] | None:
    """The contents of a container or of one of SciPy's constraints, or None for anything else."""
    if type(value).__name__ in _CONSTRAINTS:
        return dict(vars(value))
    return (
        None
        if value is None or type(value).__name__ == "LowLevelCallable"
        else nest.children(value)
    )


def plain(value: Any, name: Any = None) -> Any:
    """`value` with no Tensor in it. If it is a user's function by its `name`, it returns none."""
    if isinstance(value, Tensor):
        if isinstance(data := current(value), Symbol):
            data.backend.give_up("it calls one of SciPy's solvers")
        if hasattr(data, "batch"):
            raise TapeError("SciPy's solvers cannot run under vmap. Loop, or use tape.find_root.")
        return value.numpy()[()]
    if hasattr(type(value), "to_scipy"):
        return value._with(as_tensor(plain(value.data))).to_scipy()
    if name in _USERS_FUNCTIONS and callable(value) and not _is_compiled(value):
        return PlainResults(value)
    if (parts := _parts(value)) is None:
        return value
    new = {key: plain(part, key) for key, part in parts.items()}
    if all(new[key] is part for key, part in parts.items()):
        return value
    if type(value).__name__ not in _CONSTRAINTS:
        return nest.with_children(value, new)
    vars(twin := copy.copy(value)).update(new)
    return twin


def _is_compiled(function: Any) -> bool:
    return type(function).__module__.partition(".")[0] == "ctypes"


class PlainResults:
    """A user's function, with plain values in the place of the Tensors that it returns."""

    def __init__(self, function: Function) -> None:
        self.__wrapped__ = function  # SciPy reads the signatures of some through this name
        self.visited: list[float] = []  # its first arguments, if they were numbers

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], float):
            self.visited.append(args[0])
        return plain(self.__wrapped__(*args, **kwargs))


def is_tracked(value: Any) -> bool:
    """Whether any Tensor in `value` is tracked, or is a Variable that will be when it is used."""
    if isinstance(value, Tensor):
        current(value)
        return recording.is_tracked(value)
    if hasattr(type(value), "to_scipy"):
        return is_tracked(value.data)
    return any(map(is_tracked, (_parts(value) or {}).values()))


def gives_tracked(function: Callable[[], Any]) -> bool:
    """Whether a call on plain arguments uses a tracked value, if only in a comparison."""
    observer = Observer(recording.frame().recorders)
    try:
        return is_tracked(observer.call(function)) or bool(observer.switches)
    except (TapeError, ValueError, TypeError):
        return True  # A tracked value met a plain array. If that is a fault, it will come again.


class Call:
    """The arguments of one call of a SciPy function, as attributes named after its parameters."""

    def __init__(self, theirs: Function, args: Any, kwargs: dict[str, Any]) -> None:
        self._theirs, self.name = theirs, str(theirs.__name__)
        self._signature = inspect.signature(theirs)
        self._given = self._signature.bind(*args, **kwargs).arguments

    def __getattr__(self, name: str) -> Any:
        if name not in self._signature.parameters:
            raise AttributeError(name)
        return self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        """An argument, or `default` if this function has no such parameter."""
        if (parameter := self._signature.parameters.get(name)) is None:
            return default
        keywords = parameter.kind is parameter.VAR_KEYWORD
        return self._given.get(name, {} if keywords else parameter.default)

    @property
    def first(self) -> Any:
        return next(iter(self._given.values()))

    @property
    def extra(self) -> tuple[Any, ...]:
        """The further arguments of the user's function."""
        args = self.get("args", ())
        return () if args is None else args if isinstance(args, tuple) else (args,)

    def run(self, **changes: Any) -> Any:
        """SciPy's result for the values of the arguments."""
        given = {name: plain(value, name) for name, value in (self._given | changes).items()}
        self.visited = getattr(next(iter(given.values())), "visited", [])
        keywords = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                keywords = given.pop(name, {})
        with no_recording():
            return self._theirs(**given, **keywords)

    def refuse(self, option: str, advice: str = "") -> NoReturn:
        raise NoGradientError(f"{self.name} has no derivative with {option}. {advice}".strip())


def differentiated(theirs: Function, attach: Callable[[Call, Any], Any]) -> Function:
    """SciPy's function, after which `attach(call, result)` gives the result its derivatives.

    That returns None if no tracked value is involved.
    """

    @functools.wraps(theirs)
    def ours(*args: Any, **kwargs: Any) -> Any:
        has_matrix = any(hasattr(type(x), "to_scipy") for x in (*args, *kwargs.values()))
        if not (recording.is_active() or has_matrix or holds_tensor((args, kwargs))):
            return theirs(*args, **kwargs)
        call = Call(theirs, args, kwargs)
        result = call.run()
        attached = attach(call, result) if recording.frame().recorders else None
        return promote(result, args, kwargs) if attached is None else attached

    ours.__module__ = "tape." + theirs.__module__.partition("._")[0]  # where pickle finds it
    return ours


def valued(formula: Any, value: Any) -> Any:
    """SciPy's `value`, with the derivatives of `formula`. See Note [Surrogates]."""
    array = value if isinstance(value, Tensor) else np.asarray(value)
    x = as_tensor(formula).reshape(array.shape)
    result = with_value(cast(x if array.dtype.kind == "c" else x.real, array.dtype), array)
    return result if array.ndim or isinstance(value, np.ndarray) else result[()]


def without_rule(value: Any, source: Any, what: str) -> Any:
    """Floats that depend on the tracked `source` in a way that we do not follow.

    They can be read and shown. A gradient that reaches one raises, and its tangent is NaN.
    """

    def refuse(g: Any) -> NoReturn:
        raise NoGradientError(
            f"{what} has no derivative. Compute it from the solution yourself, or wrap it in "
            "tape.stop_gradient."
        )

    op = Op("without_rule", Kind.GENERAL, refuse, ("source",))
    op.joint = op.read_rule(refuse)
    op.jvp = op.read_rule(lambda tangents, out: stop_gradient(out) * np.nan)

    def mark(leaf: Any) -> Any:
        if not isinstance(leaf, float | np.ndarray | np.inexact):
            return leaf
        if not is_inexact((array := np.array(leaf)).dtype):
            return leaf
        result = wrap(array if isinstance(leaf, np.ndarray) else array[()])
        offer(op, [source], {}, [result])
        return result

    return nest.map_leaves(mark, value)


def with_fields(call: Call, result: Any, source: Any, formulas: dict[Any, Any]) -> Any:
    """A dict or a tuple of SciPy's, in which the fields that have `formulas` are differentiable."""
    fields = {
        key: valued(formulas[key], value)
        if key in formulas and value is not None
        else without_rule(value, source, f"The field {key!r} of the result of {call.name}")
        for key, value in (nest.children(result) or {}).items()
    }
    return nest.with_children(result, fields)
