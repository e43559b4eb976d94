"""What `tape.function` takes as an input, and what makes it trace again."""

import argparse
import collections
import dataclasses
import enum
import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.compiler import function as function_module
from tests.compiler.common import Slotted, X, counted

COUNTS = tape.tensor(np.arange(5.0))


Mode = enum.Enum("Mode", "ONE TWO THREE")


class Holder:
    def __init__(self, held):
        self.held = held


class Layers(list):
    pass


class Scaler:
    def __init__(self, scale):
        self.scale = tape.Variable(scale)

    @tape.function
    def apply(self, x):
        return x * self.scale


def test_floats_are_inputs_and_ints_are_not():
    f, runs = counted(lambda x, scale, n=1: x[:n] * scale)
    assert_array_equal(f(X, 2.0, n=2), [1, -2])
    assert_array_equal(f(-X, 3.0, n=2), [-1.5, 3])
    assert len(runs) == 1
    assert_array_equal(f(X, 2.0, n=3), [1, -2, 4])
    assert len(runs) == 2


def test_values_that_only_compare_equal_are_told_apart():
    f = tape.function(lambda x, n: x * n)
    flags = np.array([True, False])
    assert [f(flags, n).dtype for n in (True, 1, 1.0)] == [bool, np.int64, np.float64]


def test_a_float_keeps_float32_as_it_does_in_numpy():
    def f(x, h):
        return x * (h / 2 + 1), x * np.exp(h), h * h, isinstance(h, float)

    for ours, theirs in zip(*(g(np.ones(5, "f"), 0.3) for g in (tape.function(f), f)), strict=True):
        assert type(ours) is type(theirs)
        assert_allclose(ours, theirs, rtol=1e-6, strict=True)


def test_nests_are_mirrored():
    Pair = collections.namedtuple("Pair", "a b")
    Model = dataclasses.make_dataclass("Model", ["w", "name"])
    f = tape.function(lambda m, p: {"m": Model(m.w * p.a, m.name), "p": Pair(None, [p.b + 1])})
    for scale in (2.0, 3.0):
        result = f(Model(X, "net"), Pair(scale, X))
        assert_array_equal(result["m"].w, X * scale)
        assert (result["m"].name, result["p"].a) == ("net", None)
        assert_array_equal(result["p"].b[0], X + 1)


@pytest.mark.parametrize("view", [np.s_[...], np.s_[::-1], np.s_[:, ::2], np.s_[:0]])
@pytest.mark.parametrize("order", "CF")
def test_any_layout_is_taken_and_numpys_is_returned(view, order):
    x = np.arange(48.0).reshape(6, 8).copy(order)[view]
    ours, theirs = tape.function(lambda x: x * 2)(x), x * 2
    assert_array_equal(ours, theirs, strict=True)
    assert ours.flags.f_contiguous == theirs.flags.f_contiguous


def test_tensors_give_tensors_and_arrays_give_arrays():
    f = tape.function(lambda x: (x + 1, x.sum()))
    assert [type(y) for y in f(X)] == [np.ndarray, np.float64]
    assert [type(y) for y in f(tape.tensor(X))] == [tape.Tensor] * 2


def test_the_cache_is_bounded_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setattr(function_module, "MOST_SIGNATURES", 3)
    f, runs = counted(lambda x, n: x * n)
    for n in (2, 3, 2, 4, 2, 5, 2):
        f(X, n)
    assert len(runs) == 4
    f(X, 3)
    assert len(runs) == 5


def test_an_argument_that_could_change_unseen_runs_eagerly():
    f, settings = tape.function(lambda x, s: x * s.k), types.SimpleNamespace(k=2)
    with pytest.warns(RuntimeWarning, match="SimpleNamespace"):
        f(X, settings)
    settings.k = 3
    assert_array_equal(f(X, settings), 3 * X)


