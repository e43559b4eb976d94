"""A compiled call gives what the eager call would give now, whatever Python state it reads."""

import array
import collections
import copy
import cProfile
import dataclasses
import functools
import itertools
import logging
import math
import operator
import os
import signal
import sys
import threading
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.backends.native.toolchain import NoCompilerError
from tape.core.gradient_tape import GradientTape
from tape.state import records, running, walk
from tests.compiler.common import Slotted, X, counted

SCALE = 1.0
N = 10_000  # enough for an array to be read live


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    @property
    def doubled(self):
        return 2 * self.k

    def misfit(self, m):
        return np.sum((self.seen - m) ** 2)


@dataclasses.dataclass
class Settings:
    k: float


def helper(x):
    return x * SCALE


@pytest.fixture
def quiet():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "tape.function runs")
        yield


def test_a_number_becomes_an_input_at_its_second_value():
    weight, count = 1.0, 0
    slope, runs = counted(tape.grad(lambda x: (weight + count) * x**2))
    for count, weight in enumerate(np.linspace(1, 5, 20).tolist()):
        assert slope(3.0) == pytest.approx(6 * (weight + count))
    assert len(runs) == 2
    assert (type(weight), type(count)) == (float, int)


def test_a_number_that_python_needs_is_traced_for_each_value_until_that_stops_paying():
    f = tape.function(lambda x: x * math.exp(k))
    with pytest.warns(RuntimeWarning, match="`k` keeps changing"):
        for k in np.linspace(0, 1, 12).tolist():
            assert_allclose(f(X), X * math.exp(k))


def test_an_integer_that_sets_a_shape_or_a_count():
    f = tape.function(lambda x: sum(x[:n] for _ in range(n)))
    for n in (1, 2, 3, 1):
        assert_array_equal(f(X), n * X[:n])


def test_a_bound_method_follows_its_object():
    model = Box(seen=np.ones(3))
    slope = tape.function(tape.grad(model.misfit))
    slope(0.0)
    model.seen = np.full(3, 5.0)
    assert slope(0.0) == -30
    model.seen[0] = 6.0
    assert slope(0.0) == -32
    model.seen = np.ones(4)
    assert slope(0.0) == -8


def test_variables_and_optimisers_may_be_made_again():
    box = {}

    @tape.function
    def step():
        with tape.Tape() as t:
            loss = box["w"] ** 2
        box["optimiser"].step([t.gradient(loss, box["w"])])

    for rate in (0.1, 0.2, 0.3):
        box["w"] = tape.Variable(1.0)
        box["optimiser"] = tape.optim.SGD([box["w"]], rate)
        step(), step()
        assert float(box["w"]) == pytest.approx((1 - 2 * rate) ** 2)


@functools.singledispatch
def dispatched(x):
    raise NotImplementedError


@pytest.mark.parametrize(
    "read",
    [
        lambda m: m.k,
        lambda m: getattr(m, "kk"[: m.one]),
        lambda m: getattr(m, "k", 0),
        lambda m: vars(m)["k"],
        lambda m: m.doubled / 2,
        lambda m: float("{0.k}".format(m)),  # noqa: UP030, UP032
        operator.attrgetter("k"),
        lambda m: m.k if type(m.k) is float else 0,
        lambda m: float(f"{m.k!r}"),
        lambda m: copy.copy(m).k,
        lambda m: dataclasses.astuple(m.settings)[0],
        lambda m: tape.grad(lambda s: sum(vars(s).values()) ** 2 / 2)(m.settings).k,
    ],
)
@pytest.mark.parametrize("most_events", [10, running.MOST_EVENTS])
def test_attributes_that_a_function_which_was_passed_in_reads(read, most_events, monkeypatch):
    monkeypatch.setattr(running, "MOST_EVENTS", most_events)
    model, apply = Box(one=1, settings=Settings(0.0)), tape.function(lambda f, m, x: f(m) * x)
    for model.k in (1.0, 5.0, 7.0):
        model.settings.k = model.k
        assert apply(read, model, 1.0) == model.k


