"""The steps for which there is no fused kernel: matrix products, factorisations, sorts and so on.

CuPy refuses to capture a call of cuBLAS or cuSOLVER, so these run between CUDA graphs.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tape.backends import DeviceArray, Shape
from tape.compiler.ir.graph import Call, Graph
from tape.compiler.runtime.device_replay import view_at
from tape.compiler.runtime.replay import checked
from tape.compiler.trace.layouts import dense_order
from tape.core.modes.symbols import Form, Layout

Location = tuple[int, int]
"""A slot of the table, and an offset in bytes."""


class BackendCall:
    """A call that the back end runs, on views of the program's memory."""

    def __init__(self, call: Call, locations: list[Location], checks: Graph) -> None:
        self.call, self._checks = call, checks
        count = len(locations) - len(call.results)
        self._operands = locations[:count]
        self._results = list(
            zip(locations[count:], [checks.buffers[n] for n in call.results], strict=True)
        )
        self.needs_guards = call.check is not None
        """Whether it may raise or have an effect, and so must not run after a guard has failed."""
        layouts = [place[2] for place in call.places()] + [x for _, x in self._results]
        self._is_gemm = (
            call.name == "matmul"
            and all(len(x.shape) == 2 and x.size for x in layouts)
            and {x.dtype.char for x in layouts} in ({"f"}, {"d"})
            and layouts[-1].phantom.flags.c_contiguous
        )

    def __call__(self, device: Any, slots: Sequence[Any]) -> None:
        locations = iter(self._operands)
        operands = [
            _operand(slots, next(locations), *x[1:]) if type(x) is tuple else x
            for x in self.call.operands
        ]
        targets = [view_at(slots[slot], start, layout) for (slot, start), layout in self._results]
        if self._is_gemm:  # straight into its place
            x, y, out = map(device.native, operands + targets)
            device.plugin.cp.matmul(x, y, out=out)
            return
        if "loop" in self.call.attrs:  # Only loops over values on the host are rolled.
            operands = [device.to_host(x) if type(x) is DeviceArray else x for x in operands]
        with np.errstate(all="ignore"):
            results = checked(self.call, operands, self._checks)
        for target, result in zip(targets, results, strict=True):
            if target.size:
                target[...] = result


def _operand(slots: Sequence[Any], location: Location, offset: int, layout: Layout) -> Any:
    memory = slots[location[0]]
    if type(memory) is not DeviceArray:  # a number that was an argument
        return layout.present(
            np.ndarray(layout.shape, layout.dtype, memory, offset, layout.strides)
        )
    x = view_at(memory, location[1] + offset, layout)
    return np.asarray(x).item() if layout.form is Form.WEAK else x


@lru_cache(maxsize=4096)
def whole_of(layout: Layout) -> tuple[Shape, Shape | None]:
    """The shape of the array in C order that holds a dense one, and the order of its axes."""
    order = dense_order(layout.phantom)
    return layout.shape if order is None else tuple([layout.shape[k] for k in order]), order
