"""Values as text and in files. Printing always works; storing a tracked value is refused."""

from typing import Any

import numpy as np

from tape.core.checks.exits import glance, leave
from tape.core.containers import nest
from tape.core.tensor import Tensor
from tape.ops.dispatch import NO_DERIVATIVE, Function, implements

_AFTERWARDS = "Do it after the tape's block."


def _on_values(function: Function, value_of: Function) -> None:
    @implements(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # All values are taken first, so that a refusal leaves an existing file as it was.
        args, kwargs = nest.map_leaves(
            lambda x: value_of(x) if isinstance(x, Tensor) else x, (args, kwargs)
        )
        return function(*args, **kwargs)

    NO_DERIVATIVE.add(function)


_function: Function
for _function in (np.array2string, np.array_repr, np.array_str):
    _on_values(_function, lambda x: np.asarray(glance(x)))
for _function in (np.save, np.savez, np.savez_compressed, np.savetxt):
    _on_values(_function, lambda x: leave(x, "saved to a file", _AFTERWARDS))


def _exporting(name: str, how: str) -> Function:
    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(leave(self, how, _AFTERWARDS), name)(*args, **kwargs)

    method.__name__, method.__doc__ = name, f"As NumPy's `{name}`, unless it is tracked."
    return method


for _names, _how in {
    "tobytes dumps": "converted to bytes",
    "tofile dump": "saved to a file",
    "hex as_integer_ratio": "converted to its exact digits",
}.items():
    for _name in _names.split():
        setattr(Tensor, _name, _exporting(_name, _how))
