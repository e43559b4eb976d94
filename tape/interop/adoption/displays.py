"""Plots and progress bars. Nothing flows back from them, so they are given plain values."""

from __future__ import annotations

import functools
from typing import Any

from tape.core.checks.callers import DRAWING
from tape.core.tensor import Tensor
from tape.ops.dispatch import Function

_RETURN_NUMBERS = frozenset(
    "acorr angle_spectrum cohere csd hist hist2d magnitude_spectrum phase_spectrum psd specgram "
    "xcorr".split()
)
_OF_A_BAR = frozenset({"update", "reset", "set_postfix"})


def callee(f: Any) -> Function | None:
    """What to call in the place of `f`, or None if it displays nothing."""
    home = getattr(f, "__module__", None)
    if type(home) is not str or not home.startswith(("matplotlib.", "mpl_toolkits.", "tqdm.")):
        return None
    name = getattr(f, "__name__", "")
    if name in _OF_A_BAR or (home.startswith(DRAWING) and name not in _RETURN_NUMBERS):
        return functools.partial(_on_values, f)
    return functools.partial(_new_bar, f) if isinstance(f, type) and "tqdm" in home else None


def _on_values(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    return f(*_values(args), **_values(kwargs))


def _new_bar(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """The items of its iterable do come back."""
    return kind(*args, **{k: x if k == "iterable" else _values(x) for k, x in kwargs.items()})


def _values(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.numpy()[()]
    if type(x) is dict:
        return {key: _values(item) for key, item in x.items()}
    return type(x)(map(_values, x)) if type(x) in (list, tuple) else x
