"""`tape.function` on a GPU, where it is fused CUDA C, and on a plug-in, where it is replayed."""

import random
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import settings

import tape
import tape.numpy as tnp
from tape.compiler.codegen import expressions
from tape.compiler.codegen.cuda import loops
from tape.core.containers import nest
from tests.compiler import programs
from tests.devices import launches

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(40, 24)), RNG.normal(size=(24, 24))


class Boxed:
    """An array that NumPy cannot read."""

    def __init__(self, value):
        self.value = np.array(value, order="C")
        self.shape, self.dtype = self.value.shape, self.value.dtype


class Plugin:
    name = "boxes"

    def __init__(self):
        self.ran, self.copies = [], 0

    def kernel(self, name, reference):
        def run(*operands, **attrs):
            self.ran.append(name)
            result = reference(*[x.value if type(x) is Boxed else x for x in operands], **attrs)
            return tuple(map(Boxed, result)) if isinstance(result, tuple) else Boxed(result)

        return run

    def from_host(self, array):
        self.copies += 1
        return Boxed(array)

    def to_host(self, array):
        self.copies += 1
        return array.value


@pytest.fixture(scope="module")
def plugin(gpu):
    tape.register_backend(boxes := Plugin())
    return boxes


@pytest.fixture(params=["gpu", "plugin"])
def device(request, gpu, plugin):
    return gpu if request.param == "gpu" else plugin.name


def on(device, *arrays):
    return [tape.tensor(x, device=device) for x in arrays]


def assert_same(ours, theirs, rtol=1e-10):
    for a, b in zip(nest.leaves(ours), nest.leaves(theirs), strict=True):
        if isinstance(b, tape.Tensor):
            assert (a.device, tnp.isscalar(a)) == (b.device, tnp.isscalar(b))
        if isinstance(b, str):
            assert a == b
        else:
            np.testing.assert_allclose(np.asarray(a), np.asarray(b), rtol, rtol, strict=True)


def assert_as_eager(f, *args):
    """Three calls: the first launches kernels, the second captures them and the third replays."""
    compiled = tape.function(f)
    for _ in range(3):
        assert_same(compiled(*args), f(*args))
    report = compiled.explain(*args)
    assert "Traced 1 time" in report and "Graph:" in report
    return report


def loss(w, x):
    h = tnp.tanh(x @ w)
    return ((h - h.mean(0)) ** 2).sum() + tnp.log(tnp.exp(h).sum(1)).mean()


