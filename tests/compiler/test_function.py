"""What a user of `tape.function` can rely on."""

import argparse
import collections
import dataclasses
import enum
import gc
import math
import pickle
import random
import signal
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
import tape.numpy as tnp
from tape.compiler import function as function_module
from tape.compiler import tracer, variant
from tape.compiler.native import table

X = np.array([0.5, -1.0, 2.0, 0.25, 3.0, -0.75])
COUNTS = tape.tensor(np.arange(5.0))
Mode = enum.Enum("Mode", "ONE TWO THREE")


class Holder:
    def __init__(self, held):
        self.held = held


class Slotted:
    __slots__ = ("n",)

    def __init__(self, n):
        self.n = n

    def __mul__(self, other):
        return self.n * other


class Layers(list):
    pass


def counted(f):
    """`f` compiled, with a list that grows whenever its Python runs."""
    runs = []

    def noted(*args, **kwargs):
        runs.append(1)
        return f(*args, **kwargs)

    return tape.function(noted), runs


class TestSignatures:
    def test_floats_are_inputs_and_ints_are_not(self):
        f, runs = counted(lambda x, scale, n=1: x[:n] * scale)
        assert_array_equal(f(X, 2.0, n=2), [1, -2])
        assert_array_equal(f(-X, 3.0, n=2), [-1.5, 3])
        assert len(runs) == 1
        assert_array_equal(f(X, 2.0, n=3), [1, -2, 4])
        assert len(runs) == 2

    def test_values_that_only_compare_equal_are_told_apart(self):
        f = tape.function(lambda x, n: x * n)
        flags = np.array([True, False])
        assert [f(flags, n).dtype for n in (True, 1, 1.0)] == [bool, np.int64, np.float64]

    def test_a_float_keeps_float32_as_it_does_in_numpy(self):
        def f(x, h):
            return x * (h / 2 + 1), x * np.exp(h), h * h, isinstance(h, float)

        for ours, theirs in zip(
            *(g(np.ones(5, "f"), 0.3) for g in (tape.function(f), f)), strict=True
        ):
            assert type(ours) is type(theirs)
            assert_allclose(ours, theirs, rtol=1e-6, strict=True)

    def test_nests_are_mirrored(self):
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
    def test_any_layout_is_taken_and_numpys_is_returned(self, view, order):
        x = np.arange(48.0).reshape(6, 8).copy(order)[view]
        ours, theirs = tape.function(lambda x: x * 2)(x), x * 2
        assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.f_contiguous == theirs.flags.f_contiguous

    def test_tensors_give_tensors_and_arrays_give_arrays(self):
        f = tape.function(lambda x: (x + 1, x.sum()))
        assert [type(y) for y in f(X)] == [np.ndarray, np.float64]
        assert [type(y) for y in f(tape.tensor(X))] == [tape.Tensor] * 2

    def test_the_cache_is_bounded_and_keeps_what_is_in_use(self, monkeypatch):
        monkeypatch.setattr(function_module, "MOST_SIGNATURES", 3)
        f, runs = counted(lambda x, n: x * n)
        for n in (2, 3, 2, 4, 2, 5, 2):
            f(X, n)
        assert len(runs) == 4
        f(X, 3)
        assert len(runs) == 5

    def test_an_argument_that_could_change_unseen_runs_eagerly(self):
        f, settings = tape.function(lambda x, s: x * s.k), types.SimpleNamespace(k=2)
        with pytest.warns(RuntimeWarning, match="SimpleNamespace"):
            f(X, settings)
        settings.k = 3
        assert_array_equal(f(X, settings), 3 * X)

    def test_an_objects_attributes_are_part_of_the_signature_if_the_code_names_them(self):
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
    def test_a_change_to_any_kind_of_attribute_is_seen(self, make, read):
        holder, (f, runs) = Holder(None), counted(lambda holder: X * read(holder.held))
        for n in (1, 2, 3):
            holder.held = None  # so that the next may take its address
            holder.held = make(n)
            assert_array_equal([f(holder), f(holder)], [n * X, n * X])
        assert len(runs) == 3

    def test_a_change_to_a_slot_or_to_data_of_the_class_is_seen(self):
        class Scaled(Slotted):
            __slots__ = ()
            scale = 1

        x, f = Scaled(1), tape.function(lambda x: X * x.n * x.scale)
        for x.n, Scaled.scale in (1, 1), (2, 1), (2, 3):
            assert_array_equal(f(x), X * x.n * x.scale)

    def test_floats_compute_as_pythons_do(self):
        def f(h):
            return (h > 0) + (h > -1), [1, 2][h > 0], round(h, 1), (h + 1j) ** 2, h.real

        compiled = tape.function(f)
        for h in (0.26, -0.5, 0.75):
            assert compiled(h) == pytest.approx(f(h))

    def test_what_needs_plain_arrays_runs_eagerly(self):
        with pytest.warns(RuntimeWarning, match="needs plain arrays"):
            assert_array_equal(tape.function(lambda x: x.view(np.int64))(X), X.view(np.int64))

    def test_methods_and_pickles(self):
        assert_array_equal(Scaler(2.0).apply(X), 2 * X)
        assert_array_equal(Scaler(3.0).apply(X), 3 * X)
        assert pickle.loads(pickle.dumps(Scaler.apply)) is Scaler.apply
        assert_array_equal(pickle.loads(pickle.dumps(tape.function(np.cos)))(X * 0), 1)


