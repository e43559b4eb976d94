"""Devices that others plug in, and the suite that checks them."""

import itertools

import numpy as np
import pytest

import tape
from tape import Tape, TapeError, Variable
from tape.distributed import ParallelDevice
from tape.testing import check_backend, check_gradients
from tests.checks import assert_close

names = (f"plugin {k}" for k in itertools.count())


class Frozen:
    """An array with no more than the protocol asks for, which never changes."""

    def __init__(self, array):
        self.shape, self.dtype, self.contents = array.shape, array.dtype, array.tobytes()


class Minimal:
    def __init__(self):
        self.name = next(names)

    def from_host(self, array):
        return Frozen(array)

    def to_host(self, array):
        return np.frombuffer(array.contents, array.dtype).reshape(array.shape)

    def kernel(self, name, reference):
        return None


class OnNumPy(Minimal):
    from_host = to_host = staticmethod(np.array)

    def __init__(self, **faults):
        super().__init__()
        self.faults = faults

    def kernel(self, name, reference):
        return self.faults.get(name, reference)


def test_copies_alone_make_a_device():
    assert {"add", "matmul", "update", "view"} <= set(check_backend(Minimal()))


def wrapping_gather(x, *indices, key):
    return x[indices[0] % len(x)] if len(key) == 1 and indices[0].dtype != bool else NotImplemented


class Keeping(OnNumPy):
    from_host = staticmethod(np.asarray)


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (OnNumPy(tanh=np.sin), "fails on tanh"),
        (OnNumPy(add=lambda x, y: np.add(x, y, dtype=np.result_type(x, y, 1.0))), "fails on add"),
        (OnNumPy(copy=lambda x, order: x), "a kernel returned its input"),
        (OnNumPy(gather=wrapping_gather), "index out of bounds, which must raise"),
        (OnNumPy(cumsum=lambda x, axis: np.cumsum(x, axis)), "accumulate in float32"),
        (Keeping(), "copies of bool"),
    ],
    ids=["value", "dtype", "aliasing", "bounds", "halves", "upload"],
)
def test_the_suite_finds_faults(plugin, message, monkeypatch):
    monkeypatch.setattr("tape.testing._conformance._PROGRAMS", {})
    with pytest.raises(AssertionError, match=message):
        check_backend(plugin)


def test_what_cannot_be_registered():
    first, second = Minimal(), Minimal()
    tape.register_backend(first)
    tape.register_backend(first)
    for second.name in first.name, "cpu", "cuda:3":
        with pytest.raises(TapeError, match="already a device"):
            tape.register_backend(second)
    for wrong in Minimal, object(), "cuda":
        with pytest.raises(TapeError, match="takes an instance"):
            tape.register_backend(wrong)


@pytest.fixture(params=["host", "mixed"])
def parallel(request):
    tape.register_backend(plugin := OnNumPy())
    return ParallelDevice(["cpu", "cpu" if request.param == "host" else plugin.name])


def test_a_parallel_device_conforms():
    tape.register_backend(plugin := OnNumPy())
    assert check_backend(ParallelDevice(["cpu", plugin.name])) == []


def test_each_op_runs_on_every_component(parallel):
    x = parallel.pack([np.array([1.0, -0.0, 3]), [4.0, 5, -np.inf]])
    x[0] += x[np.argmax(x, keepdims=True)][0]
    parts = parallel.unpack(x)
    assert [part.device for part in parts] == list(parallel.devices)
    assert_close(parts, [[4, 0, 3], [9, 5, -np.inf]])
    assert np.signbit(parts[0][1]) and x.device == parallel.name
    assert "4." in repr(x) and "9." in str(x)


def test_pack_and_unpack_are_differentiable(parallel):
    def f(a, b, w):
        y = np.sin(parallel.pack([a, b])[::-1] * w.to(parallel))
        first, second = parallel.unpack(np.where(y > 0, y, 0).sum(0))
        return first * second.to("cpu")

    a, b, w = np.random.default_rng(0).uniform(0.5, 1, (3, 2, 3))
    check_gradients(f, a, b, w, order=2)
    expected = np.sin(a[::-1] * w).sum(0) * np.sin(b[::-1] * w).sum(0)
    assert_close(tape.vmap(f)(a[None], b[None], w[None]), expected[None])


def test_a_replicated_variable_gets_the_sum_of_the_gradients(parallel):
    w = Variable([1.0, 2.0])
    with Tape() as t:
        y = parallel.pack([np.array([1.0, 2]), np.array([10.0, 20])]) @ w.to(parallel)
    assert_close(t.gradient(y, w), [11, 22])


def test_what_a_parallel_device_refuses(parallel):
    x = parallel.pack([[1.0, -1], [1.0, 1]])
    for message, call in {
        "differ, so it has no one value": x.numpy,
        "with the device's unpack": lambda: (x * 0).to("cpu"),
        "one shape and dtype": lambda: x[x > 0],
        "but have float64, shape": lambda: parallel.pack([[1.0], [1.0, 2]]),
        "for each of the 2 devices": lambda: parallel.pack([1.0]),
        "Make one with pack": lambda: parallel.unpack(tape.tensor(1.0)),
        "list of one or more": lambda: ParallelDevice("cpu"),
    }.items():
        with pytest.raises(TapeError, match=message):
            call()
