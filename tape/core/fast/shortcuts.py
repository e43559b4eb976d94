"""`TapeOperation` and `GradientTape.record` in one step, for the commonest calls.

The general path costs several times the arithmetic on a small array. These functions cover host
arrays and symbols under at most one tape, record what `record` would, and hand anything else to the
general path. They repeat themselves because each call of a helper would add a twentieth to their
time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tape.backends import HOST_TYPES, LARGE, DeviceArray, Kernel, is_half
from tape.core.checks.decisions import ORDERINGS, note_comparison, note_decision
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.fast import ENABLED
from tape.core.fast.plans import ARITHMETIC, ELEMENT, Plan, Spec, array_spec, constants, tensor_spec
from tape.core.gradient_tape import LARGE_CALL, NO_ATTRS, SMALL_CALL
from tape.core.modes.symbols import SYMBOLS
from tape.core.mutation import storage
from tape.core.op import Kind
from tape.core.operation import NO_KEY, TapeOperation
from tape.core.recording import frame
from tape.core.tensor import Tensor, current, is_inexact, next_id, wrap
from tape.core.vspace import identity

_NUMBERS = (HOST_TYPES - {np.ndarray, np.object_}) | {float, int, bool}
"""Not `complex`: `1j * np.float64(2)` is Python's product, and gives no NumPy scalar."""
_MOST_PLANS = 4096
_MOST_COPIED = 256
_new = object.__new__
_CACHES: list[dict[Any, Any]] = []


def forget_plans() -> None:
    """No plan is made under an inspector, so after this it sees untracked ops too, at no cost."""
    for plans in _CACHES:
        plans.clear()


def _is_ready(spec: Any) -> bool:
    if not isinstance(spec, Spec):
        return spec in _NUMBERS
    if is_half(spec.dtype):  # the general path sums its gradients in float32
        return False
    return (spec.type in HOST_TYPES or spec.type in SYMBOLS) and spec.dtype.kind != "O"


def _kernel(operation: TapeOperation, small: Kernel, specs: Sequence[Any], large: bool) -> Kernel:
    for position, spec in enumerate(specs):
        if isinstance(spec, Spec) and spec.type in SYMBOLS:
            return partial(_trace, operation.op.name, position)
    if large:
        return operation.host_kernel
    # On scalars Python's operators are ten times as fast as ufuncs, and on arrays a little slower.
    has_array = any(isinstance(spec, Spec) and spec.type is np.ndarray for spec in specs)
    return operation.op.reference if has_array and operation.op.name in ARITHMETIC else small


def _trace(name: str, position: int, *operands: Any) -> Any:
    return operands[position].backend.run(name, operands, NO_ATTRS)


