"""Exchanges between ranks, of arrays or nests of them."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import tape.gradients.collectives  # noqa: F401 (attaches the rules)
from tape.backends import Array, is_half, is_numeric
from tape.backends.mpi import world
from tape.core.containers import nest
from tape.errors import TapeError, describe
from tape.ops import collectives
from tape.ops.arrays import asarray, cast


def rank() -> int:
    """Which process this is, from 0."""
    return world().rank


def size() -> int:
    """How many processes there are."""
    return world().size


def all_reduce(x: Any, op: Literal["sum", "mean", "max", "min"] = "sum") -> Any:
    """The elementwise sum, mean, maximum or minimum of all ranks' `x`, on every rank."""
    if op not in _REDUCTIONS:
        raise TapeError(f"all_reduce: op must be one of {list(_REDUCTIONS)}, not {op!r}.")
    return _each(_REDUCTIONS[op], x, f"all_reduce[{op}]")


def average_gradients(gradients: Any) -> Any:
    """The mean over ranks of each gradient in a nest: the step of data-parallel training."""
    return _each(_mean, gradients, "average_gradients")


def all_gather(x: Any) -> Any:
    """All ranks' `x`, stacked along a new first axis, on every rank."""
    return _each(collectives.mpi_all_gather, x, "all_gather")


def broadcast(x: Any, root: int = 0) -> Any:
    """The `x` of the rank `root`, on every rank. The others' give only a shape and a dtype."""
    return _each(collectives.mpi_broadcast, x, "broadcast", root=_rank(root, "root"))


def sendrecv(x: Any, dest: int | None, source: int | None) -> Any:
    """Send `x` to the rank `dest`, and return what the rank `source` sends, which must be alike.

    Only those ranks take part, each with one matching call. With None for `dest` nothing is sent,
    and with None for `source` the result is zeros.
    """
    dest = None if dest is None else _rank(dest, "dest")
    source = None if source is None else _rank(source, "source")
    if (dest == rank()) != (source == rank()):
        raise TapeError(
            f"sendrecv on rank {rank()} has dest={dest} and source={source}. A rank that is its "
            "own partner must be both."
        )
    return _each(collectives.mpi_sendrecv, x, "sendrecv", dest=dest, source=source)


def _mean(x: Array, label: str) -> Array:
    if x.dtype.kind in "biu":
        return collectives.summed(cast(x, np.float64), label) / size()
    wide = cast(x, np.float32) if is_half(x.dtype) else x
    return cast(collectives.summed(wide, label) / size(), x.dtype)


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": collectives.summed,
    "mean": _mean,
    "max": lambda x, label: np.max(collectives.mpi_all_gather(x, label=label), 0),
    "min": lambda x, label: np.min(collectives.mpi_all_gather(x, label=label), 0),
}


def _each(exchange: Callable[..., Array], values: Any, caller: str, **attrs: Any) -> Any:
    """Each leaf goes under its name, so ranks whose nests differ in order or in gaps find out."""
    named = [(name, asarray(leaf)) for name, leaf in nest.named_leaves(values)]
    for _, x in named:
        if not is_numeric(x.dtype):
            raise TapeError(f"{caller} exchanges numbers, not {describe(x)}.")
    results = [
        exchange(
            cast(x, x.dtype.newbyteorder("=")),
            label=f"{caller} at {name!r}" if name else caller,
            **attrs,
        )
        for name, x in named
    ]
    return nest.rebuild(values, results)


def _rank(value: Any, what: str) -> int:
    if not hasattr(value, "__index__") or not 0 <= value < size():
        raise TapeError(f"{what} must be a rank from 0 to {size() - 1}, but is {value!r}.")
    return operator.index(value)
