"""Threads, tasks, generators, interrupts, forks and long runs leave nothing wrong or stuck."""

import asyncio
import contextlib
import gc
import itertools
import multiprocessing
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tape import GradientLostError, Tape, TapeError, Variable
from tape.backends.native import drivers
from tape.core import recording
from tests.checks import assert_close


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("size", [3, 10_000])
def test_eight_threads_share_variables(restless_threads, size):
    values = np.linspace(1, 2, size)
    v, w, shared = Variable(values), Variable(2.0), tape.tensor(values)
    backwards, start = v[::-1], threading.Barrier(8)

    def work(k):
        start.wait()
        for step in range(40):
            with Tape(persistent=step % 2) as t:
                t.watch(shared)
                y = v * w * k
                y[0] = 0
                loss = np.sum(y * y) + np.sum(backwards * shared) * step
            dv, dw, dshared = t.gradient(loss, [v, w, shared])
            kept = np.append(0, values[1:])
            assert_close(dv, 8 * k * k * kept + step * values[::-1])
            assert_close(dw, 4 * k * k * kept @ kept)
            assert_close(dshared, step * values[::-1])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert len(v._tags) <= 16  # those of finished tapes were shed


USES = {
    "unary": lambda x, own: np.sin(x),
    "left": lambda x, own: x * own,
    "right": lambda x, own: own * x,
    "neither": lambda x, own: x * 2,
    "index": lambda x, own: x[0],
    "general": lambda x, own: np.concatenate([own, x]),
    "write": lambda x, own: (own.__setitem__(0, 1.0), own.__setitem__(slice(1), x)),
    "exit": lambda x, own: np.asarray(x),
}


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_thread_with_its_own_tape_cannot_use_what_another_tracks(use, persistent):
    def work(x):
        with Tape(persistent) as t:
            use(x, t.watch(np.ones(2)))

    with ThreadPoolExecutor(1) as pool, Tape() as t:
        x = t.watch(np.ones(1)) * 2
        with pytest.raises(GradientLostError, match="another thread"):
            pool.submit(work, x).result()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work, x).result()  # the other tape has closed


def test_tasks_interleave_open_tapes_and_pauses():
    v = Variable(np.arange(3.0))

    async def work(k):
        with Tape() as t:
            loss = 0
            for step in range(k):
                loss = loss + np.sum(v * v)
                with tape.no_recording() if step % 2 else t.stop_recording():
                    await asyncio.sleep(0)
                    constant = np.sum(v)
                loss = loss + constant
                await asyncio.sleep(0)
        return t.gradient(loss, v)

    async def main():
        tasks = [asyncio.create_task(work(k)) for k in [*range(1, 9), 100]]
        done = await asyncio.gather(*tasks[:-1])
        tasks[-1].cancel()
        await asyncio.wait(tasks)
        assert not recording.is_active()
        return done

    assert_close(asyncio.run(main()), [2 * k * np.arange(3.0) for k in range(1, 9)])
    assert float(v[1]) == 1  # the cancelled task's tape has closed


@pytest.mark.parametrize("pause", [lambda t: tape.no_recording(), Tape.stop_recording])
def test_a_generator_cannot_leave_its_caller_paused_in_silence(pause):
    def batches(t):
        with pause(t):
            yield 2.0

    with Tape() as t:
        x, v = t.watch(1.0), Variable(1.0)
        for batch in batches(t):
            for value in x, v:
                with pytest.raises(GradientLostError, match="generator batches yielded"):
                    value * batch
        y = x * v * 3
    assert_close(t.gradient(y, [x, v]), [3, 3])


def test_a_generators_pause_may_outlast_a_tape_and_end_under_another():
    def batches():
        with tape.no_recording():
            yield 2.0

    for first in contextlib.nullcontext(), Tape():
        with first:
            next(source := batches())
        with Tape() as t:
            x = t.watch(1.0)
            y = x * x
            assert next(source, None) is None
            y = y + x
        assert_close(t.gradient(y, x), 3)
        assert not (
            recording.is_active() or recording.frame().quiet or recording.frame().generator_pauses
        )


def test_a_pause_may_be_part_of_a_generator_or_of_a_context_manager():
    @contextlib.contextmanager
    def frozen():
        with tape.no_recording():
            yield

    def constants(x):
        with tape.no_recording():
            y = x * 2
        yield y

    @tape.no_recording()
    def tripled(x):
        return x * 3

    def f(x):
        with frozen():
            y = x * x
        return x * (y + next(constants(x)) + tripled(x))

    assert tape.grad(f)(2.0) == 14


@tape.custom_gradient
def double(x):
    return 2 * x, lambda dy: (2 * dy,)


def program(x):
    y = tnp.zeros(3)
    y[1:] = np.exp(x[1:])
    with tape.no_recording():
        x * x
    y[0] = double(x[0])
    return np.sum(tape.recompute(np.square)(y))


X = np.array([0.5, 0.0, 1.0])
GRADIENT = [4, 2, 2 * np.exp(2)]


def interrupted(action, point):
    """Raise KeyboardInterrupt at the nth place where Python looks for signals. False if none."""
    places = itertools.count()

    def profile(frame, event, arg):
        finalizer = frame.f_code.co_name in ("__del__", "_remove", "remove")  # Python drops errors
        if event in ("call", "c_return") and not finalizer and next(places) == point:
            raise KeyboardInterrupt

    with np.errstate(), contextlib.suppress(KeyboardInterrupt):  # NumPy's own `with` is not proof
        sys.setprofile(profile)
        action()
        sys.setprofile(None)
    return next(places) > point