class Scaler:
    def __init__(self, scale):
        self.scale = tape.Variable(scale)

    @tape.function
    def apply(self, x):
        return x * self.scale


class TestGuards:
    def test_each_branch_is_traced_once(self):
        f, runs = counted(lambda x: x * 2 if x.sum() > 0 else -x)
        for x in (X, -X, 2 * X, -3 * X):
            assert_array_equal(f(x), x * 2 if x.sum() > 0 else -x)
        assert len(runs) == 2

    def test_a_loop_runs_as_often_as_its_values_say(self):
        def halvings(x):
            while x > 1:
                x = x / 2
            return x

        f, runs = counted(halvings)
        assert [f(x) for x in (3.0, 12.0, 0.5, 3.5, 9.0)] == [0.75, 0.75, 0.5, 0.875, 0.5625]
        assert len(runs) == 3

    @pytest.mark.parametrize(
        "read",
        [
            *[int, round, math.floor, math.ceil, float, bool, math.exp],
            lambda x: len(X[x < X]),
            lambda x: len((x * X)[x < X]),
            lambda x: np.asarray(x > X).sum(),
            lambda x: np.unique(np.round(x * X)).size,
            lambda x: np.count_nonzero(x < X),
            lambda x: f"{x:.1f}",
        ],
    )
    def test_every_way_to_read_a_value_is_guarded(self, read):
        f = tape.function(read)
        for x in map(np.float64, (0.3, 2.6, 0.0, 0.3)):
            assert f(x) == pytest.approx(read(x))

    def test_an_integer_read_does_not_depend_on_every_digit(self):
        f, runs = counted(lambda x: X[: int(x)] * x)
        assert_allclose([f(2.25), f(2.5)], [X[:2] * 2.25, X[:2] * 2.5])
        assert len(runs) == 1

    def test_past_the_cap_it_warns_once_and_stays_right(self):
        f = tape.function(lambda x: x * float(x[0]))
        with pytest.warns(RuntimeWarning, match="more than 8 different ways") as caught:
            for k in range(14):
                assert_array_equal(f(X + k), (X + k) * (X[0] + k))
        assert len(caught) == 1

    def test_reading_a_computed_float_runs_eagerly_at_once(self):
        total = np.zeros(6)

        @tape.function
        def f(x):
            total[:] += x * 2

        with pytest.warns(RuntimeWarning, match="reads a float"):
            f(X), f(X), f(X)
        assert_array_equal(total, 6 * X)

    def test_an_error_that_values_cause_is_numpys_and_can_be_caught_inside(self):
        def factor(a):
            try:
                return np.linalg.cholesky(a)
            except np.linalg.LinAlgError:
                return a * 0

        good, f, g = np.eye(3) * 4, tape.function(factor), tape.function(np.linalg.cholesky)
        assert_allclose([f(good), g(good)], [np.eye(3) * 2] * 2)
        with pytest.warns(RuntimeWarning, match="catches a LinAlgError"):
            assert_array_equal(f(-good), 0)
        with pytest.raises(np.linalg.LinAlgError):
            g(-good)
        assert_allclose(g(good), np.eye(3) * 2)


