"""The process's pool of threads, and how many it may use. See Note [Sharing cores]."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache

from tape.backends.locks import fork_safe_lock
from tape.backends.native import blas, toolchain

_VARIABLES = (
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OMP_NUM_THREADS",
)
_POOLED = "cblas_sgemm", "cblas_dgemm", "cblas_strsm", "cblas_dtrsm", "dpotrf_"
_LOADING = fork_safe_lock()
_is_forked = False


def cores() -> int:
    """The number that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_worker_process() -> bool:
    """Whether this is the child of a fork or of `multiprocessing`, which joblib and Dask use."""
    module = sys.modules.get("multiprocessing")
    # A spawned child has its name before it imports the main script, and its parent only after.
    return _is_forked or (module is not None and module.current_process().name != "MainProcess")


def ceiling() -> tuple[int, str]:
    """The most threads to use whatever BLAS's limit is, and the reason for that number."""
    for name in _VARIABLES:
        if (value := os.environ.get(name, "").partition(",")[0]).isdecimal() and int(value):
            return min(int(value), cores()), f"{name}={value} is set"
    if is_worker_process():  # whose siblings want the other cores
        return 1, "this is a worker process, and OMP_NUM_THREADS is not set"
    return cores(), "there are no more cores"


def threads() -> int:
    """How many threads a large kernel may use now."""
    # Only the pool knows the user's limit while another thread has it hold BLAS to one.
    limit = _library().handle.blas_limit() if _library.cache_info().currsize else blas.threads()
    return min(most := ceiling()[0], limit or most)


def runs_blas() -> bool:
    """Whether BLAS's routines run on the pool. See Note [BLAS on our threads]."""
    found = blas.find()
    return found is not None and bool(found.set_threads)


def source() -> tuple[str, bool]:
    parts = ["#define _GNU_SOURCE", toolchain.text_of("basics.h", "threads.h", "pool.c")]
    if (found := blas.find()) and runs_blas():
        parts.append(f"typedef {found.integer} blas_int;")
        for letter, c_type in ("s", "float"), ("d", "double"):
            parts.append(f"#define BLAS(owner, name) owner##_cblas_{letter}##name")
            parts += toolchain.typed("blas_on_pool.c", c_type), "#undef BLAS"
    return "\n".join(parts), False


def address(name: str = "the_pool") -> int:
    """By default that of the `pool` in `threads.h`. Raises NoCompilerError if there is none."""
    with _LOADING:
        return _library().address(name)


def blas_routines() -> dict[str, int]:
    """The address to call for each routine of BLAS. Raises NoCompilerError as `address` does."""
    found = blas.find()
    pooled = {name: address(f"pooled_{name}") for name in _POOLED} if runs_blas() else {}
    return found.routines | pooled if found else {}


@cache
def _library() -> toolchain.Library:
    """It is never unloaded, since its threads run its code."""
    (library,) = toolchain.load([source()])
    if found := blas.find():
        library.link_blas(found.routines)
        ctypes.c_void_p.in_dll(library.handle, "get_blas_threads").value = found.get_threads
        ctypes.c_void_p.in_dll(library.handle, "set_blas_threads").value = found.set_threads
    _set_ceiling(library)
    return library


def _set_ceiling(library: toolchain.Library) -> None:
    ctypes.c_int.in_dll(library.handle, "most_threads").value = ceiling()[0]


def _after_fork() -> None:
    global _is_forked
    _is_forked = True
    if _library.cache_info().currsize:
        _set_ceiling(_library())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
