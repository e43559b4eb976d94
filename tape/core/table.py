"""How the core reaches what is built on it, without importing it.

`tape.ops` and the folders of `tape.core` fill in these two tables as they load.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

_Hook = Callable[..., Any]


class _Ops:
    """Every primitive's `TapeOperation` as an attribute, under its name."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class _Hooks:
    # tape.ops
    alias: _Hook  # a Tensor with the same value, which writes to the first do not change
    asarray: _Hook  # a Tensor or an array, for any other operand
    batch: _Hook  # runs an op on a batch of examples

    # mutation/
    prepare_view: _Hook  # gives a Tensor its `Memory`, before a view of it is taken
    link_view: _Hook  # ties a view to its base
    guard: _Hook  # what to save of a Tensor whose buffer is written in place
    stable: _Hook  # a Tensor's data, in memory that no write will change
    constant: _Hook  # the same, as a Tensor that nothing tracks
    claim: _Hook  # lets a new Tensor be written without a copy
    snapshot: _Hook  # a copy of a plain array, which its owner may yet change

    # modes/
    reconcile_devices: _Hook  # brings Tensors to one device, or raises
    with_plain_moved: _Hook  # moves an op's plain arrays to the device of its Tensors

    # fast/
    walk: _Hook  # the class `Walk`, or its tuned subclass

    # checks/
    apparent_type: Callable[[Any], type]  # what `isinstance` takes a Tensor for
    check_unrecorded: _Hook  # refuses the use of a value that its recorder will not see
    hear_interrupts: _Hook  # keeps finalizers from swallowing Ctrl-C
    mark_shared: _Hook  # marks results of values that other threads track too
    note_watched: _Hook  # notes that other threads track a new source
    note_decision: _Hook  # shows the recorders an op with no derivative, such as a comparison
    after: dict[str, _Hook]  # by the name of an op, what looks at its tracked results


ops = _Ops()
hooks = _Hooks()
hooks.after = {}
