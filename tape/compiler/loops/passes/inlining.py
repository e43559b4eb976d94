"""Scalar code in the place of callbacks, where their ops have formulas or are SciPy's ufuncs.

A callback costs tens of microseconds, which dwarfs the work of an op on a few numbers. This pass
comes after differentiation, so what it puts in need only give the value.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends.native.inner_loops import ufunc_loop
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.copier import Copier, Inliner
from tape.compiler.loops.ir.statements import INDEX, Block, Buffer, Callback, Statement, walk
from tape.compiler.loops.lowering import arrays, special  # noqa: F401 (it adds formulas)
from tape.compiler.loops.lowering.arrays import CannotRoll
from tape.compiler.loops.lowering.formulas import FORMULAS, FormulaRegion
from tape.compiler.loops.lowering.lookups import LOOKUPS
from tape.core import recording
from tape.core.operation import PRIMITIVES

_MOST_ELEMENTS = 256
"""On more, NumPy's own code makes up for the cost of the call."""

_WITH_FORMULAS = frozenset(getattr(key, "__name__", key) for key in FORMULAS)
_LOOKUPS = frozenset(function.__name__ for function in LOOKUPS)


def without_callbacks(body: Block) -> Block:
    if not any(map(may_be_inlined, walk(body.statements))):
        return body
    return _Expansion(Builder()).run(body)


def may_be_inlined(statement: Statement) -> bool:
    if type(statement) is not Callback or statement.rule:
        return False
    touched = [*statement.outputs, *([] if statement.name in _LOOKUPS else statement.inputs)]
    is_small = all(buffer.size <= _MOST_ELEMENTS for buffer in touched)
    return is_small and (statement.name in _WITH_FORMULAS or _ufunc(statement.name) is not None)


def _ufunc(name: str) -> np.ufunc | None:
    kernel = PRIMITIVES[name].op.reference if name in PRIMITIVES else None
    return kernel if isinstance(kernel, np.ufunc) and name.startswith("scipy_") else None


class _Expansion(Copier):
    def statement(self, statement: Statement) -> None:
        if type(statement) is Callback and may_be_inlined(statement):
            region = _WithInnerLoops(Builder())
            # A formula may lack an option, or a derivative may need an op that has none.
            with contextlib.suppress(CannotRoll, Exception):
                with recording.inside(recording.Frame(quiet=True, trace=region)):
                    actual = region.expand(statement)
                return Inliner(self.builder, actual).block(region.builder.blocks[0])
        return super().statement(statement)


class _WithInnerLoops(FormulaRegion):
    """It calls the C of SciPy's ufuncs for each element, and so needs no formula for them."""

    def run_unlowered(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        if (ufunc := _ufunc(name)) is None:
            return super().run_unlowered(name, operands, attrs)
        kinds: list[Any] = [getattr(x, "dtype", type(x)) for x in operands]
        loop = ufunc_loop(ufunc, tuple(kinds))
        builder, (*dtypes, dtype) = self.builder, loop.dtypes
        given = list(map(self.operand, operands, dtypes))
        shape = np.broadcast_shapes(*[getattr(x, "shape", ()) for x in operands])
        result = arrays.new_array(builder, dtype, list(map(builder.integer, shape)))
        addresses = Buffer(INDEX, 3, constant=np.array(loop.addresses, INDEX))
        for index in arrays.points(builder, result.shape, parallel=False):
            elements = [arrays.element(builder, x, index) for x in given]
            inputs = [builder.variable(x) for x in map(builder.cast, elements, dtypes)]
            output = builder.buffer(dtype)
            builder.emit(Callback(name, ufunc, [addresses, *inputs], [output], is_inner_loop=True))
            builder.store(result.buffer, result.at(builder, index), builder.load(output))
        return self.symbol(result)
