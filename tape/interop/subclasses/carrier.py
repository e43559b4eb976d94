"""An instance of a subclass of ndarray, with a Tensor where its memory would be.

Note [Carriers]
For a user's class `Field` we derive one whose order of lookup is `Field`, `Carrier`, `ndarray`. So
the user's methods, `super()` and type tests work as always, and whatever would reach ndarray's own
methods finds `Carrier`'s, which use the Tensor.

Compiled code reads an ndarray's memory without asking, as plain `numpy.asarray` does. It must not
find numbers there, or it would drop the gradient in silence. So every element in a carrier's memory
is one object that raises when it is used.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from tape.core.checks.callers import asked_by_name
from tape.core.checks.foreign import Overrides, overrides_of
from tape.core.containers.adapters import Function
from tape.core.modes.symbols import Symbol
from tape.core.tensor import Tensor, is_inexact, wrap
from tape.errors import GradientLostError
from tape.ops.arrays import as_ndarray, is_scalar


class Unreadable:
    """What compiled code finds in the memory of a carrier."""

    def __init__(self, kind: type) -> None:
        self.kind = kind.__name__

    def __repr__(self) -> str:
        return f"<an element of a {self.kind} that holds a Tensor>"

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise GradientLostError(
            f"A {self.kind} that holds a Tensor was converted to a plain NumPy array or stored "
            "into one, which cannot carry its gradient. np.asarray and np.zeros carry gradients "
            "after `import tape.numpy as np`, or tape.adopt. To keep just the value, use x.numpy()."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.refuse  # a ufunc on objects calls the method of its name


for _name in "add sub mul truediv floordiv mod pow divmod".split():
    setattr(Unreadable, f"__r{_name}__", Unreadable.refuse)
    setattr(Unreadable, f"__{_name}__", Unreadable.refuse)
for _name in "bool float int complex round neg pos abs eq ne lt le gt ge reduce_ex".split():
    setattr(Unreadable, f"__{_name}__", Unreadable.refuse)


class _Memory(np.ndarray[Any, Any]):
    """The base of a carrier. It has the Tensor, as users' code copies a carrier's attributes."""

    tensor: Any


_base_of = vars(np.ndarray)["base"].__get__
_real_dtype = vars(np.ndarray)["dtype"].__get__


def tensor_of(x: Any) -> Any:
    """The Tensor of a carrier."""
    memory = _base_of(x)
    if type(memory) is not _Memory:  # compiled code derived `x` from a carrier
        Unreadable(type(x)).refuse()
    return memory.tensor


def is_subclass_instance(x: Any) -> bool:
    kind = type(x)
    return kind is not np.ndarray and issubclass(kind, np.ndarray)


def unwrapped(value: Any) -> Any:
    """Arguments with a Tensor or a plain array in the place of each instance of a subclass."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind(map(unwrapped, value))
    if kind is dict:
        return {name: unwrapped(item) for name, item in value.items()}
    if issubclass(kind, Carrier):
        return tensor_of(value)
    return np.asarray(value) if is_subclass_instance(value) else value


def original_class(kind: Any) -> Any:
    """The user's class, for that of its carriers."""
    return kind.original if isinstance(kind, CarrierType) else kind


class CarrierType(type):
    """The type of a carrier's class, which passes for the user's class."""

    original: Any

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        made = cls.__new__(cls.original, *args, **kwargs)
        if isinstance(made, cls.original):
            type(made).__init__(made, *args, **kwargs)
        return made

    def __instancecheck__(cls, value: Any) -> bool:
        """NumPy asks too, to order its overrides, and must not put a plain instance first."""
        is_lenient = isinstance(value, Carrier) or asked_by_name(("isinstance",))
        return is_lenient and isinstance(value, cls.original)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.original)

    def __eq__(cls, other: object) -> bool:
        return cls.original is original_class(other)

    __hash__ = type.__hash__


_BASES = {"numpy.ma.MaskedArray": "masked", "numpy.matrix": "matrices"}
"""NumPy's own subclasses, and the module whose `BASE` runs their methods on Tensors."""


@functools.cache
def carrier_class(kind: type) -> Any:
    """The class of the carriers for a subclass of ndarray. See Note [Carriers]."""
    homes = (_BASES.get(f"{base.__module__}.{base.__name__}") for base in kind.__mro__)
    home = next(filter(None, homes), None)
    return derive(kind, Carrier if home is None else _module(home).BASE)


def _module(name: str) -> Any:
    return importlib.import_module(f"tape.interop.subclasses.{name}")


@functools.cache
def derive(kind: Any, base: type) -> Any:
    def finalize(self: Any, source: Any) -> None:
        if _real_dtype(self).kind != "O":  # plain numbers were viewed as `type(carrier)`
            object.__dict__["__class__"].__set__(self, kind)
            self.__array_finalize__(source)
        elif type(_base_of(self)) is _Memory and type(source) is not _Memory:
            super(derived, self).__array_finalize__(source)

    members = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__slots__": (),
        "__array_finalize__": finalize,
        "__class__": property(lambda self: kind),
        "original": kind,
    }
    bases = (base,) if issubclass(base, kind) else (kind, base)
    derived: Any = _metaclass(type(kind))(kind.__name__, bases, members)  # type: ignore[arg-type]
    return derived


@functools.cache
def _metaclass(theirs: type) -> Any:
    return CarrierType if theirs is type else type("CarrierType", (CarrierType, theirs), {})


