"""`Polynomial`, `Chebyshev` and the rest, as subclasses whose arithmetic follows Tensors."""

from typing import Any, ClassVar

import numpy as np
from numpy import polynomial
from numpy.polynomial import polyutils

from tape.core.tensor import Tensor, peek
from tape.interop.mirror import STAND_INS
from tape.ops.arrays import asarray
from tape.ops.dispatch import FUNCTIONS, Function, holds_tensor
from tape.ops.polynomial.series import as_series

_HOOKS = "add sub mul div pow val int der fit line roots fromroots".split()
"""The functions through which NumPy's classes do their work, each as a static method `_name`."""


def _call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """One of NumPy's functions, or ours if it is given a Tensor."""
    return (FUNCTIONS[function] if holds_tensor((args, kwargs)) else function)(*args, **kwargs)


class _Series:
    """Replaces those methods of NumPy's classes that would make plain arrays of Tensors."""

    _original: ClassVar[Any]

    def __init__(
        self: Any, coef: Any, domain: Any = None, window: Any = None, symbol: str = "x"
    ) -> None:
        given = {"coef": coef, "domain": domain, "window": window}
        ours = {k: as_series([v], False)[0] for k, v in given.items() if holds_tensor(v)}
        blanks = {name: np.zeros(x.shape) for name, x in ours.items()}  # for NumPy to check
        self._original.__init__(self, **given | blanks, symbol=symbol)
        vars(self).update(ours)

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        """NumPy's own series pass for ours, so that the two can be mixed."""
        return cls._original in other.__mro__ if "_original" in vars(cls) else NotImplemented

    def __call__(self: Any, arg: Any) -> Any:
        return self._val(_call(polyutils.mapdomain, arg, self.domain, self.window), self.coef)

    def _with(self: Any, coef: Any) -> Any:
        return type(self)(coef, self.domain, self.window, self.symbol)

    def __truediv__(self: Any, other: Any) -> Any:
        if isinstance(other, Tensor) and not other.ndim:
            return self._with(self.coef / other)
        return self._original.__truediv__(self, other)

    def trim(self: Any, tol: Any = 0) -> Any:
        return self._with(_call(polyutils.trimcoef, self.coef, tol))

    def roots(self: Any) -> Any:
        return _call(polyutils.mapdomain, self._roots(self.coef), self.window, self.domain)

    @classmethod
    def fromroots(
        cls: Any, roots: Any, domain: Any = (), window: Any = None, symbol: str = "x"
    ) -> Any:
        (roots,) = _call(polyutils.as_series, [roots], trim=False)
        frame = cls._frame(roots, domain, window, symbol)
        offset, scale = frame.mapparms()
        return frame._with(cls._fromroots(offset + scale * roots) / scale ** len(roots))

    @classmethod
    def fit(
        cls: Any,
        x: Any,
        y: Any,
        deg: Any,
        domain: Any = None,
        rcond: Any = None,
        full: bool = False,
        w: Any = None,
        window: Any = None,
        symbol: str = "x",
    ) -> Any:
        frame = cls._frame(x := asarray(x), domain, window, symbol)
        if domain is None:  # a single point spans nothing
            low, high = frame.domain
            frame.domain = frame.domain + (low == high) * np.array([-1, 1], np.int8)
        points = _call(polyutils.mapdomain, x, frame.domain, frame.window)
        found = cls._fit(points, y, deg, rcond=rcond, full=full, w=w)
        return (frame._with(found[0]), found[1]) if full else frame._with(found)

    @classmethod
    def _frame(cls: Any, points: Any, domain: Any, window: Any, symbol: str) -> Any:
        """A series with this domain: that of `points` for None, and the class's if it is empty."""
        domain = _call(polyutils.getdomain, points) if domain is None else domain
        return cls([0], domain if len(domain) else None, window, symbol)

    def _plain(self: Any) -> Any:
        parts = self.coef, self.domain, self.window
        return self._original(*[peek(x) if holds_tensor(x) else x for x in parts], self.symbol)

    def __repr__(self) -> str:
        return repr(self._plain())

    def __str__(self) -> str:
        return str(self._plain())

    def __format__(self, spec: str) -> str:
        return format(self._plain(), spec)


def _hook(function: Function) -> Any:
    return staticmethod(lambda *args, **kwargs: _call(function, *args, **kwargs))


for _name in "Polynomial Chebyshev Legendre Hermite HermiteE Laguerre".split():
    _original = getattr(polynomial, _name)
    STAND_INS[_original] = type(_original)(
        _name,
        (_Series, _original),
        {
            "__module__": __package__,
            "__doc__": _original.__doc__,
            "_original": _original,
            **{f"_{hook}": _hook(getattr(_original, f"_{hook}")) for hook in _HOOKS},
        },
    )
