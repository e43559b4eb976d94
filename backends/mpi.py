"""Moving arrays between the processes of an MPI job.

Note [Agreement]
MPI answers calls that do not match with a hang or with garbage. So before each exchange a rank
tells its partners in a line of text what it is about to do, and raises if theirs differs. Exiting
is announced in the same way, so nobody waits for a rank that has gone.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import sys
import time
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from tape._extras import require
from tape.backends import Array, Shape, backend_of
from tape.errors import TapeError, describe

_LAUNCHERS = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_", "PALS_")
_SIZES = (
    *("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PALS_LOCAL_SIZE"),
    *("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "JSM_NAMESPACE_SIZE", "FLUX_JOB_SIZE"),
)
_RANKS = (
    *("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID"),
    *("SLURM_PROCID", "ALPS_APP_PE"),
)
_STARTED = "TAPE_MPI_STARTED"  # children inherit the launcher's variables, but are not ranks
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers batch and interactive steps from here
_HOW_TO_LAUNCH = (
    "Start them with the mpiexec that belongs to the library which mpi4py uses, or with "
    "`srun --mpi=pmix` or `srun --mpi=pmi2`. If each is meant to work alone, unset that variable."
)
_LINE = 256
_EAGER_POLLS = 200
_INTENT, _DATA = 0, 1  # tags


class World:
    """A job of one process, which needs no MPI. Results are new arrays on the device of `x`."""

    rank, size = 0, 1

    def all_reduce(self, x: Array, label: str) -> Array:
        return x.copy()

    def all_gather(self, x: Array, label: str) -> Array:
        return x[None].copy()

    def broadcast(self, x: Array, root: int, label: str) -> Array:
        return x.copy()

    def sendrecv(self, x: Array, dest: int | None, source: int | None, label: str) -> Array:
        return _zeros_like(x) if source is None else x.copy()


class MPIWorld(World):
    def __init__(self) -> None:
        try:
            self.mpi = require("mpi4py.MPI", "mpi")
        except TapeError as error:
            if sign := _sign_of_peers():
                raise TapeError(f"Several processes were started ({sign}). {error}") from error
            raise
        except (RuntimeError, ImportError) as error:
            raise TapeError(
                f"mpi4py found no MPI library ({error}). One way to get one: pip install mpich."
            ) from error
        self.comm = self.mpi.COMM_WORLD.Dup()  # so that no message of the user's can be mistaken
        self.rank, self.size = self.comm.Get_rank(), self.comm.Get_size()
        if self.size == 1 and (sign := _sign_of_peers()):
            raise TapeError(
                f"Several processes were started ({sign}), but MPI sees only one. {_HOW_TO_LAUNCH}"
            )
        self._neighbours = {(self.rank - 1) % self.size, (self.rank + 1) % self.size}
        self._process, self._report = os.getpid(), sys.excepthook
        self._disagreement: TapeError | None = None  # after one, no call can be matched again
        if self.size > 1:
            os.environ[_STARTED] = "1"
            sys.excepthook = self._end_job
            atexit.register(self._leave)

    def all_reduce(self, x: Array, label: str) -> Array:
        self._agree(f"{label} of {describe(x)}")
        sent, received = self._buffers(x, x.shape)
        self.comm.Allreduce(sent, received)
        return _like(x, received)

    def all_gather(self, x: Array, label: str) -> Array:
        self._agree(f"{label} of {describe(x)}")
        sent, received = self._buffers(x, (self.size, *x.shape))
        self.comm.Allgather(_bytes(sent), _bytes(received))
        return _like(x, received)

    def broadcast(self, x: Array, root: int, label: str) -> Array:
        self._agree(f"{label} of {describe(x)} from rank {root}")
        sent, received = self._buffers(x, x.shape)
        self.comm.Bcast(_bytes(sent if self.rank == root else received), root)
        return x.copy() if self.rank == root else _like(x, received)

    def sendrecv(self, x: Array, dest: int | None, source: int | None, label: str) -> Array:
        def intent(sends: bool, receives: bool) -> str:
            role = "both ways" if sends and receives else "as sender" if sends else "as receiver"
            return f"{label} of {describe(x)}, {role}"

        roles = {
            peer: (peer == dest, peer == source) for peer in (dest, source) if peer is not None
        }
        self._exchange_intents({p: (intent(a, b), intent(b, a)) for p, (a, b) in roles.items()})
        sent, received = self._buffers(x, x.shape)
        to, origin = (self.mpi.PROC_NULL if peer is None else peer for peer in (dest, source))
        requests = [
            self.comm.Irecv(_bytes(received), origin, _DATA),
            self.comm.Isend(_bytes(sent), to, _DATA),
        ]
        for _ in requests:
            self._next_done(requests)
        return _zeros_like(x) if source is None else _like(x, received)

    def _buffers(self, x: Array, shape: Shape) -> tuple[Array, Array]:
        """`x` and room for a result, in memory that MPI can reach."""
        backend: Any = backend_of(x)
        if backend.name.startswith("cuda:") and self._is_cuda_aware:
            sent, received = map(backend.native, (x.copy(), backend.empty(shape, x.dtype)))
            backend.plugin.synchronize()  # MPI knows nothing of streams
            return sent, received
        return np.asarray(backend.to_host(x), order="C"), np.empty(shape, x.dtype)

    @functools.cached_property
    def _is_cuda_aware(self) -> bool:
        query = getattr(ctypes.CDLL(self.mpi.__file__), "MPIX_Query_cuda_support", None)
        return query is not None and query() == 1

    def _agree(self, intent: str, peers: Iterable[int] | None = None) -> None:
        """Check that the ranks are about to make the same call. See Note [Agreement].

        It is enough to ask the neighbours: if any two ranks differ, then two neighbours do.
        """
        self._exchange_intents(dict.fromkeys(peers or self._neighbours, (intent, intent)))

    def _exchange_intents(self, intents: dict[int, tuple[str, str]]) -> None:
        """Tell each peer the first of a pair, and expect the second. See Note [Agreement]."""
        if self._disagreement:
            raise self._disagreement
        sends = [self.comm.Isend(_line(ours), p, _INTENT) for p, (ours, _) in intents.items()]
        lines = {peer: bytearray(_LINE) for peer in intents}
        receives = [self.comm.Irecv(line, peer, _INTENT) for peer, line in lines.items()]
        for _ in receives:
            peer = list(lines)[self._next_done(receives)]
            if lines[peer] != _line(intents[peer][1]):
                theirs = lines[peer][4:].rstrip().decode(errors="replace")
                self._disagreement = TapeError(
                    f"Rank {self.rank} has reached {intents[peer][0]}, but rank {peer} has reached "
                    f"{theirs}. All ranks must make the same calls in the same order, and all must "
                    "ask for the gradient of those that a tape recorded."
                )
                raise self._disagreement
        self.mpi.Request.Waitall(sends)

    def _next_done(self, requests: list[Any]) -> int:
        """`Waitany`, which would spin on a core that the rank it waits for may need."""
        polls = 0
        while not (found := self.mpi.Request.Testany(requests))[1]:
            if (polls := polls + 1) > _EAGER_POLLS:
                time.sleep(1e-5)
        return int(found[0])

    def _end_job(self, *error: Any) -> None:
        try:
            self._report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.5)  # on an abort, a launcher drops the output that it has yet to pass on
        finally:
            if self._is_running():
                self.mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        try:
            if self._is_running():
                self._agree("the end of its program", range(self.size))
        except TapeError as error:
            self._end_job(type(error), error, None)

    def _is_running(self) -> bool:
        return os.getpid() == self._process and not self.mpi.Is_finalized()


def _line(text: str) -> bytes:
    """A message of fixed size: a checksum of the whole text, and as much of it as fits."""
    data = text.encode()
    return (zlib.crc32(data).to_bytes(4) + data)[:_LINE].ljust(_LINE)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _like(x: Array, result: Array) -> Array:
    backend: Any = backend_of(x)
    return backend.from_host(result) if type(result) is np.ndarray else backend.hold(result)


def _zeros_like(x: Array) -> Array:
    return _like(x, np.zeros(x.shape, x.dtype))


def _was_launched() -> bool:
    return any(name.startswith(_LAUNCHERS) for name in os.environ) or bool(_sign_of_peers())


def _sign_of_peers() -> str | None:
    """The variable, as NAME=value, by which a launcher says that it started several processes."""
    least = dict.fromkeys(_SIZES, 2) | dict.fromkeys(_RANKS, 1)
    if _is_slurm_step():
        least |= {"SLURM_NTASKS": 2, "SLURM_NPROCS": 2}
    for name, value in least.items():
        if (text := os.environ.get(name, "")).isdecimal() and int(text) >= value:
            return f"{name}={text}"
    return None


def _is_slurm_step() -> bool:
    """Whether SLURM_NTASKS counts running processes, and not just the room in an allocation.

    A batch script and the shell of `salloc` see it too, though each is one process.
    """
    if "SLURM_PROCID" not in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ:
        return False
    if step := os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID"):
        return step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP
    return os.environ.get("ENVIRONMENT") != "BATCH"


@functools.cache
def world() -> World:
    """MPI is used only if a launcher or the program itself has asked for it."""
    if _STARTED in os.environ:
        raise TapeError(
            "This process was started by a rank, and is not one itself. Pass it the rank and the "
            "size as arguments, and leave all exchanges to its parent."
        )
    return MPIWorld() if _was_launched() or "mpi4py.MPI" in sys.modules else World()


def join_early() -> None:
    """Until a rank has joined the job, an error in it would leave the others waiting."""
    if _was_launched():
        with contextlib.suppress(TapeError):  # the first use raises it again
            world()
