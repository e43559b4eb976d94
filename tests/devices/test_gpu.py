"""What users see of a GPU."""

import copy
import pickle
import subprocess
import sys
import warnings
from collections.abc import Iterable
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

import tape
import tape.numpy as tnp
import tape.scipy.integrate
from tape import GradientLostError, Tape, TapeError, Variable, backends
from tape.backends import cuda, mpi
from tape.core.mutation import storage
from tape.testing import check_backend, check_gradients
from tests.checks import assert_close
from tests.core.mutation.test_writes_machine import Program, execute

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])


def test_it_conforms_with_few_ops_on_the_host(gpu):
    assert check_backend(gpu) == ["spacing"]


@pytest.mark.parametrize("guard", ["copies", "journal"])
def test_random_programs_of_views_and_writes(gpu, guard, monkeypatch):
    class OnGpu(Program):
        def values_are_numpys(self):
            """Checked at the end, with the derivatives."""

        def check_derivatives(self, everything):
            def derivatives(device):
                xs = [tape.tensor(x, device=device) for x in self.inputs]
                ys, pullback = tape.vjp(everything, *xs)
                return ys, pullback(ys), tape.jvp(everything, xs, xs)[1]

            with Tape() as t:
                ours = execute(self.steps, *t.watch([tape.tensor(x).to(gpu) for x in self.inputs]))
            assert_close(ours, self.plain, 1e-10, 1e-10)
            expected = tape.core.containers.nest.map_leaves(np.asarray, derivatives("cpu"))
            assert_close(derivatives(gpu), expected, 1e-9, 1e-9)

    if guard == "journal":
        monkeypatch.setattr(storage, "_ALWAYS_COPY", 0)
    run_state_machine_as_test(OnGpu, settings=settings(stateful_step_count=16))


def test_names(gpu, simulated):
    assert [tape.tensor(1.0, device=d).device for d in ("cuda", "cuda:1")] == ["cuda:0", "cuda:1"]
    for name, message in ("cuda:2", "sees only 2"), ("cuda:x", "'cuda:1'"), ("gpu", "Choose from"):
        with pytest.raises(TapeError, match=message):
            tape.tensor(1.0, device=name)


def test_a_gradient_crosses_devices_and_comes_back(gpu, simulated):
    def f(x):
        y = np.sin(x.to("cuda:1"))[::-1]
        return np.where(x > 0, np.sqrt(np.abs(y.to(gpu) * 2).to("cpu")), x) * x

    check_gradients(f, X, order=2)
    assert_close(tape.vmap(f)(X), np.stack([f(tape.tensor(row)).numpy() for row in X]))
    with Tape() as t:
        x = t.watch(tape.tensor(X, device=gpu))
        assert x.to("cuda") is x
        y = x.to("cpu").sum()
    assert t.gradient(y, x).device == gpu


def test_the_checker_runs_a_function_where_its_arguments_are(gpu):
    weights = tape.tensor(X, device=gpu)
    check_gradients(lambda x: np.sin(x * weights), weights, order=2)
    with pytest.raises(AssertionError):
        check_gradients(lambda x: x * tape.stop_gradient(x) * weights, weights)


def test_tensors_on_two_devices_do_not_mix(gpu):
    x, host = tape.tensor(X, device=gpu), tape.tensor(X)
    calls = (
        np.add,
        np.copyto,
        lambda a, b: np.stack([a, b]),
        lambda a, b: tape.jvp(np.sin, (a,), (b,)),
    )
    with Tape() as t:
        t.watch([x, host])
        for call in calls:
            for a, b in (x, host), (host, x):
                with pytest.raises(TapeError, match=r"'cpu'.*\.to\(device\)"):
                    call(a, b)
    assert_close([x, host], [X, X])


def test_a_plain_operand_moves_and_may_change_afterwards(gpu):
    weights, index = X.copy(), np.array([1, 1])
    with Tape() as t:
        x = t.watch(tape.tensor(X, device=gpu))
        y = (x * weights)[index]
    weights[...], index[...] = 0, 0
    assert_close(t.gradient(y, x), X * [[0], [2]])


