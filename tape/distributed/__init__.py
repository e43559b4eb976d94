"""One program in many processes, over MPI. Without `mpiexec` it is a world of one.

Each exchange takes an array or a nest of them, with the same shapes and dtypes on all ranks.
A gradient is that of the sum of all ranks' targets, so every rank must ask for it.
"""

from tape.backends.mpi import join_early as _join_early
from tape.distributed._collectives import (
    all_gather,
    all_reduce,
    average_gradients,
    broadcast,
    rank,
    sendrecv,
    size,
)
from tape.distributed._parallel import ParallelDevice

__all__ = [
    "ParallelDevice",
    "all_gather",
    "all_reduce",
    "average_gradients",
    "broadcast",
    "rank",
    "sendrecv",
    "size",
]

_join_early()