class TestIndices:
    @pytest.mark.parametrize("bad", [6, -7, 2**40])
    def test_they_are_checked_in_reads_and_writes(self, bad):
        def scatter(x, k):
            y = np.zeros_like(x)
            np.add.at(y, k, 1.0)
            return y

        for f in (lambda x, k: x[k], scatter, lambda x, k: x[k[1]]):
            compiled, good = tape.function(f), np.array([0, -6, 5, 5, 1])
            assert_array_equal(compiled(X, good), f(X, good))
            for _ in range(10):
                with pytest.raises(IndexError):
                    compiled(X, np.array([0, bad, 1, 1, 1]))
            assert_array_equal(compiled(X, good[::-1]), f(X, good[::-1]))

    def test_one_trace_serves_every_row(self):
        f, runs = counted(lambda a: a[np.argmax(a[:, 0])] * 2)
        for k in range(12):
            a = np.roll(np.arange(36.0).reshape(12, 3), k, 0)
            assert_array_equal(f(a), [66, 68, 70])
        assert len(runs) == 1

    @pytest.mark.parametrize("through_row", [True, False])
    def test_a_row_chosen_by_value_is_still_a_view(self, through_row):
        def f(a):
            a = a * 1
            row = a[np.argmax(a[:, 0])]
            (row if through_row else a)[...] = -1
            return a.sum() + row.sum()

        compiled, a = tape.function(f), np.arange(9.0).reshape(3, 3)
        assert [compiled(a), compiled(a[::-1] * 2)] == [f(a), f(a[::-1] * 2)]


class TestEffects:
    @pytest.mark.parametrize("make", [np.array, tape.tensor])
    def test_a_write_to_an_argument_happens_once_whichever_branch_is_taken(self, make):
        @tape.function
        def f(x):
            x[1:] += 1
            if x[1] > 1:
                x[0] = 9
            return x

        x = make(np.zeros(6))
        assert f(x) is x
        assert_array_equal(x, [0, 1, 1, 1, 1, 1])
        f(x)
        assert_array_equal(x, [9, 2, 2, 2, 2, 2])

    def test_written_arguments_that_share_memory_run_eagerly(self):
        @tape.function
        def f(a, b):
            a += 1
            return b * 1

        x = np.zeros(6)
        assert_array_equal(f(x.copy(), x), 0)
        with pytest.warns(RuntimeWarning, match="shares memory"):
            assert_array_equal(f(x, x[::-1][::-1]), 1)

    def test_variables_are_read_and_assigned_in_every_call(self):
        w, steps = tape.Variable(np.zeros(6)), tape.Variable(0, trainable=False)
        head = w[:2]

        def step(rate):
            with tape.Tape() as t:
                loss = np.sum((w - X) ** 2)
            w.assign_sub(rate * t.gradient(loss, w))
            steps.assign_add(1)

        f, runs = counted(step)
        f(0.25)
        f(0.25)
        assert_allclose(head, 0.75 * X[:2])
        w.assign(2 * X)
        f(0.25)
        assert_allclose(w, 1.5 * X)
        assert (int(steps), len(runs)) == (3, 1)

    def test_freezing_a_variable_takes_effect(self):
        w = tape.Variable(1.0)

        def slope():
            with tape.Tape() as t:
                w * 3
            return len(t.watched_variables())

        f, runs = counted(slope)
        for trainable in (True, False, True, False):
            w.trainable = trainable
            assert f() == trainable
        assert len(runs) == 2

    def test_a_write_that_depends_on_an_arguments_gaps_runs_eagerly(self):
        y = np.zeros((6, 2))
        with pytest.warns(RuntimeWarning, match="view with gaps"):
            tape.function(lambda a: a.ravel().__iadd__(9))(y[:, 0])
        assert not y.any()

    def test_nothing_is_assigned_when_a_call_fails(self):
        w = tape.Variable(np.zeros(6))

        @tape.function
        def f(k):
            w.assign_add(X)
            return w[k]

        f(np.array([0]))
        with pytest.raises(IndexError):
            f(np.array([6]))
        assert_array_equal(w, X)

    def test_the_first_call_may_make_variables(self):
        state = {}

        def step(x):
            if not state:
                state["total"] = tape.Variable(np.zeros(6))
            state["total"] += x

        f, runs = counted(step)
        for _ in range(5):
            f(X)
        assert_array_equal(state["total"], 5 * X)
        assert len(runs) == 3

    def test_state_that_a_trace_cannot_follow_runs_eagerly(self):
        total, w = tape.tensor(np.zeros(6)), tape.Variable(X)
        head, box = w[:2], [X]
        adds = tape.function(lambda x: total.__iadd__(x) * 1)
        views = tape.function(lambda: head * 1)
        rebinds = tape.function(lambda box: box.__setitem__(0, box[0] + 1))
        for f, args, why in [
            (adds, (X,), "neither an argument nor a Variable"),
            (views, (), "view of a Variable"),
            (rebinds, (box,), "changes a list"),
        ]:
            with pytest.warns(RuntimeWarning, match=why):
                f(*args)
        w.assign(-X)
        rebinds(box)
        assert_array_equal([adds(X), box[0]], [2 * X, X + 2])
        assert_array_equal(views(), -X[:2])

    def test_state_that_is_kept_in_attributes_is_updated_eagerly(self):
        class Walker:
            def __init__(self):
                self.x, self.steps = X, 0

            @tape.function
            def step(self, dx):
                self.x, self.steps = self.x + dx, self.steps + 1

        walker = Walker()
        with pytest.warns(RuntimeWarning, match="in an attribute"):
            walker.step(1.0), walker.step(2.0)
        assert_array_equal(walker.x, X + 3)
        assert walker.steps == 2

    def test_state_that_is_kept_in_a_slot_is_updated_eagerly(self):
        @tape.function
        def step(state, dx):
            state.n = state.n + dx

        with pytest.warns(RuntimeWarning, match="in an attribute"):
            step(state := Slotted(X), 1.0)
        assert_array_equal(state.n, X + 1, strict=True)

    def test_captured_arrays_are_constants(self):
        data = X.copy()
        f = tape.function(lambda x: x * data)
        f(X)
        data[:] = 0
        assert_array_equal(f(X), X * X)

    def test_results_share_memory_with_nothing(self):
        f = tape.function(lambda x: (x[1:], y := x + 1, y[:], tnp.ones(6), X))
        first, second = f(X), f(X * 2)
        arrays = [X, *first, *second]
        assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
        assert_array_equal(first[1], X + 1)

    def test_a_tensor_that_leaves_by_a_side_door_is_refused(self):
        leaked = []
        tape.function(lambda x: leaked.append(x * 2))(X)
        with pytest.raises(tape.TapeError, match="after the trace"):
            leaked[0] + 1


