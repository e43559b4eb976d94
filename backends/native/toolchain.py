"""The system's C compiler, and what it makes."""

from __future__ import annotations

import _ctypes
import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from tape.backends.native import disk_cache

# Nothing here lets the compiler change a result. Contraction is off, so a value that two kernels
# both compute has the same bits in both, and `x == max(x)` still finds the maximum.
FLAGS = [
    *("-O2", "-std=gnu11", "-fPIC", "-shared", "-w", "-fwrapv", "-fno-strict-aliasing"),
    *("-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
]
_GCC_FLAGS = [
    # These passes turn selections into branches, which the vectoriser then gives up on.
    *("-fno-tree-sink", "-fno-thread-jumps", "-fno-tree-pre", "-fno-tree-slp-vectorize"),
    # A sine and a cosine would be merged into one call that has no vector form.
    *(f"-fno-builtin-{name}" for name in ("sin", "cos", "sinf", "cosf")),
]
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_NATIVE = "-march=native" if _IS_X86 else "-mcpu=native"
_INSTRUCTIONS = {
    **{name: f"__{name}__" for name in ("SSE2", "AVX", "AVX2", "FMA", "AVX512F")},
    "NEON": "__ARM_NEON",
    "SVE": "__ARM_FEATURE_SVE",
}

_LOADED: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


class NoCompilerError(Exception):
    """There is none, or it does not work."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str


class Library:
    """A loaded file of kernels. It is unloaded when the last program that uses it dies."""

    def __init__(self, binary: bytes) -> None:
        vector_maths()
        # A private copy, since a change to a file that is loaded would crash the process.
        with tempfile.NamedTemporaryFile(
            prefix="tape-", suffix=".so", dir=disk_cache.folder()
        ) as file:
            file.write(binary)
            file.flush()
            self.handle = ctypes.CDLL(file.name)
        weakref.finalize(self, _ctypes.dlclose, self.handle._handle).atexit = False

    def link_blas(self, routines: Mapping[str, int]) -> None:
        """Fill in the pointer `blas_NAME`, for each routine that it has one for."""
        for name, address in routines.items():
            with suppress(ValueError):
                ctypes.c_void_p.in_dll(self.handle, f"blas_{name}").value = address

    def address(self, name: str) -> int:
        return ctypes.cast(self.handle[name], ctypes.c_void_p).value or 0


@cache
def text_of(*names: str, package: str = "tape.backends.native") -> str:
    """Some C files of a package."""
    return "\n".join(resources.files(package).joinpath(name).read_text() for name in names)


def typed(name: str, c_type: str) -> str:
    """A file that is written for a type `T`, and gives each `NAME` that type's as a suffix."""
    return (
        f"#define T {c_type}\n#define NAME(f) f##_{c_type}\n{text_of(name)}#undef T\n#undef NAME\n"
    )


def find_compiler() -> Compiler:
    """The one that `CC` names, or else the first of the usual ones."""
    asked = os.environ.get("CC")
    for command in [shlex.split(asked)] if asked else [["cc"], ["gcc"], ["clang"]]:
        if os.name == "posix" and command and (path := shutil.which(command[0])):
            return _identify((path, *command[1:]))
    raise NoCompilerError(f"CC={asked} was not found" if asked else "no C compiler was found")


@cache
def _identify(command: tuple[str, ...]) -> Compiler:
    try:
        done = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise NoCompilerError(f"{command[0]} does not run") from error
    return Compiler(command, done.stdout)


def vector_instructions(compiler: Compiler) -> list[str]:
    """The sets that the compiler may use on this processor, going by the macros that it defines."""
    command = [*compiler.command, _NATIVE, "-dM", "-E", "-x", "c", os.devnull]
    macros = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    return [name for name, macro in _INSTRUCTIONS.items() if macro in macros]


@cache
def processor() -> str:
    """What `-march=native` depends on."""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        wanted = ("model name", "flags", "Features", "CPU implementer", "CPU part")
        return "".join(dict.fromkeys(line for line in file if line.startswith(wanted)))
    return f"{platform.machine()} {platform.processor()} {platform.node()}"


@cache
def vector_maths() -> ctypes.CDLL | None:
    """glibc's vector functions, loaded so that every kernel finds them.

    The linker cannot be left to do that. Conda's compilers link against an older glibc of their
    own, which lacks functions that the running one has.
    """
    with suppress(OSError):
        return ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL)
    return None


def has_vector_form(function: str, dtype: str, arity: int) -> bool:
    """Whether glibc has it for whole vectors. Older releases have few."""
    name = f"_ZGV{'b' if _IS_X86 else 'n'}N{4 if dtype == 'f4' else 2}{'v' * arity}_{function}"
    return hasattr(vector_maths(), name)


def _command(compiler: Compiler, fuses: bool) -> list[str]:
    flags = [*FLAGS, _NATIVE]
    if not (clang := re.search(r"clang version (\d+)", compiler.version)):
        flags += _GCC_FLAGS + ["-fno-tree-ter"] * fuses  # which spills a product's running sums
    elif _IS_X86 and int(clang[1]) >= 12 and has_vector_form("tan", "f8", 1):
        flags += ["-fveclib=libmvec"]  # it ignores `simd`, and takes glibc's whole set for granted
    flags += ["-ffp-contract=fast"] * fuses
    files = "-x", "c", "kernels.c", "-o", "kernels.so"
    return [*compiler.command, *flags, *files, "-lm", "-pthread"]


def load(sources: Sequence[tuple[str, bool]]) -> list[Library]:
    """A library for each source: from memory, from the disk, or compiled, all at once."""
    compiler = find_compiler()
    jobs = []
    for source, fuses in sources:
        command = _command(compiler, fuses)
        identity = repr([command, compiler.version, processor(), platform.libc_ver(), source])
        jobs.append((hashlib.sha256(identity.encode()).hexdigest(), command, source))
    try:
        libraries = {key: _LOADED.get(key) or _from_disk(key) for key, _, _ in jobs}
        missing = {job[0]: job for job in jobs if libraries[job[0]] is None}
        for key, binary in zip(missing, _compile(list(missing.values())), strict=True):
            libraries[key] = Library(binary)
            disk_cache.write(key, binary)
    except OSError as error:
        raise NoCompilerError(f"the kernels could not be built or loaded: {error}") from error
    found = {key: library for key, library in libraries.items() if library is not None}
    _LOADED.update(found)
    return [found[key] for key, _, _ in jobs]


def _from_disk(key: str) -> Library | None:
    binary = disk_cache.read(key)
    return None if binary is None else Library(binary)


def _compile(jobs: Sequence[tuple[str, list[str], str]]) -> list[bytes]:
    with ExitStack() as stack:
        running = []
        for _, command, source in jobs:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tape-")))
            (folder / "kernels.c").write_text(source)
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)  # if this is interrupted
            running.append((folder, process))
        for _, process in running:
            errors = process.communicate()[1]
            if process.returncode:
                raise NoCompilerError(f"the C compiler failed: {errors.strip()[:1000]}")
        return [(folder / "kernels.so").read_bytes() for folder, _ in running]
