"""ndarray's operators, methods and attributes, and NumPy's two protocols, installed on Tensor."""

import inspect
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core import recording
from tape.core.checks.foreign import Overrides, check_arithmetic, overrides
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.containers.adapters import adapter_for
from tape.core.fast import shortcuts
from tape.core.modes.symbols import Symbol
from tape.core.table import ops
from tape.core.tensor import Tensor, current, device_of, is_inexact, peek
from tape.errors import TapeError
from tape.ops import arrays, devices, dispatch
from tape.ops.creation import TAKE_LIKE
from tape.ops.dispatch import FUNCTIONS, ORDINARY, Function
from tape.ops.linalg.products import matmul_
from tape.ops.manipulation import indexing
from tape.ops.manipulation.shape import outline, reshape_, transpose_
from tape.ops.protocols import ufuncs
from tape.ops.protocols.storing import into

_OPERANDS = (Tensor, np.ndarray, np.generic, int, float, complex, list, tuple, range)

FOREIGN_OPERATORS: list[Function] = []
"""For operands that are no arrays. Each takes `(name, x, y)`, and may return NotImplemented."""


def _foreign(name: str, x: Any, y: Any) -> Any:
    for operand in (x, y):
        if adapter := adapter_for(type(operand)):
            return adapter.operator(name, x, y)
        if overrides(operand, Overrides.UFUNCS) and operand is y and _gives_way(x, y, name):
            return NotImplemented
        if overrides(operand, Overrides.OPERATORS):
            return dispatch.call_foreign(getattr(operator, f"__{name}__"), operand, (x, y), {})
    results = (handle(name, x, y) for handle in FOREIGN_OPERATORS)
    return next((result for result in results if result is not NotImplemented), NotImplemented)


def _gives_way(x: Any, y: Any, name: str) -> bool:
    """Whether to leave an operator to a library's array, which may hold a Tensor as its data."""
    return _must_stay(x) and hasattr(type(y), f"__r{name}__")


def _is_operand(value: Any) -> bool:
    """Whether we should handle an operator, or leave it to the other side."""
    if type(value) in ORDINARY:
        return True
    if adapter_for(type(value)) or overrides(value, Overrides.OPERATORS):
        return False
    if isinstance(value, _OPERANDS):
        return True
    return hasattr(value, "__array__") and getattr(value, "__array_ufunc__", True) is not None


def _power_shortcut(x: Any, y: Any) -> np.ufunc | None:
    """The ufunc that ndarray's `x ** y` calls in place of `power`, where their results differ."""
    if not isinstance(x, Tensor) or arrays.is_scalar(x):
        return None
    if x.dtype.kind == "b":  # `square` gives int8, and `power` int64; the int may be a traced one
        return np.square if isinstance(y, int) and y == 2 else None
    if type(y) not in (int, float) or (x.dtype.kind != "c" and x.dtype != np.float16):
        return None
    if type(y) is int and y == 2:
        return np.square
    return np.sqrt if y == 0.5 else np.reciprocal if type(y) is int and y == -1 else None


def _binary(name: str, ufunc: np.ufunc) -> Function:
    operation = getattr(ops, ufunc.__name__)

    def general(x: Any, y: Any) -> Any:
        if x is y and ufunc is np.multiply and x.dtype.kind == "f":
            return ops.square(x)  # its gradient takes one pass, not three
        if ufunc is np.power and (cheaper := _power_shortcut(x, y)):
            return cheaper(x)
        if type(y) is str and ufunc in (np.equal, np.not_equal):  # as in `if width == "auto"`
            return np.full(x.shape, ufunc is np.not_equal)[()]
        return operation(x, y) if _is_operand(x) and _is_operand(y) else _foreign(name, x, y)

    return shortcuts.binary(operation, getattr(operator, f"__{name}__"), general)