RNG = np.random.default_rng(0)


class TestRandomness:
    @pytest.mark.parametrize(
        "draw",
        [
            lambda: np.random.rand(),
            lambda: RNG.normal(),
            lambda: np.random.default_rng().random(),
            random.random,
            lambda: RNG.spawn(1)[0].random(),
        ],
    )
    def test_a_draw_that_would_be_frozen_raises(self, draw):
        with pytest.raises(tape.TapeError, match="drew random numbers"):
            tape.function(lambda x: x * draw())(X)

    def test_a_generator_seeded_inside_is_a_constant(self):
        def f(x):
            return x * np.random.default_rng(3).random(6)

        assert_array_equal(tape.function(f)(X), f(X))

    def test_dropout_follows_the_stream_across_failed_guards(self):
        def f(x, rng):
            y = tape.nn.dropout(x, 0.5, rng) + tape.nn.dropout(X, 0.5, rng)
            return y if x[0] > 0 else -y

        compiled, ours, theirs = tape.function(f), *map(np.random.default_rng, (1, 1))
        for x in (X, X, -X, X, -X):
            compiled.explain(x, ours)
            assert_array_equal(compiled(x, ours), f(x, theirs))


class TestNumbers:
    SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5, -7.0, 1e-310, 1e308])

    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    def test_nan_and_infinity_behave_as_in_numpy(self, dtype):
        unary = "negative abs sign sqrt exp log log1p expm1 tanh floor rint isfinite signbit square"
        binary = """add multiply divide maximum minimum fmax fmin power remainder floor_divide
            arctan2 hypot logaddexp copysign less not_equal"""

        def f(x, y):
            results = [getattr(np, name)(x) for name in unary.split()]
            results += [getattr(np, name)(x, y) for name in binary.split()]
            return [
                *results,
                x * 0,
                x - x,
                x / 4,
                x**0.5,
                x**-2,
                x**1.5,
                x**-0.5,
                x**0,
                x.max(1),
                y.min(0),
                x.sum(1),
            ]

        with np.errstate(all="ignore"):
            x, y = (a.astype(dtype) for a in np.meshgrid(self.SPECIAL, self.SPECIAL))
            for ours, theirs in zip(tape.function(f)(x, y), f(x, y), strict=True):
                tiny = np.finfo(dtype).tiny
                assert_allclose(ours, theirs, 8 * np.finfo(dtype).eps, tiny, strict=True)

    @pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
    def test_integers_wrap_and_divide_as_in_numpy(self, dtype):
        def f(x, y):
            return x + y, x * y, x // y, x % y, -x, abs(x), x > y, (x * y).sum(0), x.max(1), x / y

        limits = np.iinfo(dtype)
        x, y = np.meshgrid(*[np.array([limits.min, -1, 0, 3, 7, limits.max]).astype(dtype)] * 2)
        with np.errstate(all="ignore"):
            for ours, theirs in zip(tape.function(f)(x, y), f(x, y), strict=True):
                assert_array_equal(ours, theirs, strict=True)

    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    def test_exp_and_tanh_are_accurate_over_their_whole_range(self, dtype):
        limits = np.finfo(dtype)
        edge = -np.log(limits.smallest_subnormal) + 2
        x = np.r_[np.linspace(-edge, edge, 200_001), np.geomspace(limits.tiny, 30, 100_000)].astype(
            dtype
        )
        with np.errstate(all="ignore"):
            for f, ulps in [(np.exp, 1.5), (np.tanh, 3)]:
                ours, exact = tape.function(f)(x), f(x.astype(np.longdouble))
                finite = np.isfinite(exact.astype(dtype))
                assert_array_equal(np.isfinite(ours), finite)
                assert (abs(ours - exact) / np.spacing(abs(exact).astype(dtype)))[
                    finite
                ].max() <= ulps

    def test_a_long_float32_sum_is_accurate(self):
        x = np.full(3_000_000, 0.1, np.float32)
        assert_allclose(tape.function(np.sum)(x), 3e6 * float(x[0]), rtol=1e-6)

    @pytest.mark.parametrize("dtype", [np.float16, np.longdouble, np.dtype(">f8")])
    def test_dtypes_with_no_kernels_fall_back(self, dtype):
        def f(x):
            y = np.concatenate([x, np.roll(x, 1) * x])
            y[1:-1] = y[2:]
            return y.astype(float).sum() + y[3], y[::2]

        x = X.astype(dtype)
        for ours, theirs in zip(tape.function(f)(x), f(x), strict=True):
            assert_array_equal(ours, theirs)

    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    def test_matrix_products_of_every_kind(self, dtype):
        sizes = [
            (7, 5, 9),
            (8, 32, 64),
            (200, 10, 10),
            (10, 700, 10),
            (20, 3000, 7),
            (203, 90, 75),
            (40, 33, 50),
            (150, 140, 130),
        ]
        rng = np.random.default_rng(0)
        pairs = [(rng.random((2, m, k), dtype), rng.random((k, n), dtype)) for m, k, n in sizes]

        def f(pairs):
            return [
                (a[0] @ b, b.T @ a.mT, a[1, ::-1, ::2] @ b[::2], a @ b[:, 0], a[0].copy("F") @ b)
                for a, b in pairs
            ]

        for ours, theirs in zip(tape.function(f)(pairs), f(pairs), strict=True):
            for a, b in zip(ours, theirs, strict=True):
                assert_allclose(a, b, rtol=50 * np.finfo(dtype).eps, strict=True)


