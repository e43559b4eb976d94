"""Which code is the user's, and what is known about the objects of other libraries.

The user's code is read, to learn which attributes it uses. A library's code is not, so all the
attributes of its objects count, and its own globals are taken to be constant.
"""

from __future__ import annotations

import functools
import io
import os
import random
import struct
import sys
from collections.abc import Mapping
from datetime import date, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import CodeType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = frozenset(
    "tape numpy scipy pandas xarray torch jax jaxlib cupy numba einops ml_dtypes mpi4py matplotlib "
    "sklearn tqdm pytest _pytest hypothesis".split()
)
_STANDARD_FOLDER = os.path.dirname(os.__file__)

ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), range, type(...)})

_STATELESS = (
    *"tape. logging. typing. re. _thread.lock _thread.RLock _abc. abc.".split(),
    *"tqdm. numba. mpi4py. _pytest. jaxlib.".split(),
    "uarray._Function",  # the functions of `scipy.fft`
    "threading.Thread",
    "concurrent.futures.thread.",
)
"""Classes whose instances have no state that a computation's result depends on."""
_STATEFUL = ("tape.optim.", "tape.nn.", "tape.numpy.", "tape.scipy.")
_CONSTANT_EXTENSIONS = ("numpy", "scipy", "operator", "torch", "ml_dtypes", "types", "cupy")
_CONSTANT_BUILTINS = frozenset(
    "method_descriptor wrapper_descriptor getset_descriptor member_descriptor ellipsis fortran "
    "classmethod_descriptor NotImplementedType PyCapsule SuperLU _tuplegetter "
    "cython_function_or_method fused_cython_function".split()
)
_OUTSIDE_WORLD = {
    "time": "time time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time",
    "posix": "urandom getpid listdir scandir stat read getcwd",
    "genericpath": "exists isfile isdir getsize getmtime",
    "glob": "glob iglob",
    "io": "open",
    "_io": "open",
    "builtins": "input",
    "uuid": "uuid1 uuid4",
    "secrets": "randbelow token_bytes token_hex",
    "numpy": "load loadtxt genfromtxt fromfile",
    "pandas": "read_csv read_parquet",
}
"""Functions whose results do not follow from their arguments."""


@functools.cache
def is_library(module: str) -> bool:
    """Whether the module of this name belongs to Python or to a well-known library."""
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names or package == "__main__":
        return package in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)  # a user's may have the same name
    return path is None or path.startswith(_STANDARD_FOLDER)


