"""Tools for checking derivatives."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from tape.testing._by_hand import check_gradient_function
from tape.testing._checker import check_gradients
from tape.testing._conformance import check_backend
from tape.testing._taylor import taylor_test

__all__ = ["check_backend", "check_gradient_function", "check_gradients", "taylor_test"]


def __getattr__(name: str) -> _ModuleType:
    """`strategies` needs Hypothesis, so it loads on first use."""
    if name != "strategies":
        raise AttributeError(f"module 'tape.testing' has no attribute {name!r}")
    return _importlib.import_module("tape.testing.strategies")
