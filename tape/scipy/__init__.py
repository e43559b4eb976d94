"""SciPy, differentiable: `import tape.scipy as sp`, then `sp.special.logsumexp(x)`.

Submodules load on first use. Those that have no file here are SciPy's own, mirrored as they are.
"""

import importlib as _importlib
import importlib.util as _util
from typing import Any as _Any

from tape._extras import require as _require
from tape.interop import mirror as _mirror  # noqa: F401 (imports the submodules that have no file)


def __getattr__(name: str) -> _Any:
    if name.startswith("_") and name not in ("__all__", "__version__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _util.find_spec(f"{__name__}.{name}"):
        return _importlib.import_module(f"{__name__}.{name}")
    return getattr(_require("scipy", "scipy"), name)


def __dir__() -> list[str]:
    return dir(_require("scipy", "scipy"))