def _install_arithmetic(name: str, ufunc: np.ufunc, forward: Function) -> None:
    def reflected(y: Tensor, x: Any) -> Any:
        return forward(x, y)

    def in_place(x: Tensor, y: Any) -> Any:
        if arrays.is_scalar(x):
            return forward(x, y)
        if type(y) not in ORDINARY:
            if adapter_for(type(y)):
                return ufunc(x, y, out=x)
            check_arithmetic(y, Overrides.OPERATORS)
        with ufuncs.assigning(x, (y,)):
            result = forward(x, y)
            return result if result is NotImplemented else into(x, result)

    setattr(Tensor, f"__{name}__", forward)
    setattr(Tensor, f"__r{name}__", reflected)
    setattr(Tensor, f"__i{name}__", in_place)


for _name, _ufunc in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}.items():
    _install_arithmetic(_name, _ufunc, _binary(_name, _ufunc))


def _matmul(x: Any, y: Any) -> Any:
    return matmul_(x, y) if _is_operand(y) and _is_operand(x) else _foreign("matmul", x, y)


_install_arithmetic("matmul", np.matmul, _matmul)

for _name, _ufunc in {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    setattr(Tensor, f"__{_name}__", _binary(_name, _ufunc))

for _name in ("neg", "pos", "abs", "invert"):
    _primitive = {"neg": "negative", "pos": "positive", "abs": "absolute"}.get(_name, _name)
    setattr(
        Tensor, f"__{_name}__", shortcuts.unary(getattr(ops, _primitive), vars(operator)[_name])
    )


def _forwarding(function: Function) -> Function:
    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call(function, (self, *args), kwargs)

    method.__name__, method.__doc__ = function.__name__, f"As `numpy.{function.__name__}`."
    return method


for _name in """
    all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean min
    nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
""".split():
    setattr(Tensor, _name, _forwarding(getattr(np, _name)))


def _of_data(name: str) -> property:
    return property(lambda self: getattr(current(self), name), doc=f"As `ndarray.{name}`.")


for _name in ("itemsize", "nbytes", "strides"):
    setattr(Tensor, _name, _of_data(_name))


def extend_tensor(methods: type) -> type:
    """Install the members of a class on Tensor."""
    for name, member in vars(methods).items():
        if callable(member) or isinstance(member, property):
            setattr(Tensor, name, member)
    return methods


@extend_tensor
class _Methods:
    __getitem__ = indexing.read
    __setitem__ = indexing.write

    def __array_ufunc__(
        self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any
    ) -> Any:
        for x in (*inputs, *options.get("out", ())) if options else inputs:
            if type(x) not in ORDINARY:
                if adapter := adapter_for(type(x)):
                    return adapter.ufunc(ufunc, method, inputs, options)
                if overrides(x, Overrides.UFUNCS):
                    if any(map(_must_stay, dispatch.tensors_in(inputs))) and "out" not in options:
                        protocol = getattr(x, "__array_ufunc__", None)  # it may hold a Tensor
                        found = protocol and protocol(ufunc, method, *inputs, **options)
                        if protocol and found is not NotImplemented:
                            return found
                    return dispatch.call_foreign(getattr(ufunc, method), x, inputs, options)
        if not options and method == "__call__" and (ours := FUNCTIONS.get(ufunc)):
            return ours(*inputs)
        return ufuncs.apply(ufunc, method, inputs, options)

    def __array_function__(self: Any, func: Function, types: Any, args: Any, kwargs: Any) -> Any:
        if func in TAKE_LIKE and device_of(self._array):
            kwargs = {**kwargs, "device": kwargs.get("device") or self.device}
        return dispatch.call(func, args, kwargs)

    def __iter__(self: Any) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __delitem__(self: Any, key: Any) -> None:
        raise ValueError("cannot delete array elements")

    def __contains__(self: Any, value: Any) -> bool:
        return bool(np.any(self == value))

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        if ndigits is not None:
            return np.round(self, ndigits)
        return (
            int(np.rint(self))
            if self.dtype.kind == "f" and self.size == 1
            else round(peek(self)[()])
        )

    def __floor__(self: Any) -> int:
        return int(np.floor(self))

    def __ceil__(self: Any) -> int:
        return int(np.ceil(self))

    def __trunc__(self: Any) -> int:
        return int(self)

    def __copy__(self: Any) -> Any:
        return arrays.fresh_copy(self, "K")

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return self.__copy__()

    @property
    def T(self: Any) -> Array:
        return transpose_(self)

    @property
    def mT(self: Any) -> Array:
        return FUNCTIONS[np.matrix_transpose](self)

    @property
    def real(self: Any) -> Array:
        return FUNCTIONS[np.real](self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self: Any) -> Array:
        return FUNCTIONS[np.imag](self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = value

    to = devices.to

    def to_device(self: Any, device: str, /, *, stream: None = None) -> Any:
        """`to`, as the array API standard calls it."""
        if stream is not None:
            raise ValueError("The stream argument in to_device() is not supported")
        return self.to(device)

    def compress(self: Any, condition: Any, axis: Any = None, out: Any = None) -> Array:
        return np.compress(condition, self, axis, out)

    def choose(self: Any, *choices: Any, **options: Any) -> Array:
        given = options.pop("choices", choices[0] if len(choices) == 1 else choices)
        return np.choose(self, given, **options)

    def put(self: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
        np.put(self, indices, values, mode)

    def is_integer(self: Any) -> bool:
        return bool(peek(self).is_integer())

    def copy(self: Any, order: Any = "C") -> Array:
        return arrays.fresh_copy(self, order)

    def astype(
        self: Any,
        dtype: Any,
        order: Any = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Array:
        np.empty(0, self.dtype).real.astype(dtype, casting=casting)
        result = arrays.in_order(arrays.cast(self, np.dtype(dtype)), order)
        return arrays.fresh_copy(self, order) if copy and result is self else result

    def view(self: Any, dtype: Any = None, type: Any = None) -> Array:
        if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
            dtype, type = None, dtype
        view = arrays.reinterpret(self, self.dtype if dtype is None else dtype)
        if type is None or type == np.ndarray:
            return view
        if arrays.is_scalar(self):  # NumPy's scalars take no other class
            return view[()]
        if (adapter := adapter_for(type)) is None:
            raise TapeError(f"A Tensor cannot be viewed as a {type.__name__}. Use x.numpy().view.")
        return adapter.view(view, type)

    def reshape(self: Any, *shape: Any, order: Any = "C", copy: bool | None = None) -> Array:
        return reshape_(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def transpose(self: Any, *axes: Any) -> Array:
        return transpose_(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Any, order: Any = "C") -> Array:
        flat = self.ravel(order)
        return flat.copy() if np.may_share_memory(flat, self) else flat

    def conjugate(self: Any) -> Array:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Array:
        return np.clip(self, min, max, out, **options)

    def fill(self: Any, value: Any) -> None:
        if np.ndim(value := arrays.operand(value)):
            raise ValueError("setting an array element with a sequence.")
        self[...] = value

    def item(self: Any, *index: Any) -> Any:
        """A Python number, or a 0-d Tensor while it is tracked."""
        if not _must_stay(self):
            return peek(self).item(*index)
        outline(self).item(*index)
        key = index[0] if len(index) == 1 else index or 0
        return self[key] if isinstance(key, tuple) else self.flat[key]

    def tolist(self: Any) -> Any:
        """Nested lists of Python numbers, or of 0-d Tensors while it is tracked."""
        if not _must_stay(self):
            return peek(self).tolist()
        return [row.tolist() for row in self] if self.ndim else self[()]


def _must_stay(x: Tensor) -> bool:
    current(x)
    check_unrecorded(x)
    return recording.is_tracked(x) or (isinstance(x._array, Symbol) and is_inexact(x.dtype))