def unary(operation: TapeOperation, kernel: Kernel) -> Callable[[Any], Any]:
    """The op as a function. `kernel` is the quickest way to compute it on a small array."""
    op = operation.op
    records = op.kind is not Kind.CONSTANT
    plans: dict[Spec, Plan | None] = {}
    _CACHES.append(plans)

    def make_plan(spec: Spec) -> Plan | None:
        if frame().is_inspected:
            return None
        if len(plans) > _MOST_PLANS:
            plans.clear()
        plan = None
        if _is_ready(spec):
            large = spec.size >= LARGE
            plan = Plan(op, [spec], _kernel(operation, kernel, [spec], large), large)
        plans[spec] = plan
        return plan

    def call(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return operation(x)
        if x._storage is not None:
            x._storage.sync(x)
        a, spec = x._array, x._spec or tensor_spec(x)
        if (plan := plans.get(spec) or make_plan(spec)) is None:
            return operation(x)
        tape = None
        if records and x._tags:
            if (tape := frame().sole_tape) is None:
                return operation(x)
            if x._storage is not None and x._storage.exclusive and plan.x_saves:
                if plan.size >= _MOST_COPIED:
                    return operation(x)
                a = a.copy("K")
        out = _new(Tensor)
        out._tags, out._storage = (), None
        out._array = c = plan.kernel(a)
        out._spec = plan.spec or plan.learn(c)
        out._id = k = next_id()
        if tape is not None and (i := x._id) in (usage := tape.usage):
            usage[i] += 1
            usage[k] = 1
            tape.producers[k] = plan, i, plan.pick_x((a, None, c, None)), 0, None
            out._tags = tape.tags
            if len(tape.dead) > plan.prune_threshold:
                tape.prune()
        elif tape is not None:
            check_unrecorded(x)
        elif x._tags:
            note_decision(op.name, (x,), (out,))
        return out

    return call if ENABLED else lambda x: operation(x)


def binary(operation: TapeOperation, kernel: Kernel, general: Kernel) -> Callable[[Any, Any], Any]:
    """As `unary`. `general` takes the calls that are not covered."""
    op = operation.op
    records, is_ordering = op.kind is not Kind.CONSTANT, op.name in ORDERINGS
    plans: defaultdict[Any, dict[Any, Plan | None]] = defaultdict(dict)
    _CACHES.append(plans)

    def make_plan(*specs: Any) -> Plan | None:
        if frame().is_inspected:
            return None
        arrays = [spec for spec in specs if isinstance(spec, Spec)]
        plan = None
        if op.name == "power" and arrays and arrays[0].dtype.kind in "bc":
            arrays = []  # `general` knows the shortcuts that ndarray's operator takes for these
        if arrays and all(map(_is_ready, specs)) and (size := _work(op.kind, arrays)) is not None:
            large = size >= LARGE
            plan = Plan(op, specs, _kernel(operation, kernel, specs, large), large)
            floats = arrays[0].type is np.ndarray and arrays[0].shape and not large
            floats = floats and arrays[0].dtype.kind == "f"
            if floats and (float in specs or int in specs) and op.name in ARITHMETIC:
                plan.constant = constants(arrays[0].dtype)
        if max(len(plans), len(plans[specs[0]])) ** 2 > 16 * _MOST_PLANS:
            plans.clear()
        plans[specs[0]][specs[1]] = plan
        return plan

    def call(x: Any, y: Any) -> Any:
        p: Any
        q: Any
        mutable = 0  # a bit for each operand whose memory may change while the tape holds it
        if isinstance(x, Tensor):
            if x._storage is not None:
                x._storage.sync(x)
                mutable = x._storage.exclusive
            a, p, i = x._array, x._spec or tensor_spec(x), x._id if x._tags else 0
        elif type(x) is np.ndarray:
            if not isinstance(y, Tensor):
                return general(x, y)
            a, p, i, mutable = x, array_spec(x), 0, 1
        else:
            a, p, i = x, type(x), 0
        if isinstance(y, Tensor):
            if y._storage is not None:
                y._storage.sync(y)
                mutable |= 2 * y._storage.exclusive
            b, q, j = y._array, y._spec or tensor_spec(y), y._id if y._tags else 0
        elif type(y) is np.ndarray:
            if not isinstance(x, Tensor):
                return general(x, y)
            b, q, j, mutable = y, array_spec(y), 0, mutable | 2
        else:
            b, q, j = y, type(y), 0
        try:
            plan = plans[p][q]
        except KeyError:
            plan = make_plan(p, q)
        if plan is None:
            return general(x, y)
        tape = None
        if (i or j) and records:
            if (tape := frame().sole_tape) is None or (x is y and plan.detail):
                return general(x, y)
            if mutable and (mutable := mutable & ((i and plan.x_saves) | (j and plan.y_saves))):
                if max(mutable & 1 and a.size, mutable & 2 and b.size) >= _MOST_COPIED:
                    return general(x, y)
                a, b = (
                    a.copy("K") if mutable & 1 else a,
                    b.copy("K") if mutable & 2 else b,
                )
        if plan.constant:  # zero is left alone, as the cache would confuse its two signs
            if q is float or q is int:
                b = b and plan.constant(b)
            else:
                a = a and plan.constant(a)
        out = _new(Tensor)
        out._tags, out._storage = (), None
        out._array = c = plan.kernel(a, b)
        out._spec = plan.spec or plan.learn(c)
        out._id = k = next_id()
        if tape is None:
            if i or j:
                if (sole_tape := frame().sole_tape) is None:
                    note_decision(op.name, (x, y), (out,))
                elif is_ordering:
                    note_comparison(sole_tape, x, y)
            return out
        usage, values = tape.usage, (a, b, c, None)
        if i in usage:
            usage[i] += 1
            if j in usage:
                usage[j] += 1
                tape.producers[k] = plan, i, plan.pick_x(values), j, plan.pick_y(values)
            else:
                if j:
                    check_unrecorded(y)
                tape.producers[k] = plan, i, plan.pick_x(values), 0, None
        elif j in usage:
            if i:
                check_unrecorded(x)
            usage[j] += 1
            tape.producers[k] = plan, 0, None, j, plan.pick_y(values)
        else:
            for operand in (x, y):
                if isinstance(operand, Tensor):
                    check_unrecorded(operand)
            return out
        usage[k] = 1
        out._tags = tape.tags
        if len(tape.dead) > plan.prune_threshold:
            tape.prune()
        return out

    return call if ENABLED else lambda x, y: general(x, y)


def with_attrs(operation: TapeOperation) -> Callable[..., Any]:
    """An op of one input and some attributes, such as a reshape or a reduction."""
    op, kernel = operation.op, operation.host_kernel
    saves = op.kind is not Kind.LINEAR

    def call(x: Any, /, **attrs: Any) -> Any:
        if not isinstance(x, Tensor) or (now := frame()).is_inspected:
            return operation(x, **attrs)
        if x._storage is not None:
            x._storage.sync(x)
        elif op.view:
            storage.of(x)
        a, tape = x._array, now.sole_tape
        if type(a) is not np.ndarray or (x._tags and (tape is None or x._id not in tape.usage)):
            return operation(x, **attrs)
        if saves and x._storage is not None and x._storage.exclusive:
            return operation(x, **attrs)
        out = wrap(c := kernel(a, **attrs))
        if op.view:
            storage.link(out, x, NO_KEY)
        if x._tags and is_inexact(c.dtype):
            rule: Any = op.rules[0]
            saved = rule.arguments(0, (a,), attrs, (c,), identity)
            edge = x._id, a.shape, a.dtype, rule.function, saved
            tape.usage[x._id] += 1
            tape.usage[out._id], out._tags = 1, tape.tags
            large = LARGE_CALL if a.size >= LARGE else None
            tape.producers[out._id] = None, op, [edge], attrs, large
            if len(tape.dead) > (0 if large else 64):
                tape.prune()
        return out

    return call if ENABLED else operation


def _work(kind: Kind, operands: Sequence[Spec]) -> int | None:
    """The size of the largest array that an op involves; None for a stack times a matrix."""
    shapes = [spec.shape for spec in operands]
    rank = max(map(len, shapes))
    if kind is Kind.MULTILINEAR:
        result = math.prod(shapes[0][:-1] + shapes[-1][1:][-1:])
        flattens = rank > 2 == len(shapes[-1])
        return None if flattens else max(result, *[spec.size for spec in operands])
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return math.prod(map(max, zip(*padded, strict=True)))


def index(operation: TapeOperation) -> Callable[[Tensor, Any], Any]:
    """`x[key]` for a basic key. The size of `x` does not matter: no element is touched."""
    op = operation.op
    plans: dict[Spec, Plan] = {}
    _CACHES.append(plans)

    def call(x: Tensor, key: Any) -> Any:
        if x._storage is not None:
            x._storage.sync(x)
        tape = None
        if type(x._array) is not np.ndarray:
            return operation(x, key=key)
        if x._tags and ((tape := frame().sole_tape) is None or key is None):
            return operation(x, key=key)
        out = _new(Tensor)
        out._tags, out._storage, out._spec = (), None, None
        out._array = c = x._array[key]
        out._id = k = next_id()
        if type(c) is np.ndarray:
            if x._storage is None:
                storage.of(x)
                out._array = x._array[key]
            storage.link(out, x, key)
        else:
            out._spec = _SCALAR_SPECS.get(type(c))
        if tape is not None and (i := x._id) in (usage := tape.usage):
            spec = x._spec or tensor_spec(x)
            if (plan := plans.get(spec)) is None:
                if len(plans) > _MOST_PLANS:
                    plans.clear()
                plan = plans[spec] = Plan(op, [spec], op.reference, large=False)
            usage[i] += 1
            usage[k] = 1
            tape.producers[k] = plan, i, key, 0, None
            out._tags = tape.tags
            if len(tape.dead) > plan.prune_threshold:
                tape.prune()
        elif tape is not None:
            check_unrecorded(x)
        return out

    return call if ENABLED else lambda x, key: operation(x, key=key)


_SCALAR_SPECS = {kind: array_spec(kind()) for kind in (np.float64, np.float32, np.complex128)}


def assign(operation: TapeOperation) -> Callable[[Tensor, Any, Any], None]:
    """`x[key] = value` for a basic key and a small part of an `x` that needs no guard."""
    op = operation.op

    def call(x: Tensor, key: Any, value: Any) -> Any:
        now = frame()
        home, tape, a = x._storage, now.sole_tape, x._array
        if not (
            tape is not None
            and x._tags is tape.tags
            and type(home) is storage.Storage
            and home.exclusive
            and home.journal is None
            and not home.is_exported
            and home.born >= now.frozen_before
            and now.trace is None
            and type(value) is Tensor
            and (value._id in tape.usage or not value._tags)
            and tape.device is None
            and type(value._array) is not DeviceArray
            and (type(key) is int or a[key].size < a.size)
        ):
            return operation(x, value, key=key)
        a[key] = b = value._array if value._storage is None else current(value)
        home.version += 1
        rules: Any = op.rules
        usage, saved = tape.usage, ((), None, key)
        edges = [(x._id, a.shape, a.dtype, rules[0].function, saved)]  # takes over the count of x
        if (j := value._id) in usage:
            usage[j] += 1
            edges.append((j, b.shape, b.dtype, rules[1].function, saved))
        x._id = k = next_id()
        usage[k] = 1
        attrs = ELEMENT if type(key) is int and a.ndim == 1 else {"window": None, "key": key}
        tape.producers[k] = None, op, edges, attrs, SMALL_CALL
        return None

    return call if ENABLED else lambda x, key, value: operation(x, value, key=key)


def pack(operation: TapeOperation) -> Callable[[Sequence[Any]], Any]:
    """`np.array([a, b, c])` of scalars, or None if the items are anything else."""
    op, attrs = operation.op, {"axis": 0}

    def call(items: Sequence[Any]) -> Any:
        tape = frame().sole_tape
        if tape is None:
            return None
        usage, rule = tape.usage, op.rules[0].function  # type: ignore[union-attr]
        values, edges = [], []
        for position, x in enumerate(items):
            if type(x) is Tensor and x._storage is None and type(a := x._array) in _NUMBERS:
                values.append(a)
                if x._id in usage:
                    edges.append((x._id, (), a.dtype, rule, (position, 0)))
                elif x._tags:
                    check_unrecorded(x)
            elif type(x) is float or type(x) is int:
                values.append(x)
            else:
                return None
        if not edges:
            return None
        out = wrap(np.array(values))
        for edge in edges:
            usage[edge[0]] += 1
        usage[out._id], out._tags = 1, tape.tags
        tape.producers[out._id] = None, op, edges, attrs, None
        return out

    return call if ENABLED else lambda items: None