def test_globals_helpers_defaults_and_modules(monkeypatch):
    this, config = sys.modules[__name__], types.ModuleType("config")
    config.shift = 0.0

    def f(x, power=1):
        return helper(x) ** power + config.shift

    compiled = tape.function(f)
    for target, name, value in [
        (this, "SCALE", 1.0),
        (this, "SCALE", 3.0),
        (this, "helper", lambda x: x - SCALE),
        (config, "shift", 2.0),
        (f, "__defaults__", (2,)),
        (f, "__code__", (lambda x, power: -x * power * config.shift).__code__),
    ]:
        monkeypatch.setattr(target, name, value)
        assert_allclose(compiled(X), f(X))


def test_an_attribute_that_appears_or_goes():
    class Layer:
        k = 1.0

    layer = Layer()
    f = tape.function(lambda x: x * layer.k + hasattr(layer, "bias"))
    assert f(1.0) == 1
    layer.k = 2.0
    assert f(1.0) == 2
    Layer.bias = None
    assert f(1.0) == 3
    del layer.k
    assert f(1.0) == 2


def test_a_closure_that_only_a_library_holds():
    dispatched.register(str, lambda _: k)
    f = tape.function(lambda x: x * dispatched(""))
    for k in (1.0, 2.0, 3.0):
        assert f(1.0) == k


def test_state_that_a_worker_reads():
    def read():
        return box.k

    with ThreadPoolExecutor(1) as pool:
        box, f = Box(), tape.function(lambda x: x * pool.submit(read).result())
        assert [f(1.0) for box.k in (1.0, 2.0)] == [1, 2]


@pytest.mark.parametrize("size", [None, 8])
def test_an_array_in_a_cache(size):
    table = functools.lru_cache(size)(lambda n: np.ones(n))
    f = tape.function(lambda x: x * table(2)[0])
    assert f(1.0) == 1
    table(2)[0] = 3
    assert f(1.0) == 3


def test_files_and_thread_locals_are_not_frozen(tmp_path):
    path, local = tmp_path / "k", threading.local()
    reads = tape.function(lambda x: x * float(path.read_text()))
    looks = tape.function(lambda x: x * local.k)
    with pytest.warns(RuntimeWarning, match="something else in each call"):
        for local.k in (1.0, 2.0):
            path.write_text(str(local.k))
            assert reads(1.0) == looks(1.0) == local.k


def test_state_is_followed_under_a_profiler():
    f = tape.function(lambda x: x * box.k)
    box = Box()
    with cProfile.Profile():
        found = [f(1.0) for box.k in (1.0, 2.0)]
    assert found == [1, 2]


def set_first(x, value):
    x[0] = value


@pytest.mark.parametrize(
    ("make", "read", "edit"),
    [
        (lambda: [1.0, 2.0], sum, list.append),
        (lambda: [1.0] * 1000, sum, set_first),
        (lambda: collections.deque([1.0]), sum, collections.deque.appendleft),
        (lambda: {1.0}, sum, set.add),
        (lambda: {1: 1.0}, lambda d: sum(d.values()), set_first),
        (lambda: array.array("d", [1.0]), sum, set_first),
        (lambda: np.r_[1e20, np.ones(N)][::-1].copy(), lambda a: float(a[0]), set_first),
        (lambda: np.array([1.0], object), sum, set_first),
        (lambda: np.ma.array([1.0, 2.0]), lambda a: float(a.sum()), set_first),
        (lambda: tape.tensor([1.0, 2.0]), lambda a: a.sum(), set_first),
        (lambda: pd.Series([1.0, 2.0]), lambda s: float(s.sum()), set_first),
        (lambda: pd.DataFrame({0: [1.0]}), lambda t: float(t[0].sum()), set_first),
        (lambda: xr.DataArray([1.0, 2.0]), lambda a: float(a.values.sum()), set_first),
        (lambda: scipy.sparse.csr_array([[1.0]]), np.sum, lambda a, v: a.data.fill(v)),
    ],
)
def test_containers_and_arrays_edited_in_place(make, read, edit):
    held = make()
    f, runs = counted(lambda x: x * read(held))
    for value in (3.0, 4.0, 5.0):
        f(1.0)
        edit(held, value)
        assert float(f(1.0)) == float(read(held))
    count = len(runs)
    f(1.0)
    assert len(runs) == count


