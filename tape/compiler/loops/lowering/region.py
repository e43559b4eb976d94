"""The back end that traces the body of a rolled loop.

Note [Regions]
While a loop's body is traced, a `Region` takes the place of the trace. The body's Tensors hold its
symbols, so all of NumPy works on them as usual, and each primitive becomes scalar code. The tapes
outside see none of this. They see the finished loop as one op, whose derivatives are found from
that code and the same rules (`adjoint.py`, `tangent.py`).

A symbol's place holds a `Value` or a `Strided`. Arrays that outlive a block are *pinned*: they stay
in one buffer, as NumPy's do, and so do their views.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from tape.backends import Array, DeviceArray, DType, Kernel, Shape
from tape.compiler.ir.graph import WRITES
from tape.compiler.ir.nodes import code_of
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import INDEX, Buffer, Value
from tape.compiler.loops.lowering import (
    arrays,
    callbacks,
    primitives,
    small_matrices,  # noqa: F401 (it adds lowerings)
)
from tape.compiler.loops.lowering.arrays import CannotRoll, Operand, Strided, shape_of
from tape.compiler.loops.lowering.sizes import Size, VaryingLayout, VaryingSymbol
from tape.compiler.loops.runtime.elements import is_native
from tape.compiler.passes.lowering.builder import Unsupported
from tape.compiler.passes.lowering.elementwise import RECIPES, operand_dtypes, same
from tape.compiler.trace import layouts
from tape.core import recording
from tape.core.modes.symbols import PYTHON_TYPES, SYMBOLS, Form, Layout, Symbol, layout
from tape.core.operation import PRIMITIVES
from tape.core.tensor import Tensor, next_id

STRAY = "a value gets into or out of it in a way that cannot be followed"

_LARGEST_LITERAL = 64


class Region:
    """What is particular to the outermost loop, such as its inputs, is in `LoopTrace`."""

    name = "cpu"
    depth = 1
    follows_indices = True

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.since = next_id()
        self.dropped: set[Any] = set()
        self.flags: dict[int, Any] = {}

    # Between symbols and the operands of scalar code.

    def symbol(self, x: Operand, form: Form = Form.SCALAR, writeable: bool = True) -> Symbol:
        """`form` is that of a result with no axes."""
        if not shape_of(x) and form:
            value = arrays.element(self.builder, x)
            return SYMBOLS[form](self, (value, 0, layouts.dense(x.dtype, (), None, form)), None)  # type: ignore[arg-type]
        x = x if isinstance(x, Strided) else arrays.copied(self.builder, x)
        strides = tuple([stride * x.dtype.itemsize for stride in x.strides])
        if arrays.is_fixed(x.shape):
            known = layout(x.dtype, arrays.largest(x.shape), strides, writeable, Form.ARRAY)
            return Symbol(self, (x, 0, known), None)  # type: ignore[arg-type]
        shape = [int(n.attr) if n.op == "constant" else Size(self, n) for n in x.shape]
        return VaryingSymbol(self, (x, 0, VaryingLayout(x, tuple(shape), strides, writeable)), None)  # type: ignore[arg-type]

    def operand(self, x: Any, dtype: DType | None = None) -> Operand:
        """A symbol, an array or a number. `dtype` is that which a Python number takes."""
        if isinstance(x, Symbol):
            if x.backend is not self:
                self.give_up(STRAY)
            return x.place[0]  # type: ignore[return-value]
        if type(x) is DeviceArray:
            self.give_up("it works on a device")
        if not hasattr(x, "dtype"):
            return self.builder.constant(x, np.result_type(x) if dtype is None else dtype)
        self.require_native(x.dtype)
        return self.builder.constant(x, x.dtype) if not x.shape else self._constant(x)

    def require_native(self, dtype: DType) -> None:
        if code_of(dtype)[0] == "V":
            self.give_up(f"it works on {dtype}")

    def _constant(self, array: Array) -> Strided:
        compact = layouts.without_repeats(array)
        if compact.size <= _LARGEST_LITERAL:
            buffer = Buffer(array.dtype, compact.size, constant=compact.flatten())
            x = self.whole(buffer, layouts.dense(array.dtype, compact.shape))
        else:
            x = self.capture(compact)
        strides = tuple([s * (n > 1) for s, n in zip(x.strides, compact.shape, strict=True)])
        return x._replace(shape=tuple(map(self.builder.integer, array.shape)), strides=strides)

    def capture(self, array: Array) -> Strided:
        """A large plain array, as an input."""
        raise NotImplementedError

    def whole(self, buffer: Buffer, dense: Layout) -> Strided:
        shape = tuple(map(self.builder.integer, dense.shape))
        strides = tuple([stride // dense.dtype.itemsize for stride in dense.strides])
        return Strided(buffer, self.builder.integer(0), shape, strides)

    def key(self, key: Any) -> list[Any]:
        """The items of an index, with a Value for each integer."""

        def item(k: Any) -> Any:
            if type(k) is slice:
                return slice(item(k.start), item(k.stop), item(k.step))
            return self.integer(k) if hasattr(type(k), "__index__") else k

        return list(map(item, key if type(key) is tuple else (key,)))

    def integer(self, x: Any) -> Value:
        if type(x) is Size:
            return x.value
        if not isinstance(x, Tensor) or not isinstance(x._array, Symbol):
            return self.builder.integer(x.__index__())
        if x.dtype.kind not in "iu" or x.ndim:
            raise TypeError(f"a Tensor of {x.dtype} cannot be interpreted as an integer")
        return self.builder.cast(arrays.element(self.builder, self.operand(x._array)), INDEX)

    # Ops.

    def run(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        if recording.frame().trace is not self:
            self.give_up(STRAY)
        if name in WRITES:
            return self._write(name, operands, attrs)
        if PRIMITIVES[name].op.view:
            return self._view(name, operands[0], attrs)
        if name in ("draw", "transfer"):
            self.give_up("it draws random numbers" if name == "draw" else "it works on a device")
        try:
            if name in RECIPES:
                return self._elementwise(name, operands, attrs)
            if name in primitives.LOWERINGS:
                return self._lowered(name, operands, attrs)
        except Unsupported:
            pass
        return self.run_unlowered(name, operands, attrs)

    def run_unlowered(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        """An op that has no scalar code."""
        return callbacks.call_back(self, name, operands, attrs)

    def _elementwise(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Symbol:
        result = _result_in_small(name, _in_small(operands), tuple(attrs.items()))[0]
        kinds = [_kind(x) for x in operands]
        self.require_native(result.dtype)
        if (codes := operand_dtypes(name, result, *kinds)) is None:
            raise Unsupported
        dtypes = tuple(map(np.dtype, codes))
        given = list(map(self.operand, operands, dtypes))
        op, last = "same" if RECIPES[name] is same else name, given[-1]
        is_literal = name == "power" and isinstance(last, Value) and last.op == "constant"
        if not is_native(op, dtypes, last.attr if is_literal else None):  # type: ignore[union-attr]
            raise Unsupported
        order = layouts.dense_order(result.phantom)
        found = primitives.elementwise(self.builder, op, result.dtype, given, dtypes, order)
        return self.symbol(found, result.form)

    def _lowered(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        if name == "gather":
            results = [layouts.dense(operands[0].dtype, (), None, Form.SCALAR)]
            attrs = {"key": self.key(attrs["key"])}
        else:
            settings = {**attrs, "bounds": ()} if "bounds" in attrs else attrs
            results = _result_in_small(name, _in_small(operands), tuple(settings.items()))
        self.require_native(dtype := results[0].dtype)
        given = [self.operand(x, dtype) for x in operands]
        found = primitives.LOWERINGS[name](self.builder, dtype, *given, **attrs)
        if type(found) is list:
            return tuple([self.symbol(x) for x in found])
        return self.symbol(found, results[0].form)

    def _write(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> None:
        x = operands[0] if attrs["window"] is None else attrs["window"].of(operands[0])
        if not x.place[2].writeable:
            raise ValueError("assignment destination is read-only")
        if not hasattr(value := operands[1], "dtype"):
            value = np.array(value, x.dtype)[()]  # which raises what NumPy's own store would
        indices = [self.operand(index) for index in operands[2:]]
        target, key = self.array(x), self.key(attrs["key"])
        try:
            primitives.write(
                self.builder, target, self.operand(value), indices, key, name != "update"
            )
        except Unsupported:
            self.give_up("it writes through index arrays that are not next to each other")

    def array(self, x: Any) -> Strided:
        home = self.operand(x)
        return home if isinstance(home, Strided) else arrays.copied(self.builder, home)

    def _view(self, name: str, x: Symbol, attrs: Mapping[str, Any]) -> Any:
        known, home = x.place[2], self.operand(x)
        if name == "getitem":
            key = self.key(attrs["key"])
            if isinstance(home, Value) and not key:
                return self.symbol(home)
            part = arrays.view(self.builder, self.array(x), key)
            form = Form.ARRAY if any(item is ... for item in key) else Form.SCALAR
            return self.symbol(part, form, known.writeable)
        if name == "strided":
            return attrs["window"].of(x)
        if name in ("real", "imag") and x.dtype.kind == "c":
            dtype = np.finfo(x.dtype).dtype
            copy = primitives.elementwise(self.builder, name, dtype, [home], [x.dtype], None)
            return self.symbol(copy, min(known.form, Form.SCALAR), writeable=False)
        if type(x) is VaryingSymbol:
            return self.symbol(x.rearranged(name, attrs), Form.ARRAY, known.writeable)
        if (found := layouts.view(name, known, tuple(attrs.items()))) is None:
            return self._view(name, x.copy("C"), attrs)
        return self._part(self.array(x), *found)

    def _part(self, x: Strided, shift: int, seen: Layout) -> Symbol:
        offset = self.builder.affine((x.offset, 1), plus=shift // x.dtype.itemsize)
        part = self.whole(x.buffer, seen)._replace(offset=offset)
        return self.symbol(part, seen.form, seen.writeable)

    # What the core asks of a trace.

    def adopt(self, array: Array) -> Symbol:
        order = layouts.dense_order(array) or range(array.ndim)
        return self.symbol(arrays.copied(self.builder, self.operand(array), order), Form.ARRAY)

    def shadow(self, variable: Any) -> Any:
        self.give_up("a rule uses a Variable")

    def rewritten(self, f: Any) -> Any:
        return f

    def custom_rule(self, op: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Rules call no custom_gradient function."""

    def detach(self, x: Symbol) -> Symbol:
        found = primitives.elementwise(
            self.builder, "stop", x.dtype, [self.operand(x)], [x.dtype], None
        )
        return self.symbol(found, x.place[2].form)

    def overlap(self, test: Any, a: Symbol, b: Symbol) -> bool:
        shares = self.array(a).buffer is self.array(b).buffer
        if shares and test is np.shares_memory:
            self.give_up("it asks whether two views share an element")
        return shares

    def to_host(self, array: Symbol) -> Array:
        value = self.operand(array)
        if not isinstance(value, Value) or value.op != "constant":
            self.give_up("Python needs a value that changes from one iteration to the next")
        return value.attr

    def glance(self, array: Symbol) -> Array:
        self.give_up("it makes text of a value that changes from one iteration to the next")

    def avoids_cusp(self, length: Tensor) -> bool:
        return False

    def device_of(self, x: Symbol) -> None:
        return None

    def beside(self, new: Symbol, x: Symbol) -> None:
        """Everything in a region is on the host."""

    def forget(self) -> None:
        """A loop decides for itself what to compute again."""

    def give_up(self, reason: str) -> NoReturn:
        raise CannotRoll(reason)

    # The Backend protocol.

    def owns(self, array: Array) -> bool:
        return isinstance(array, Symbol) and array.backend is self

    def kernel(self, name: str, reference: Kernel) -> Kernel:
        return partial(self._kernel, name)

    def _kernel(self, name: str, /, *operands: Any, **attrs: Any) -> Any:
        return self.run(name, operands, attrs)

    def empty(self, shape: Shape, dtype: DType) -> Symbol:
        lengths = list(map(self.integer, shape))
        return self.symbol(arrays.new_array(self.builder, dtype, lengths), Form.ARRAY)

    def copy(self, array: Symbol, order: str = "K") -> Symbol:
        return array.copy(order)  # type: ignore[no-any-return]

    def address(self, array: Symbol) -> int:
        if (offset := self.array(array).offset).op != "constant":
            self.give_up("it takes a view of a view that moves")
        return int(offset.attr) * array.itemsize

    def strided(
        self, flat: Symbol, offset: int, shape: Shape, strides: Shape, writeable: bool
    ) -> Symbol:
        flat, size = flat if flat.flags.c_contiguous else flat.copy(), flat.itemsize
        steps = tuple([stride * size for stride in strides])
        seen = layout(flat.dtype, shape, steps, writeable, Form.ARRAY)
        return self._part(self.array(flat), offset * size, seen)