def test_an_objects_attributes_are_part_of_the_signature_if_the_code_names_them():
    class Model:
        def __init__(self):
            self.w, self.log = X.copy(), []

        def apply(self, x):
            return x * self.w

    @dataclasses.dataclass
    class Grid:
        length: float

        def __post_init__(self):
            self.dx = self.length / 10

    model, (f, runs) = Model(), counted(lambda m, grid: m.apply(X) * grid.dx)
    f(model, Grid(1.0))
    model.log.append("unrelated")
    f(model, Grid(1.0))
    assert len(runs) == 1
    model.w *= 2
    assert_allclose([f(model, Grid(1.0)), f(model, Grid(3.0))], [0.2 * X * X, 0.6 * X * X])


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda n: types.SimpleNamespace(n=n), lambda held: held.n),
        (lambda n: argparse.Namespace(n=n), lambda held: held.n),
        (lambda n: Slotted(n), lambda held: held.n),
        (lambda n: Slotted(n), lambda held: held * 1),
        (lambda n: Layers([n]), lambda held: held[0]),
        (lambda n: Holder(n), lambda held: sum(vars(held).values())),
        (lambda n: Mode(n), lambda held: held.value),
        (lambda n: lambda: n, lambda held: held()),
        (lambda n: {n}, min),
        (lambda n: collections.deque([n]), min),
        (lambda n: COUNTS[n : n + 1], lambda held: held[0]),
    ],
)
def test_a_change_to_any_kind_of_attribute_is_seen(make, read):
    holder, (f, runs) = Holder(None), counted(lambda holder: X * read(holder.held))
    for n in (1, 2, 3):
        holder.held = None  # so that the next may take its address
        holder.held = make(n)
        assert_array_equal([f(holder), f(holder)], [n * X, n * X])
    assert len(runs) == 3


def test_a_method_brings_the_attributes_of_its_object():
    x, (f, runs) = Slotted(1), counted(lambda method: method(X))
    for x.n in (1, 2, 2):
        assert_array_equal(f(x.scaled), x.n * X)
    assert len(runs) == 2


@pytest.mark.parametrize("is_attribute", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "read"),
    [
        ({1: 0}, {1.0: 0}, min),
        ({0.0: 0}, {-0.0: 0}, min),
        ({(1,): 0}, {(1.0,): 0}, lambda table: min(table)[0]),
        (frozenset({1}), frozenset({1.0}), min),
        (frozenset([0, 8]), frozenset([8, 0]), lambda members: next(iter(members))),
        (slice(1), slice(1.0), lambda part: part.stop),
        (range(0, 3, 2), range(0, 4, 2), lambda steps: steps.stop),
        (
            collections.defaultdict(int),
            collections.defaultdict(float),
            lambda table: table.default_factory(),
        ),
    ],
)
def test_containers_that_only_compare_equal_are_told_apart(first, second, read, is_attribute):
    def scaled(x):
        return np.arange(1, 4) * read(x.held if is_attribute else x)

    holder, (f, runs) = Holder(None), counted(scaled)
    for holder.held in (first, second, first, second):
        x = holder if is_attribute else holder.held
        assert repr(f(x)) == repr(scaled(x))
    assert len(runs) == 2


def test_a_change_to_a_slot_or_to_data_of_the_class_is_seen():
    class Scaled(Slotted):
        __slots__ = ()
        scale = 1

    x, f = Scaled(1), tape.function(lambda x: X * x.n * x.scale)
    for x.n, Scaled.scale in (1, 1), (2, 1), (2, 3):
        assert_array_equal(f(x), X * x.n * x.scale)


def test_floats_compute_as_pythons_do():
    def f(h):
        return (h > 0) + (h > -1), [1, 2][h > 0], round(h, 1), (h + 1j) ** 2, h.real

    compiled = tape.function(f)
    for h in (0.26, -0.5, 0.75):
        assert compiled(h) == pytest.approx(f(h))


def test_what_needs_plain_arrays_runs_eagerly():
    with pytest.warns(RuntimeWarning, match="needs plain arrays"):
        assert_array_equal(tape.function(lambda x: x.view(np.int64))(X), X.view(np.int64))


def test_methods_and_pickles():
    assert_array_equal(Scaler(2.0).apply(X), 2 * X)
    assert_array_equal(Scaler(3.0).apply(X), 3 * X)
    assert pickle.loads(pickle.dumps(Scaler.apply)) is Scaler.apply
    assert_array_equal(pickle.loads(pickle.dumps(tape.function(np.cos)))(X * 0), 1)
