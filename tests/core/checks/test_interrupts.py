"""Ctrl-C is always heard, and leaves an update whole or not begun."""

import itertools
import random
import signal
import sys
import weakref

import numpy as np
import pytest

import tape
from tape import Variable, checkpoint, optim
from tape.backends.host.memory import Pool
from tape.core import recording
from tape.core.checks.interrupts import install_hook
from tape.core.containers import nest


def interrupt_at(point, action):
    """Raise KeyboardInterrupt at the nth call or return, even in a finalizer. False if none."""
    places, heard = itertools.count(), False

    def profile(frame, event, arg):
        if event in ("call", "c_return") and next(places) == point:
            raise KeyboardInterrupt

    with np.errstate():
        try:
            sys.setprofile(profile)
            action()
            sys.setprofile(None)
        except KeyboardInterrupt:
            heard = True
    assert heard == (next(places) > point)
    return heard


def values(state):
    return [x.numpy().tolist() for x in nest.leaves(state)]


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "make", [lambda p: optim.SGD(p, 0.1, momentum=0.9), optim.AdamW], ids=["SGD", "AdamW"]
)
def test_an_interrupt_at_any_point_leaves_a_step_whole_or_not_begun(make, wrap):
    params = [Variable(np.ones(3)), Variable(2.0)]
    optimiser = make(params)
    state, gradients = [params, optimiser.state], [np.ones(3), np.array(3.0)]
    step = wrap(lambda g: optimiser.step(g))
    step(gradients)
    before = values(state)
    step(gradients)
    after, outcomes = values(state), []
    for point in itertools.count():
        for variable, value in zip(nest.leaves(state), before, strict=True):
            variable.assign(value)
        if not interrupt_at(point, lambda: step(gradients)):
            break
        outcomes.append([before, after].index(values(state)))
        assert not recording.frame().quiet
    assert set(outcomes) == {0, 1}


def test_an_interrupt_at_any_point_leaves_a_restore_whole_or_not_begun(tmp_path):
    checkpoint.save(path := tmp_path / "run.safetensors", [np.ones(2), np.ones(2)])
    state, outcomes = [np.zeros(2), np.zeros(2)], set()
    for point in itertools.count():
        state[0][:] = state[1][:] = 0
        if not interrupt_at(point, lambda: checkpoint.restore(path, state)):
            break
        outcomes.add(float(np.sum(state)))
    assert outcomes == {0, 4}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_a_real_signal_is_heard_and_leaves_whole_steps(wrap):
    params = [Variable(np.zeros(3)) for _ in range(20)]
    optimiser, delays = optim.SGD(params, learning_rate=1.0), random.Random(0)
    step = wrap(lambda g: optimiser.step([g * 2] * 20))
    step(tape.tensor(np.ones(3)))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(200):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(0.001, 0.004))
                for _ in range(100_000):
                    step(tape.tensor(np.ones(3)))
            assert {float(p[0]) for p in params} == {-2.0 * int(optimiser.steps)}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


class Failing:
    def __init__(self, error):
        self.error = error

    def __del__(self):
        raise self.error


@pytest.mark.parametrize("handler", [signal.default_int_handler, signal.SIG_IGN])
def test_only_interrupts_get_out_of_finalizers(monkeypatch, request, handler):
    before = signal.signal(signal.SIGINT, handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    ignored = []
    monkeypatch.setattr(sys, "unraisablehook", lambda event: ignored.append(event.exc_type))
    install_hook()
    Failing(ValueError)
    with pytest.raises(KeyboardInterrupt):
        Failing(KeyboardInterrupt)
        weakref.getweakrefcount(ignored)  # Python looks for signals after a call
    assert ignored == [ValueError]


def test_the_pool_recovers_a_block_whose_return_was_interrupted():
    install_hook()
    pool = Pool(1 << 20)
    arrays = [pool.lend((8,), np.dtype(float), 1 << 16)]

    def drop():
        del arrays[0]

    assert interrupt_at(1, drop)
    assert pool.lent_bytes == 1 << 16
    arrays.append(pool.lend((8,), np.dtype(float), 1 << 16))
    assert pool.lent_bytes == 1 << 16


def test_an_interrupt_at_any_point_of_a_vmap_leaves_no_frame_open():
    mapped, before = tape.vmap(np.negative), recording.frame()
    mapped(np.ones(2))
    for point in itertools.count():
        if not interrupt_at(point, lambda: mapped(np.ones(2))):
            break
        assert recording.frame() is before
