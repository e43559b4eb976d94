"""Gradients through published packages, unedited. It prints the table of docs/adopting.md.

    pip install -r benchmarks/packages.txt
    python benchmarks/packages.py [package ...]

Each package gets a process of its own. Its task is first run as it is, for the value, the time and
central differences in every parameter. Only then is the package adopted. Timed calls take turns on
one core with plain calls in a copy of the process from before that.
"""

import contextlib
import importlib
import importlib.metadata
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from package_tasks import TASKS
from timing import median_ms

import tape

COLUMNS = "Package", "Field", "Task", "Right", "Plain, ms", "Idle", "Eager", "Compiled"
SECONDS = 0.01
TURNS = 15


class Plain:
    """A fork of this process that times `call` on request, and so never sees `adopt`."""

    def __init__(self, call):
        self.pipe, theirs = multiprocessing.Pipe()
        if not os.fork():
            self.pipe.close()
            with contextlib.suppress(EOFError):
                while theirs.recv():
                    theirs.send(median_ms(call, SECONDS))
            os._exit(0)

    def ms(self):
        self.pipe.send(True)
        return self.pipe.recv()

    def ratio(self, call):
        ratios, end = [], time.perf_counter() + 2
        while len(ratios) < TURNS and (not ratios or time.perf_counter() < end):
            ratios.append(median_ms(call, SECONDS) / self.ms())
        return statistics.median(ratios)


def differences(f, x):
    steps = 1e-6 * np.where(x == 0, 1, np.abs(x))
    return np.array([f(x + step) - f(x - step) for step in np.diag(steps)]) / (2 * steps)


def is_right(found, expected, x):
    """Slopes are compared per relative change, since the parameters have units of their own."""
    scale = np.where(x == 0, 1, np.abs(x))
    error, size = np.abs((found[1] - expected[1]) * scale), np.abs(expected[1] * scale)
    return np.isclose(found[0], expected[0], rtol=1e-9, atol=0) and error.max() < 1e-5 * size.max()


def attempt(both, x, expected, plain):
    """The time of a value and gradient over the plain call's, or a word for why it has none."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            results = [both(x), both(x)]
    except tape.TapeError as error:
        print(error, file=sys.stderr)
        return "raises"
    ours = {str(w.message) for w in caught if "tape." in str(w.message)}
    print(*ours, sep="\n", end="\n" * bool(ours), file=sys.stderr)
    if not all(is_right(found, expected, x) for found in results):
        return "warns" if ours else "WRONG"
    return "runs eagerly" if ours else plain.ratio(lambda: both(x))


def row(name):
    field, make = TASKS[name]
    f, start = make()
    x = np.array(start, float)
    expected = f(x.copy()), differences(f, x)
    plain = Plain(lambda: f(x.copy()))

    tape.adopt(importlib.import_module(name))
    eager = attempt(tape.value_and_grad(f), x, expected, plain)
    works = not isinstance(eager, str)
    compiled = attempt(tape.function(tape.value_and_grad(f)), x, expected, plain) if works else ""
    assert f(x.copy()) == expected[0], "A plain call no longer gives what it gave."
    idle = plain.ratio(lambda: f(x.copy()))

    def ratio(found):
        return found if isinstance(found, str) else f"{float(f'{found:.2g}'):g}"

    project = importlib.metadata.packages_distributions()[name][0]
    return (
        *(f"{project} {importlib.metadata.version(project)}", field, make.__doc__),
        *("yes" if works else f"no: {eager}", f"{plain.ms():.2g}", f"{idle:.2f}"),
        *(ratio(eager) if works else "", ratio(compiled)),
    )


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print("|", " | ".join(COLUMNS), "|\n|" + "---|" * len(COLUMNS), flush=True)
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as pool:
        for cells in pool.map(row, sys.argv[1:] or TASKS):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
