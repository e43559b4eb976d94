"""An export gives what Python gives, on other inputs than those that it was exported with."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tests.compiler.loops.cases import ROLLED, X

REFUSED = {"comprehensions": "reads a value into Python", "ops_that_numpy_runs": "special.j0"}
RAIN = np.random.default_rng(0).exponential(2.0, 300)


def runoff(p):
    store, total = 0.0, 0.0
    for today in RAIN:
        store += today
        flow = p[1] * store
        if store > p[0]:
            flow += (store - p[0]) / 2
        store -= flow
        total += flow**2
    return total


def test_a_loop_and_its_gradient_on_both_sides_of_a_branch(exported):
    loaded = exported(tape.value_and_grad(runoff), np.array([1e9, 0.1]))
    for p in np.array([[1e9, 0.2], [15.0, 0.1], [-1.0, 0.3]]):
        value, gradient = loaded(p)
        assert_allclose(value, runoff(p), rtol=1e-12)
        assert_allclose(gradient, tape.grad(runoff)(p), rtol=1e-10)


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("name", ROLLED)
def test_the_cases_of_rolled_loops(exported, name):
    if name in REFUSED:
        with pytest.raises(tape.TapeError, match=REFUSED[name]):
            exported(ROLLED[name], X)
        return
    loaded = exported(tape.value_and_grad(ROLLED[name]), X)
    x = X[::-1] * 1.01
    value, gradient = loaded(x)
    assert_allclose(value, ROLLED[name](x.copy()), rtol=1e-10)
    assert_allclose(gradient, tape.grad(ROLLED[name])(x), rtol=1e-8, atol=1e-12)


def test_a_branch_outside_any_loop(exported):
    loaded = exported(tape.grad(lambda x: x**3 if x > 0 else -2 * x), 1.0)
    assert (loaded(2.0), loaded(-2.0)) == (12, -2)


def test_a_loop_with_no_bound_gets_the_room_that_it_needs(exported):
    def power(base, limit):
        y, count = 1.0, 0.0
        while count < limit:
            y, count = y * base, count + 1
        return y

    loaded = exported(tape.grad(power), 1.0, 5.0)
    for n in 3.0, 3e5:
        assert_allclose(loaded(1 + 1e-6, n), n * (1 + 1e-6) ** (n - 1), rtol=1e-9)


def test_ops_that_compiled_code_leaves_to_numpy(exported):
    def f(a):
        spectrum = np.abs(np.fft.rfft(a[0]))
        smooth = np.interp(a[1], np.linspace(-3, 3, 30), np.sort(a[2]))
        square = a @ a.T + np.eye(30)
        return spectrum.sum() + np.linalg.solve(square, smooth).sum() + np.linalg.slogdet(square)[1]

    first, second = np.random.default_rng(0).normal(size=(2, 30, 30))
    value, gradient = exported(tape.value_and_grad(f), first)(second)
    assert_allclose(value, f(second), rtol=1e-11)
    assert_allclose(gradient, tape.grad(f)(second), rtol=1e-8, atol=1e-10)


def test_nests_dtypes_variables_and_writes(exported):
    gain = tape.Variable(np.float32([2, 3]))

    def f(inputs, counts, *, mode):
        counts += 1
        return {mode: inputs["x"] * gain, "total": [counts.sum(), inputs["z"] * 1j]}

    loaded = exported(f, {"x": np.ones(2, np.float32), "z": 0j}, np.zeros(3, int), mode="scaled")
    gain.assign(np.float32([0, 0]))
    counts = np.arange(3)
    found = loaded({"x": np.float32([1, 2]), "z": 2 + 0j}, counts, mode="scaled")
    assert found["scaled"].dtype == np.float32 and found["scaled"].tolist() == [2, 6]
    assert found["total"] == [6, 2j] and counts.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "arguments",
    [
        (np.ones(4), 2),
        (np.ones(3, np.float32), 2),
        (np.ones(3), 3),
        ([np.ones(3)], 2),
        (np.ones(3),),
    ],
)
def test_other_signatures_are_refused(exported, arguments):
    with pytest.raises(tape.TapeError, match="export"):
        exported(lambda x, n: x**n, np.ones(3), 2)(*arguments)


def test_an_error_in_the_model_names_its_line(exported):
    def lookup(x):
        return RAIN[int(x)] * x

    loaded = exported(lookup, 1.5)
    assert loaded(7.5) == RAIN[7] * 7.5
    with pytest.raises(tape.TapeError, match=f"line {lookup.__code__.co_firstlineno + 1}"):
        loaded(1e4)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[x > 0].sum() * len(x[x > 0]),
        lambda x: x * len(str(x[0])),
        lambda x: np.linalg.eigvals(np.outer(x, x)),
    ],
)
def test_what_would_need_python_is_refused_with_its_line(tmp_path, f):
    with pytest.raises(tape.TapeError, match=f"line {f.__code__.co_firstlineno}"):
        tape.function(f).export(tmp_path / "model", np.ones(3))
    assert list(tmp_path.iterdir()) == []


def test_names_stay_text(exported, tmp_path):
    name = '*/ #error "out" /* \\\n??/ {0}'

    def f(inputs):
        assert inputs[name] > 0
        return {name: inputs[name] * 2}

    f.__name__ = name
    assert exported(f, {name: 1.0})({name: 3.0}) == {name: 6}
    subprocess.run(["cc", "-std=c99", "-c", "model.c"], cwd=tmp_path / "model", check=True)
