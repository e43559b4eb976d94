"""A table for SciPy's functions, which take too long for the op table: each row is one call.

A call is an expression over the names of a module and some arrays to differentiate. It runs with
SciPy's own module on plain arrays, for the values and the finite differences, and then with ours.
Fixed calls cover each option once, at far less cost than drawing them at random.
"""

import importlib
import re

import numpy as np
from numpy.testing import assert_allclose

import tape
import tape.numpy
from tape.core.containers import nest


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def _namespace(top, modules):
    found = {}
    for name in modules:
        module = importlib.import_module(f"{top}.{name}")
        found |= {key: getattr(module, key) for key in module.__all__}
    return found


class Table:
    def __init__(self, modules, arrays, constants):
        """Each of `arrays` is also a constant, under its name in capitals."""
        self.arrays = {name: np.asarray(x)[()] for name, x in arrays.items()}
        shared = {name.upper(): x for name, x in self.arrays.items()} | constants | {"np": np}
        self.theirs = _namespace("scipy", modules) | shared
        self.ours = _namespace("tape.scipy", modules) | shared | {"np": tape.numpy}

    def functions(self, call):
        """The call with SciPy's functions, the call with ours, and their arguments."""
        names = [name for name in self.arrays if re.search(rf"(?<![\w.'\"]){name}\b(?!=)", call)]
        source = f"lambda {', '.join(names)}: ({call})"
        arrays = [self.arrays[name].copy() for name in names]
        return eval(source, self.theirs), eval(source, self.ours), arrays

    def check(self, call, **options):
        theirs, ours, arrays = self.functions(call)
        assert_same_function(ours, theirs, *arrays, **options)

    def check_transforms(self, call):
        """Check a compiled gradient at values that it was not traced with, and a batch."""
        _, ours, arrays = self.functions(call)
        f = tape.value_and_grad(lambda xs: np.sum(np.sin(ours(*xs))))
        compiled, others = tape.function(f), [x * 0.93 for x in arrays]
        compiled(arrays)
        batch = tape.vmap(f)([np.stack(pair) for pair in zip(arrays, others, strict=True)])
        results = (nest.leaves(y) for y in (f(others), compiled(others), batch))
        for wanted, found, batched in zip(*results, strict=True):
            assert_allclose(found, wanted, rtol=1e-9, atol=1e-10)
            assert_allclose(batched[1], wanted, rtol=1e-9, atol=1e-10)

    def assert_covers(self, calls, names=None):
        """These names, or else all that we replace with a twin, must be in one of the calls."""
        homes = {name: str(getattr(value, "__module__", "")) for name, value in self.ours.items()}
        names = names or [name for name, home in homes.items() if home.startswith("tape.scipy")]
        assert names
        assert set(names) - set(re.findall(r"\w+", " ".join(calls))) == set()


def _flat(result):
    leaves = [np.ravel(leaf) for leaf in nest.leaves(result)]
    return np.concatenate([part for leaf in leaves for part in (np.real(leaf), np.imag(leaf))])


def assert_same_function(ours, theirs, *xs, step=2e-4, tolerance=1e-6):
    """Compare values, both modes and a second derivative with `theirs`, along a random line."""
    rng = np.random.default_rng(1)

    def direction(x):
        real, imaginary = rng.uniform(0.5, 1, (2, *np.shape(x))) * np.where(x == 0, 1, x)
        return real + 0.5j * imaginary if np.iscomplexobj(x) else real

    directions = list(map(direction, xs))

    def along(f, t):
        return f(*(x + t * d for x, d in zip(xs, directions, strict=True)))

    results = [along(theirs, k * step) for k in range(-2, 3)]
    samples = np.array(list(map(_flat, results)))
    size, finite = np.abs(samples[np.isfinite(samples)]).max(), np.isfinite(samples[2])
    slope = np.array([1, -8, 0, 8, -1]) @ samples[:, finite] / (12 * step)
    bend = np.array([-1, 16, -30, 16, -1]) @ samples[:, finite] / (12 * step**2)
    weights = rng.uniform(0.5, 1, slope.shape)
    assert slope.any()

    def checked(t):
        result = along(ours, t)
        for found, wanted in zip(nest.leaves(result), nest.leaves(results[2]), strict=True):
            found = np.asarray(tape.stop_gradient(found))
            assert_allclose(found, np.asarray(wanted), rtol=1e-9, atol=1e-12 * size, strict=True)
        return _flat(result)[finite]

    def value_and_slope(t):
        value, pullback = tape.vjp(checked, t)
        return value, pullback(weights)[0]

    (_, reverse), (forward, second) = tape.jvp(value_and_slope, (0.0,), (1.0,))
    close = {"rtol": tolerance, "atol": tolerance / 100 * size}
    assert_allclose(forward, slope, **close)
    assert_allclose(reverse, weights @ slope, **close)
    assert_allclose(second, weights @ bend, rtol=100 * tolerance, atol=10 * tolerance * size)
