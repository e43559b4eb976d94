import asyncio
import math
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tape
from tape import GradientLostError, NoGradientError, Tape
from tests.checks import assert_close

EXITS = {
    "float": lambda x: float(x[0]),
    "complex": lambda x: complex(x[0]),
    "math": lambda x: math.sin(x[0]),
    "asarray": np.asarray,
    "array of scalars": lambda x: np.array([x[0], x[1]]),
    "element store": lambda x: operator.setitem(np.zeros(2), 0, x[0]),
    "slice store": lambda x: operator.setitem(np.zeros(2), slice(None), x),
    "in place": lambda x: operator.iadd(np.zeros(2), x),
    "out": lambda x: np.sin(x, out=np.zeros(2)),
    "at": lambda x: np.add.at(np.zeros(2), [0, 1], x),
    "method of plain": lambda x: np.ones(2).dot(x),
    "scalar type": lambda x: np.float64(x[0]),
    "pickle": pickle.dumps,
    "dlpack": np.from_dlpack,
    "bytes": lambda x: x.tobytes(),
    "object": lambda x: x.astype(object),
}


@pytest.mark.parametrize("leave", EXITS.values(), ids=EXITS)
def test_exits_raise_only_while_tracked(leave):
    with pytest.raises(GradientLostError, match=r"x\.numpy\(\)"), Tape() as t:
        x = t.watch(np.ones(2))
        with t.stop_recording():
            leave(x)
        with tape.no_recording():
            leave(x)
        leave(tape.stop_gradient(x))
        leave(x)
    assert t.num_ops <= 3
    leave(x)


def test_an_unsupported_function_raises_only_while_tracked():
    ufunc = np.frompyfunc(math.sin, 1, 1)
    with Tape() as t:
        x = t.watch(np.zeros(2))
        with pytest.raises(NoGradientError, match="custom_gradient"):
            ufunc(x)
    assert list(ufunc(x)) == [0, 0]


def test_item_and_tolist_keep_the_gradient():
    with Tape() as t:
        x = t.watch(np.array([[1.0, 2.0]]))
        y = x.item(-1) * x.tolist()[0][0] + x[0, 1].item()
    assert_close(t.gradient(y, x), [[2, 2]])
    assert (type(x.item(0)), x.tolist()) == (float, [[1.0, 2.0]])


def test_looking_at_a_tracked_value_works():
    with Tape() as t:
        x = t.watch(2.5)
        assert (str(x), f"{x:.2f}", int(x), bool(x > 2), round(x)) == ("2.5", "2.50", 2, True, 2)
        assert repr(x) == "Tensor(2.5, dtype=float64, device='cpu', tracked)"


@pytest.mark.parametrize(
    "way_out", [tape.Tensor.numpy, np.asarray, tape.stop_gradient, np.from_dlpack]
)
def test_no_write_reaches_back_through_a_way_out(way_out):
    x = tape.tensor([1.0, 2.0])
    x[0] = 3
    out = way_out(x)
    np.add.at(out, [0], 1)
    x[1] = 4
    assert_close([x, out], [[3, 4], [4, 2]])


def test_dlpack_without_a_copy_is_read_only():
    assert not np.from_dlpack(tape.tensor([1.0]), copy=False).flags.writeable


def test_numpy_scalars_defer_to_tensors():
    assert tape.grad(lambda x: np.float64(2) * x + np.float32(1) / x + 1j.imag * x)(1.0) == 2


def test_another_thread_cannot_use_what_a_tape_tracks():
    def quietly(x):
        with tape.no_recording():
            return float(x * 2)

    with ThreadPoolExecutor(1) as pool, Tape() as t:
        x = t.watch(1.0)
        for use in (np.sin, float, lambda x: x * x, lambda x: x[None]):
            with pytest.raises(GradientLostError, match="another thread"):
                pool.submit(use, x).result()
        assert pool.submit(quietly, x).result() == 2


def test_threads_keep_their_own_tapes_on_shared_variables():
    v = tape.Variable(np.arange(3.0))
    tail = v[1:]

    def work(k):
        with Tape() as t:
            y = sum(np.sum(tail * v[1:]) * k for _ in range(20))
        return t.gradient(y, v).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [[0, 40 * k, 80 * k] for k in range(40)]


def test_tasks_keep_their_own_tapes():
    async def work(k):
        with Tape() as t:
            x = t.watch(1.0)
            await asyncio.sleep(0)
            y = x * k
            await asyncio.sleep(0)
        return float(t.gradient(y, x))

    async def both():
        return await asyncio.gather(work(2), work(3))

    assert asyncio.run(both()) == [2, 3]
