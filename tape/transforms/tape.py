"""`Tape`: the public face of `GradientTape`, which checks what it is asked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Literal, Self

from tape._variable import Variable
from tape.core import recording
from tape.core.backward import backward
from tape.core.checks import sharing
from tape.core.containers import nest
from tape.core.gradient_tape import GradientTape
from tape.core.modes.pauses import paused
from tape.core.mutation import storage
from tape.core.mutation.writes import rebase_on
from tape.core.tensor import Tensor, current, is_inexact
from tape.errors import NotWatchedError, TapeConsumedError, TapeError, describe
from tape.ops.arrays import alias, fresh_copy, in_order
from tape.transforms.blocks import Block, check_recorded
from tape.transforms.derived import derive_again
from tape.transforms.rows import by_examples, by_rows
from tape.transforms.values import as_source, gradient_like, map_arrays, zeros_like

if TYPE_CHECKING:
    from os import PathLike

    from tape._drawing import Drawing


class _Recorder(GradientTape):
    """Adds what a Tape must remember of Variables."""

    def __init__(self, persistent: bool, watch_variables: bool) -> None:
        super().__init__(sees_own_backward=persistent)
        self.watch_variables = watch_variables
        self.variables: dict[int, Variable] = {}
        self.consumed = False

    def would_watch(self, variable: Tensor) -> bool:
        return self.watch_variables and variable.trainable and not self.consumed

    def watch_variable(self, variable: Tensor) -> None:
        assert isinstance(variable, Variable)
        self.variables[variable._id] = variable
        self.watch(variable)


class Tape(Block):
    """Records the NumPy calls made in its `with` block, to give their gradient afterwards.

    A tape answers once, and then frees what it saved. Results that the program drops are forgotten
    while it is still open. Tapes nest, and each thread and asyncio task has its own.

    Args:
        persistent: Keep what was saved, so that `gradient` can be called again.
        watch_variables: Watch each trainable Variable as soon as it is read.
    """

    _recorder: _Recorder

    def __init__(self, persistent: bool = False, watch_variables: bool = True) -> None:
        self._persistent = persistent
        self._recorder = _Recorder(persistent, watch_variables)

    def __enter__(self) -> Self:
        if self._recorder.is_open:
            raise TapeError("This Tape is already open. To nest, make another: `with Tape() as u:`")
        self._check_usable("opened")
        recording.begin(self._recorder)
        return self

    def watch(self, values: Any) -> Any:
        """Make sources of arrays, numbers, Tensors or a nest of them, and return them as Tensors.

        Arrays are copied, so go on with what this returns. Python ints are taken as floats. A
        Tensor is returned as itself, and only its later uses count.
        """
        self._check_usable("asked to watch")
        watched = map_arrays(self._watch, values, "Tape.watch")
        return derive_again(watched, nest.leaves(watched))

    def _watch(self, value: Any) -> Tensor:
        x = value if isinstance(value, Tensor) else as_source(value, "Tape.watch")
        recorder = self._recorder
        if not is_inexact(x.dtype):
            return x  # a nest may hold counters; asking for their gradient is what raises
        if isinstance(x, Variable):
            recorder.watch_variable(x)
            return x
        watched = getattr(x, "_watched_as", {})
        if recorder.tag in watched:
            return x
        current(x)
        recorder.watch(x)
        x._watched_as = {t: i for t, i in watched.items() if t.recorder()} | {recorder.tag: x._id}
        if isinstance(x._storage, storage.View):
            rebase_on(x, recorder)
        return x

    @recording.confined
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected: Literal["zero", "none"] = "zero",
    ) -> Any:
        """The gradient of `target` with respect to each of `sources`, as Tensors in the same nest.

        Args:
            target: A value or a nest of values. All their elements are summed.
            sources: Tensors that this tape tracks: watched ones, or results of recorded ops.
            output_gradients: Weights for that sum, in the same nest and shapes as `target`. A
                complex target needs them.
            unconnected: What a source gets if the target does not depend on it: zeros, or with
                "none", None.
        """
        if unconnected not in ("zero", "none"):
            raise TapeError(f'unconnected must be "zero" or "none", not {unconnected!r}.')
        wanted = nest.leaves(sources)
        ids = self._source_ids(wanted)
        seeds = self._seeds(target, output_gradients)
        with self._answering():
            gradients = backward(self._recorder, seeds, ids, consume=not self._persistent)
        if unconnected == "zero":
            pairs = zip(wanted, gradients, strict=True)
            gradients = [zeros_like(x) if g is None else g for x, g in pairs]
        return nest.rebuild_derivative(sources, gradients)

    @recording.confined
    def jacobian(self, target: Any, sources: Any) -> Any:
        """The Jacobian of `target` for each of `sources`, in the shape target + source.

        If `target` is a nest, the result is that nest, with the nest of `sources` at each leaf.
        """
        wanted = nest.leaves(sources)
        ids = self._source_ids(wanted)
        targets = [self._as_target(y) for y in nest.leaves(target)]
        with self._answering():
            rows = [by_rows(self._recorder, y, wanted, ids) for y in targets]
            rows = [[alias(in_order(block, "C")) for block in row] for row in rows]
            sharing.mark_shared(self._recorder.tags, nest.leaves(rows))
        return nest.rebuild_derivative(target, [nest.rebuild_derivative(sources, r) for r in rows])

    @recording.confined
    def batch_jacobian(self, target: Any, source: Any) -> Tensor:
        """The Jacobian of `target[b]` for `source[b]`, for each b along their first axes.

        It takes as many passes as one example has outputs, and one more to check that `target[b]`
        depends on no other example's source. If it does, each example takes passes of its own.
        """
        ids, y = self._source_ids([source]), self._as_target(target)
        if not y.ndim or y.shape[:1] != source.shape[:1]:
            raise TapeError(
                f"batch_jacobian needs a target and a source with the same first axis, but got "
                f"shapes {y.shape} and {source.shape}. Use jacobian if they have none."
            )

        with self._answering():
            blocks = fresh_copy(by_examples(self._recorder, y, source, ids[0]), "C")
            sharing.mark_shared(self._recorder.tags, [blocks])
            return blocks  # type: ignore[no-any-return]

    @contextmanager
    def _answering(self) -> Iterator[None]:
        """A one-shot tape does not record its own backward pass, and is spent afterwards."""
        recorder = self._recorder
        if self._persistent:
            yield
            return
        recorder.consumed = True  # first, so that no interrupt leaves half a tape to be asked again
        try:
            with recording.inside(recording.without(recorder, quiet=True)):
                yield
        finally:
            recorder.clear()

    def _source_ids(self, sources: Sequence[Any]) -> list[int]:
        self._check_usable("asked for a derivative")
        recorder, ids = self._recorder, []
        for x in sources:
            if hasattr(x, "dtype") and not is_inexact(x.dtype):
                raise NotWatchedError(
                    f"A source ({describe(x)}) has no gradient, since its dtype is not a float or "
                    "complex one. Convert it first: x.astype(float)."
                )
            if not isinstance(x, Tensor):
                raise NotWatchedError(
                    f"A source ({describe(x)}) is not a Tensor, so the tape never tracked it. "
                    "Use what `watch` returns: x = t.watch(x)."
                )
            if isinstance(x, Variable) and recorder.would_watch(x):
                recorder.watch_variable(x)  # it would have been watched, had the target read it
            value_id = getattr(x, "_watched_as", {}).get(recorder.tag)
            if value_id is None:
                self._catch_up(x)
                if recorder.tag not in x._tags:
                    raise NotWatchedError(
                        f"This tape never tracked a source ({describe(x)}). Call t.watch(x) inside "
                        "the `with` block, before x is used."
                    )
            if (value_id or x._id) in recorder.bypassed:
                raise NotWatchedError(
                    f"A source ({describe(x)}) was made inside recompute or iterate, which kept no "
                    "record of how their results depend on it. Return it, and use what is returned."
                )
            ids.append(value_id or x._id)
        sharing.check_missed(recorder, ids)
        return ids

    def _seeds(self, target: Any, output_gradients: Any) -> list[tuple[Tensor, Any]]:
        targets = [self._as_target(y) for y in nest.leaves(target)]
        weights = nest.matching(target, output_gradients, "output_gradients")
        seeds = []
        for y, dy in zip(targets, weights, strict=True):
            if dy is None and y.dtype.kind == "c":
                raise TapeError(
                    f"The target ({describe(y)}) is complex, so it has no single gradient. "
                    "Differentiate np.real or np.abs of it, or pass output_gradients."
                )
            seeds.append((y, dy if dy is None else gradient_like(y, dy, "An output gradient")))
        return seeds

    def _as_target(self, y: Any) -> Tensor:
        if not isinstance(y, Tensor):
            return as_source(y, "A tape's target")  # a constant
        self._catch_up(y)
        check_recorded(self._recorder, y, "The target", "tape")
        return y

    def _catch_up(self, x: Tensor) -> None:
        """Bring a Variable or a stale view up to date, even if the block has ended."""
        base = storage.base_of(x)
        if isinstance(base, Variable) and self._recorder.would_watch(base):
            self._recorder.watch_variable(base)
        current(x)

    def _check_usable(self, action: str) -> None:
        if self._recorder.consumed:
            raise TapeConsumedError(
                f"This Tape was {action} after it gave its gradient and freed what it had saved. "
                "Make it with Tape(persistent=True), or call reset() and record again."
            )

    def stop_recording(self) -> AbstractContextManager[None]:
        """A block that this tape does not record. Other tapes still do."""
        if not self._recorder.is_open:
            raise TapeError("stop_recording() needs an open Tape. Call it inside the `with` block.")
        if recording.frame().frozen_before > self._recorder.opened_at:
            raise TapeError(
                "stop_recording() would not hold when recompute or iterate runs this function "
                "again. Use tape.no_recording() or tape.stop_gradient there."
            )
        return paused(self._recorder)

    def reset(self) -> None:
        """Forget everything that was watched or recorded."""
        recorder = self._recorder
        recorder.clear()
        recorder.variables.clear()
        recorder.consumed = False

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that this tape has watched, in order of creation."""
        variables = self._recorder.variables
        return tuple(variables[value_id] for value_id in sorted(variables))

    @property
    def num_ops(self) -> int:
        """How many recorded ops can still affect a gradient."""
        return len(self._recorder.calls())

    @property
    def nbytes(self) -> int:
        """The size of the values that are now held for backward."""
        from tape.debug.summary import first_saved, size_of

        return sum(size_of(a) for arrays in first_saved(self._recorder.calls()) for a in arrays)

    def summary(self) -> str:
        """A table of the ops on the tape: how many, what they saved, and how many were pruned.

        If they were recorded under `detect_anomalies`, it also has the lines that saved the most.
        """
        from tape.debug.summary import summarise

        self._check_usable("asked for a summary")
        return summarise(self._recorder)

    def draw(self, path: str | PathLike[str] | None = None) -> Drawing:
        """The graph with shapes, usage counts and saved values, and with long repeats folded.

        A notebook shows the result. It is written as SVG to `path`, or later by its `save(path)`.
        """
        from tape._drawing import listing, render

        self._check_usable("drawn")
        variables = self._recorder.variables.items()
        names = {i: "Variable" if v.name is None else str(v.name) for i, v in variables}
        drawing = render(listing(self._recorder, names))
        if path is not None:
            drawing.save(path)
        return drawing
