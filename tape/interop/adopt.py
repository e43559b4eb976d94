"""Gradients through code that cannot be edited. See Note [Adoption] for how it works."""

import sys
from types import ModuleType
from typing import Any

from tape.errors import TapeError
from tape.interop import einops as _einops


def adopt(*modules: ModuleType) -> None:
    """Let gradients pass through the code of `modules`, as it is.

    Under a tape or a transform, their calls of NumPy, SciPy, `math`, `cmath`, `float` and `complex`
    take tracked values, as do their plain arrays and their Numba functions. At other times they run
    just as before. A package is adopted with all its submodules, even those that it imports later.

    Args:
        modules: Modules, not their names. Adopting one again finds any functions that are new.
    """
    from tape.interop.adoption import packages

    for module in modules:
        _check(module)
    _einops.register()
    packages.adopt(modules)


def _check(module: Any) -> None:
    is_listed = any(module is listed for listed in list(sys.modules.values()))  # it may wrap one
    if module is None or not (isinstance(module, ModuleType) or is_listed):
        name = module if isinstance(module, str) else getattr(module, "__module__", "its module")
        raise TapeError(
            f"adopt takes modules, but got the {type(module).__name__} {module!r:.60}. "
            f"Import {name} and pass the module itself."
        )
    if name_of(module).partition(".")[0] in ("numpy", "scipy", "math", "cmath", "tape"):
        raise TapeError(
            f"adopt cannot change {module.__name__}, on which tape itself runs. "
            "Adopt the module that calls it."
        )


def name_of(module: Any) -> str:
    """An object that wraps a module may have a name only in `sys.modules`."""
    listed = (name for name, x in list(sys.modules.items()) if x is module)
    return module.__name__ if isinstance(module, ModuleType) else next(listed)
