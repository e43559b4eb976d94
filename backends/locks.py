"""Locks that a forked child can still take."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_LOCKS: weakref.WeakSet[Any] = weakref.WeakSet()


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock. A thread that holds it does not live on after a fork, so it is freed."""
    _LOCKS.add(lock := threading.RLock())
    return lock


class cached_property(functools.cached_property[T]):  # noqa: N801 (it replaces that of functools)
    """`functools.cached_property` without its lock, which a fork could leave held for ever.

    Python 3.12 removed that lock.
    """

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = fork_safe_lock()


def _free_in_child() -> None:
    for lock in _LOCKS:
        if lock.acquire(blocking=False):  # It is free, or the thread that forked holds it.
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_in_child)
