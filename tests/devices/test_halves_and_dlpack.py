"""Half precision and DLPack, on the host and on a GPU."""

import ctypes

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tape
import tape.numpy as tnp
from tape import GradientLostError, Tape, TapeError, Variable
from tape.backends.host.dlpack import FlagReader
from tests.checks import assert_close
from tests.versions import require

N = 4096  # float16 cannot count this far, one at a time


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(params=[np.float16, bfloat16], ids=["float16", "bfloat16"])
def half(request):
    return request.param


def test_sums_accumulate_in_float32(device, half):
    x = tape.tensor(np.ones((N, 2)), half, device)
    counts = np.zeros_like(x[0])
    np.add.at(counts, np.zeros(N, int), x[:, 0])
    sums = x.sum(0)[0], np.cumsum(x, 0)[-1, 0], x.mean(0)[0] * half(N), counts[0]
    assert [(y.dtype, float(y)) for y in sums] == [(half, N)] * len(sums)
    product = (x.T[None] @ x[None])[0, 0, 0]
    assert (product.dtype, float(product)) == ((x.numpy().T @ x.numpy()).dtype, N)


def test_moments_survive_a_sum_that_float16_cannot_hold(device, half):
    x = tape.tensor(np.tile([16, 48], N), half, device)
    moments = [f(x) for f in (np.nanmean, np.var, np.std, np.nanvar)]
    assert [float(y) for y in moments] == [32, 256, 16, 256]
    assert [y.dtype for y in moments[:3]] == [half] * 3


def in_a_loop(w):
    return sum((w * 1).astype("f4").sum() for _ in range(300)) + (w * (N - 300)).astype("f4").sum()


def through_writes(w):
    y = np.zeros_like(w, shape=3)
    y[0] = w[0]
    total = (y[np.zeros(N - 300, int)]).astype("f4").sum()
    for _ in range(300):
        y[1] = y[0]
        total = total + y[1]
    return total


@pytest.mark.parametrize(
    "f",
    [
        lambda w: w[np.zeros(N, int)].sum(),
        lambda w: w.reshape(1, 2)[:, np.zeros(N, int)].sum(),
        lambda w: (w * np.ones((N, 2), w.dtype)).sum(),
        lambda w: np.repeat(w, N).sum(),
        in_a_loop,
        through_writes,
    ],
)
def test_gradients_accumulate_in_float32(device, half, f):
    g = tape.grad(f)(tape.tensor([0.5, 0.25], half, device))
    assert (g.dtype, float(g[0])) == (half, N)


def test_a_model_in_half_precision(device, half):
    def loss(w, x):
        h = np.tanh(x @ w).astype(w.dtype)
        h[0] = np.maximum(h[1], 0) * 0.5
        return np.mean(np.where(h > 0, h, h * h).max(1)) + np.sort(w[0])[0] + w.std() + w[0].prod()

    rng = np.random.default_rng(0)
    w, x = (tape.tensor(rng.uniform(-1, 1, (3, 3)), half, device) for _ in range(2))
    exact = tape.grad(loss)(w.astype(float), x.astype(float)).numpy()
    g, slope = tape.grad(loss)(w, x), tape.jvp(lambda w: loss(w, x), (w,), (np.ones((3, 3)),))[1]
    assert g.dtype == slope.dtype == half
    assert_close([g.astype(float), slope.astype(float)], [exact, exact.sum()], 0.03, 0.03)
    v = Variable(w).assign_sub(g).assign(np.ones((3, 3)).tolist())
    with Tape() as t:
        y = (v * tnp.ones(3, half)).sum()
    assert t.gradient(y, v).dtype == half


@pytest.fixture
def other(device, request):
    """Another library on the same device: how it makes, imports and reads an array."""
    if device == "cpu":
        return np.array, np.from_dlpack, np.array
    cp = request.getfixturevalue("cp")
    return cp.array, cp.from_dlpack, cp.ndarray.get


class Asking:
    """A consumer's view of a Tensor, which passes these options."""

    def __init__(self, x, **options):
        self.x, self.options, self.__dlpack_device__ = x, options, x.__dlpack_device__

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options | self.options)


def require_writeable_imports():
    require("numpy", "2.2.5", "from_dlpack gives read-only arrays")