def test_what_the_code_does_not_read_causes_no_trace():
    model, config = Box(k=2.0, history=[]), {"k": 1.0, "name": "a"}
    f, runs = counted(lambda x: x * model.k * config["k"])
    for config["name"] in "abc":
        model.history.append(f(1.0))
        model.k = float("2")
    assert (model.history, len(runs)) == ([2, 2, 2], 1)


@pytest.mark.parametrize(
    ("use", "is_live"),
    [
        (lambda a, x: x * a, True),
        (lambda a, x: a.reshape(100, -1).T @ x[:100], True),
        (lambda a, x: x[1:] * a[1:], True),
        (lambda a, x: x * (2 * a), True),
        (lambda a, x: x * a.sum(), False),
        (lambda a, x: x * float(a[0]), False),
        (lambda a, x: x if a[0] > 0 else -x, False),
        (lambda a, x: x * np.asarray(a), False),
    ],
)
def test_a_large_array_is_compared_only_if_python_computes_from_it(use, is_live, monkeypatch):
    data, x, compared = (np.linspace(1, 2, N), "label"), np.ones(N), []
    f = tape.function(lambda x: use(data[0], x))
    f(x)
    holds = records.Elements.holds
    monkeypatch.setattr(records.Elements, "holds", lambda r: compared.append(r) or holds(r))
    f(x)
    assert bool(compared) != is_live
    monkeypatch.undo()
    for value in (-1.0, 3.0, -2.0):
        data[0][:2] = value
        assert_allclose(f(x), use(data[0], x), strict=True)


def test_another_thread_never_sees_a_stand_in():
    data, seen = np.ones(N), []
    asked, answered = threading.Lock(), threading.Lock()
    asked.acquire(), answered.acquire()

    def look():
        with asked:
            seen.append(type(data))
        answered.release()

    def f(x):
        asked.release()
        with answered:
            return x * data

    (thread := threading.Thread(target=look)).start()
    tape.function(f)(1.0)
    thread.join()
    assert seen == [np.ndarray]


def counters():
    n, box, table, cells, large = 0, Box(n=0), {}, np.zeros(1), np.zeros(N)
    log = []

    def in_cell():
        nonlocal n
        return (n := n + 1)

    def in_attribute():
        box.n += 1
        return box.n

    def in_dict():
        table["n"] = table.get("n", 0) + 1
        return table["n"]

    def in_array(a):
        a += 1
        return a[0]

    def length():
        return len(log)

    def in_log():
        log.append(0)
        return length()

    return [
        in_cell,
        in_attribute,
        in_dict,
        lambda: in_array(cells),
        lambda: in_array(large),
        in_log,
    ]


@pytest.mark.parametrize("which", range(6))
@pytest.mark.parametrize("wrap", [lambda f: f, tape.grad])
def test_a_counter_counts_each_call_once(which, wrap):
    count = counters()[which]
    f = tape.function(lambda x: x * count())
    f.explain(1.0)
    with pytest.warns(RuntimeWarning, match="changes an attribute or a variable"):
        assert [wrap(f)(1.0) for _ in range(5)] == [1, 2, 3, 4, 5]


def test_a_write_to_what_a_dataclass_derives():
    @dataclasses.dataclass
    class Switch:
        k: float

        def __post_init__(self):
            self.sign = np.ones(1, int)

    @tape.function
    def flip(switch):
        switch.sign *= -1
        return switch.k * switch.sign[0]

    switch = Switch(2.0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "tape.function runs")
        assert [flip(switch) for _ in range(5)] == [-2, 2, -2, 2, -2]


