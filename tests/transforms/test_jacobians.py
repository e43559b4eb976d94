import numpy as np
import pytest
import scipy.optimize

import tape
from tape import Tape, TapeConsumedError, TapeError, hessian, jacobian
from tape.testing import check_gradients
from tape.transforms import rows as _rows
from tests.checks import assert_close

MODES = ["forward", "reverse", "auto"]
A = np.arange(12.0).reshape(4, 3)


def test_a_tape_gives_jacobians():
    with Tape() as t:
        x, y, unused = t.watch([np.array([1.0, 2.0]), np.array([3.0, 4.0]), 1.0])
        z = x * x * y
    assert_close(t.jacobian(z, [x, y, unused]), [np.diag([6, 16]), np.diag([1, 4]), [0, 0]])
    with pytest.raises(TapeConsumedError):
        t.jacobian(z, x)


def test_a_tape_gives_batch_jacobians():
    with Tape(persistent=True) as t:
        x = t.watch(np.array([[1.0, 2.0], [3.0, 4.0]]))
        y, total, first = x * x, x.sum(1), x[:1]
    assert_close(t.batch_jacobian(y, x), [np.diag([2, 4]), np.diag([6, 8])])
    assert_close(t.batch_jacobian(total, x), np.ones((2, 2)))
    with pytest.raises(TapeError, match="first axis"):
        t.batch_jacobian(first, x)


def test_a_persistent_tape_records_its_jacobian():
    with Tape(persistent=True) as t:
        x = t.watch(np.array([1.0, 2.0]))
        trace = np.trace(t.jacobian(x**3, x))
    assert_close(t.gradient(trace, x), [6, 12])


@pytest.mark.parametrize("chunk", [1, 30, 1000])
@pytest.mark.parametrize("mode", MODES)
def test_the_shape_is_output_plus_input(mode, chunk, monkeypatch):
    monkeypatch.setattr(_rows, "_CHUNK_ELEMENTS", chunk)
    x = np.array([0.1, 0.2, 0.3], np.float32)
    ours = jacobian(lambda x, s: {"y": (s * A @ x).reshape(2, 2), "s": s * s}, (0, 1), mode)(x, 2.0)
    assert ours["y"][0].dtype == np.float32
    assert_close(ours, {"y": (2 * A.reshape(2, 2, 3), (A @ x).reshape(2, 2)), "s": (0 * x, 4)})


@pytest.mark.parametrize("mode", MODES)
def test_complex_and_empty_sides(mode):
    x = np.array([0.5, 1.0])
    assert_close(jacobian(lambda x: np.exp(1j * x), mode=mode)(x), np.diag(1j * np.exp(1j * x)))
    assert_close(jacobian(lambda z: abs(z) ** 2, mode=mode)(x + 1j), np.diag(2 * x + 2j))
    assert jacobian(lambda x: x[:0], mode=mode)(x).shape == (0, 2)
    assert jacobian(lambda x: x.sum() + A, mode=mode)(x[:0]).shape == (4, 3, 0)
    with pytest.raises(TapeError, match="no single Jacobian"):
        jacobian(np.sin, mode=mode)(x + 1j)


def test_auto_goes_the_cheaper_way():
    pulled = []

    @tape.custom_gradient
    def spy(x):
        return x, lambda dy: pulled.append(type(dy._array).__name__) or (dy,)

    jacobian(lambda x: spy(x)[:2])(np.ones(50))
    jacobian(lambda x: spy(x[0] * np.ones(50)))(np.ones(2))
    assert pulled == ["Batched", "ndarray"]  # a batch of seeds; one probe to transpose


def test_hessians():
    x = np.array([1.3, 0.7, 0.8])
    rosenbrock = hessian(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
    assert_close(rosenbrock(x), scipy.optimize.rosen_hess(x))
    assert_close(hessian(lambda a, b: a * a * b, (0, 1))(2.0, 3.0), ((6, 4), (4, 0)))
    check_gradients(rosenbrock, x)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobians_can_be_differentiated(mode):
    def f(x):
        y = np.sin(x)
        y[1:] *= x[:-1]
        return y

    check_gradients(jacobian(f, mode=mode), np.array([0.3, 0.5, 0.7]), order=2)


def test_least_squares_takes_our_jacobian():
    t = np.linspace(0, 1, 20)

    def residuals(p):
        return p[0] * np.exp(-p[1] * t) - 2 * np.exp(-3 * t)

    assert_close(
        scipy.optimize.least_squares(residuals, [1, 1], jacobian(residuals)).x, [2, 3], 1e-6
    )


@pytest.mark.parametrize("mode", MODES)
def test_elements_may_be_swapped_and_filled_in(mode):
    def f(x):
        out = np.zeros_like(x, shape=4)
        out[0] = x @ x
        out[1] = x[1]
        out[0], out[1] = out[1], out[0]
        return out

    xs = np.array([[1.0, 2.0], [3.0, 4.0]])
    assert_close(
        tape.vmap(jacobian(f, mode=mode))(xs), [[[0, 1], 2 * x, [0, 0], [0, 0]] for x in xs]
    )


def test_a_function_with_side_effects_goes_in_reverse_or_raises():
    def f(x, calls):
        calls += 1
        return np.tile(x, 4) * calls

    assert_close(jacobian(f)(np.ones(1), np.zeros(1)), np.ones((4, 1)))
    with pytest.raises(TapeError, match="different results"):
        jacobian(f, mode="forward")(np.ones(1), np.zeros(1))


COUPLINGS = {
    "centred": lambda x: x - x.mean(0),
    "one pair": lambda x: np.concatenate([x[:1] * x[-1:], x[1:] ** 2]),
    "rolled": lambda x: np.roll(x, 1, 0),
    "weak": lambda x: np.sin(x) + 1e-6 * x.sum(0),
    "scalar": lambda x: np.cumsum(x[:, 0] * x[:, 1]),
    "imaginary": lambda x: x + 1j * x.sum(0),
    "none": lambda x: np.tanh(x @ np.ones((2, 3))),
}


@pytest.mark.parametrize("f", COUPLINGS.values(), ids=COUPLINGS)
def test_batch_jacobian_of_coupled_examples_is_the_diagonal_of_the_whole(f):
    def blocks(x):
        with tape.Tape() as t:
            x = t.watch(x)
            y = f(x)
        return t.batch_jacobian(y, x)

    x = np.cos(np.arange(8.0)).reshape(4, 2)
    whole = tape.jacobian(f)(x)
    expected = np.stack([whole[b, ..., b, :] for b in range(4)])
    assert_close(blocks(x), expected)
    assert_close(tape.function(blocks)(x), expected)
    assert_close(tape.vmap(blocks)(x[None])[0], expected)


def test_batch_jacobian_of_independent_examples_takes_no_pass_for_each():
    passes = []
    counted = tape.custom_gradient(lambda x: (x * 1, lambda dy: (passes.append(0) or dy,)))
    with tape.Tape() as t:
        x = t.watch(np.cos(np.arange(300, dtype="f4")).reshape(100, 3))
        y = np.tanh(counted(x) @ np.arange(9, dtype="f4").reshape(3, 3) / 9)
    t.batch_jacobian(y, x)
    assert len(passes) == 2
