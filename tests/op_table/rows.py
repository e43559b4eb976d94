"""What a row of the op table is, and how it draws a call."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Input:
    """Stands, in the arguments of a drawn call, for an array to differentiate.

    Its values are uniform from `low` to `high`, then passed through `shaped` if that is given.
    """

    shape: tuple
    low: float = -2.0
    high: float = 2.0
    shaped: Callable | None = None
    real: bool = False  # even when the others are complex

    def values(self, rng, dtype):
        x = np.asarray(rng.uniform(self.low, self.high, self.shape))
        if dtype.kind == "c" and not self.real:
            x = x + 1j * rng.uniform(0.1, 0.6, self.shape)  # off the real axis and its branch cuts
        x = np.asarray(x if self.shaped is None else self.shaped(x))
        return x.astype(dtype if np.iscomplexobj(x) else np.finfo(dtype).dtype)


@dataclass(frozen=True)
class Args:
    args: tuple
    kwargs: dict


def args(*positional, **keywords):
    return Args(positional, keywords)


@dataclass(frozen=True)
class Row:
    """`f` is run on plain arrays for the expected values, and on Tensors for ours."""

    f: Callable
    draw: Callable  # Picker -> Args
    complex: bool = False
    covers: tuple = ()  # NumPy's functions that `f` calls, if it is not one itself
    name: str = ""
    reference: Callable | None = None  # for the expected values, in place of `f`
    same_layout: bool = field(default=True, kw_only=True)  # results have NumPy's memory order

    @property
    def id(self):
        f = (self.covers or [self.f])[0]
        module = (getattr(f, "__module__", None) or "").split(".")[1:2]
        return self.name or (f.op.name if hasattr(f, "op") else ".".join([*module, f.__name__]))


class Picker:
    """Choices for one call. In tests they come from Hypothesis, which shrinks them."""

    def __init__(self, random):
        self.random = random

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def int(self, low, high):
        return self.random.randint(low, high)

    def bool(self):
        return self.choice(False, True)

    def shape(self, min_dims=0, max_dims=3, min_side=0, max_side=4):
        """Empty axes are rare, so that most calls have something to check."""
        smallest = max(min_side, 1) if self.int(0, 7) < 7 else min_side
        rank = max_dims - self.int(0, max_dims - min_dims)
        return tuple(max_side - self.int(0, max_side - smallest) for _ in range(rank))

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.choice(0, self.int(0, len(shape))) :]
        return tuple(self.choice(n, n, 1) for n in kept)

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def axes(self, shape):
        """Whatever a reduction takes."""
        some = tuple(i - len(shape) * self.bool() for i in range(len(shape)) if self.bool())
        return self.choice(self.axis(shape), None, some) if shape else self.choice(None, ())

    def ints(self, shape, low, high):
        return np.random.default_rng(self.int(0, 99)).integers(low, high + 1, shape)

    def mask(self, shape):
        return np.asarray(self.ints(shape, 0, 1) == 1)


ANY, POSITIVE, UNIT = (-2.0, 2.0), (0.3, 3.0), (-0.9, 0.9)


def elementwise(*domains):
    """Operands from these (low, high) ranges, in shapes that broadcast together."""

    def draw(pick):
        shape = pick.shape()
        return args(*(Input(pick.broadcastable(shape), *domain) for domain in domains))

    return draw


def reduction(domain=ANY, min_side=0, **extra):
    def draw(pick):
        shape = pick.shape(min_side=min_side)
        return args(Input(shape, *domain), axis=pick.axes(shape), keepdims=pick.bool(), **extra)

    return draw


def one_array(min_dims=0, max_dims=3, min_side=0, **extra):
    """One array. Each keyword is a constant, or a function of the Picker and the shape."""

    def draw(pick):
        shape = pick.shape(min_dims, max_dims, min_side)
        return args(
            Input(shape), **{k: v(pick, shape) if callable(v) else v for k, v in extra.items()}
        )

    return draw


def positive_definite(x):
    return x @ np.conj(x).mT + 4 * np.eye(x.shape[-1])


def well_conditioned(x):
    return x + 9 * np.eye(*x.shape[-2:])


def squares(pick, shaped=well_conditioned, max_batch_dims=2):
    """A stack of square matrices."""
    n = 4 - pick.int(0, 3)
    return Input((*pick.shape(0, max_batch_dims, 1, 2), n, n), shaped=shaped)
