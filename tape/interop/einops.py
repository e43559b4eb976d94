"""A back end for einops, which looks for them among the subclasses of its own base class."""

import functools
import importlib
import sys
from typing import Any

from tape.core.tensor import Tensor


def register() -> None:
    """Teach einops about Tensors, if it has been imported."""
    if "einops" in sys.modules:
        _backend()


@functools.cache  # also keeps the class alive: its base holds it only weakly
def _backend() -> type:
    base: Any = importlib.import_module("einops._backends").NumpyBackend

    class TapeBackend(base):  # type: ignore[misc]
        """NumPy's back end calls NumPy's functions, which Tensors answer."""

        framework_name = "tape"

        def is_appropriate_type(self, tensor: Any) -> bool:
            return isinstance(tensor, Tensor)

    return TapeBackend
