"""Batches that are made in a thread while the last one is being used."""

from __future__ import annotations

import queue
import threading
import weakref
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tape.backends import is_numeric
from tape.core import recording
from tape.core.containers import nest
from tape.core.tensor import Tensor
from tape.errors import TapeError
from tape.ops.creation import tensor

_PATIENCE = 5.0
"""Seconds that `close` waits for the batch being made. A source may block for ever."""


def prefetch(batches: Iterable[Any], size: int = 2, device: str | None = None) -> Prefetcher:
    """An iterator over `batches`, in order, which a thread keeps up to `size` batches ahead of.

    The numeric arrays in each batch are copied to Tensors on `device`, so the source may reuse its
    buffers. An error in the source is raised in its turn. The thread ends when the source does, or
    when the iterator is closed, dropped, or left as a `with` block.
    """
    if not hasattr(size, "__index__") or size < 1:
        raise TapeError(f"prefetch needs a size of at least 1, but got {size!r}.")
    tensor(0.0, device=device)  # a missing device is reported now
    return Prefetcher(_Producer(iter(batches), size, device))


@dataclass(frozen=True)
class _End:
    error: BaseException | None = None


class _Producer:
    """The thread's side. It does not refer to the Prefetcher, whose death can therefore stop it."""

    def __init__(self, source: Iterator[Any], size: int, device: str | None) -> None:
        self.source, self.device, self.stopped = source, device, False
        # A finalizer can run anywhere, and SimpleQueue.put is safe there.
        self.ready: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.room: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self.room.put(None)

    def run(self) -> None:
        end = _End()
        try:
            with recording.inside(recording.Frame()):  # a thread may inherit its parent's
                self._fill()
        except StopIteration:
            pass
        except BaseException as error:
            end = _End(error)
        finally:
            self.ready.put(end)

    def _fill(self) -> None:
        while self.room.get() is None and not self.stopped:
            self.ready.put(nest.map_leaves(self._placed, next(self.source)))
        if isinstance(self.source, Generator):
            self.source.close()

    def _placed(self, x: Any) -> Any:
        numeric = isinstance(x, np.ndarray) and is_numeric(x.dtype)
        return tensor(x, device=self.device) if numeric or isinstance(x, Tensor) else x

    def stop(self) -> None:
        self.stopped = True
        self.room.put(None)


class Prefetcher:
    """What `prefetch` returns."""

    def __init__(self, producer: _Producer) -> None:
        self._producer = producer
        self._thread = threading.Thread(target=producer.run, name="tape.prefetch", daemon=True)
        self._thread.start()
        weakref.finalize(self, producer.stop)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        producer = self._producer
        if producer.stopped:
            raise StopIteration
        batch = producer.ready.get()
        if not isinstance(batch, _End):
            producer.room.put(None)
            return batch
        self.close()
        raise StopIteration if batch.error is None else batch.error

    def close(self) -> None:
        """Stop the thread, and drop the batches that are waiting."""
        producer = self._producer
        producer.stop()
        self._thread.join(_PATIENCE)
        waiting, producer.ready = producer.ready, queue.SimpleQueue()
        waiting.put(_End())  # for any other thread that is in `__next__`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
