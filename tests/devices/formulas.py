"""The stand-in's arithmetic, where that is not NumPy's: CuPy's formulas, and our corrections."""

import ctypes
import functools

import numpy as np
from scipy import special

from tape.backends.cuda.corrections import CORRECTIONS
from tests.devices import launches


def _for_kind(kind, formula, otherwise):
    return lambda *xs: (formula if xs[0].dtype.kind == kind else otherwise)(*xs)


def _nan_at_poles(function):
    def formula(a, b):
        total = np.add(a, b, dtype=float)
        is_pole = (total <= 0) & (total % 1 == 0) & (a % 1 > 0) & (b % 1 > 0)
        return np.where(is_pole, np.nan, function(a, b))

    return formula


_FORMULAS = {
    "floor_divide": ("f", lambda x, y: np.floor(x / y)),
    "remainder": ("f", lambda x, y: x - np.floor(x / y) * y),
    "logaddexp2": ("f", lambda x, y: np.fmax(x, y) + np.log2(1 + np.exp2(-abs(x - y)))),
    "exprel": ("f", lambda x: np.where(abs(x) >= 1e-16, np.expm1(x) / x, 1)),
    "pseudo_huber": ("f", lambda delta, r: delta**2 * (np.sqrt(1 + (r / delta) ** 2) - 1)),
    "beta": ("f", _nan_at_poles(special.beta)),
    "betaln": ("f", _nan_at_poles(special.betaln)),
    "i0e": ("f", lambda x: np.exp(-abs(x)) * special.i0(x)),
    "i1e": ("f", lambda x: np.exp(-abs(x)) * special.i1(x)),
    "k0e": ("f", lambda x: np.exp(x) * special.k0(x)),
    "k1e": ("f", lambda x: np.exp(x) * special.k1(x)),
    "expm1": ("c", lambda z: np.exp(z) - 1),
    "log1p": ("c", lambda z: np.log(z + 1)),
    "xlog1py": ("c", lambda x, z: special.xlogy(x, z + 1)),
}


def as_in_cupy(name, function):
    return _for_kind(*_FORMULAS[name], function) if name in _FORMULAS else function


_TYPES = {"f": "float", "d": "double", "F": "std::complex<float>", "D": "std::complex<double>"}


@functools.cache
def _corrections():
    """Their own source, as loops for the host. test_kernels.py compiles it for a card."""
    source = ["#include <math.h>", "#include <complex>"]
    for name, (kind, inputs, body) in CORRECTIONS.items():
        reads = "".join(f"{x} = in[{k} * n + i];" for k, x in enumerate(inputs.split(",")))
        for char in "fd" if kind == "f" else "FD":
            source.append(
                f'namespace {char} {{ using T = {_TYPES[char]}; extern "C" void {name}_{char}('
                f"T *in, T *out, long n) {{ for (long i = 0; i < n; i++) {{"
                f"{reads} T &z = out[i]; {body}; }} }} }}"
            )
    return launches.on_host("\n".join(source))


def corrected(name, *arrays):
    inputs = np.array(np.broadcast_arrays(*arrays), order="C")
    out = np.empty(inputs.shape[1:], inputs.dtype)
    loop = _corrections()[f"{name}_{out.dtype.char}"]
    loop(inputs.ctypes, out.ctypes, ctypes.c_long(out.size))
    return out