class TestRunning:
    def test_a_long_chain_of_copies_compiles(self):
        def f(x):
            for _ in range(1001):
                x = x[::-1].copy()
            return x

        assert_array_equal(tape.function(f)(X), X[::-1])

    def test_threads_share_a_function_and_its_first_trace(self):
        w = tape.Variable(2.0)
        f, runs = counted(tape.grad(lambda x: np.sum(np.tanh(x * w)[1:] * x[:-1])))
        inputs = list(np.random.default_rng(0).random((8, 50_000)))
        expected = [f.__wrapped__(x) for x in inputs]
        with ThreadPoolExecutor(4) as pool:
            for k, result in enumerate(pool.map(f, inputs * 10)):
                assert_allclose(result, expected[k % 8], rtol=1e-12)
        assert len(runs) == len(inputs) + 1

    def test_other_threads_see_a_variable_as_it_is_during_a_trace(self):
        w, seen = tape.Variable(1.0), []

        @tape.function
        def f():
            w.assign_add(1.0)
            reader = threading.Thread(target=lambda: seen.append(float(w * 1)))
            reader.start()
            reader.join()

        f()
        assert (seen, float(w)) == ([1.0], 2.0)

    def test_ctrl_c_stops_a_replay_and_leaves_the_function_usable(self, monkeypatch):
        monkeypatch.setattr(table, "_STRETCH_WORK", 1)
        w = tape.Variable(0.0)

        @tape.function
        def f(x):
            for _ in range(20):
                x = np.sin(x[::-1]) - x.mean()
            w.assign_add(1.0)
            return x

        expected, stretches = f(X), []
        ((_, parts),) = f._idle[0].bound.values()
        first = parts[0]

        def interrupted(arrays):
            stretches.append(first(arrays))
            signal.raise_signal(signal.SIGINT)

        parts[0] = interrupted
        with pytest.raises(KeyboardInterrupt):
            f(X)
        parts[0] = first
        assert (len(stretches), float(w)) == (1, 1.0)
        assert len(parts) > 20
        assert_array_equal(f(X), expected)

    def test_a_trace_that_is_too_long_points_to_iterate(self, monkeypatch):
        monkeypatch.setattr(tracer, "MOST_CALLS", 100)

        def endless(x):
            while True:
                x = x + 1

        with pytest.raises(tape.TapeError, match=r"passed 100 ops.*tape\.iterate"):
            tape.function(endless)(X)

    def test_without_a_compiler_it_replays_and_says_so_once(self, monkeypatch):
        monkeypatch.setenv("CC", "no-such-compiler")
        monkeypatch.setattr(variant, "_SAID", [])

        def loss(x):
            y = x * 1
            y[1:] += np.sin(x[:-1])
            return y[y > 0].sum() if x[0] > 0 else y @ y

        f, runs = counted(tape.grad(loss))
        with pytest.warns(RuntimeWarning, match="no-such-compiler") as caught:
            for x in (X, -X, 1.1 * X, -1.1 * X):
                assert_allclose(f(x), tape.grad(loss)(x))
        assert (len(caught), len(runs)) == (1, 2)

    def test_a_function_keeps_no_argument_alive(self):
        f, x = tape.function(tape.grad(lambda x: x.sum() ** 2)), np.ones(1000)
        gone = weakref.ref(x)
        gc.disable()
        try:
            f(x)
            del x
            assert gone() is None
        finally:
            gc.enable()

    def test_explain_tells_the_graph_kernels_memory_fallbacks_and_last_trace(self):
        w = tape.Variable(0.0)

        @tape.function
        def f(x):
            w.assign_add(1.0)
            return np.fft.rfft(np.exp(x) * 2).sum()

        f(X)
        text = f.explain(X[:5])
        for part in (
            "= exp(v0)",
            "loop over [5]: exp, multiply",
            "Memory: an arena of",
            "Fell back to NumPy: rfft (1)",
            "Traced 2 times, last because argument 0 was float64[6] and is float64[5]",
        ):
            assert part in text
        assert float(w) == 1


