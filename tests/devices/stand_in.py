"""CuPy for a machine with no GPU: NumPy underneath, and as strict and as unhelpful as the original.

It has only the names that the back end uses. Each call is checked against the signature in the
installed CuPy, which also chooses the loop of each ufunc. Where CuPy is silent, this is hostile:
indices wrap, a repeated index keeps its first value, and empty or failed results hold rubbish.
test_stand_in.py holds it to these claims, and on a GPU it holds CuPy to the same.
"""

import contextlib
import functools
import inspect
import re
from types import SimpleNamespace

import cupy
import cupyx
import cupyx.scipy.special
import ml_dtypes
import numpy as np
import scipy.special
from cupy._core import _scalar

from tape.backends.cuda.corrections import CORRECTIONS
from tape.backends.host.dlpack import marked
from tests.devices import formulas, launches

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
state = SimpleNamespace(device=0, cards=2, syncs=0, uploads=0, linalg="ignore")


@functools.cache
def real_signature(function):
    """Compiled functions and methods have theirs on the first line of the docstring."""
    try:
        return inspect.signature(function)
    except ValueError:
        parameters = re.match(r"[\w.]+\((.*?)\)(?: ->.*)?$", function.__doc__.splitlines()[0])[1]
        names = re.sub(r"=[^,]*", "=0", re.sub(r"\b\w+ (?=\w)", "", parameters))
        return inspect.signature(eval(f"lambda {names}: 0"))


def like(original):
    """Refuse the calls that the signature of CuPy's `original` does not admit."""

    def decorate(function):
        signature = real_signature(original)

        @functools.wraps(function)
        def call(*args, **kwargs):
            signature.bind(*args, **kwargs)
            return function(*args, **kwargs)

        call.__signature__ = signature
        return call

    return decorate


class Pointer:
    def __init__(self, array, offset):
        self.array, self.offset = array, offset

    def __add__(self, offset):
        return Pointer(self.array, self.offset + offset)

    @property
    def ptr(self):
        return raw(self.array).ctypes.data + self.offset


class ndarray:  # noqa: N801
    """Not a subclass of NumPy's, which `np.asarray` would unwrap without a word."""

    __hash__ = None
    _by_address = False  # such a view has no `base`

    def __init__(self, shape, dtype, memptr, strides):
        whole, self._by_address = memptr.array, True
        assert whole._a.flags.c_contiguous, "the address of a view says nothing of its elements"
        self.device, self._a = (
            whole.device,
            np.empty(shape, dtype)
            if 0 in shape
            else np.ndarray(shape, dtype, whole._a, memptr.offset, strides),
        )

    shape, dtype, ndim, size, strides = (
        property(lambda self, name=name: getattr(self._a, name))
        for name in ("shape", "dtype", "ndim", "size", "strides")
    )
    data = property(lambda self: Pointer(self, 0))
    flags = property(
        lambda self: SimpleNamespace(
            c_contiguous=self._a.flags.c_contiguous, f_contiguous=self._a.flags.f_contiguous
        )
    )
    real = property(lambda self: held(raw(self).real))
    imag = property(lambda self: held(raw(self).imag))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        readable = ndarray | np.ndarray | np.generic | int | float
        # `map` asks with no Python frame of its own, as CuPy's compiled code does.
        if not all(map(isinstance, inputs, [readable] * len(inputs))):
            return NotImplemented  # CuPy gives way to a type that it cannot read
        return getattr(cp, ufunc.__name__)(*inputs, **options)

    def __mul__(self, other):
        return np.multiply(self, other)

    def __iadd__(self, other):
        return cp.add(self, other, self)

    def __bool__(self):
        return bool(self.get())

    def get(self):
        launches.refuse_in_capture("a copy to the host")
        state.syncs += 1
        return raw(self).copy("C")

    def fill(self, value):
        raw(self).fill(value + 0)  # a zero of either sign is set by memset

    def nonzero(self):
        return cp.nonzero(self)

    def __getitem__(self, key):
        key, is_basic = wrapped_key(self.shape, key)
        return held(raw(self)[key]) if is_basic else new(raw(self)[key])

    def __setitem__(self, key, value):
        key, is_basic = wrapped_key(self.shape, key)
        target = raw(self)
        if is_basic:
            target[key] = raw(value, scalars=True)
            return
        places = np.arange(target.size).reshape(target.shape)[key]
        values = np.empty(np.shape(places), target.dtype)
        values[...] = raw(value, scalars=True)
        target.flat[np.ravel(places)[::-1]] = values.ravel()[::-1]

    def __dlpack__(self, **options):
        real_signature(cupy.ndarray.__dlpack__).bind(self, **options)
        state.stream = options.pop("stream")
        return marked(self._a.__dlpack__(**options), 0)  # CuPy has no read-only arrays

    def __dlpack_device__(self):
        return 2, self.device.id


