"""Writes supported.md from the registry. Run it as `python -m docs.supported`."""

import importlib
import inspect
import textwrap
from collections import defaultdict
from pathlib import Path

import numpy as np

import tape.numpy
import tape.ops.special.ufuncs
from tape.ops.dispatch import FUNCTIONS, NO_DERIVATIVE

PAGE = Path(__file__).with_suffix(".md")
NUMPY = ["numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "numpy.emath"]
SCIPY = """
special linalg fft fftpack signal signal.windows sparse sparse.linalg stats integrate interpolate
ndimage spatial spatial.distance spatial.transform optimize
""".split()
INTRO = """\
# Supported functions

Generated from the registry by `python -m docs.supported`. [NumPy and SciPy](numpy.md) says how to
reach these, and [Limits](limits.md) where they stop. Any other function raises on a tracked Tensor,
unless it is written in terms of these.
"""


def registered(module):
    """The names of the functions in `module` that we stand in for, by whether they have rules."""
    found = defaultdict(list)
    for name in sorted(vars(module)):
        function = getattr(module, name) if name[0] != "_" else None
        if callable(function) and not inspect.isclass(function) and function in FUNCTIONS:
            found[function not in NO_DERIVATIVE].append(name)
    return found


def in_tape_scipy(name):
    ours, theirs = (importlib.import_module(f"{top}.{name}") for top in ("tape.scipy", "scipy"))
    names = set(ours.__all__)  # which loads the rules
    known = {*FUNCTIONS, *tape.ops.special.ufuncs.UFUNCS}
    return sorted(
        key
        for key in names
        if callable(original := getattr(theirs, key))
        and (original in known or is_ours(getattr(ours, key), original))
    )


def is_ours(value, original):
    """Whether `value` is more than the mirror's wrapper, which is equal to what it wraps."""
    return value is not original and (inspect.isclass(value) or value != original)


def sections():
    for name in NUMPY:
        module = np
        for part in name.split(".")[1:]:
            module = getattr(module, part)
        found = registered(module)
        yield f"`{name}`", found[True]
        yield f"`{name}`, with no derivative", found[False]
    for name in SCIPY:
        yield f"`tape.scipy.{name}`", in_tape_scipy(name)


def render():
    parts = [INTRO]
    for title, names in sections():
        if names:
            parts.append(f"## {title}\n\n{textwrap.fill(', '.join(names), 100)}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render())