def test_transforms_give_back_cupy_arrays(gpu, cp):
    x = cp.array(X[0])
    f = lambda x: np.sum(np.sin(x) * cp.array(X[1]))  # noqa: E731
    results = [
        *tape.value_and_grad(f)(x),
        *tape.jvp(f, (x,), (x,)),
        tape.vjp(np.sin, x)[1](x)[0],
        tape.hessian(f)(x),
        tape.jacobian(f, mode="forward")(x),
        tape.vmap(np.exp)(x),
    ]
    assert all(type(y) is cp.ndarray for y in results)
    assert_close(results[1].get(), np.cos(X[0]) * X[1])
    assert_close(results[5].get(), np.diag(-np.sin(X[0]) * X[1]))
    assert_close(tape.tensor(x)[cp.array([2])], [3])


def test_a_number_to_differentiate_joins_the_other_arguments(gpu, cp):
    def f(b, x):
        return np.sum(np.exp(b) * x)

    x = cp.array(X)
    slopes = (
        tape.grad(f)(0.0, x),
        tape.vjp(f, 0.0, x)[1](1.0)[0],
        tape.jvp(f, (0, x), (1, 0 * X))[1],
    )
    assert_close([slope.get() for slope in slopes], [X.sum()] * 3)


def test_no_gradient_is_lost_through_cupy(gpu, cp):
    plain = cp.array(X)
    with Tape() as t:
        x = t.watch(plain)
        y = plain * x
        assert not hasattr(x, "__cuda_array_interface__") and not hasattr(x, "__cupy_get_ndarray__")
        for leave in cp.exp, cp.asarray, cp.from_dlpack, plain.__iadd__:
            with pytest.raises(GradientLostError):
                leave(x)
    assert_close([t.gradient(y, x), plain.get(), cp.exp(x).get()], [X, X, np.exp(X)])


def test_type_tests_answer_as_on_the_host_while_cupy_still_gives_way(gpu, cp):
    plain = cp.array(X)

    def f(x):
        assert isinstance(x, np.ndarray) and isinstance(x, Iterable) and np.isscalar(x[0, 0])
        return np.sum(plain * x + np.multiply(plain, x))

    for slope in tape.grad(f), tape.function(tape.grad(f)):
        assert_close(slope(tape.tensor(X, device=gpu)), 2 * X)


def test_constructors_follow_the_recording(gpu):
    def f(x):
        made = tnp.zeros(3), tnp.eye(3)[1], tnp.full(3, -0.0), tnp.array([1.0, 2, 3])
        assert {y.device for y in (*made, tnp.random.default_rng(0).normal(size=3))} == {gpu}
        assert tnp.ones(3, device="cpu").device == "cpu" and type(tnp.arange(3)) is np.ndarray
        assert np.signbit(made[2]).all()
        made[0][1:] = x[:2]
        return np.sum(made[0] * made[3])

    x = tape.tensor(X, device=gpu)
    assert_close(tape.grad(f)(x[0]), [2, 3, 0])
    assert_close(tape.vmap(f)(x), [-4, 13])
    asked = tnp.zeros(2, int, device=gpu), tnp.arange(2, device=gpu), np.ones(2, like=x)
    asked += np.zeros_like(x), tnp.asarray(tape.tensor(X), device=gpu)
    assert {y.device for y in asked} == {gpu}


def test_an_array_made_before_the_first_variable_is_read_follows_it(gpu):
    w = Variable(tape.tensor(X[0], device=gpu))
    with Tape() as t:
        h, out = tnp.ones(3), tnp.zeros((2, 3))
        row = out[1]
        row[...] = w * (2 * h)
        y = (out * w).sum()
    assert_close(t.gradient(y, w), 4 * X[0])


def test_variables_and_pickles_keep_their_device(gpu):
    v = Variable(tape.tensor(X, device=gpu), name="v")
    v.assign_sub(X / 2)
    for other in (
        v,
        copy.deepcopy(v),
        pickle.loads(pickle.dumps(v)),
        pickle.loads(pickle.dumps(v * 1)),
    ):
        assert other.device == gpu
        assert_close(other, X / 2)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "float16", "bfloat16", "int8", "bool"])