def test_a_constructor_that_runs_late_in_a_long_trace(monkeypatch):
    class Layer:
        def __init__(self):
            self.k = SCALE

    monkeypatch.setattr(running, "MOST_EVENTS", 20)
    first = Layer()
    f = tape.function(lambda x: np.sin(x) * 0 + first.k * Layer().k)
    for value in (1.0, 2.0):
        monkeypatch.setitem(globals(), "SCALE", value)
        assert f(1.0) == value


def test_a_cache_that_the_first_call_fills():
    cache = {}

    def scaled(x):
        if "k" not in cache:
            cache["k"] = 3.0
        return x * cache["k"]

    f, runs = counted(scaled)
    assert [f(1.0) for _ in range(4)] == [3] * 4
    assert len(runs) == 2


def test_a_result_that_is_kept_in_a_cell_is_kept_eagerly():
    total = 0.0

    @tape.function
    def add(x):
        nonlocal total
        total = total + x

    with pytest.warns(RuntimeWarning, match="`total`"):
        add(1.0), add(2.0)
    assert (type(total), total) == (float, 3)


@pytest.mark.parametrize("make", [lambda: iter([1, 2]), lambda: itertools.count(1)])
def test_iterators_run_eagerly(make):
    passed, held = make(), (n for n in make())
    takes, closes = tape.function(lambda it: next(it)), tape.function(lambda: next(held))
    with pytest.warns(RuntimeWarning, match="something else in each call"):
        assert [takes(passed), takes(passed), closes(), closes()] == [1, 2, 1, 2]


def test_the_clock_and_the_environment_are_not_frozen(monkeypatch):
    with pytest.warns(RuntimeWarning, match="time.time"):
        tape.function(lambda x: x + time.time())(1.0)
    f = tape.function(lambda x: x * int(os.environ["TAPE_TEST_SCALE"]))
    for text in "12":
        monkeypatch.setenv("TAPE_TEST_SCALE", text)
        assert f(1.0) == int(text)


def test_a_generator_behind_a_long_list_is_found():
    data = Box(rows=[[i] for i in range(30_000)], noise=Box(rng=np.random.default_rng(0)))
    with pytest.raises(tape.TapeError, match="drew random numbers"):
        tape.function(lambda x: x + len(data.rows) + data.noise.rng.normal())(0.0)


def test_state_beyond_the_budget_is_not_frozen(monkeypatch):
    monkeypatch.setattr(walk, "MOST_OBJECTS", 50)
    rows = [[1.0] for _ in range(100)]
    f = tape.function(lambda x: x * rows[-1][0])
    with pytest.warns(RuntimeWarning, match="too many objects"):
        assert [f(1.0) for rows[-1][0] in (2.0, 3.0)] == [2, 3]


@pytest.mark.parametrize("text", [lambda i: f"{i}", str, "{}".format, repr, lambda i: "%s" % i])  # noqa: UP031
def test_text_made_from_a_traced_number_reads_it(text):
    weights = {str(i): i + 1.0 for i in range(4)}
    assert tape.iterate(tape.function(lambda i, x: x * weights[text(i)]), 1.0, 4) == 24


def test_printing_a_traced_value_does_not_read_it(capsys):
    def noisy(x):
        print(f"sum {x.sum():.1f}", [str(v) for v in x[:1]])
        logging.getLogger(__name__).info(f"{x}")
        return 2 * x

    f, runs = counted(noisy)
    assert_array_equal([f(X), f(-X)], [2 * X, -2 * X])
    assert (capsys.readouterr().out, len(runs)) == ("sum 4.0 ['0.5']\n", 1)