def is_library_scope(scope: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a library's module."""
    return is_library(str(scope.get("__name__")))


def is_library_class(kind: type) -> bool:
    module = str(kind.__module__)
    if not is_library(module):
        return False
    # A class that `type` or `make_dataclass` makes for the user may name a module of Python's.
    made = module in ("types", "abc") and not hasattr(sys.modules[module], kind.__name__)
    return not made


def is_value(x: Any) -> bool:
    """Whether `x` is immutable and holds nothing mutable, so that an equal one is as good."""
    kind = type(x)
    if kind in ATOMS:
        return True
    if kind is tuple or kind is frozenset:
        return all(map(is_value, x))
    if kind is slice:
        return is_value((x.start, x.stop, x.step))
    if issubclass(kind, np.generic):
        return kind is not np.void
    numeric = issubclass(kind, Number) and not hasattr(kind, "_array")
    values = np.dtype, PurePath, CodeType, date, timedelta  # pandas' times derive from these
    return is_library_class(kind) and (
        numeric or issubclass(kind, values) or kind.__module__ == "datetime"
    )


def exact(value: Any) -> Any:
    """A key that tells apart what `==` does not: 1 and 1.0, the two zeros, a set's orders."""
    kind = type(value)
    if kind is str or kind is int:
        return value
    if kind is slice or kind is range:
        return kind, exact((value.start, value.stop, value.step))
    if kind is frozenset or issubclass(kind, tuple):
        return kind, *map(exact, value)
    return (kind, value, repr(value)) if issubclass(kind, Number) else (kind, value)


def is_stateless(x: Any) -> bool:
    kind = type(x)
    if issubclass(kind, io.IOBase):  # a stream that is only written to is like `print`
        return x is sys.stdout or x is sys.stderr or x.closed or not x.readable()
    name = f"{kind.__module__}.{kind.__name__}"
    return name.startswith(_STATELESS) and not name.startswith(_STATEFUL)


def runs_threads(x: Any) -> bool:
    """Whether it is a module, class or object that can run a function in another thread."""
    kind = type(x)
    home = x.__name__ if kind is ModuleType else (x if kind is type else kind).__module__
    return str(home).startswith(("concurrent", "threading", "multiprocessing", "joblib"))


def reads_outside_world(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    names = _OUTSIDE_WORLD.get(module.partition(".")[0], "") if type(module) is str else ""
    return bool(names) and getattr(function, "__name__", None) in names.split()


def slots_of(kind: type) -> dict[str, Any]:
    """The descriptors of the `__slots__` of a class and its bases."""
    return {
        name: member
        for base in kind.__mro__[::-1]
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    }


def has_hidden_state(kind: type) -> bool:
    """Whether instances hold more than attributes, in a part that is written in C."""
    members = [m for base in kind.__mro__ if "__slots__" in vars(base) for m in vars(base).values()]
    pointers = sum(type(member) is MemberDescriptorType for member in members)
    pointers += (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    if kind.__basicsize__ <= object.__basicsize__ + pointers * struct.calcsize("P"):
        return False
    if issubclass(kind, (Enum, int, float, complex, str, bytes, BaseException)):
        return False
    if hasattr(kind, "__next__") or kind.__name__ == "Generator":
        return True
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    return packages.isdisjoint(_CONSTANT_EXTENSIONS) and kind.__name__ not in _CONSTANT_BUILTINS


def is_generator(x: Any) -> bool:
    """Whether it is a random generator whose state `generator_state` can read."""
    kind, numpy_random = type(x), sys.modules.get("numpy.random")
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    if numpy_random and issubclass(kind, numpy_random.BitGenerator):
        return True
    return kind is getattr(sys.modules.get("torch"), "Generator", None)


def is_legacy_generator(x: Any) -> bool:
    """Whether it is a `RandomState`, which has some state beside that of its bit generator."""
    numpy_random = sys.modules.get("numpy.random")
    return numpy_random is not None and issubclass(type(x), numpy_random.RandomState)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if is_legacy_generator(generator):
        # It makes normal numbers in pairs, and hands out the second without using its stream.
        return generator.get_state(legacy=False)["has_gauss"]
    if hasattr(generator, "get_state"):
        return generator.get_state().numpy().tobytes()
    return _plain(generator.state), getattr(generator.seed_seq, "n_children_spawned", 0)


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return [_plain(value) for value in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state


def global_generators() -> list[Any]:
    """Those behind functions such as `numpy.random.rand`."""
    found = [random.random.__self__]  # type: ignore[attr-defined]
    if numpy_random := sys.modules.get("numpy.random"):
        found += [numpy_random.get_bit_generator(), numpy_random.randn.__self__]
    if (default := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
        found.append(default)
    return found


def foreign_parts(x: Any) -> list[Any] | None:
    """Plain arrays and values that make up another library's array, or None if `x` is not one."""
    kind, torch, pandas = type(x), sys.modules.get("torch"), sys.modules.get("pandas")
    if torch and issubclass(kind, torch.Tensor):
        dense = x.detach().cpu().to_dense().resolve_conj().resolve_neg().contiguous()
        return [x.dtype, x.shape, x.requires_grad, dense.flatten().view(torch.uint8).numpy()]
    if pandas and issubclass(kind, pandas.DataFrame):
        columns = [part for _, column in x.items() for part in _column(column)]
        return [repr(x.attrs), *_column(x.index), *_column(x.columns), *columns]
    if pandas and issubclass(kind, pandas.Series):
        return [repr(x.attrs), *_column(x.index), *_column(x)]
    if pandas and issubclass(kind, (pandas.Index, pandas.api.extensions.ExtensionArray)):
        return _column(x)
    if hasattr(kind, "__cuda_array_interface__") and hasattr(kind, "get"):
        return [x.get()]
    try:
        return [np.asarray(memoryview(x))]
    except (TypeError, ValueError, BufferError, NotImplementedError):
        return None


def _column(column: Any) -> list[Any]:
    values = np.asarray(column)
    name = repr(getattr(column, "names", None) or getattr(column, "name", None))
    return [name, str(column.dtype), repr(values.tolist()) if values.dtype == object else values]