def test_repeated_indices_mean_what_they_do_in_numpy(gpu, dtype):
    index, values = np.array([1, 0, 1, -2, 1]), np.array([1, 2, 0, 1, 0]).astype(dtype)
    for write in np.add.at, lambda a, i, v: a.__setitem__(i, v):
        expected = np.zeros(3, dtype)
        x = tape.tensor(expected, device=gpu)
        write(expected, index, values)
        write(x, tape.tensor(index, device=gpu), values)
        assert x.numpy().tobytes() == expected.tobytes()


def test_errors_that_cupy_passes_over_are_raised(gpu):
    x, index = tape.tensor(X, device=gpu), tape.tensor([0, 2], device=gpu)
    with pytest.raises(IndexError, match="index 2 is out of bounds for axis 0"):
        x[[0, 2]]
    with pytest.raises(IndexError, match="boolean index"):
        x[np.array([True])] = 0
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.cholesky(-(x @ x.T))
    late = {
        IndexError: lambda: x[index],
        ValueError: lambda: index**-index,
        ZeroDivisionError: lambda: np.average(x, weights=x * 0),
        np.linalg.LinAlgError: lambda: tape.scipy.linalg.solve_triangular(
            x[:, :2] * 0, x, check_finite=False
        ),
    }
    for error, call in late.items():
        for leave in np.asarray, lambda y: y.__dlpack__():
            with pytest.raises(error):
                leave(call() + 1)
    with pytest.warns(RuntimeWarning, match="empty slice"):
        np.nanmean(x * np.nan).numpy()
    assert_close(x[:, index], X[:, [0, 2]])


def test_an_op_on_the_host_warns_once(gpu):
    x = tape.tensor(X[0], device=gpu)
    with pytest.warns(RuntimeWarning, match="no kernel for numpy.unique") as caught:
        assert_close([np.unique(x), np.unique(x)], [np.sort(X[0])] * 2)
    assert [w.filename for w in caught if "unique" in str(w.message)] == [__file__]


def test_recompute_notices_a_change(gpu):
    x, scales = tape.tensor(X, device=gpu), [1.0, 1.01]
    assert_close(tape.grad(lambda x: tape.recompute(np.sin)(x).sum())(x), np.cos(X))
    with pytest.raises(TapeError, match="did not do the same"):
        tape.grad(lambda x: tape.recompute(lambda x: x * scales.pop())(x).sum())(x).numpy()


@pytest.mark.filterwarnings("ignore:.*so it runs on the host")
def test_solvers_and_custom_rules(gpu):
    @tape.custom_gradient
    def cube(x):
        return x**3, lambda dy: (3 * x * x * dy + tnp.zeros(3),)

    def f(p):
        root = tape.find_root(lambda z, p: cube(z) + z - p, np.ones_like(p), p)
        decay = tape.scipy.integrate.solve_ivp(lambda t, y: -p * p * y, (0, 0.1), root).y[:, -1]
        return tape.iterate(lambda i, s: np.sin(s), decay, 3)

    x = tape.tensor(X[0], device=gpu)
    for transform in tape.jacobian, lambda f: tape.jacobian(f, mode="forward"):
        assert_close(transform(f)(x), transform(f)(X[0]), 1e-6, 1e-8)
    assert_close(tape.sparse_jacobian(np.sin)(x).toarray(), np.diag(np.cos(X[0])))


