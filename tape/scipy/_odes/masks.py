"""Control flow that runs eagerly, under `vmap` and in a compiled loop.

Under `vmap` all examples go through the same code, each with its own steps. So a block runs `if
anywhere(condition)`, and what it assigns is `masked` by that condition.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tape.compiler.loops.trace.loop_trace import current_loop
from tape.core import recording
from tape.core.modes.batched import unbatched
from tape.core.mutation import storage
from tape.core.tensor import Tensor, current, peek, wrap
from tape.errors import TapeError
from tape.ops.arrays import as_tensor, asarray, cast


def is_symbolic() -> bool:
    """Whether Python cannot have the values, because they are batched or traced."""
    frame = recording.frame()
    return frame.batching or frame.trace is not None


def is_traced() -> bool:
    return recording.frame().trace is not None


def frozen(x: Any) -> Any:
    """The value of `x` without its derivatives: a plain one if Python can have it."""
    if not isinstance(x, Tensor):
        return x
    return storage.constant(x) if is_symbolic() else np.array(peek(x))[()]


def real(x: Any) -> Any:
    """Numbers in double precision, in a Tensor if they are tracked, batched or traced."""
    x = cast(as_tensor(x) if is_symbolic() else asarray(x), np.float64)
    return x if x.ndim else x[()]


def unrecorded() -> AbstractContextManager[None]:
    """A block whose results will be frozen. A compiled loop can tell that by itself."""
    return nullcontext() if current_loop() else recording.inside(recording.unrecorded())


def _examples(x: Any) -> Any:
    return wrap(unbatched(current(x))) if isinstance(x, Tensor) else x


def anywhere(condition: Any) -> Any:
    """A condition, or under `vmap` whether it holds for any example."""
    return np.any(_examples(condition)) if recording.frame().batching else condition


def choose(condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`."""
    if not isinstance(condition, Tensor):
        return a if condition else b
    chosen = np.where(condition, a, b)
    return chosen if chosen.ndim else chosen[()]


def masked(condition: Any, new: Any, old: Any) -> Any:
    """`choose`, in a block that runs only if the condition holds `anywhere`."""
    return choose(condition, new, old) if recording.frame().batching else new


def shared_count(count: Any, what: str) -> int:
    """A count that gives an array its length, so that all examples must agree on it."""
    counts = _examples(count)
    if (most := int(np.max(counts))) != int(np.min(counts)):
        raise TapeError(
            f"Under vmap, the number of {what} must be the same for all examples, since it is the "
            "length of a result. Solve these examples in a loop."
        )
    return most


def combination(weights: Any, vectors: Sequence[Any]) -> Any:
    """A weighted sum: in few ops if they run one by one, and else in ops that can be fused."""
    if not is_traced():
        return weights @ np.stack(vectors)
    terms = [w * v for w, v in zip(weights, vectors, strict=True) if isinstance(w, Tensor) or w]
    return sum(terms[1:], terms[0])


def refuse(reason: str) -> Any:
    """Leave a compiled call to run eagerly, or under `vmap` raise."""
    if trace := recording.frame().trace:
        trace.give_up(reason)
    raise TapeError(f"This cannot run under vmap, because {reason}.")
