"""Errors, output, Ctrl-C, memory, and what happens to loops that cannot be rolled."""

import linecache
import logging
import os
import signal
import threading
import traceback

import numpy
import pytest
from numpy.testing import assert_allclose

import tape
import tape.numpy as np
from tape.compiler.loops.runtime import checkpoints
from tape.compiler.loops.trace import rolling
from tape.compiler.runtime.host import short_loops
from tests.compiler.loops.cases import ROLLED, X
from tests.compiler.loops.reports import is_rolled, loops_of


def failing_line(error):
    return [entry.line for entry in traceback.extract_tb(error.tb) if entry.filename == __file__][
        -1
    ]


def test_an_index_out_of_range_is_pythons_error_at_the_users_line():
    @tape.function
    def f(x, positions):
        total = 0.0
        for i in range(50_000):
            total += x[positions[i]]
        return total

    positions = numpy.zeros(50_000, int)
    assert_allclose(f(X, positions), 50_000 * X[0])
    positions[40_000] = 60
    with pytest.raises(IndexError, match="index 60 is out of bounds") as error:
        f(X, positions)
    assert failing_line(error) == "total += x[positions[i]]"


@pytest.mark.parametrize(("rate", "kind"), [(1.5, AssertionError), (-0.5, ValueError)])
def test_an_error_in_a_branch_is_raised_only_if_it_is_taken(rate, kind):
    @tape.function
    def f(rate):
        level = 1.0
        for day in range(1000):
            level *= rate
            assert level < 1e3, f"{level:.0f} on day {day}"
            if level < 0:
                raise ValueError(f"{level:.1f} on day {day}")
        return level

    assert_allclose(f(0.999), 0.999**1000)
    with pytest.raises(kind, match=r"1478 on day 17|-0\.5 on day 0"):
        f(rate)
    assert is_rolled(f, 0.999)


@pytest.mark.parametrize("steps", [3, 3000])
def test_a_loop_that_prints_does_so_in_every_call(steps, capsys):
    @tape.function
    def f(x):
        for i in range(steps):
            x = x + 1
            if i == 2:
                print("at", x)
        return x

    with pytest.warns(
        RuntimeWarning, match=r"the loop at line \d+ of test_limits.py calls `print`"
    ):
        f(0.0)
    assert f(1.0) == steps + 1
    assert capsys.readouterr().out == "at 3.0\nat 4.0\n"


def test_output_that_is_off_or_not_reached_leaves_a_loop_rolled():
    log = logging.getLogger("quiet")

    @tape.function
    def f(x):
        for i in range(1000):
            x = x + 1
            log.debug("step %d", i)
            if x < 0:
                print("negative")
        return x

    assert f(0.0) == 1000
    assert is_rolled(f, 0.0)


@pytest.mark.usefixtures("short_loops_rolled")
def test_a_growing_list_may_be_iterated_over():
    def f(x):
        seen = [0.5]
        for value in x:
            seen.append(0.1 * value * sum(map(abs, seen)))
        return sum(seen)

    x = np.linspace(1, 2, 9)
    assert_allclose(tape.function(f)(x), f(x), rtol=1e-12)


def sign_flipped_in_an_inner_loop(x):
    sign, total = numpy.ones(1), 0.0
    for value in x:
        for _ in range(9):
            sign[0] *= -1
            total = total + value * sign[0]
    return total


def count_moved_both_ways(x):
    count = numpy.zeros(1)
    for value in x:
        if value > 1.2:
            count[0] += 1
        else:
            count[0] -= 1
    return x.sum() * count[0]


@pytest.mark.usefixtures("short_loops_rolled")
@pytest.mark.parametrize("f", [sign_flipped_in_an_inner_loop, count_moved_both_ways])
def test_writes_to_a_plain_array_are_noticed_though_they_cancel_while_tracing(f):
    x = np.linspace(1, 2, 9)
    assert_allclose(tape.function(f)(x), f(x), rtol=1e-12)


def test_ctrl_c_stops_an_endless_loop():
    @tape.function
    def f(x, floor):
        while x > floor:
            x = x / 2
        return x

    assert f(8.0, 1.0) == 1
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        f(8.0, -1.0)
    assert f(8.0, 2.0) == 2


SOURCE = "def f(x):\n    for _ in range(1000):\n        x = x * 1.001\n    return x\n"


@pytest.mark.parametrize("is_in_notebook", [False, True])
def test_a_function_with_no_file(is_in_notebook, monkeypatch):
    """A notebook leaves the text of each cell in `linecache`."""
    name, scope = f"<cell-{is_in_notebook}>", {}
    if is_in_notebook:
        monkeypatch.setitem(linecache.cache, name, (1, None, SOURCE.splitlines(True), name))
    exec(compile(SOURCE, name, "exec"), scope)
    compiled = tape.function(tape.grad(scope["f"]))
    assert_allclose(compiled(2.0), 1.001**1000)
    assert is_rolled(compiled, 2.0) == is_in_notebook


def test_what_is_too_long_to_unroll_runs_eagerly_with_one_warning(monkeypatch):
    monkeypatch.setattr(rolling, "MOST_OPS", 1000)

    @tape.function
    def f(x):
        totals = {}
        for i in range(2000):
            totals[str(i % 2)] = totals.get(str(i % 2), 0) + x
        return totals["1"]

    with pytest.warns(RuntimeWarning, match=r"line \d+ .* too long to unroll.* makes text"):
        assert f(2.0) == 2000
    assert f(3.0) == 3000


@pytest.mark.parametrize("name", ["swapped_buffers", "while_with_else", "elimination_in_place"])
@pytest.mark.usefixtures("short_loops_rolled")
def test_checkpoints_give_the_same_gradient(name, monkeypatch):
    monkeypatch.setattr(checkpoints, "BUDGET", 16)  # which needs several levels
    monkeypatch.setattr(short_loops, "_MOST_BYTES", -1)  # so that no loop counts as short
    sweeps, real = [], checkpoints.Sweeps._with_checkpoints
    monkeypatch.setattr(
        checkpoints.Sweeps, "_with_checkpoints", lambda *args: sweeps.append(0) or real(*args)
    )
    gradient = tape.function(tape.value_and_grad(ROLLED[name]))(X)[1]
    assert_allclose(gradient, tape.grad(ROLLED[name])(X), rtol=1e-8, atol=1e-12)
    assert sweeps


def test_many_ways_through_branches_outside_loops_share_one_trace():
    def f(x):
        total = x.sum()
        for k in range(4):
            if x[k] > 0:
                total = total + x[k] ** 2
        return total

    compiled = tape.function(tape.grad(f))
    for signs in numpy.ndindex(2, 2, 2, 2):
        x = numpy.array(signs) - 0.25
        assert_allclose(compiled(x), 1 + 2 * np.maximum(x, 0))
    assert any("both sides compiled" in line for line in loops_of(compiled, x))


def test_explain_says_what_a_loop_carries_and_saves():
    def f(x):
        level = 0.0
        for _ in range(1000):
            level = level * x + 1
        return level

    (line,) = loops_of(tape.function(tape.grad(f)), 0.5)
    assert line.endswith("carries level; each step saves about 8 bytes of values for its gradient")


def test_a_local_that_a_conditional_expression_reads_is_no_state():
    def f(x):
        for k in range(3):
            x = np.sin(x) if x[k] > 0.5 else x * 2
        return x

    assert_allclose(tape.function(f)(X), f(X))  # running eagerly would warn