def test_an_import_shares_memory_and_cannot_spoil_a_gradient(device, other):
    require_writeable_imports()
    make, _, read = other
    theirs = make(np.arange(200.0).reshape(2, 100)).transpose(1, 0)
    x = tape.from_dlpack(theirs)
    assert (x.device, x.flags.f_contiguous) == (device, True)
    with Tape() as t:
        t.watch(x)
        y = (x * x).sum()
    theirs[1, 0] = 7
    x[0] = -1
    x += 1
    assert_close([x[:2], read(theirs)[:2]], [[[0, 0], [8, 102]]] * 2)
    assert_close(t.gradient(y, x), 2 * np.arange(200.0).reshape(2, 100).T)


def test_a_recorded_write_ends_the_sharing(device, other):
    require_writeable_imports()
    make, _, read = other
    theirs = make(np.ones(3))
    with Tape() as t:
        w, x = t.watch(tape.tensor(2.0, device=device)), tape.from_dlpack(theirs)
        x[1] = w
        y = (x * x).sum()
    assert_close([t.gradient(y, w), read(theirs)], [4, [1, 1, 1]])


def test_an_import_copies_when_told_or_when_it_must(device, other):
    make, _, read = other
    theirs = make(np.arange(4.0))
    for x in tape.from_dlpack(theirs, copy=True), tape.from_dlpack(theirs[::2]):
        x[...] = 9
    assert_close(read(theirs), [0, 1, 2, 3])
    assert tape.from_dlpack(theirs, device="cpu").device == "cpu"
    with pytest.raises(BufferError, match="gaps"):
        tape.from_dlpack(theirs[::2], copy=False)
    with pytest.raises(TapeError, match=r"tape\.tensor"):
        tape.from_dlpack([1.0])


def test_an_export_is_a_copy_unless_it_is_asked_not_to_be(device, other):
    _, take, read = other
    with Tape() as t:
        x = t.watch(tape.tensor(np.arange(100.0), device=device))
        y = (x * x).sum()
        with pytest.raises(GradientLostError):
            take(x)
    copied, shared = take(x), take(Asking(x[1:], copy=False))
    x *= 2
    if device == "cpu":
        # Some libraries ignore the read-only flag.
        ctypes.c_double.from_address(shared.ctypes.data).value = 7
    else:
        require_writeable_imports()  # for the stand-in
        shared[0] = 7
    assert_close([x[:3], read(shared)[:2], read(copied)[:3]], [[0, 7, 4], [7, 4], [0, 1, 2]])
    assert_close(t.gradient(y, x), 2 * np.arange(100.0))
    x.__dlpack__(copy=False)  # the old format, which has no read-only flag


def test_memory_that_nothing_else_holds_is_lent_where_it_is():
    x = tape.tensor(np.arange(3.0)) * 2
    address = x._array.ctypes.data
    assert np.from_dlpack(x, copy=False).ctypes.data == address


def test_a_read_only_import_stays_so(device):
    theirs = Asking(tape.tensor(np.ones((2, 3)), device=device).T, copy=False)
    with pytest.raises(ValueError, match="read-only"):
        tape.from_dlpack(theirs)[0] = 2
    tape.from_dlpack(theirs, copy=True)[0] = 2


@pytest.mark.parametrize(("copy", "flags"), [(None, 2), (True, 2), (False, 1)])
def test_an_export_is_marked_as_a_copy_or_as_read_only(device, copy, flags):
    reader = FlagReader(tape.tensor([1.0, 2.0], device=device))
    reader.__dlpack__(max_version=(1, 0), copy=copy)
    assert reader.flags == flags


def test_bfloat16_crosses_on_the_host():
    x = tape.tensor([1.5, -3], bfloat16)
    y = tape.from_dlpack(Asking(x))
    assert (y.dtype, y.astype(float).tolist()) == (bfloat16, [1.5, -3])


def test_a_gpu_export_takes_a_stream_or_goes_to_the_host(gpu, simulated):
    x = tape.tensor([1.0, 2.0], device=gpu)
    x.__dlpack__(stream=17)
    assert (x.__dlpack_device__(), simulated.stream) == ((2, 0), 17)
    assert_close(np.from_dlpack(x, device="cpu"), [1, 2])
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(x, device="cpu", copy=False)