def _check_size(shape, dtype):
    if (size := np.prod(shape) * np.dtype(dtype).itemsize) > 1 << 36:
        raise cupy.cuda.memory.OutOfMemoryError(size, 0)


def _method(name, makes_view):
    @like(getattr(cupy.ndarray, name))
    def method(self, *args, **kwargs):
        if name == "copy":
            _check_size(self.shape, self.dtype)
        result = getattr(raw(self), name)(*args, **kwargs)
        return self if result is self._a else held(result) if makes_view else new(result)

    setattr(ndarray, name, method)


for _name in "reshape transpose swapaxes diagonal astype copy sum prod max min".split():
    _method(_name, _name not in ("sum", "prod", "max", "min"))


def held(array):
    array = np.asarray(array)
    assert array.dtype.char not in "gGO", f"CuPy has no {array.dtype}"
    x = object.__new__(ndarray)
    x._a, x.device = array, SimpleNamespace(id=state.device)
    return x


def new(result, order="C"):
    """The result of a kernel. There are no scalars, and no named tuples."""
    if isinstance(result, tuple):
        return tuple(new(part, order) for part in result)
    return held(np.array(result, order=order))


def raw(x, scalars=False):
    if isinstance(x, ndarray):
        if x.device.id != state.device:
            raise ValueError("The device where the array resides is not the current device.")
        return x._a
    if scalars and isinstance(x, int | float | complex | np.generic):
        return x
    raise TypeError(f"Unsupported type {type(x)}")


def wrapped_key(shape, key):
    """The key with its integer arrays wrapped into range, and whether it has no arrays."""
    items = [
        raw(cp.asarray(item)) if isinstance(item, ndarray | np.ndarray | list) else item
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    masks = [item.ndim if getattr(item, "dtype", None) == np.bool_ else None for item in items]
    used = [
        int(i is not None and i is not ...) if n is None else n
        for i, n in zip(items, masks, strict=True)
    ]
    axis = 0
    for k, item in enumerate(items):
        if isinstance(item, np.ndarray) and masks[k] is None and axis < len(shape) and shape[axis]:
            items[k] = np.asarray(item % shape[axis])
        axis += len(shape) - sum(used) if item is ... else used[k]
    state.syncs += any(n is not None for n in masks)
    is_basic = not any(isinstance(item, np.ndarray) for item in items)
    ends = is_basic and not any(item is ... for item in items)
    return (*items, ...) if ends else tuple(items), is_basic


def _overridden(kernel, args, kwargs):
    for x in args:
        if hasattr(x, "__cupy_override_elementwise_kernel__"):
            return [x.__cupy_override_elementwise_kernel__(kernel, *args, **kwargs)]
    return None


class ufunc:  # noqa: N801
    _AT = {"add": "efdilqILQ", "maximum": "fdilqILQ"}  # noqa: RUF012

    def __init__(self, original, function):
        self.original, self.function = original, function
        self.formula = formulas.as_in_cupy(function.__name__, function)
        self.types, self.nin = original.types, original.nin

    @functools.cache  # noqa: B019 (they live for ever)
    def loop(self, *kinds):
        """CuPy's own choice of dtypes, or its TypeError."""
        samples = [_scalar.CScalar(kind(1)) for kind in kinds]
        routine = self.original._ops.guess_routine(self.original.name, {}, samples, None, None)
        return routine.resolve_dtypes([], [])

    def __call__(self, *args):
        if overridden := _overridden(self, args, {}):
            return overridden[0]
        inputs = [raw(x, scalars=True) for x in args[: self.nin]]
        kinds = [x.dtype.type if hasattr(x, "dtype") else type(x) for x in inputs]
        dtypes, outs = self.loop(*kinds)
        inputs = [np.asarray(x).astype(dtype) for x, dtype in zip(inputs, dtypes, strict=True)]
        if self.function is np.power and outs[0].kind == "i":
            inputs[1] = np.maximum(inputs[1], 0)  # a negative exponent does not raise
        with np.errstate(all="ignore"):
            results = self.formula(*inputs)
            if len(outs) > 1:
                return new(tuple(r.astype(dtype) for r, dtype in zip(results, outs, strict=True)))
            result = results.astype(outs[0])
        if len(args) == self.nin:
            return new(result, "K")
        np.copyto(raw(args[-1]), result)
        return args[-1]

    def at(self, a, key, value):
        if a.dtype.char not in self._AT.get(self.function.__name__, ""):
            raise TypeError(f"cupy.{self.function.__name__}.at does not support {a.dtype}")
        key, _ = wrapped_key(a.shape, key)
        values = np.broadcast_to(raw(value).astype(a.dtype), raw(a)[key].shape)
        self.function.at(raw(a), key, values)


def _flag(found, flag):
    flag[0] |= np.any(found)


TWINS = {
    "tape_where": np.where,
    "tape_keep": lambda x, mask: np.where(mask, x, x.dtype.type(0)),
    "tape_share": lambda x, kept, ties: np.where(kept, np.where(ties, x * x.dtype.type(0.5), x), 0),
    "tape_flag_any": _flag,
    "tape_flag_outside": lambda i, n, flag: _flag((i < -n) | (i >= n), flag),
    **{f"tape_{name}": functools.partial(formulas.corrected, name) for name in CORRECTIONS},
}
"""What each of our kernels does. test_kernels.py compiles the real ones."""


class ElementwiseKernel:
    def __init__(self, inputs, outputs, body, name):
        self.original, self.twin = cupy.ElementwiseKernel(inputs, outputs, body, name), TWINS[name]
        self.nin = self.original.nin

    def __call__(self, *args):
        values = [raw(x, scalars=True) for x in args]
        dtypes = [x.dtype if isinstance(x, ndarray) else None for x in args]
        _, outs, _ = self.original._decide_params_type(
            tuple(dtypes[: self.nin]), tuple(dtypes[self.nin :])
        )
        if self.original.out_params[0].raw:
            return self.twin(*values)
        result = np.asarray(self.twin(*values[: self.nin])).astype(outs[0])
        if len(args) == self.nin:
            return new(result)
        values[-1][...] = result
        return args[-1]


class ReductionKernel:
    """We have only one."""

    def __init__(self, *source):
        self.original = cupy.ReductionKernel(*source)
        assert self.original.name == "tape_dot"

    def __call__(self, x, y, counts, *, axis):
        assert (y.dtype, counts.dtype) == (x.dtype, bool)
        with np.errstate(all="ignore"):
            return new(np.sum(raw(x) * raw(y), axis, x.dtype, where=raw(counts)))


@contextlib.contextmanager
def _setting(name, value):
    before = getattr(state, name)
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, before)