def blank(x: Tensor, kind: type) -> Any:
    """A carrier of `x` that has no attributes yet."""
    cell = np.empty((), object)
    cell[()] = Unreadable(kind)
    memory = np.broadcast_to(cell, x.shape).view(_Memory)
    memory.tensor = as_ndarray(x)
    return memory.view(carrier_class(original_class(kind)))


def carry(x: Any, kind: type, source: Any) -> Any:
    """`x` as an instance of `kind` that NumPy has derived from `source`, if it is an array."""
    kind = original_class(kind)
    if kind in (np.ndarray, Tensor) or not isinstance(x, Tensor | np.ndarray | np.generic):
        return x
    if isinstance(x, Tensor) and is_inexact(x.dtype):
        made = blank(x, kind)
    elif isinstance(getattr(x, "_array", None), Symbol) and not has_own_arithmetic(kind):
        return x  # to read a mask would make the trace depend on it
    else:
        made = np.asarray(x).view(kind)
    made.__array_finalize__(source)
    return tidied(made)


def tidied(x: Any) -> Any:
    """`x`. If it is a plain masked array, it no longer names Tensor as the class of its data."""
    if not isinstance(x, Carrier) and "_baseclass" in getattr(x, "__dict__", ()):
        x._baseclass = np.ndarray if x._baseclass in (Tensor, np.ndarray) else x._baseclass
    return x


def lifted(x: Any) -> Any:
    """A carrier with a copy of a plain instance of a subclass. Anything else stays as it is."""
    if not is_subclass_instance(x) or isinstance(x, Carrier) or x.dtype.kind not in "biufc":
        return x
    if x is getattr(getattr(np, "__dict__", {}).get("ma"), "masked", None):
        return x
    return with_data(x, wrap(np.array(x, order="K")))


def with_data(like: Any, data: Any) -> Any:
    """An instance with the class and the attributes of `like`, over a Tensor or a plain array."""
    kind = original_class(type(like))
    made = blank(data, kind) if isinstance(data, Tensor) else np.asarray(data).view(kind)
    made.__array_finalize__(like)
    if hasattr(like, "__dict__"):  # those that `__array_finalize__` has not passed on
        vars(made).update({k: v for k, v in vars(like).items() if k != "_mask"})
    return tidied(made)


def has_own_arithmetic(kind: type) -> bool:
    return overrides_of(original_class(kind)) is not Overrides.NOTHING


class Carrier(np.ndarray[Any, Any]):
    """ndarray's interface, on a Tensor. Operators and reductions come by `__array_ufunc__`."""

    __slots__ = ()

    def numpy(self) -> Any:
        """A copy of the value, of the user's class. No gradient flows through it."""
        return with_data(self, tensor_of(self).numpy())

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        if inspect.isclass(dtype) and issubclass(dtype, np.ndarray | Tensor):
            dtype, type = None, dtype
        return carry(tensor_of(self).view(dtype), type or self.__class__, self)

    def __array__(self, dtype: Any = None, *, copy: Any = None) -> Any:
        return np.astype(x := tensor_of(self), dtype or x.dtype, copy=bool(copy))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return carry(unwrapped(array), type(self), self)

    def __getitem__(self, key: Any) -> Any:
        part = tensor_of(self)[unwrapped(key)]
        return part if is_scalar(part) else carry(part, type(self), self)

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({tensor_of(self)!r})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return with_data(self, np.array(tensor_of(self))).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def astype(self, dtype: Any, order: Any = "K", *args: Any, **kwargs: Any) -> Any:
        result = tensor_of(self).astype(dtype, order, *args, **kwargs)
        return carry(result, type(self), self) if kwargs.get("subok", True) else result

    @property
    def shape(self) -> Any:
        return tensor_of(self).shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._set_shape(shape)

    def _set_shape(self, shape: Any) -> None:
        """From NumPy 2.5, subclasses call this in place of the setter."""
        _base_of(self).tensor = tensor_of(self).reshape(shape, copy=False)


def _method(name: str, keeps_class: bool) -> Function:
    def method(self: Carrier, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(tensor_of(self), name)(*unwrapped(args), **unwrapped(kwargs))
        is_kept = keeps_class and (not is_scalar(result) or name in ("argmax", "argmin", "trace"))
        return carry(result, type(self), self) if is_kept else result

    method.__name__ = name
    return method


def _attribute(name: str, keeps_class: bool) -> property:
    def get(self: Carrier) -> Any:
        result = getattr(tensor_of(self), name)
        return carry(result, type(self), self) if keeps_class else result

    return property(get, lambda self, value: setattr(tensor_of(self), name, unwrapped(value)))


for _name in """
    __copy__ argmax argmin argpartition argsort choose compress conj conjugate copy cumprod cumsum
    diagonal dot flatten ravel repeat reshape round squeeze swapaxes take trace transpose
""".split():
    setattr(Carrier, _name, _method(_name, keeps_class=True))
for _name in """
    __bool__ __complex__ __contains__ __dlpack__ __float__ __format__ __index__ __int__ __len__
    __setitem__ __str__ byteswap dump dumps fill getfield item nonzero partition put resize
    searchsorted setfield setflags sort to_device tobytes tofile tolist
""".split():
    setattr(Carrier, _name, _method(_name, keeps_class=False))
for _name in "T mT real imag".split():
    setattr(Carrier, _name, _attribute(_name, keeps_class=True))
for _name in "base ctypes data device dtype flags flat itemsize nbytes ndim size strides".split():
    setattr(Carrier, _name, _attribute(_name, keeps_class=False))