def test_equal_constants_need_not_share_memory_in_both_traces():
    first, tables = np.arange(300.0), []

    def f(x):
        tables.append(first.copy() if tables else first)
        return x * first + tables[-1] + np.random.default_rng(0).normal()

    expected = 3 * first + np.random.default_rng(0).normal()
    np.testing.assert_allclose(tape.function(f)(np.full(300, 2.0)), expected)
    assert len(tables) == 2


def test_elements_of_an_input_may_be_read_as_floats_at_any_point():
    def scaled(x):
        a, b = x[0], x[1]
        return (x + 1) * float(a) + float(b)

    f, runs = counted(scaled)
    for x in (X, -X, X):
        assert_array_equal(f(x), scaled(x))
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("fails", "error"),
    [(lambda k: k[np.array([9])], IndexError), (lambda k: 2**-k, ValueError)],
)
def test_an_op_raises_where_it_would_eagerly_even_if_its_result_is_unused(fails, error):
    def catching(k):
        try:
            return fails(k)
        except error:
            return k + 1

    k = np.arange(6)
    with pytest.raises(error):
        tape.function(lambda k: (fails(k), k)[1])(k)
    with pytest.warns(RuntimeWarning, match="it catches"):
        assert_array_equal(tape.function(catching)(k), k + 1)


def test_a_complex_zero_is_false():
    assert not tape.function(lambda x: np.logical_and(x, 0j))(X).any()