@pytest.mark.parametrize("seed", range(max(settings().max_examples // 2, 10)))
def test_random_program(seed, device, monkeypatch):
    rng = random.Random(seed)
    if seed % 3:  # so that small loops take the ways of large ones
        for name, value in {"_THREADS": 8, "_BLOCKS": 16, "_RUN": 1, "_SHORT_INDEX": 99}.items():
            monkeypatch.setattr(loops, name, value)
    programs.check(rng, device)


@pytest.mark.parametrize("dtype", [*map(np.dtype, "?bBhHiIlLfdFD")], ids=str)
def test_every_expression_and_reduction(dtype, gpu):
    code = f"{dtype.kind}{dtype.itemsize}"
    names = [op for op, kind in expressions._BY_KIND if kind == dtype.kind and hasattr(np, op)]
    ufuncs = [f for name in names if isinstance(f := getattr(np, name), np.ufunc)]
    folds = [np.sum, np.prod, np.any, np.all] + [np.max, np.min] * (dtype.kind != "c")
    parts = RNG.uniform(-3, 3, (2, 2, 6, 7))
    parts[0, :, 0, :4] = [[0, -0.0, np.inf, np.nan], [0, 1, 2, 3]] if code[0] == "f" else 0
    values = parts[0] + 1j * parts[1] if code[0] == "c" else parts[0]
    x, y = (values if code[0] in "fc" else (values * 40).astype(int)).astype(dtype)
    k = np.array([4, -1, 4, 0])

    def f(x, y, k):
        z = x.copy()
        np.add.at(z, k, y[1])
        results = [u(*(x, y)[: u.nin]) for u in ufuncs]
        results += [fold(x[1:], axis) for fold in folds for axis in (0, 1, None)]
        return [*results, z, x[k], np.where(x == y, x, y), x.astype(complex), np.roll(x, 1, 1)]

    compiled, given = tape.function(f), on(gpu, x, y, k)
    with np.errstate(all="ignore"):
        assert_same(compiled(*given), f(x, y, k), 2e-5 if dtype.char in "fF" else 1e-12)
    left = "update_add (1)" if dtype.itemsize < 4 else "nothing"
    assert f"Fell back to the ops of {gpu!r}: {left}\n" in compiled.explain(*given)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves(dtype, gpu):
    def f(x, h):
        y = np.where(x > 0.1, x.T.copy().T * h, np.sqrt(abs(x)) / 3) + x[0]
        casts = [x.astype(other) for other in (np.float16, ml_dtypes.bfloat16, float, bool)]
        return y, y.max(1), np.floor(y * 8).sum(0), (x.astype(np.float32) / 7).astype(dtype), *casts

    for device in ("cpu", gpu):
        compiled, (x,) = tape.function(f), on(device, X.astype(dtype))
        for ours, theirs in zip(compiled(x, 0.3), f(x, 0.3), strict=True):
            assert ours.dtype == theirs.dtype and ours.numpy().tobytes() == theirs.numpy().tobytes()
    assert ": nothing" in compiled.explain(x, 0.3)


def test_reductions_that_several_blocks_share(gpu):
    def f(x):
        y = np.sin(x)
        return y.sum(), y.max(), y.sum((0, 1)), y.min((1, 2)), y.sum((0, 2)), y.sum(2), y

    assert_as_eager(f, *on(gpu, RNG.normal(size=(5, 1900, 7))))


def test_special_functions(gpu):
    from tape.scipy import special

    assert_as_eager(lambda x: special.erf(x) + special.erfc(x) + special.gammaln(x), *on(gpu, X))


def test_a_gradient_with_products_between_its_kernels(device):
    report = assert_as_eager(tape.value_and_grad(loss, (0, 1)), *on(device, W, X.copy("F")))
    if device == "boxes":
        assert "It is replayed op by op, through 'boxes'." in report
    else:
        assert f"Fell back to the ops of {device!r}: matmul (3)" in report
        assert "in 1 CUDA graph, and 0 waits for guards" in report and "thread" not in report


def test_cupy_arrays_in_give_cupy_arrays_out(gpu, cp):
    compiled = tape.function(tape.value_and_grad(loss))
    value, expected = tape.value_and_grad(loss)(W.T, X)
    for x in (cp.array(X), X):
        results = compiled(cp.array(W).transpose(1, 0), x)
        assert {type(y) for y in results} == {cp.ndarray}
        assert_same([y.get() for y in results], [value, expected])

    @tape.function
    def doubles(x):
        x += x

    with pytest.warns(RuntimeWarning, match="writes to a device's own array"):
        doubles(x := cp.array(X))
    assert_same(x.get(), 2 * X)


def test_devices_mean_what_they_do_eagerly(device):
    def f(x, plain, h):
        host, made = x.to("cpu") * 2, tnp.zeros(24, device=x.device)
        made[1:] = x[0, 1:]
        filled = x.copy()
        filled[...] = 3
        there = [made, filled, tnp.ones_like(x), tnp.arange(3.0, like=x), x * plain + tnp.ones(24)]
        there += host.sum().to(device), tnp.eye(2, device=device), tape.tensor(h, device=device)
        inner = tape.grad(lambda y: (y * tnp.ones(24)).sum() * (tnp.ones(1).device == device))(x)
        return host, there, inner, np.exp(plain), [y.device for y in (x, host, filled, *there)]

    assert_as_eager(f, *on(device, X), X[0], 0.5)
    assert_as_eager(lambda x: (x.to(device) ** 2).to("cpu"), tape.tensor(X))
    with pytest.raises(tape.TapeError, match="Tensors on 'cpu' and on"):
        tape.function(lambda x: x.to("cpu") + x)(*on(device, X))


def test_two_devices_run_eagerly(gpu, plugin):
    with pytest.warns(RuntimeWarning, match="it uses both 'cuda:0' and 'boxes'"):
        y = tape.function(lambda x: x.to("boxes") + 1)(*on(gpu, X))
    assert_same(y, on("boxes", X + 1)[0])


def test_a_parallel_device(plugin):
    parallel = tape.distributed.ParallelDevice(["cpu", "boxes"])
    w, x = parallel.pack([W, -W]), parallel.pack([X, X + 1])
    f = tape.grad(lambda w: loss(w, x))
    assert_same(parallel.unpack(tape.function(f)(w)), parallel.unpack(f(w)))
    with pytest.warns(RuntimeWarning, match="packs or unpacks"):
        assert_same(tape.function(parallel.unpack)(x), parallel.unpack(x))


def test_arrays_with_no_elements(device):
    def f(x, empty):
        return np.concatenate([empty, x]), np.sin(empty), empty.sum(0), x[:0].T.copy(), empty

    assert_as_eager(f, *on(device, X, X[:0]))


def test_a_view_of_a_scalar_is_a_copy(device):
    def f(x):
        view = (total := x.sum())[...]
        view[...] = 7
        return total, view

    assert_as_eager(f, *on(device, X))


def test_a_tape_keeps_its_own_copy_of_a_cupy_argument(gpu, cp):
    (w,), x = on(gpu, W), cp.array(X)
    with tape.Tape() as t:
        value = tape.function(loss)(t.watch(w), x)
    x.fill(0)
    assert_same(t.gradient(value, w), tape.grad(loss)(W, X))


def test_captured_tensors_are_followed_and_stay_on_the_device(plugin):
    w, bias, x = on("boxes", W, W[0], X)
    compiled = tape.function(lambda x: (x @ w.T + bias + w[3] + W[1], w))
    expected = X @ W.T + W[0] + W[3] + W[1], W
    compiled(x)
    before, plugin.ran[:] = plugin.copies, []
    results = compiled(x)
    assert plugin.copies == before and plugin.ran.count("matmul") == 1
    assert_same(results, expected)
    w[...] = 2 * w
    assert_same(compiled(x), (2 * X @ W.T + W[0] + 2 * W[3] + W[1], 2 * W))


def test_a_constant_that_is_written_between_its_uses(device):
    def f(x):
        w = tnp.array(W, device=device)
        w[1] = 1
        first = x @ w
        w[0] = 2
        second = x @ w
        w[2] = x[0]
        return first, second, w

    assert_as_eager(f, *on(device, X))


def test_training(device):
    def train(compile):
        w, rng = tape.Variable(*on(device, W)), np.random.default_rng(0)
        optimiser = tape.optim.Adam([w], 0.01)

        @compile
        def step(x):
            with tape.Tape() as t:
                value = loss(w, tape.nn.dropout(x.to(device), 0.5, rng))
            optimiser.step(t.gradient(value, [w]))
            return value

        return [step(tape.tensor(X + i)) for i in range(4)], w

    assert_same(train(tape.function), train(lambda f: f))


def test_writes_to_arguments(device):
    def f(x, k):
        x[k] = x[:3] * 2
        x[:, 0] += 1

    ours, theirs, k = on(device, X, X, np.array([5, 5, -1]))
    tape.function(f)(ours[1:], k)
    f(theirs[1:], k)
    assert_same(ours, theirs)


def test_under_other_transforms(device):
    runs = []
    compiled = tape.function(lambda w, x: runs.append(1) or loss(w, x))
    w, x = on(device, W, X)
    assert_same(tape.grad(compiled)(w, x), tape.grad(loss)(w, x))
    runs.clear()
    assert_same(tape.grad(compiled)(w * 2, x), tape.grad(loss)(w * 2, x))
    assert not runs
    rows = tape.vmap(tape.grad(lambda row: tnp.sin(row @ w).sum() + tape.recompute(loss)(w, x)))
    assert_as_eager(rows, x)


def test_guards_choose_between_traces(device):
    def f(x, k):
        return x[k] if (k < len(x)).all() else np.linalg.inv(x[:24]) * float(k[0])

    compiled = tape.function(f)
    for k in [[1, 2], [1, 99], [3, 4], [1, 98], [5, 6], [7, 99]]:
        args = on(device, X, np.array(k))
        assert_same(compiled(*args), f(*args))
    assert "Traced 3 times" in compiled.explain(*args)


def test_errors_are_raised(device):
    compiled = tape.function(lambda x, k: np.linalg.cholesky(x)[k].sum())
    x, k, outside = on(device, np.eye(6), np.arange(6), np.arange(1, 7))
    assert float(compiled(x, k)) == 6
    with pytest.raises(IndexError):
        float(compiled(x, outside))
    with pytest.raises(np.linalg.LinAlgError):
        compiled(-x, k)
    assert float(compiled(4 * x, k)) == 12


def test_a_cached_call_is_one_graph_and_does_not_wait(gpu, simulated):
    def f(x, k, h):
        y = tnp.exp(x[k] * h)
        return y / y.sum(0) / y.max() if h > 0 else y

    compiled, (x, k) = tape.function(f), on(gpu, X, np.arange(30))
    for _ in range(2):
        compiled(x, k, 0.5)
    y, counts = x + 1, launches.counts
    before = simulated.syncs, simulated.uploads, counts.kernels + 1, counts.graphs + 1
    result = compiled(y, k, 0.25)
    assert (simulated.syncs, simulated.uploads, counts.kernels, counts.graphs) == before
    assert_same([result, compiled(y, k, -1.0)], [f(y, k, 0.25), f(y, k, -1.0)])


def test_guards_share_one_wait(gpu, simulated):
    compiled, (x,) = tape.function(lambda x: x * bool(x.sum() > 0) * bool(x[0, 0] > 0)), on(gpu, X)
    assert "1 wait for guards" in compiled.explain(x)
    before = simulated.syncs
    compiled(x)
    assert simulated.syncs == before + 1


def test_threads_and_streams_do_not_share_a_table(gpu, cp):
    compiled, (w, x) = tape.function(loss), on(gpu, W, X)

    def run(i):
        with cp.cuda.Stream():
            return [float(compiled(w * i, x)) for _ in range(4)]

    compiled(w, x).numpy()
    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(run, range(3))), [[float(loss(W * i, X))] * 4 for i in range(3)])


def test_a_capture_leaves_the_stream_that_the_user_chose(gpu, cp):
    default, chosen = cp.cuda.get_current_stream(), cp.cuda.Stream()
    try:
        chosen.use()
        assert "in 1 CUDA graph" in assert_as_eager(tape.grad(loss), *on(gpu, W, X))
        assert cp.cuda.get_current_stream().ptr == chosen.ptr
    finally:
        default.use()
