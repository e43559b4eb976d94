"""The back end whose arrays are symbols. See Note [Tracing].

Nothing is computed while tracing unless Python asks for a value, or an op's result has a shape that
only values can tell. Then the calls so far are run, on the inputs of the call being traced.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tape._variable import Variable, VariableStorage
from tape.backends import Array, DeviceArray, DType, Kernel, Shape, backend_of
from tape.backends.device import layout as device_layout
from tape.compiler.ir.graph import WRITES, Call, Graph, Untraceable
from tape.compiler.loops.trace.policy import MOST_OPS, Rolling
from tape.compiler.runtime.device_replay import DeviceValues
from tape.compiler.runtime.replay import Values, execute, kernel_for, last_uses
from tape.compiler.trace import layouts
from tape.compiler.trace.placement import Placement
from tape.compiler.trace.randomness import Streams
from tape.core import recording
from tape.core.gradient_tape import NO_ATTRS
from tape.core.modes.symbols import SYMBOLS, Form, Layout, Place, Symbol, Weak, layout, layout_of
from tape.core.mutation.snapshots import snapshot
from tape.core.op import Kind
from tape.core.operation import PRIMITIVES
from tape.core.tensor import Tensor, next_id, wrap
from tape.errors import TapeError
from tape.ops.manipulation.indexing import ALIASES_ROW
from tape.state.running import makes_text

FAILS_LATE = "an op that was put off failed, after the place where the error belongs"

_VIEWS = frozenset(name for name, operation in PRIMITIVES.items() if operation.op.view)
_SYMBOLS = frozenset(SYMBOLS)
_KEEP_ORDER = {"order": "K"}
_WHOLE = {"window": None, "key": ...}
_COMPARISONS = frozenset("equal not_equal less less_equal greater greater_equal".split())
_INDEXING = frozenset({"gather", "written_last", "bin_sums", *WRITES})


class Trace:
    name = "cpu"
    depth = 1  # above any device, and below any vmap

    def __init__(
        self,
        value_of: Callable[[Variable], Array],
        streams: Streams,
        rolling: Rolling,
        cautions: Container[str],
    ) -> None:
        """`cautions` are the reasons why earlier tries gave up, which this one avoids."""
        self.since = next_id()
        self._value_of, self.streams, self.rolling = value_of, streams, rolling
        self.follows_indices = ALIASES_ROW not in cautions
        self._defers = FAILS_LATE not in cautions
        self.graph = Graph(origins={} if rolling.without_guards else None)
        self.dropped: set[int] = set()
        self.variables: dict[int, tuple[Variable, Tensor, Symbol]] = {}
        """Each Variable that has been used, with its shadow and the input that this began as."""
        self.flags: dict[int, tuple[Variable, bool]] = {}
        self.failure: str | None = None
        """Set once an op has raised. If the function still returns, the trace has a gap."""
        self.placement = Placement(self)
        self._values: Values = DeviceValues(self.graph)
        self._done = 0  # calls that have been run
        self._given: set[int] = set()  # inputs, and single elements of those
        self._results: dict[Any, Sequence[Layout]] = {}
        self._constants: dict[Any, Place] = {}

    def input(self, array: Array, form: Form = Form.ARRAY) -> Symbol:
        """A symbol for what may differ between calls. `array` has no gaps."""
        x = self._new(layouts.dense(array.dtype, array.shape, layouts.dense_order(array), form))
        self.graph.inputs.append(x.place[0])
        self._given.add(x.place[0])
        self._values[x.place[0]] = array
        return self.placement.put(x, array.backend) if type(array) is DeviceArray else x

    def run(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        if (frame := recording.frame()).trace is not self:
            _refuse_stray()
        if frame.is_inspected:
            self.give_up("it looks for anomalies")
        if name in _VIEWS:
            return self._view(name, operands[0], attrs)
        if type(operands[0]) is Weak and len(operands) == 1:  # it meets no array to take after
            operands = [operands[0][()]]
        places = []
        key: list[Any] = [name]
        for x in operands:
            if type(x) in _SYMBOLS:
                if x.backend is not self:
                    _refuse_stray()
                if type(x) is Weak and x.dtype.kind == "i" and name not in WRITES:
                    if (result := self._run_with_wide_int(name, x, operands, attrs)) is not None:
                        return result
                places.append(x.place)
                key.append(x.place[2])
            elif type(x) is np.ndarray:
                places.append(self._constant(x))
                key.append(layout_of(x))
            elif type(x) is DeviceArray:
                return self.run(name, list(map(self.placement.symbol, operands)), attrs)
            else:
                places.append(x)
                key.append(type(x))
        if name in WRITES:
            places[0], attrs = self._target(operands[0], attrs, len(operands) > 2)
            key[1] = places[0][2]
            if name == "update" and not self._fits(operands[1], operands[0].dtype):
                self._run_now(Call(name, tuple(places), attrs, ()))  # for NumPy's own error
                self.give_up("it stores a number in an array of integers that cannot hold it")
        if attrs:
            key.append(repr(attrs) if name in _INDEXING else tuple(attrs.values()))
        known = self._results.get(signature := tuple(key))
        if known is None:
            return self._first_run(name, tuple(places), attrs, signature)
        return self._record(name, tuple(places), attrs, known)

    def _run_with_wide_int(
        self, name: str, whole: Weak, operands: Sequence[Any], attrs: Mapping[str, Any]
    ) -> Any:
        """Run a ufunc on a Python int that the other operand's dtype may be too narrow for.

        C would wrap the int around, where NumPy compares it exactly or raises. The result is None
        if the int fits, and the op can be recorded as usual.
        """
        dtypes = [x.dtype for x in operands if x is not whole and hasattr(x, "dtype")]
        if len(dtypes) != 1 or dtypes[0].kind not in "iu" or dtypes[0] == whole.dtype:
            return None
        if name in _COMPARISONS:
            return self.run(name, [x[()] if x is whole else x for x in operands], attrs)
        is_ufunc = name in PRIMITIVES and isinstance(PRIMITIVES[name].op.reference, np.ufunc)
        if not is_ufunc or name == "divide" or self._fits(whole, dtypes[0]):
            return None
        value = int(self.to_host(whole))
        PRIMITIVES[name].op.reference(  # for NumPy's own error
            *[value if x is whole else np.ones(0, dtypes[0]) for x in operands]
        )
        return self.run(name, [value if x is whole else x for x in operands], attrs)

    def _record(
        self, name: str, places: tuple[Any, ...], attrs: Mapping[str, Any], known: Sequence[Layout]
    ) -> Any:
        """Add a call whose one result, if it has any, is known to have this layout."""
        graph = self.graph
        if len(graph.calls) >= 2 * MOST_OPS:  # a loop that is seen as such gives up sooner
            self.give_up(
                f"it has more than {2 * MOST_OPS:,} ops outside any loop that can be rolled"
            )
        may_fail = name in _INDEXING and len(places) > 1 + (name in WRITES)
        check = self._check(None) if may_fail or (name == "power" and _is_whole(known[0])) else None
        if not known:
            graph.add(Call(name, places, attrs, (), check))
            return None
        result = self._new(known[0])
        graph.add(Call(name, places, attrs, (result.place[0],), check))
        return result

    def _first_run(
        self, name: str, places: tuple[Any, ...], attrs: Mapping[str, Any], signature: Any
    ) -> Any:
        """Find an op's layout from a run on zeros if that can tell it, else from its values."""
        if name == "draw":
            return self._draw(places[0][2], attrs)
        if "loop" in attrs:  # a rolled loop knows its results
            results = [self._new(known) for known in attrs["loop"].layouts]
            numbers = tuple([x.place[0] for x in results])
            self.graph.add(Call(name, places, attrs, numbers, self._check(None)))
            return tuple(results)
        if name == "transfer":
            return self.placement.transfer(places[0], attrs["there"])
        given = [k if type(k) is Layout else x for x, k in zip(places, signature[1:], strict=False)]
        indices = given[1 + (name in WRITES) :] if name != "written_last" else given
        by_mask = name in _INDEXING and any(x.dtype == bool for x in indices)
        general = not self._defers or name == "opaque" or PRIMITIVES[name].op.kind is Kind.GENERAL
        counts = by_mask and (name not in WRITES or getattr(given[1], "size", 1) != 1)
        if not general and not counts:
            try:
                result = layouts.run_on_zeros(name, given, attrs)
            except Exception:  # zeros may be at fault, so let the values decide
                result = ()
            if not isinstance(result, tuple):
                known = self._results[signature] = (
                    () if result is None else (layouts.dense_like(result),)
                )
                return self._record(name, places, attrs, known)
        return self._run_now(Call(name, places, attrs, ()))

    def _draw(self, like: Layout, attrs: Mapping[str, Any]) -> Any:
        """Every run draws anew, so the generator must be one that outlives the call."""
        stream = attrs["rng"].bit_generator
        if not self.streams.holds(stream):
            self.give_up("it draws from a generator that is not an argument or a plain closure")
        call = Call("draw", (self._constant(like.phantom),), attrs, ())
        self.streams.drawn.setdefault(stream, stream.state)
        return self._run_now(call)

    def _run_now(self, call: Call) -> Any:
        operands = self._evaluated(call)
        try:
            with recording.inside(recording.Frame(quiet=True)), self.streams.repeated():
                found = kernel_for(call.name, operands)(*operands, **call.attrs)
        except Exception as error:  # the function may catch this, and go on
            self.failure = f"it catches a {type(error).__name__} from {call.name}"
            raise
        arrays = () if found is None else found if isinstance(found, tuple) else (found,)
        results = [self._new(layouts.dense_like(array)) for array in arrays]
        call = call._replace(results=tuple([x.place[0] for x in results]), check=self._check(None))
        self.graph.add(call)
        self._values.store(call, arrays)
        self._done = len(self.graph.calls)
        return tuple(results) if isinstance(found, tuple) else results[0] if results else None

    def _evaluated(self, call: Call) -> list[Any]:
        """The operands of a call, once all before it have run."""
        values, waiting = self._values, self.graph.calls[self._done :]
        gone = self.dropped - {place[0] for place in call.places()}
        with np.errstate(all="ignore"):
            for earlier, dead in zip(waiting, last_uses(waiting, gone), strict=True):
                try:
                    values.store(earlier, execute(earlier, values.operands(earlier)))
                except (IndexError, ValueError, OverflowError):
                    self.give_up(FAILS_LATE)
                self._done += 1
                for number in dead:
                    if number not in self.graph.constants:
                        del values[number]
        for number in gone:
            values.pop(number, None)
        self.dropped -= gone
        return values.operands(call)

    def _check(self, expected: bytes | None) -> int:
        self.graph.path.append(expected)
        return len(self.graph.path) - 1

    def _new(self, known: Layout) -> Symbol:
        buffers = self.graph.buffers
        if recording.frame().runs_rules:
            self.graph.derivatives.add(len(buffers))
        buffers.append(known)
        return SYMBOLS[known.form](self, (len(buffers) - 1, 0, known), None)

    def _constant(self, array: Array) -> Place:
        """Its owner may change a plain array, so it is copied: once, and without any repeats."""
        compact = layouts.without_repeats(array)
        if compact.size >= 256:
            compact = snapshot(compact)
        key = id(compact) if compact.size >= 256 else (compact.tobytes(), compact.dtype)
        if (place := self._constants.get((key, compact.shape, array.shape))) is None:
            kept = compact if compact.size >= 256 else compact.copy()
            number, whole = len(self.graph.buffers), layouts.dense_like(kept)
            self.graph.buffers.append(whole)
            self.graph.constants[number] = self._values[number] = kept
            steps = tuple([s * (n > 1) for s, n in zip(whole.strides, kept.shape, strict=True)])
            seen = layout(array.dtype, array.shape, steps, False, Form.ARRAY)
            place = self._constants[key, compact.shape, array.shape] = number, 0, seen
        return place

    def copy_of(self, place: Place) -> Symbol:
        x = place[2]
        form = min(x.form, Form.SCALAR)
        known = layouts.dense(x.dtype, x.shape, layouts.dense_order(x.phantom), form)
        return self._copy((*place[:2], known) if form else place, known)

    def _copy(self, source: Place, known: Layout) -> Symbol:
        return self._record("copy", (source,), _KEEP_ORDER, (known,))  # type: ignore[no-any-return]

    def _view(self, name: str, x: Symbol, attrs: Mapping[str, Any]) -> Any:
        if name == "getitem":
            place, is_scalar = layouts.index(x.place, attrs["key"])
            if is_scalar:
                element = self._copy(place, layouts.dense(x.dtype, (), None, Form.SCALAR))
                if place[0] in self._given:
                    self._given.add(element.place[0])
                return element
        elif name == "strided":
            return attrs["window"].of(x)
        elif found := layouts.view(name, x.place[2], tuple(attrs.items())):
            place = x.place[0], x.place[1] + found[0], found[1]
        else:
            return self._view(name, x.copy("C"), attrs)
        return SYMBOLS[place[2].form](self, place, _owner(x))

    def _target(self, x: Symbol, attrs: Mapping[str, Any], fancy: bool) -> tuple[Place, Any]:
        """Where a write goes, with its window and any basic key worked in."""
        place = x.place if attrs["window"] is None else attrs["window"].of(x).place
        if fancy:
            return place, {"window": None, "key": attrs["key"]}
        return layouts.index(place, attrs["key"])[0], _WHOLE

    def _fits(self, value: Any, dtype: DType) -> bool:
        """A guard, where NumPy would refuse to store a scalar out of range and C would cast it."""
        is_checked = type(value) is Weak if dtype.kind == "u" else dtype.kind == "i"
        if not (is_checked and type(value) in _SYMBOLS and value.is_scalar):
            return True
        if value.dtype.kind not in "iuf" or np.can_cast(value.dtype, dtype):
            return True
        limits = np.iinfo(dtype)
        bounds = {"greater_equal": np.float64(limits.min), "less": np.float64(limits.max + 1)}
        whole = self.run("trunc", [value], NO_ATTRS) if value.dtype.kind == "f" else value
        tests = [self.run(name, [whole, bound], NO_ATTRS) for name, bound in bounds.items()]
        return bool(self.to_host(self.run("logical_and", tests, NO_ATTRS)))

    # What the core asks of a trace.

    def device_of(self, x: Symbol) -> Any:
        return self.graph.device and self.placement.device_of(x)

    def beside(self, new: Symbol, x: Symbol) -> None:
        if device := self.device_of(x):
            self.placement.put(new, device)

    def adopt(self, array: Array) -> Symbol:
        if type(array) is DeviceArray:
            x = self.placement.symbol(array)
            x = self.adopt(x) if type(x) is np.ndarray else self.copy_of(x.place)
            return self.placement.put(x, array.backend)
        return self._copy(self._constant(array), layouts.dense_like(array))

    def shadow(self, variable: Variable) -> Tensor:
        if variable._id not in self.variables:
            with recording.inside(recording.Frame(quiet=True)):
                value = self._value_of(variable)
            shadow = wrap(self.placement.put(self.input(value), backend_of(value)))
            shadow._storage = VariableStorage(self.since)
            self.variables[variable._id] = variable, shadow, shadow._array
        return self.variables[variable._id][1]

    def glance(self, array: Symbol) -> Array:
        return self.to_host(array) if makes_text() else self._value(array)

    def to_host(self, array: Symbol) -> Array:
        computed = array.place[0] not in self._given and type(array) is not Weak
        if computed and array.dtype.kind in "fc":
            self.give_up(  # no other call would pass the guard
                "it reads a float that it has computed (by `float`, `math`, `.numpy()`, `str`, or "
                "storing it in a plain array: `import tape.numpy as np` makes arrays that can "
                "hold it)"
            )
        value = self._value(array)
        check = self._check(np.asarray(value).tobytes())
        self.graph.add(Call("guard", (array.place,), NO_ATTRS, (), check))
        return value

    def _value(self, x: Symbol) -> Array:
        if recording.frame().trace is not self:
            _refuse_stray()
        (value,) = self._evaluated(Call("guard", (x.place,), NO_ATTRS, ()))
        return np.array(value)[()] if x.is_scalar else value

    def rewritten(self, f: Any) -> Any:
        return self.rolling.rewritten(f)

    def detach(self, x: Symbol) -> Symbol:
        return x

    def custom_rule(self, op: Any, inputs: Any, outputs: Any) -> None:
        """The tapes that are being traced see to that."""

    def avoids_cusp(self, length: Any) -> bool:
        return False

    def overlap(self, test: Any, a: Symbol, b: Symbol) -> bool:
        places = [device_layout.Place(x.dtype, x.shape, x.strides, x.place[1]) for x in (a, b)]
        return a.place[0] == b.place[0] and device_layout.overlap(test, *places)

    def forget(self) -> None:
        self.graph.add(Call("forget", (), NO_ATTRS, ()))

    def give_up(self, reason: str) -> NoReturn:
        if recording.frame().trace is not self:  # nothing would catch it
            _refuse_stray()
        raise Untraceable(reason)

    def close(self) -> None:
        """Let go of everything, since a stray symbol may keep the trace itself alive."""
        self.graph = Graph()
        self._values = Values(self.graph)
        del self._value_of, self.streams, self.placement, self.rolling
        self.variables, self.flags = {}, {}
        self._results, self._constants, self.dropped, self._given = {}, {}, set(), set()

    # The Backend protocol.

    def owns(self, array: Array) -> bool:
        return isinstance(array, Symbol) and array.backend is self

    def kernel(self, name: str, reference: Kernel) -> Kernel:
        return partial(self._kernel, name)

    def _kernel(self, name: str, /, *operands: Any, **attrs: Any) -> Any:
        return self.run(name, operands, attrs)

    def empty(self, shape: Shape, dtype: DType) -> Symbol:
        return self.adopt(layouts.dense(dtype, shape).phantom)

    def copy(self, array: Symbol, order: str = "K") -> Symbol:
        return array.copy(order)  # type: ignore[no-any-return]

    def address(self, array: Symbol) -> int:
        return array.place[1]

    def strided(
        self, flat: Symbol, offset: int, shape: Shape, strides: Shape, writeable: bool
    ) -> Symbol:
        if not flat.flags.c_contiguous:
            flat = flat.copy()
        size, (number, start, _) = flat.itemsize, flat.place
        steps = tuple([stride * size for stride in strides])
        seen = layout(flat.dtype, shape, steps, writeable, Form.ARRAY)
        return Symbol(self, (number, start + offset * size, seen), _owner(flat))


def _is_whole(result: Layout) -> bool:
    """NumPy refuses a negative power of an integer."""
    return result.dtype.kind == "i"


def _owner(x: Symbol) -> Symbol:
    return x if x.base is None else x.base


def _refuse_stray() -> NoReturn:
    raise TapeError(
        "A Tensor that was made while tape.function traced was used after the trace, or in "
        "another thread. It has no value there. Return it from the function, or keep it in a "
        "Variable."
    )
