"""`numpy.random`, with NumPy's streams.

While recording, float arrays are drawn as Tensors. `normal`, `uniform`, `lognormal`, `exponential`,
`laplace`, `logistic`, `gumbel` and `multivariate_normal` are differentiable in their parameters.
"""

import functools as _functools
from typing import Any as _Any

import numpy as _np

from tape.core.checks.examples import note_seeded as _note_seeded
from tape.interop.mirror import mirror as _mirror
from tape.interop.stand_ins import StandIn as _StandIn
from tape.numpy.random._draws import Source as _Source

__getattr__ = _mirror(_np.random, globals())


class _GeneratorType(_StandIn, type):
    """Unlike other stand-ins, these have instances, whose methods draw as this module does."""

    def __call__(cls, /, *args: _Any, **kwargs: _Any) -> _Any:
        return _noting_seed(type.__call__(cls, *args, **kwargs), *args, **kwargs)


class _BitGeneratorType(_StandIn, type):
    def __call__(cls, /, *args: _Any, **kwargs: _Any) -> _Any:
        return _noting_seed(cls.__base__(*args, **kwargs), *args, **kwargs)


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
for _name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"):
    _BitGeneratorType.install(getattr(_np.random, _name), __name__)


def seed(seed: _Any = None) -> None:
    """As `numpy.random.seed`."""
    _np.random.seed(seed)
    _noting_seed(_np.random, seed)


def default_rng(seed: _Any = None) -> _Any:
    """As `numpy.random.default_rng`. Given one of NumPy's generators, it shares its stream."""
    generator = _np.random.default_rng(seed)
    ours = generator if type(generator) is Generator else Generator(generator.bit_generator)
    return _noting_seed(ours, seed)


def _noting_seed(generator: _Any, /, seed: _Any = None, *args: _Any, **kwargs: _Any) -> _Any:
    """Tell `vmap` of a generator whose numbers are fixed by `seed`."""
    streams = _np.random.Generator, _np.random.BitGenerator, _np.random.RandomState
    if seed is not None and not isinstance(seed, streams):
        _note_seeded(generator)
    return generator


def _function(name: str) -> _Any:
    source = _Source(_np.random.RandomState, _np.random)

    @_functools.wraps(getattr(_np.random, name))
    def draw(*args: _Any, **kwargs: _Any) -> _Any:
        return source.draw(name, args, kwargs)

    draw.__module__, draw.__qualname__ = __name__, name
    return draw


for _name in _distributions(_np.random.RandomState).intersection(_np.random.__all__):
    globals()[_name] = _function(_name)
