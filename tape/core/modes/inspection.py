"""Looking at each op as it runs, to find where a value or a derivative went wrong."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tape.backends import Array, DeviceArray, backend_of
from tape.core import recording
from tape.core.fast import shortcuts
from tape.core.modes.batched import all_examples, unbatched
from tape.core.op import Op
from tape.core.tensor import Tensor, current

if TYPE_CHECKING:
    from tape.core.backward import Walk

_LIBRARIES = frozenset({"tape", "numpy", "scipy", "contextlib", "functools"})


class Inspector:
    """Is shown every op on Tensors, tracked or not, and takes over each backward pass."""

    def ran(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        """An op has run, and the recorders have seen it."""
        raise NotImplementedError

    def backward(self, walk: Walk) -> None:
        walk.run()

    @contextmanager
    def installed(self) -> Iterator[None]:
        # Not `inside`: a tape that is opened or closed in the block must stay so after it.
        outer = recording.frame().inspector
        try:
            recording.switch(replace(recording.frame(), inspector=self))
            shortcuts.forget_plans()
            yield
        finally:
            recording.switch(replace(recording.frame(), inspector=outer))


class Site(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        import linecache

        source = linecache.getline(self.file, self.line).strip()
        place = f"{_label(self.file)}, line {self.line}, in {self.function}"
        return f"{place}: {source}" if source else place


def _label(file: str) -> str:
    """A notebook's cell has a made-up file name, so it is called what its tracebacks call it."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    name_cell = getattr(getattr(shell, "compile", None), "format_code_name", lambda _: None)
    return " ".join(name_cell(file) or ("File", f'"{file}"'))


def call_stack() -> tuple[Site, list[FrameType]]:
    """The user's line that is running, and the libraries' frames below it, innermost first."""
    frame, ours = sys._getframe(2), []  # the caller's own frame would make a cycle
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        ours.append(frame)
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name), ours


def on_host(value: Any) -> Array:
    """The numbers in a Tensor or in any device's array, for all examples, only to be read."""
    data = all_examples(current(value) if isinstance(value, Tensor) else value)
    return np.asarray(backend_of(data).to_host(data) if hasattr(data, "dtype") else data)


def all_numbers(value: Any) -> Array:
    """As `on_host`, but a device of several parts gives them all, along a new first axis."""
    data = unbatched(current(value) if isinstance(value, Tensor) else value)
    return np.asarray(data.backend.glance(data)) if type(data) is DeviceArray else on_host(value)
