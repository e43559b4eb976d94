"""Calls drawn from rows, and how their results are compared."""

from dataclasses import dataclass

import numpy as np

import tape
from tape.core.containers import nest
from tests.op_table.rows import Input

# How to store an array, and the view of that storage which shows it again.
LAYOUTS = {
    "C": (lambda a: a.copy(), lambda x: x),
    "F": (lambda a: a.copy("F"), lambda x: x),
    "transposed": (lambda a: a.T.copy(), lambda x: x.T),
    "strided": (lambda a: np.stack([a, a], -1)[::-1].copy(), lambda x: x[::-1][..., 1]),
}


@dataclass
class Sample:
    """One drawn call of a row, as a function of the arrays to differentiate."""

    template: tuple
    layouts: list
    arrays: list

    @classmethod
    def draw(cls, row, pick, dtype):
        call = row.draw(pick)
        template, rng = (call.args, call.kwargs), np.random.default_rng(pick.int(0, 9999))
        inputs = []
        _fill(template, lambda spec: inputs.append(spec.values(rng, np.dtype(dtype))))
        layouts = [pick.choice(*LAYOUTS) if x.ndim else "C" for x in inputs]
        return cls(
            template, layouts, [LAYOUTS[k][0](x) for k, x in zip(layouts, inputs, strict=True)]
        )

    def call(self, f, *arrays):
        views = (LAYOUTS[k][1](x) for k, x in zip(self.layouts, arrays, strict=True))
        args, kwargs = _fill(self.template, lambda _: next(views))
        return f(*args, **kwargs)


def _fill(value, make):
    if isinstance(value, Input):
        return make(value)
    if type(value) in (tuple, list):
        return type(value)(_fill(item, make) for item in value)
    return {k: _fill(v, make) for k, v in value.items()} if type(value) is dict else value


def dtypes(row):
    return [np.float64, *[np.complex128] * row.complex, np.float32, *[np.complex64] * row.complex]


def assert_close(ours, expected, dtype):
    ours, expected = np.asarray(ours), np.asarray(expected)
    assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
    rounding = 1000 * np.finfo(dtype).eps
    scale = np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=1)
    np.testing.assert_allclose(ours, expected, rtol=rounding, atol=rounding * scale)


def is_array(value):
    return isinstance(value, tape.Tensor | np.ndarray | np.generic)


def inexact(result):
    return [y for y in nest.leaves(result) if is_array(y) and y.dtype.kind in "fc"]


def waves(ys):
    """A seed like each of `ys`."""
    return [np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype) for y in ys]
