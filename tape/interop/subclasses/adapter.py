"""What the engine knows of subclasses of ndarray. See Note [Other kinds of array]."""

import operator
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.containers.adapters import Adapter, Function
from tape.core.tensor import Tensor
from tape.interop.containers import holds_live
from tape.interop.subclasses.carrier import (
    Carrier,
    carry,
    has_own_arithmetic,
    lifted,
    original_class,
    tensor_of,
    unwrapped,
    with_data,
)
from tape.interop.subclasses.protocols import default_function, default_ufunc, instances_in
from tape.ops import dispatch

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def _takes_over(kind: type, name: str) -> bool:
    return getattr(original_class(kind), name) is not getattr(np.ndarray, name)


def _needs_no_carrier(values: Any) -> bool:
    """Whether the instances among these arguments can work on the values of the Tensors."""
    instances = list(instances_in(values))
    if holds_live(values) or any(isinstance(x, Carrier) for x in instances):
        return False
    return any(has_own_arithmetic(type(x)) for x in instances)


def _is_idle(values: Any) -> bool:
    """Whether plain instances that add no arithmetic meet a Tensor while nothing records."""
    kinds = set(map(type, instances_in(values)))
    are_plain = not any(issubclass(kind, Carrier) or has_own_arithmetic(kind) for kind in kinds)
    return are_plain and not recording.is_active()


class _Subclass(Adapter):
    def __init__(self, may_convert: bool) -> None:
        self.may_convert = may_convert

    def parts(self, value: Any) -> dict[Any, Any]:
        return {None: unwrapped(value)}

    def tensors(self, value: Any) -> dict[Any, Any]:
        return {None: tensor_of(value)} if isinstance(value, Carrier) else {}

    def with_parts(self, value: Any, parts: dict[Any, Any]) -> Any:
        return with_data(value, parts[None])

    def matching_parts(self, value: Any, other: Any) -> dict[Any, Any]:
        return {None: unwrapped(other.filled(0) if hasattr(other, "filled") else other)}

    def as_array(self, value: Any) -> Any:
        return unwrapped(value)

    def view(self, x: Any, kind: type) -> Any:
        return carry(x, kind, x)

    def operator(self, name: str, x: Any, y: Any) -> Any:
        function = getattr(operator, f"__{name}__")
        if _is_idle((x, y)):
            return function(*unwrapped((x, y)))
        if _needs_no_carrier((x, y)):
            return dispatch.call_foreign(function, None, (x, y), {})
        if not isinstance(x, Tensor):
            return getattr(lifted(x), f"__{name}__")(y)
        return getattr(lifted(y), f"__{_MIRRORED.get(name, f'r{name}')}__")(x)

    def ufunc(self, ufunc: Any, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
        call, operands = getattr(ufunc, method), (inputs, options.get("out", ()))
        if _is_idle(operands):
            return call(*unwrapped(inputs), **unwrapped(options))
        if _needs_no_carrier(operands) and "out" not in options:
            return dispatch.call_foreign(call, None, inputs, options)
        for x in instances_in(inputs):
            if _takes_over(type(x), "__array_ufunc__"):
                inputs = tuple(map(lifted, inputs))
                return lifted(x).__array_ufunc__(ufunc, method, *inputs, **options)
        return default_ufunc(ufunc, method, inputs, options)

    def function(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operands = args, list(kwargs.values())
        if _is_idle(operands):
            return dispatch.call(function, *unwrapped((args, kwargs)))
        for x in instances_in(operands) if hasattr(function, "_implementation") else ():
            if _takes_over(type(x), "__array_function__"):
                args = tuple(map(_lifted_within, args))
                return lifted(x).__array_function__(function, (type(x),), args, kwargs)
        return default_function(function, args, kwargs)


def _lifted_within(value: Any) -> Any:
    return type(value)(map(lifted, value)) if type(value) in (tuple, list) else lifted(value)


_CONVERTIBLE, _INCONVERTIBLE = _Subclass(may_convert=True), _Subclass(may_convert=False)


def adapter_of(kind: type) -> Adapter:
    """To take only the numbers of a masked array or of a quantity would change their meaning."""
    protocols = "__array_ufunc__", "__array_function__"
    is_special = hasattr(kind, "filled") or any(_takes_over(kind, name) for name in protocols)
    return _INCONVERTIBLE if is_special else _CONVERTIBLE