def _upload(x, dtype=None):
    state.uploads += not isinstance(x, ndarray)
    result = new(np.array(raw(x) if isinstance(x, ndarray) else x, dtype), "K")
    if not result.ndim and not isinstance(x, ndarray) and result._a == 0:
        result.fill(0)
    return result


def _rubbish(shape, dtype):
    return np.full(shape, 77 if np.dtype(dtype).kind in "biu" else np.nan, dtype)


def _on_card(original, function, arrays=1, syncs=False, order="C"):
    """A function whose first arguments must be on the card."""

    @like(original)
    def call(*args, **kwargs):
        bound = real_signature(original).bind(*args, **kwargs) if kwargs else None
        args, kwargs = (bound.args, bound.kwargs) if bound else (args, kwargs)
        given = [raw(x) if k < arrays or isinstance(x, ndarray) else x for k, x in enumerate(args)]
        state.syncs += syncs
        with np.errstate(all="ignore"):
            return new(function(*given, **kwargs), order)

    return call


def _joining(name):
    @like(getattr(cupy, name))
    def join(parts, axis):
        return new(getattr(np, name)([raw(x) for x in parts], axis))

    return join


def _matmul(x, y, *, out=None):
    launches.refuse_in_capture("cuBLAS")
    if BFLOAT16 in (x.dtype, y.dtype) and max(x.ndim, y.ndim) > 2:
        raise TypeError("a product of stacks of bfloat16 is not supported")
    if out is None:
        return new(np.matmul(raw(x), raw(y)))
    assert out.flags.c_contiguous and not any(np.shares_memory(raw(out), raw(a)) for a in (x, y))
    np.matmul(raw(x), raw(y), raw(out), casting="no")
    return out


def _rfft(x, *args):
    """CuPy copies a view, but only one that has a `base`."""
    if x._by_address and x.flags.c_contiguous and x.data.ptr % (2 * x.dtype.itemsize):
        raise RuntimeError("CUFFT_INVALID_VALUE")
    return _on_card(cupy.fft.rfft, np.fft.rfft)(x, *args)


def _convolve(x, y):
    """By FFT, which CuPy chooses for all floats."""
    n = len(x) + len(y) - 1
    return np.fft.irfft(np.fft.rfft(x, n) * np.fft.rfft(y, n), n)


