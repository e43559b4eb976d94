"""Compiled loops, and the memory that they run in."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Collection, Sequence

import numpy as np

from tape.backends import HOST, Array
from tape.backends.native import toolchain
from tape.compiler.loops.ir.statements import Block, Buffer, Failure
from tape.compiler.loops.lowering.callbacks import ShapeChanged
from tape.compiler.loops.passes.inlining import without_callbacks
from tape.compiler.loops.passes.simplify import simplified
from tape.compiler.loops.passes.vectors import split_overlaps
from tape.compiler.loops.runtime.source import Source

_RUN = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)


class Stopped(Exception):  # noqa: N818 (it is no error)
    """A check in a compiled loop has failed."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Memory(dict[Buffer, Array]):
    """A flat array for each buffer, made when it is first asked for. One call uses it at a time."""

    def __missing__(self, buffer: Buffer) -> Array:
        if buffer.is_stack:
            array = np.zeros(2, np.int64)  # a `stack` of runtime.h
            weakref.finalize(self, _free_stack, array)
        elif buffer.constant is not None:
            array = buffer.constant
        else:
            raw = np.zeros(buffer.size * buffer.dtype.itemsize + 64, np.uint8)
            array = raw[-HOST.address(raw) % 64 :][: raw.size - 64].view(buffer.dtype)
        self[buffer] = array
        return array


def _free_stack(stack: Array) -> None:
    ctypes.pythonapi.PyMem_RawFree(ctypes.c_void_p(int(stack[0])))


def optimised(body: Block, results: Collection[Buffer]) -> Block:
    """The form of `body` that is written out as C."""
    return split_overlaps(simplified(body, results, final=True))


def source_of(body: Block, results: Collection[Buffer], flushes: bool = False) -> Source:
    """The C that leaves the same in `results` as `body` does."""
    return Source(optimised(without_callbacks(body), results), results, flushes)


class Kernel:
    def __init__(self, source: Source, library: toolchain.Library) -> None:
        self.source, self._library = source, library
        self.address = library.address("run")
        self._run = _RUN(self.address)

    @classmethod
    def build(cls, sources: Sequence[Source]) -> list[Kernel]:
        """Several at once, since the C compiler runs for each in a process of its own."""
        libraries = toolchain.load([(source.file(), False) for source in sources])
        return list(map(cls, sources, libraries))

    def bound_to(self, memory: Memory) -> BoundKernel:
        return BoundKernel(self, memory)


class BoundKernel:
    """A kernel with the addresses of its buffers, which must stay where they are."""

    def __init__(self, kernel: Kernel, memory: Memory) -> None:
        self.kernel, self.memory = kernel, memory
        self.table = np.array([HOST.address(memory[b]) for b in kernel.source.buffers], np.int64)
        self.address = HOST.address(self.table)

    def __call__(self) -> None:
        if failed := self.kernel._run(self.address, self._call_back):
            raise Stopped(self.kernel.source.failures[failed - 1])

    def _call_back(self, number: int) -> None:
        callback, memory = self.kernel.source.callbacks[number], self.memory
        try:
            results = callback.function(*[memory[buffer] for buffer in callback.inputs])
        except ShapeChanged:
            raise Stopped(
                Failure(f"the shape that {callback.name} gives depends on values")
            ) from None
        except MemoryError:
            raise
        except Exception as error:
            raise Stopped(Failure(f"{callback.name} raised {type(error).__name__}")) from error
        for buffer, result in zip(callback.outputs, results, strict=True):
            memory[buffer][...] = result