def with_a_tape(v):
    with Tape() as t:
        y = program(v)
    return t.gradient(y, v)


def forward_over_reverse(v):
    return tape.hvp(lambda x: np.sum(x * x), (X,), (X,))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("action", [with_a_tape, forward_over_reverse])
def test_an_interrupt_at_any_point_leaves_nothing_open(action):
    v = Variable(X)
    action(v)
    stuck = []
    for point in itertools.count():
        if not interrupted(lambda: action(v), point):
            break
        now = recording.frame()
        if now.is_active or now.quiet or now.sealed or now.frozen_before:
            stuck.append(point)
            recording.switch(recording.Frame())
        if point % 20 == 0:
            assert_close(with_a_tape(v), GRADIENT)
    assert point > 300
    assert stuck == []
    assert_close(v, X)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("persistent", [False, True])
def test_after_an_interrupt_in_backward_a_tape_answers_rightly_or_refuses(persistent):
    def record():
        with Tape(persistent) as t:
            x = t.watch(X)
            return t, program(x), x

    t, y, x = record()
    for point in itertools.count():
        if not interrupted(lambda t=t, y=y, x=x: t.gradient(y, x), point):
            break
        assert not recording.is_active()
        try:
            assert_close(t.gradient(y, x), GRADIENT)
        except tape.TapeConsumedError:
            assert not persistent
        if not persistent:
            t, y, x = record()
    assert point > 100


def test_an_error_in_a_rule_frees_the_tape():
    failing = tape.custom_gradient(lambda x: (x + 1, lambda dy: 1 / 0))
    with Tape() as t:
        x = t.watch(np.ones(5))
        hidden = np.exp(x)
        saved, y = weakref.ref(hidden._array), failing(hidden).sum()
    del hidden
    with pytest.raises(ZeroDivisionError):
        t.gradient(y, x)
    assert not recording.is_active()
    assert saved() is None


def test_many_tapes_take_no_more_memory_without_the_cycle_collector():
    v, x = Variable(np.ones(3)), tape.tensor(np.ones(3))

    def run(count):
        for k in range(count):
            with Tape() as t:
                y = v * t.watch(x)
            if k % 100 == 0:
                with_a_tape(v), forward_over_reverse(v)
            elif k % 10 == 0:
                t.gradient(y, v)
        return sys.getallocatedblocks()

    gc.collect()
    gc.disable()
    try:
        before = run(2_000)
        assert run(100_000) - before < 5_000  # Python's own free lists fill up
        assert gc.collect() == 0
    finally:
        gc.enable()


def child_gradient(v, connection):
    drivers.find.cache_clear()  # so that finding one takes the lock again
    drivers.find("run_fused_loop")
    large = tape.grad(lambda x: np.sum(np.exp(x) * x))(np.zeros(50_000))
    connection.send((with_a_tape(v).numpy(), large.sum()))


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
def test_a_fork_works_while_another_thread_is_loading_the_drivers():
    v, context = Variable(X), multiprocessing.get_context("fork")
    tape.grad(lambda x: np.sum(np.exp(x) * x))(np.ones(50_000))  # the pool now holds blocks
    ours, theirs = context.Pipe()
    held, forked = threading.Event(), threading.Event()

    def loading():
        with drivers._LOADING:
            held.set()
            forked.wait()

    thread, child = (
        threading.Thread(target=loading),
        context.Process(target=child_gradient, args=(v, theirs)),
    )
    thread.start()
    held.wait()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    forked.set()
    thread.join()
    try:
        assert ours.poll(60)
        assert_close(ours.recv(), (GRADIENT, 50_000))
    finally:
        child.kill()
        child.join()
    assert_close(with_a_tape(v), GRADIENT)


def bad_nests():
    cyclic, deep, doubling = [1.0], 1.0, [1.0]
    cyclic.append({"again": cyclic})
    for _ in range(100_000):
        deep = [deep]
    for _ in range(200):
        doubling = [doubling, doubling]
    return {"cyclic": cyclic, "deep": deep, "doubling": doubling}


TAKERS = {
    "watch": lambda nest: Tape().watch(nest),
    "sources": lambda nest: Tape().gradient(1.0, nest),
    "grad": lambda nest: tape.grad(lambda x: 1.0)(nest),
    "result": lambda nest: tape.vjp(lambda x: nest, 1.0),
    "jvp": lambda nest: tape.jvp(lambda x: x, (nest,), (nest,)),
    "vmap": lambda nest: tape.vmap(lambda x: x)(nest),
    "iterate": lambda nest: tape.iterate(lambda i, s: s, nest, 1),
    "checker": lambda nest: tape.testing.check_gradients(lambda x: 1.0, nest),
    "stop_gradient": lambda nest: tape.stop_gradient(nest),
    "tensor": lambda nest: tape.tensor(nest),
    "array": lambda nest: tnp.array(nest),
    "operand": lambda nest: tape.tensor(1.0) + nest,
}


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_a_cyclic_or_absurdly_deep_nest_is_refused(take):
    for nest in bad_nests().values():
        with pytest.raises((TapeError, ValueError), match=r"contains itself|levels deep"):
            take(nest)
