"""Random programs of views, reads and overlapping writes, against NumPy and finite differences."""

import numpy as np
import pytest
from hypothesis import note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

import tape
import tape.numpy as tnp
from tape.core.mutation import storage
from tape.testing import check_gradients
from tests.op_table.manipulation.indexing import advanced_key, basic_key
from tests.op_table.rows import Picker

VIEWS = [
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: a.reshape(-1),
    lambda a: a.ravel(),
    lambda a: a.reshape(a.shape[::-1], order="F"),
    lambda a: a[..., 1:],
    lambda a: a[None],
    lambda a: np.broadcast_to(a, (2, *a.shape)),
    lambda a: a.diagonal() if a.ndim > 1 else a[::2],
    lambda a: a.real,
    lambda a: a.imag if a.dtype.kind == "c" else a,
]
FRESH = [
    lambda a: np.sin(a),
    lambda a: a.copy(),
    lambda a: a * a * 0.3,
    lambda a: tnp.ones(a.shape, a.dtype),
    lambda a: np.zeros_like(a),
    lambda a: np.where(np.arange(a.size).reshape(a.shape) % 2 == 0, a, 0.5),
    lambda a: 1 - a,
]


def assign(target, key, value):
    is_mask = isinstance(key, np.ndarray) and key.dtype == bool
    target[key] = value.copy() if is_mask else value  # NumPy's result is undefined on overlap


def add(target, key, value):
    target[key] += value


def scale(target, key, value):
    target[key] *= np.cos(value)


def through_out(target, key, value):
    np.subtract(np.sin(target), np.sum(value), out=target)


def in_place(target, key, value):
    target *= 0.5
    target -= np.mean(value)


def swap(target, key, value):
    first, last = (0,) * target.ndim, (-1,) * target.ndim
    target[first], target[last] = target[last], target[first]


WRITES = [assign, assign, swap, add, scale, through_out, in_place, np.add.at]


def fitted(source, shape, dtype):
    """A value for a write: where it can be, a view of `source`, which may overlap the target."""
    source = source if dtype.kind == "c" else source.real
    if source.ndim == len(shape) and all(a >= b for a, b in zip(source.shape, shape, strict=True)):
        return source[tuple(slice(n) for n in shape)]
    return source.flatten()[-1]


def execute(steps, x, y):
    """The arrays of a program, and its reads."""
    arrays, reads = [x * 1, y * 1], []
    for step in steps:
        step(arrays, reads)
    return arrays, reads


class Program(RuleBasedStateMachine):
    @initialize(random=st.randoms())
    def start(self, random):
        self.pick, self.steps = Picker(random), []
        rng = np.random.default_rng(self.pick.int(0, 99))
        x = np.asarray(rng.uniform(-1, 1, (4, 6)), order=self.pick.choice("C", "F"))
        y = rng.uniform(-1, 1, 12) * self.pick.choice(1, 1, 1 + 0.5j)
        self.inputs = x, y
        self.plain = execute([], x, y)

    def do(self, step):
        names, cells = step.__code__.co_freevars, step.__closure__
        note({name: cell.cell_contents for name, cell in zip(names, cells, strict=True)})
        step(*self.plain)
        self.steps.append(step)

    def choose(self, writable=False):
        arrays = self.plain[0]
        usable = [
            i
            for i, a in enumerate(arrays)
            if isinstance(a, np.ndarray)
            and a.size
            and a.ndim
            and (a.flags.writeable or not writable)
        ]
        i = self.pick.choice(*usable[::-1])
        return i, arrays[i]

    def key(self, array):
        return self.pick.choice(basic_key, basic_key, advanced_key)(self.pick, array.shape)

    @precondition(lambda self: len(self.plain[0]) < 10)
    @rule(f=st.sampled_from(VIEWS + FRESH))
    def derive(self, f):
        i, _ = self.choose()
        self.do(lambda arrays, _: arrays.append(f(arrays[i])))

    @rule()
    def index(self):
        i, array = self.choose()
        key = self.key(array)
        self.do(lambda arrays, _: arrays.append(arrays[i][key]))

    @rule(whole=st.booleans())
    def read(self, whole):
        i, array = self.choose()
        key = ... if whole else self.key(array)
        self.do(lambda arrays, reads: reads.append(np.sum(np.sin(arrays[i][key]) * arrays[i][key])))

    @rule(write=st.sampled_from(WRITES))
    def write(self, write):
        (i, array), (j, _) = self.choose(writable=True), self.choose()
        key = self.key(array)
        shape = array[key].shape
        if array[key].size:
            self.do(lambda xs, _: write(xs[i], key, fitted(xs[j], shape, array.dtype)))

    @invariant()
    def values_are_numpys(self):
        with tape.Tape() as t:
            ours = execute(self.steps, *t.watch(self.inputs))
        for got, expected in zip(ours[0] + ours[1], self.plain[0] + self.plain[1], strict=True):
            np.testing.assert_allclose(got.numpy(), expected, rtol=1e-12, atol=1e-12, strict=True)

    def teardown(self):
        def everything(x, y):
            arrays, reads = execute(self.steps, x, y)
            return [a * a for a in arrays[1::2]] + [a.copy() for a in arrays[::2]] + reads

        if hasattr(self, "steps"):
            self.check_derivatives(everything)

    def check_derivatives(self, everything):
        check_gradients(everything, *self.inputs, order=2)
        x, y = self.inputs

        def total(x):
            return sum(np.sum(abs(a) ** 2) for a in everything(x, tape.tensor(y)))

        columns = tape.jacobian(total, mode="forward")(x)
        np.testing.assert_allclose(columns, tape.grad(total)(x), rtol=1e-9, atol=1e-9)
        batch = tape.vmap(everything, (None, 0))(tape.tensor(x), np.stack([y * 0.5, y]))
        with tape.Tape():
            for got, expected in zip(
                batch, everything(*map(tape.tensor, self.inputs)), strict=True
            ):
                np.testing.assert_allclose(got[1].numpy(), expected.numpy(), atol=1e-12)


@pytest.mark.parametrize("guard", ["copies", "journal"])
def test_random_programs(guard, monkeypatch):
    if guard == "journal":
        monkeypatch.setattr(storage, "_ALWAYS_COPY", 0)
    run(
        Program, settings=settings(max_examples=2 * settings().max_examples, stateful_step_count=16)
    )