def _kind(x: Any) -> Any:
    """What NumPy's promotion looks at."""
    if isinstance(x, Symbol):
        return layouts.dense(x.dtype, (), None, x.place[2].form)
    return layouts.dense(x.dtype, (), None) if hasattr(x, "dtype") else type(x)


def _in_small(operands: Sequence[Any]) -> tuple[Any, ...]:
    """Stand-ins with at most two elements along each axis, which give a result's dtype and
    order."""

    def small(x: Any) -> Any:
        if not hasattr(x, "dtype"):
            return type(x), x
        known = x.place[2] if isinstance(x, Symbol) else layouts.dense_like(x)
        shape = tuple([min(n, 2) if isinstance(n, int) else 2 for n in known.shape])
        order = sorted(range(len(shape)), key=lambda axis: -abs(known.strides[axis]) or -np.inf)
        return layouts.dense(x.dtype, shape, tuple(order), known.form)

    return tuple(map(small, operands))


@lru_cache(maxsize=4096)
def _result_in_small(name: str, operands: tuple[Any, ...], attrs: Any) -> list[Layout]:
    given = [callbacks.harmless(x) if type(x) is Layout else x[1] for x in operands]
    if len(given) == 1 and type(given[0]) in PYTHON_TYPES.values():  # it meets no array
        given = [np.array(given[0])[()]]
    with np.errstate(all="ignore"):
        found = PRIMITIVES[name].op.reference(*given, **dict(attrs))
    return [layouts.dense_like(x) for x in (found if isinstance(found, tuple) else (found,))]
