"""`numpy.random`, with NumPy's streams.

While recording, float arrays are drawn as Tensors. `normal`, `uniform`, `lognormal`, `exponential`,
`laplace`, `logistic`, `gumbel` and `multivariate_normal` are differentiable in their parameters.
"""

import functools as _functools
from typing import Any as _Any

import numpy as _np

from tape._mirror import mirror as _mirror
from tape._stand_ins import StandIn as _StandIn
from tape.numpy.random._draws import Source as _Source

__getattr__ = _mirror(_np.random, globals())


class _GeneratorType(_StandIn):
    """Unlike other stand-ins, these have instances, whose methods draw as this module does."""

    __call__ = type.__call__


def _distributions(kind: type) -> set[str]:
    others = {"bit_generator", "bytes", "get_state", "seed", "set_state", "spawn"}
    return {name for name in dir(kind) if name[0] != "_"} - others


def _subclass(kind: type) -> _Any:
    def method(name: str) -> _Any:
        @_functools.wraps(getattr(kind, name))
        def draw(self: _Any, /, *args: _Any, **kwargs: _Any) -> _Any:
            return _Source(kind, super(ours, self)).draw(name, args, kwargs)

        return draw

    def reduce(self: _Any) -> tuple[_Any, ...]:
        return (ours, *super(ours, self).__reduce__()[1:])

    methods = {name: method(name) for name in _distributions(kind)}
    ours: _Any = _GeneratorType.install(kind, __name__, __reduce__=reduce, **methods)
    return ours


Generator = _subclass(_np.random.Generator)
RandomState = _subclass(_np.random.RandomState)


def default_rng(seed: _Any = None) -> _Any:
    """As `numpy.random.default_rng`. Given one of NumPy's generators, it shares its stream."""
    generator = _np.random.default_rng(seed)
    return generator if type(generator) is Generator else Generator(generator.bit_generator)


def _function(name: str) -> _Any:
    source = _Source(_np.random.RandomState, _np.random)

    @_functools.wraps(getattr(_np.random, name))
    def draw(*args: _Any, **kwargs: _Any) -> _Any:
        return source.draw(name, args, kwargs)

    draw.__module__, draw.__qualname__ = __name__, name
    return draw


for _name in _distributions(_np.random.RandomState).intersection(_np.random.__all__):
    globals()[_name] = _function(_name)
