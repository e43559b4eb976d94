"""Each exchange is linear, and its rule is its transpose across ranks. See Note [Exchanges]."""

from collections.abc import Sequence

from tape.backends import Array
from tape.backends.mpi import world
from tape.gradients.registry import joint_rule, jvp_rule
from tape.ops import collectives as ops

_BACKWARD, _FORWARD = "the gradient of ", "the tangent of "


@joint_rule(ops.mpi_all_reduce)
def all_reduce(g: Array, label: str) -> tuple[Array]:
    return (ops.summed(g, _BACKWARD + label),)


@joint_rule(ops.mpi_all_gather)
def all_gather(g: Array, label: str) -> tuple[Array]:
    return (ops.summed(g, _BACKWARD + label)[world().rank],)


@joint_rule(ops.mpi_broadcast)
def broadcast(g: Array, root: int, label: str) -> tuple[Array | None]:
    total = ops.summed(g, _BACKWARD + label)
    return (total if world().rank == root else None,)


@joint_rule(ops.mpi_sendrecv)
def sendrecv(g: Array, dest: int | None, source: int | None, label: str) -> tuple[Array | None]:
    returned = ops.mpi_sendrecv(g, dest=source, source=dest, label=_BACKWARD + label)
    return (None if dest is None else returned,)


@jvp_rule(ops.mpi_all_reduce)
def all_reduce_jvp(t: Sequence[Array], label: str) -> Array:
    return ops.mpi_all_reduce(*t, label=_FORWARD + label)


@jvp_rule(ops.mpi_all_gather)
def all_gather_jvp(t: Sequence[Array], label: str) -> Array:
    return ops.mpi_all_gather(*t, label=_FORWARD + label)


@jvp_rule(ops.mpi_broadcast)
def broadcast_jvp(t: Sequence[Array], root: int, label: str) -> Array:
    return ops.mpi_broadcast(*t, root=root, label=_FORWARD + label)


@jvp_rule(ops.mpi_sendrecv)
def sendrecv_jvp(t: Sequence[Array], dest: int | None, source: int | None, label: str) -> Array:
    return ops.mpi_sendrecv(*t, dest=dest, source=source, label=_FORWARD + label)