def test_a_training_step_neither_waits_nor_leaves_the_card(gpu, simulated, tmp_path):
    nn, rng = tape.nn, np.random.default_rng(0)
    shapes = {"table": (7, 4), "filters": (4, 4, 3), "gain": (4,), "head": (4, 5)}
    start = {name: rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    tokens, labels = rng.integers(0, 7, (2, 6)), rng.integers(0, 5, 2)

    def loss(p, tokens, labels):
        h = nn.layer_norm(nn.embedding(p["table"], tokens), p["gain"])
        h = tape.recompute(lambda h: nn.gelu(nn.attention(h, h, h, causal=True)))(h)
        h = nn.max_pool(nn.relu(nn.conv(h.mT, p["filters"], padding=1)), 2)
        h = nn.dropout(h, 0.25, np.random.default_rng(1))
        h[h > 2] = 2
        return nn.cross_entropy(h.mean(-1) @ p["head"], labels)

    def train(device):
        p = {name: Variable(tape.tensor(x, device=device)) for name, x in start.items()}
        optimiser = tape.optim.AdamW(p, 0.01)
        for batch in tape.optim.prefetch([(tokens, labels)] * 2, device=device):
            with Tape() as t:
                value = loss(p, *batch)
            optimiser.step(tape.optim.clip_by_global_norm(t.gradient(value, p), 0.5)[0])
        return p

    before = simulated.syncs
    with warnings.catch_warnings(action="error"):
        backends.backend_named(gpu).through_host.clear()
        trained = train(gpu)
    assert simulated.syncs == before
    tape.checkpoint.save(tmp_path / "p", trained)
    restored = {name: Variable(np.zeros_like(x)) for name, x in trained.items()}
    tape.checkpoint.restore(tmp_path / "p", restored)
    assert {x.device for x in restored.values()} == {gpu}
    assert_close(restored, {name: x.numpy() for name, x in train("cpu").items()}, 1e-4, 1e-5)


def test_backward_makes_its_buffers_on_the_card(gpu, simulated):
    x = tape.tensor(np.ones((50, 4)), device=gpu)
    before = simulated.uploads
    tape.hvp(lambda x: np.sum(np.max(x[1:] * x[:-1], 1) + tnp.ones(49)), (x,), (x,))
    assert simulated.uploads == before


@pytest.mark.parametrize("cuda_aware", [False, True])
def test_mpi_gets_device_memory_only_if_it_can_use_it(gpu, cp, cuda_aware, monkeypatch):
    def add_twice(sent, received):
        assert type(sent) is type(received) is (cp.ndarray if cuda_aware else np.ndarray)
        (cp if cuda_aware else np).add(sent, sent, received)

    world = object.__new__(mpi.MPIWorld)
    vars(world).update(comm=SimpleNamespace(Allreduce=add_twice), _is_cuda_aware=cuda_aware)
    monkeypatch.setattr(mpi.MPIWorld, "_agree", lambda *args: None)
    total = world.all_reduce(tape.tensor(X, device=gpu).T._array, "a sum")
    assert total.backend.name == gpu
    assert_close(total, 2 * X.T)


def test_two_cards_in_parallel(gpu, simulated):
    both, w = tape.distributed.ParallelDevice(["cuda:0", "cuda:1"]), Variable(X[0])
    with Tape() as t:
        y = np.logaddexp(both.pack([X, 2 * X]) @ w.to(both), 0)[[1, 1]]
        first, second = both.unpack(y)
    assert (first.device, second.device) == ("cuda:0", "cuda:1")
    expected = tape.grad(lambda w: 2 * np.logaddexp(X[1] @ w * np.array([1, 2]), 0).sum())(X[0])
    assert_close(t.gradient([first, second], w), expected)


def test_out_of_memory_says_so(gpu):
    with pytest.raises(TapeError, match="'cuda:0' is out of memory") as caught:
        x = tape.tensor(1.0, device=gpu)
        np.broadcast_to(x, (1 << 20, 1 << 20)).copy()
    assert isinstance(caught.value, MemoryError)


def test_no_cupy_says_so():
    program = "import sys, tape; sys.modules['cupy'] = None; tape.tensor(1.0, device='cuda')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "TapeError: The device 'cuda' needs CuPy, which is not installed" in done.stderr
    assert "tape[cuda13]" in done.stderr


@pytest.mark.parametrize(
    ("status", "driver", "message"),
    [
        (35, 0, "no driver is installed"),
        (35, 12020, "driver is for CUDA 12"),
        (100, 13000, "sees none"),
    ],
)
def test_no_driver_and_no_card_say_so(status, driver, message, monkeypatch):
    import cupy

    def count():
        raise cupy.cuda.runtime.CUDARuntimeError(status)

    runtime = SimpleNamespace(
        CUDARuntimeError=cupy.cuda.runtime.CUDARuntimeError,
        getDeviceCount=count,
        driverGetVersion=lambda: driver,
    )
    module = SimpleNamespace(__version__=cupy.__version__, cuda=SimpleNamespace(runtime=runtime))
    monkeypatch.setattr(cuda, "load", lambda name: module)
    with pytest.raises(TapeError, match=message):
        cuda.open_device("cuda:0")