def _irfft(x, n, axis, norm):
    ends = np.take(x, [k for k in {0, 0 if n % 2 else n // 2} if k < x.shape[axis]], axis)
    return np.fft.irfft(x, n, axis, norm) + (np.nan if ends.imag.any() else 0)


def _linalg(name, arrays=1):
    def run(a, *args):
        assert a.size, "cuSOLVER refuses some empty matrices"
        if name == "solve" and a.shape[:-1] != args[0].shape[:-1]:
            raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
        state.syncs += state.linalg == "raise"
        try:
            result = getattr(np.linalg, name)(a, *args)
            if name in ("eigh", "svd") and a.dtype.kind == "c":  # any phase is as good as another
                result[name == "eigh"][...] *= np.exp(0.3j)
                if name == "svd":
                    result[2][...] *= np.exp(-0.3j)
            return result
        except np.linalg.LinAlgError:
            if state.linalg == "raise" or a.shape[-1] != a.shape[-2]:
                raise
            return np.full_like(args[0] if name == "solve" else a, 7)

    return _on_card(getattr(cupy.linalg, name), run, arrays, order="F")


def solve_triangular(a, b, trans=0, lower=False):
    """The original cannot be imported without cuBLAS, so test_kernels.py reads its source."""
    a, b = raw(a), raw(b).astype(a.dtype)  # it computes in the dtype of `a`
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("incompatible batch count")
    triangle = np.tril(a) if lower else np.triu(a)
    if not np.diagonal(a, 0, -2, -1).all():
        return new(np.full_like(b, 7))
    return new(np.linalg.solve(triangle, b), "F")


def _ufuncs(module, twins):
    names = [name for name in dir(module) if isinstance(getattr(module, name), cupy.ufunc)]
    return {n: ufunc(getattr(module, n), getattr(twins, n)) for n in names if hasattr(twins, n)}


def _from_dlpack(producer):
    assert producer.__dlpack_device__()[0] == 2
    capsule = marked(producer.__dlpack__(stream=1, max_version=(1, 0)), 0)  # it drops the flags
    return held(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule)))


cp = SimpleNamespace(
    **_ufuncs(cupy, np)
    | {
        name: _on_card(getattr(cupy, name), getattr(np, name))
        for name in """all any around argsort count_nonzero cumprod cumsum imag isclose
        isin isneginf isposinf roll round searchsorted""".split()
    }
    | {
        name: _on_card(
            getattr(cupy, name),
            lambda a, axis=None, dtype=None, out=None, keepdims=False, name=name: getattr(np, name)(
                a, axis, keepdims=keepdims
            ),
        )
        for name in ("argmax", "argmin")
    }
    | {
        name: _on_card(getattr(cupy, name), getattr(np, name), syncs=True)
        for name in ("argwhere", "flatnonzero", "nonzero")
    }
    | {
        name: _on_card(getattr(cupy, name), function, arrays=0)
        for name, function in {
            "arange": lambda n, stop=None, step=1, dtype=None: np.arange(n, dtype=dtype),
            "empty": _rubbish,
            "eye": np.eye,
            "full": lambda shape, value, dtype: np.full(shape, value, dtype),
            "zeros": np.zeros,
        }.items()
    },
    __version__=cupy.__version__,
    ElementwiseKernel=ElementwiseKernel,
    ReductionKernel=ReductionKernel,
    RawModule=like(cupy.RawModule)(launches.RawModule),
    array=like(cupy.array)(_upload),
    asarray=like(cupy.asarray)(lambda x: x if isinstance(x, ndarray) else _upload(x)),
    broadcast_to=like(cupy.broadcast_to)(lambda x, shape: held(np.broadcast_to(raw(x), shape))),
    concatenate=_joining("concatenate"),
    convolve=_on_card(cupy.convolve, _convolve, arrays=2),
    copyto=like(cupy.copyto)(lambda dst, src: np.copyto(raw(dst), raw(src))),
    from_dlpack=_from_dlpack,
    matmul=_matmul,
    ndarray=ndarray,
    stack=_joining("stack"),
    ufunc=ufunc,
    cuda=SimpleNamespace(
        Device=functools.partial(_setting, "device"),
        Stream=launches.Stream,
        get_current_stream=launches.current_stream,
        memory=SimpleNamespace(OutOfMemoryError=cupy.cuda.memory.OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=cupy.cuda.runtime.CUDARuntimeError,
            getDeviceCount=lambda: state.cards,
            driverGetVersion=lambda: 13000,
        ),
    ),
    fft=SimpleNamespace(
        **{n: _on_card(getattr(cupy.fft, n), getattr(np.fft, n)) for n in ("fft", "ifft")},
        rfft=_rfft,
        irfft=_on_card(cupy.fft.irfft, _irfft),
    ),
    linalg=SimpleNamespace(
        **{name: _linalg(name) for name in "cholesky det eigh inv qr slogdet svd".split()},
        solve=_linalg("solve", 2),
    ),
)

MODULES = {
    "cupy": cp,
    "cupyx": SimpleNamespace(
        errstate=like(cupyx.errstate)(lambda linalg: _setting("linalg", linalg))
    ),
    "cupyx.scipy.linalg": SimpleNamespace(solve_triangular=solve_triangular),
    "cupyx.scipy.special": SimpleNamespace(**_ufuncs(cupyx.scipy.special, scipy.special)),
}