@pytest.mark.parametrize("size", [3, N])
def test_an_argument_that_is_also_closed_over(size, quiet):
    shared = np.zeros(size)

    def writes_argument(x):
        x += 1
        return shared[:2] * x[0]

    def writes_closure(x):
        shared[0] += 1
        return x[:2] * 1

    for f in writes_argument, writes_closure, lambda x: x[:2] + (x is shared):
        for make in (np.copy, lambda a: a, lambda a: a[:]):
            compiled, found = tape.function(f), []
            for g in f, compiled:
                shared[:] = 0
                found.append(
                    [g(shared.copy()), g(make(shared)), g(make(shared)), shared[:2].copy()]
                )
            assert_array_equal(*found)


def test_one_array_given_twice(quiet):
    f = tape.function(lambda a, b: a * (a is b))
    assert_array_equal([f(X, X.copy()), f(X, X)], [0 * X, X])


def test_a_test_of_type_is_not_taken_for_one_of_identity():
    f = tape.function(lambda a, b: a["x"] if type(a) is dict else a * b)
    assert_array_equal(f(X, X), X * X)  # running eagerly would warn


def test_state_is_followed_under_a_tape():
    box = Box()
    f = tape.function(lambda x: box.k * x * x)
    assert [tape.grad(f)(1.0) for box.k in (1.0, 2.0, 3.0, 1.0)] == [2, 4, 6, 2]
    _, pull = tape.vjp(f, 1.0)
    box.k = 2.0
    assert pull(1.0)[0] == 2


def test_explain_names_what_changed():
    box = Box()
    f = tape.function(lambda x: x * box.k)
    for box.k in (1.0, 2.0):
        f(X)
    assert "last because `box.k` changed" in f.explain(X)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_traces():
    inside, leave = threading.Lock(), threading.Lock()
    inside.acquire(), leave.acquire()

    @tape.function
    def double(x):
        if inside.locked():
            inside.release()
            leave.acquire()
        return 2 * x

    (tracer := threading.Thread(target=double, args=(X,))).start()
    with inside:
        pass
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(int(double(X)[0] != 1))
    leave.release()
    tracer.join()
    assert os.waitpid(child, 0)[1] == 0


class World:
    """State of many kinds, a function that reads all of it, and ways to change it."""

    bias = 0.0

    def __init__(self):
        self.inner = Box(k=1.0, slot=Slotted(1), training=True)
        self.table, self.rows = {"a": 1.0, "pair": (1.0, 2)}, [1.0, np.ones(6)]
        self.small, self.large = np.ones(6), np.ones(N)
        self.w, self.t, self.activation = tape.Variable(1.0), tape.tensor(np.ones(6)), np.sin
        cell = 1.0

        def set_cell(value):
            nonlocal cell
            cell = value

        def f(x):
            y = self.activation(x * cell) * self.inner.doubled + self.inner.slot * x + self.bias
            y = y * self.small + self.large[:6] * x + self.w * self.t + sum(self.rows)
            y = y * self.table["a"] + math.cos(self.table["pair"][0]) * self.table["pair"][1]
            return y if self.inner.training and self.large[-1] * x[0] > 0 else -y

        self.f = f
        self.changes = [
            set_cell,
            lambda v: setattr(self.inner, "k", v),
            lambda v: setattr(self.inner, "training", v > 0),
            lambda v: setattr(self.inner.slot, "n", v),
            lambda v: setattr(self, "inner", Box(k=v, slot=Slotted(2), training=True)),
            lambda v: setattr(type(self), "bias", v),
            lambda v: setattr(self, "bias", v),
            lambda v: setattr(self, "activation", np.cos if v > 0 else lambda x: x * v),
            lambda v: setattr(self, "small", np.full(6, v)),
            lambda v: setattr(self, "large", np.full(N, v)),
            lambda v: setattr(self, "w", tape.Variable(float(v))),
            lambda v: setattr(self, "t", tape.tensor(np.full(6, float(v)))),
            lambda v: self.w.assign(float(v)),
            lambda v: set_first(self.t, v),
            lambda v: set_first(self.small, v),
            lambda v: set_first(self.large, v),
            lambda v: set_first(self.large[::-1], v),
            lambda v: set_first(self.rows, v),
            lambda v: set_first(self.rows[1], v),
            lambda v: self.rows.append(v),
            lambda v: self.table.update(a=v),
            lambda v: self.table.update(pair=(v, 3)),
        ]


