"""The back end that computes nothing, and notes each kernel instead. See Note [Tracing]."""

from typing import Any, NoReturn, Protocol

from tape.backends.protocol import Array


class Tracer(Protocol):
    """What the core asks of a trace, beyond what it asks of any back end."""

    since: int
    """The id at which it began."""
    follows_indices: bool
    """Whether `x[i]` is one op for every traced integer `i`. Otherwise `i` is read, and guarded."""
    flags: dict[int, Any]
    """By id, each Variable whose `trainable` has been read, and what that was."""
    dropped: set[int]
    """The buffers that no symbol refers to any more."""

    def run(self, name: str, operands: Any, attrs: Any) -> Any:
        """Record an op, and return its symbolic result."""

    def adopt(self, array: Array) -> Array:
        """A symbolic copy of a real array, which may be written."""

    def device_of(self, x: Array) -> Any:
        """Where an eager run would have this array; None for the host."""

    def beside(self, new: Array, x: Array) -> None:
        """Put a new array on the device of `x`."""

    def shadow(self, variable: Any) -> Any:
        """What holds the data and storage of a Variable for the length of the trace."""

    def to_host(self, array: Array) -> Array:
        """The value in the call being traced. The trace then holds only for that value."""

    def glance(self, array: Array) -> Array:
        """The same value, for a message or a check that does not steer the program."""

    def forget(self) -> None:
        """What follows repeats earlier work in order to save memory, and must not share it."""

    def rewritten(self, f: Any) -> Any:
        """The user's function in the form that shows the trace its loops and branches."""

    def detach(self, x: Array) -> Array:
        """The same value, through which a rolled loop passes no derivative."""

    def custom_rule(self, op: Any, inputs: Any, outputs: Any) -> None:
        """Take note that these outputs have a rule of the user's, and not that of their ops."""

    def avoids_cusp(self, length: Any) -> bool:
        """Whether it sees to it itself that a length of zero does no harm. See Note [Cusps]."""

    def overlap(self, test: Any, a: Array, b: Array) -> bool:
        """`np.shares_memory` or `np.may_share_memory`, for two of its arrays."""

    def give_up(self, reason: str) -> NoReturn:
        """Stop, so that the function runs eagerly."""
