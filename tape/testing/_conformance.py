"""Whether a plugged-in back end means what NumPy means."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tape.backends import HOST, backend_named, register_backend
from tape.backends.protocol import OPS
from tape.core.containers import nest
from tape.core.tensor import Tensor
from tape.ops.creation import tensor
from tape.transforms.forward import hvp, jvp
from tape.transforms.reverse import grad, vjp
from tape.transforms.vmap import vmap

_DTYPES = "bool int8 uint8 int32 int64 float16 float32 float64 complex64 complex128".split()
_REPEATS = np.array([2, 0, 2, -1, 2])


def _writes(x: Any) -> Any:
    y = x * 1
    y[1:, ::2] = np.sin(y[:-1, ::-2])
    y.T[0] *= y[0]
    y[_REPEATS, 1] = x.ravel()[:5]  # the last value for an index stays
    np.add.at(y, _REPEATS, x[0] * x[1])
    y[np.real(y) > 1] = 0.5
    return y


def _recurrence(x: Any) -> Any:
    y = x.flatten()
    for i in range(1, 5):
        y[i] = np.dot(y[:i], y[-i:])
    return y


def _positive(x: Any) -> Any:
    return x @ np.conjugate(x.T) + 4 * np.eye(4, dtype=x.dtype)


_PROGRAMS: dict[str, Callable[[Any], Any]] = {
    "arithmetic": lambda x: np.tanh(x * x[0] + 2) / (3 + abs(x)) ** 2 - np.arange(4, dtype="f4"),
    "selection": lambda x: np.where(np.real(x) > 0, np.exp(x), 0) + np.maximum(np.real(x), 0.25),
    "reductions": lambda x: (x.sum(0), np.real(x).max(1), x.mean(), x.prod(1), np.cumsum(x, 1)),
    "views": lambda x: (x.T[::-1, 1:].reshape(-1), x.diagonal(1), x[1, 2], np.real(x)[None]),
    "gathers": lambda x: (x[_REPEATS], x[:, _REPEATS], x[np.real(x) > 0], x[_REPEATS, _REPEATS]),
    "joins": lambda x: (np.stack([x, x.T], 1), np.concatenate([x, np.ones((1, 4), x.dtype)])),
    "sorting": lambda x: (np.sort(np.real(x)), x[np.argmax(np.real(x), 0)]),
    "writes": _writes,
    "a recurrence": _recurrence,
    "products": lambda x: (x @ x.T, x @ x[0], x.reshape(2, 2, 4) @ x, np.einsum("ij,kj", x, x)),
    "factorisations": lambda x: (
        np.linalg.cholesky(_positive(x)),
        np.linalg.solve(_positive(x), x),
    ),
    "an FFT": lambda x: (np.fft.fft(x), np.fft.irfft(x, 6)),
}
_FAULTS: dict[str, tuple[type[Exception], Callable[[Any], Any]]] = {
    "an index out of bounds": (IndexError, lambda x: x[np.array([0, 4])]),
    "a computed index out of bounds": (IndexError, lambda x: x[(x[0] > 9).astype(int) - 5]),
    "shapes that do not broadcast": (ValueError, lambda x: x + x[:3]),
    "a singular matrix": (np.linalg.LinAlgError, lambda x: np.linalg.inv(x * 0)),
}


def check_backend(backend: Any) -> list[str]:
    """Raise AssertionError unless a device gives the host's values, derivatives and errors.

    Args:
        backend: A plug-in, which this registers, or the name of a device.

    Returns:
        The ops that have gone through the host, because the device has no kernel for them.
    """
    if not isinstance(backend, str):
        register_backend(backend)
    device: Any = backend_named(backend)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*so it runs on the host")
        for dtype in _DTYPES:
            with _checking(f"copies of {dtype}"):
                _check_copies(device.name, dtype)
        for name, op in list(OPS.items()):
            if isinstance(op.reference, np.ufunc) and not name.startswith("scipy_"):
                with _checking(name):
                    _check_ufunc(device.name, op.reference)
        for dtype in "float64", "float32", "complex128":
            for name, program in _PROGRAMS.items():
                with _checking(f"{name} in {dtype}"):
                    _compare(lambda d, f=program, t=dtype: _derivatives(f, d, t), device.name)  # type: ignore[misc]
        with _checking("sums of float16, which must accumulate in float32"):
            _compare(_half_sums, device.name)
        for name, (error, program) in _FAULTS.items():
            with _checking(f"{name}, which must raise {error.__name__}"):
                _check_raises(error, program, _matrix(device.name, "float64"))
    return sorted(getattr(device, "through_host", ()))


@contextmanager
def _checking(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"The back end fails on {what}: {error}") from error


def _matrix(device: str, dtype: str) -> Tensor:
    values = np.sin(np.arange(16.0) * 7 + 1).reshape(4, 4)
    return tensor(values + 0.5j * values.T if "complex" in dtype else values, dtype, device)


def _compare(run: Callable[[str], Any], device: str) -> None:
    for ours, theirs in zip(nest.leaves(run(device)), nest.leaves(run(HOST.name)), strict=True):
        if ours.device != device:
            raise AssertionError(f"a result is on {ours.device!r}")
        expected = theirs.numpy()
        inexact = expected.dtype.kind in "fc"
        rounding = np.finfo(expected.dtype).eps ** 0.6 if inexact else 0
        scale = abs(expected[np.isfinite(expected)]).max(initial=0) if inexact else 0
        np.testing.assert_allclose(ours.numpy(), expected, rounding, rounding * scale, strict=True)


def _check_copies(device: str, dtype: str) -> None:
    plugin = getattr(backend_named(device), "plugin", None)
    for shape in (), (0, 2), (2, 3):
        values = np.ones(shape, dtype)
        if plugin is not None:
            native = plugin.from_host(given := values.copy())
            given[...] = 0  # which a device that kept the array would see
            np.testing.assert_array_equal(plugin.to_host(native), values, strict=True)
        x = tensor(values, device=device)
        others = x.copy(), x.astype(dtype), np.stack([x])[0, ...]
        for other in others:
            other[(slice(1),) * other.ndim] = 0
        np.testing.assert_array_equal(x.numpy(), values, "a kernel returned its input", strict=True)


def _check_ufunc(device: str, ufunc: np.ufunc) -> None:
    def run(device: str) -> list[Any]:
        results = []
        for values in np.array([0.3, 2.5], "f4"), np.array([0.3, -0.75]), np.array([1, 2, 3], "i4"):
            operands = [values, values[::-1]][: ufunc.nin]
            try:
                ufunc(*operands)
            except TypeError:
                continue
            results.append(ufunc(*[tensor(x, device=device) for x in operands]))
        return results

    with np.errstate(all="ignore"):
        _compare(run, device)


def _derivatives(program: Callable[[Any], Any], device: str, dtype: str) -> Any:
    def loss(x: Any) -> Any:
        return sum(np.sum(np.real(np.sin(y / 8))) for y in nest.leaves(program(x)))

    x = _matrix(device, dtype)
    y, pullback = vjp(program, x)
    tangents = np.stack([x, x * x])
    batched = vmap(lambda t: jvp(program, (x,), (t,))[1])(tangents)
    return y, pullback(y), batched, hvp(loss, (x,), (x,)), x


def _half_sums(device: str) -> Any:
    x, zeros = tensor(np.ones((3000, 2)), "float16", device), np.zeros(3000, int)
    total = np.zeros_like(x[:1])
    np.add.at(total, zeros, x)
    return x.sum(0), np.cumsum(x, 0)[-1], x.T @ x, total, grad(lambda w: w[zeros].sum())(x[0])


def _check_raises(error: type[Exception], program: Callable[[Any], Any], x: Tensor) -> None:
    try:
        program(x).numpy()  # a device may put an error off until a value is read
    except error:
        return
    raise AssertionError("nothing was raised")