CHANGE = st.tuples(st.integers(0, 21), st.sampled_from([-2, 3, -1.5, 0.0, 0.5, 2.0]))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(CHANGE, max_size=2), min_size=3, max_size=10), st.booleans())
def test_random_changes_between_calls(rounds, differentiates):
    world = type("Own", (World,), {"__module__": __name__})()
    compiled = tape.function(world.f)

    def call(f):
        return tape.grad(lambda x: f(x).sum())(X) if differentiates else np.asarray(f(X))

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setattr(
            "tape.compiler.runtime.variant.find_compiler", no_compiler
        )  # which is much quicker
        patch.setattr("tape.compiler.runtime.variant._WARNED", [])
        warnings.filterwarnings("ignore", "tape.function (runs|replays)")
        for changes in rounds:
            for which, value in changes:
                world.changes[which](value)
            assert_allclose(call(compiled), call(world.f), rtol=1e-12, atol=1e-12)


def no_compiler():
    raise NoCompilerError("the test has none")


def test_attributes_of_metaclasses_and_tables_and_the_command_line(monkeypatch):
    meta = type("Meta", (type,), {"k": 1.0})
    kind, table = meta("Kind", (), {}), pd.DataFrame({"a": [1.0]})
    table.attrs["k"] = 1.0
    monkeypatch.setattr(sys, "argv", ["run", "1"])
    f = tape.function(lambda x: x * kind.k * table.attrs["k"] * float(sys.argv[1]))
    assert_array_equal(f(X), X)
    meta.k = 2.0
    assert_array_equal(f(X), 2 * X)
    table.attrs["k"] = 2.0
    assert_array_equal(f(X), 4 * X)
    sys.argv[1] = "2"
    assert_array_equal(f(X), 8 * X)


@pytest.mark.parametrize("exists", [lambda p: os.path.exists(p), lambda p: p.exists()])
def test_whether_a_file_exists_is_asked_in_each_call(quiet, tmp_path, exists):
    flag = tmp_path / "flag"
    f = tape.function(lambda x: x * (1 + exists(flag)))
    assert_array_equal(f(X), X)
    flag.touch()
    assert_array_equal(f(X), 2 * X)


def test_a_cached_helper_never_keeps_a_traced_value():
    box = Box(k=1.0)
    doubled = functools.cache(lambda: 2 * box.k)
    f = tape.function(lambda x: x * doubled())
    for box.k in (1.0, 2.0, 3.0):
        doubled.cache_clear()
        assert_array_equal(f(X), 2 * box.k * X)
        assert type(doubled()) is float


def test_an_abandoned_trace_edits_containers_once_while_another_thread_works(quiet):
    box, theirs, done = Box(counts={"calls": 0}, seen=[], u=np.zeros(2)), [], threading.Event()

    def work():
        theirs.append(0)
        done.wait()

    def f(x):
        box.counts["calls"] += 1
        box.seen.append(len(box.seen))
        box.u[0] += 1
        return x * float(x.sum())

    (worker := threading.Thread(target=work)).start()
    try:
        tape.function(f)(X)
    finally:
        done.set()
        worker.join()
    assert (box.counts, box.seen, box.u[0], theirs) == ({"calls": 1}, [0], 1, [0])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_holds_the_lock_of_a_tape():
    recorder, held, done = GradientTape(), threading.Event(), threading.Event()

    def hold():
        with recorder._lock:
            held.set()
            done.wait()

    (holder := threading.Thread(target=hold)).start()
    held.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(10)
        recorder.prune()
        os._exit(0)
    done.set()
    holder.join()
    assert os.waitpid(child, 0)[1] == 0
