"""Finds the SciPy function inside which a gradient is about to be lost, to name it in the error."""

import sys
from types import FrameType, FunctionType


def _public_name(frame: FrameType, module: str) -> str | None:
    """None for the frame of a helper."""
    package, name = module.partition("._")[0], frame.f_code.co_qualname
    if "<" in name:  # A decorator's wrapper closes over the function that it wraps.
        cells = (frame.f_locals.get(cell) for cell in frame.f_code.co_freevars)
        names = (cell.__name__ for cell in cells if isinstance(cell, FunctionType))
        name = next((name for name in names if hasattr(sys.modules[package], name)), "_")
    if name[0] == "_" or package == "scipy":
        return None
    if "." in name and (owner := frame.f_locals.get("self")) is not None:
        label = getattr(owner, "__dict__", {}).get("name")  # a distribution's
        name = f"{label or type(owner).__name__}.{frame.f_code.co_name}"
    return f"{package}.{name}".removesuffix(".__init__").removesuffix(".__call__")


def scipy_function_called() -> str | None:
    """The outermost of SciPy's functions that is running on behalf of the nearest other code."""
    found = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("scipy."):
            found = _public_name(frame, module) or found
        elif not module.startswith(("tape.", "numpy.")):
            break
        frame = frame.f_back
    return found
