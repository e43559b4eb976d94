"""Ctrl-C is always heard, and does not cut an update of several values in half.

Note [Dropped interrupts]
Python raises KeyboardInterrupt in whatever code is running. If that is a finalizer, such as
`Tensor.__del__` or the callback of a weak reference, Python hands the exception to
`sys.unraisablehook` and carries on. A training loop spends a good part of its time in finalizers,
so we put a hook in front of the present one, which raises the interrupt again in the code that the
finalizer had interrupted. The finalizer itself stays unfinished, so none may do more than tidy up.
"""

import _thread
import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from tape.core.table import hooks

_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class _PendingInterrupt:
    """When this object dies, its thread is interrupted at the next Python code that it runs.

    The hook cannot ask for that directly, since the next Python code would be the rest of the hook.
    It returns this object instead, whose finalizer is made of C functions alone.
    """

    __slots__ = ("deliver",)

    def __init__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self.deliver: Callable[[], object] = _thread.interrupt_main
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            # Here a simulated SIGINT would be ignored, or would run the user's handler again.
            self.deliver = partial(_raise_in_thread, threading.get_ident(), KeyboardInterrupt)

    __del__ = property(attrgetter("deliver"))


class _UnraisableHook:
    """Raises interrupts again, and passes all other exceptions to the hook that it replaced."""

    def __init__(self, previous: Callable[[Any], object]) -> None:
        self.previous = previous

    def __call__(self, unraisable: Any) -> object:
        if unraisable.exc_type is KeyboardInterrupt:
            return _PendingInterrupt()
        return self.previous(unraisable)


def install_hook() -> None:
    """See Note [Dropped interrupts]. Test runners replace the hook, so this is called often."""
    if type(sys.unraisablehook) is not _UnraisableHook:
        sys.unraisablehook = _UnraisableHook(sys.unraisablehook)


def run_to_completion(work: Callable[[], None]) -> None:
    """Call `work`. If it is interrupted, call it again, and only then pass the interrupt on.

    `work` must be safe to repeat from wherever it was stopped. SystemExit counts as an interrupt,
    because a handler of SIGTERM usually raises it.
    """
    install_hook()
    try:
        work()
    except (KeyboardInterrupt, SystemExit):
        run_to_completion(work)
        raise


install_hook()
hooks.hear_interrupts = install_hook
