"""Which adapter serves which kind of array. See Note [Other kinds of array]."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from tape.core.containers import adapters
from tape.core.containers.adapters import Adapter

_LIBRARIES = {
    "pandas": ("DataFrame", "Index", "Series", "TensorArray"),
    "xarray": ("DataArray", "Dataset", "Variable"),
}
"""The libraries that have an adapter in the module of the same name here, and their arrays."""


def _ours(name: str) -> Any:
    return importlib.import_module(f"tape.interop.{name}")


def _find(kind: type) -> Adapter | None:
    if issubclass(kind, np.ndarray):
        # A memory map gives plain results, and `tape.numpy.ndarray` equals NumPy's.
        if kind == np.ndarray or issubclass(kind, np.memmap):
            return None
        if not issubclass(kind, np.recarray):
            return _ours("subclasses").adapter_of(kind)  # type: ignore[no-any-return]
    for base in kind.__mro__:
        home = str(base.__module__).removeprefix("tape.interop.").partition(".")[0]
        if base.__name__ in _LIBRARIES.get(home, ()) or (home, base.__name__) == _RECORDS:
            return _ours(home).ADAPTER  # type: ignore[no-any-return]
    return None


_RECORDS = "records", "Records"
adapters.FINDERS.append(_find)


_PREPARATIONS: dict[str, Callable[[ModuleType], Any]] = {
    "pandas": lambda _: _ours("pandas"),
    "xarray": lambda _: _ours("xarray"),
    "numpy.ma": lambda ma: _ours("subclasses.deference").prepare_masked(ma),
    "scipy.sparse": lambda sparse: _ours("subclasses.deference").prepare_sparse(sparse),
}
"""What to do once a library has been imported. That cannot wait for a first call of ours, as the
library's constructors and operators must know Tensors beforehand."""


class _AfterImport:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _PREPARATIONS or target is not None:  # a reload keeps its classes
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _PREPARATIONS[module.__name__](module)


def watch_imports() -> None:
    sys.meta_path.insert(0, _AfterImport())
    for name, prepare in _PREPARATIONS.items():
        if module := sys.modules.get(name):
            prepare(module)
