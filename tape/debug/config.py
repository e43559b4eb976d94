"""What `show_config` prints."""

from __future__ import annotations

import importlib.util
import platform

import numpy as np

import tape
from tape import backends
from tape.backends.native import abi, blas, disk_cache, drivers, inner_loops, pool, toolchain
from tape.core import fast


def report() -> str:
    python = f"{platform.python_implementation()} {platform.python_version()}"
    system = f"{platform.system()} {platform.machine()}"
    compiler, vectors, why_no_compiler = _toolchain()
    why_not_compiled = why_no_compiler or ("" if abi.holds() else abi.MISMATCH)
    rows = {
        "tape": f"{tape.__version__}, with NumPy {np.__version__} and {python} on {system}",
        "C compiler": compiler,
        "Vectors": vectors,
        "BLAS": _blas(),
        "Threads": _threads(),
        "Kernel cache": _cache(),
        "Devices": _devices(),
        "Small ops": _state("" if fast.ENABLED else "TAPE_FAST_PATHS=0 is set"),
        "Large ops": _state(drivers.why_missing() or inner_loops.why_missing()),
        "tape.function": _state(why_not_compiled),
    }
    return "\n".join(f"{name + ':':<15}{text}" for name, text in rows.items())


def _state(reason: str) -> str:
    return f"fast path off, because {reason}" if reason else "fast path on"


def _toolchain() -> tuple[str, str, str]:
    """The compiler, the vector instructions that it uses, and what is wrong with it if anything."""
    try:
        compiler = toolchain.find_compiler()
        pool.address()  # which shows that its output loads
        instructions = toolchain.vector_instructions(compiler)
    except toolchain.NoCompilerError as error:
        return "none that works", "NumPy's own", str(error)
    version = compiler.version.partition("\n")[0]
    functions = "with" if toolchain.vector_maths() else "without"
    vectors = f"{', '.join(instructions) or 'none known'}, {functions} glibc's vector functions"
    return f"{' '.join(compiler.command)}: {version}", vectors, ""


def _blas() -> str:
    built = np.show_config(mode="dicts").get("Build Dependencies", {}).get("blas", {})
    name = f"{built.get('name', 'unknown')} {built.get('version', '')}".strip()
    if blas.find() is None:
        return f"{name}, which kernels cannot call, so they leave large products to NumPy"
    is_pooled = pool.runs_blas() and not drivers.why_missing()
    return f"{name}, with products on {'our' if is_pooled else 'its own'} threads"


def _threads() -> str:
    threads, cores = pool.threads(), pool.cores()
    ceiling, reason = pool.ceiling()
    if threads < ceiling:
        reason = "BLAS is limited to that"
    return f"{threads} of {cores} cores" + f", because {reason}" * (threads < cores)


def _cache() -> str:
    if (folder := disk_cache.folder()) is None:
        return "off, because no private folder can be written: name one in TAPE_CACHE_DIR"
    return str(folder)


def _devices() -> str:
    names = ", ".join(backends.device_names())
    if "cuda" in names:
        return names
    if importlib.util.find_spec("cupy") is None:
        return f"{names}; no cuda, because CuPy is not installed"
    return f"{names}; CuPy is installed, and cuda starts at its first use"
