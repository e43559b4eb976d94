"""`hasattr` and the abstract base classes, which answer for a Tensor as for what it stands for.

One class holds the methods of both arrays and scalars, so it has `__len__`, which a float lacks,
and `is_integer`, which an array lacks. See Note [Type tests] in `core/checks`.
"""

from collections.abc import Iterable
from typing import Any

from tape.core import recording
from tape.core.checks.callers import asked_by_name
from tape.core.checks.type_tests import plain_type
from tape.core.tensor import Tensor


class _Conditional:
    """A member that `hasattr` and `getattr` find only if the Tensor's plain type has it.

    Python's own lookups must still find it. If `__iter__` were missing for them too, `iter` would
    fall back on `__getitem__`, and take a scalar for an empty sequence.
    """

    def __init__(self, name: str, member: Any) -> None:
        self.name, self.__wrapped__, self.__doc__ = name, member, member.__doc__

    def __get__(self, x: Tensor | None, owner: type | None = None) -> Any:
        if self.name == "numpy" and x is not None and not x._tags and not recording.frame().trace:
            return self.__wrapped__.__get__(x, owner)  # No gradient can be lost this way.
        if x is not None and not hasattr(kind := plain_type(x), self.name) and asked_by_name():
            raise AttributeError(f"{kind.__name__!r} object has no attribute {self.name!r}")
        return self.__wrapped__.__get__(x, owner)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


def make_conditional(owner: type, names: Iterable[str]) -> None:
    """Let `hasattr` find these members of a class of Tensors only where the plain type has them."""
    for name in names:
        setattr(owner, name, _Conditional(name, getattr(owner, name)))


_OF_ARRAYS = "__len__ __iter__ __contains__ __delitem__ __index__ argpartition dot mT partition"
_OF_SCALARS = "__round__ __floor__ __ceil__ __trunc__ as_integer_ratio hex is_integer"

make_conditional(Tensor, f"{_OF_ARRAYS} {_OF_SCALARS} numpy".split())
