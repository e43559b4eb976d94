"""SciPy, differentiable: `import tape.scipy as sp`, then `sp.special.logsumexp(x)`.

Submodules load on first use. Those that have no file here are SciPy's own, mirrored as they are.
"""

import importlib as _importlib
import importlib.util as _util
import sys as _sys
from importlib.machinery import ModuleSpec as _ModuleSpec
from types import ModuleType as _ModuleType
from typing import Any as _Any

from tape._extras import require as _require
from tape._mirror import mirror as _mirror


class _Mirrors:
    """The importer of last resort, so that `from tape.scipy.optimize import minimize` works."""

    def find_spec(self, name: str, path: _Any, target: _Any = None) -> _ModuleSpec | None:
        if not name.startswith(f"{__name__}.") or "._" in name:
            return None
        _require("scipy", "scipy")
        theirs = _util.find_spec(name.removeprefix("tape."))
        loader: _Any = self
        return theirs and _ModuleSpec(name, loader, is_package=theirs.parent == theirs.name)

    def create_module(self, spec: _ModuleSpec) -> None:
        return None

    def exec_module(self, module: _ModuleType) -> None:
        theirs = _importlib.import_module(module.__name__.removeprefix("tape."))
        vars(module)["__getattr__"] = _mirror(theirs, vars(module))


_sys.meta_path.append(_Mirrors())


def __getattr__(name: str) -> _Any:
    if name.startswith("_") and name not in ("__all__", "__version__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _util.find_spec(f"{__name__}.{name}"):
        return _importlib.import_module(f"{__name__}.{name}")
    return getattr(_require("scipy", "scipy"), name)


def __dir__() -> list[str]:
    return dir(_require("scipy", "scipy"))
