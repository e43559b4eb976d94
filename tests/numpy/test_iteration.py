"""What `tape.numpy` has for running Python code over elements."""

import numpy as np
import pytest

import tape
import tape.numpy as tnp

DATA = np.array([[1.0, 2.0], [3.0, 4.0]])

CLOSURES = {
    "vectorize": lambda a: tnp.vectorize(lambda v: a * v)(DATA),
    "vectorize rows": lambda a: tnp.vectorize(lambda v: a * v.sum(), signature="(n)->()")(DATA),
    "excluded": lambda a: tnp.vectorize(lambda p, v: p[0] * v, excluded={0})([a], v=DATA),
    "decorator": lambda a: tnp.vectorize(otypes="d")(lambda v: a * v)(DATA),
    "apply_along_axis": lambda a: tnp.apply_along_axis(lambda v: a * v, 0, DATA),
    "apply_over_axes": lambda a: tnp.apply_over_axes(lambda v, i: a * v.sum(i), DATA, 0),
    "piecewise": lambda a: tnp.piecewise(DATA, [DATA > 2], [lambda v: a * v] * 2),
    "fromiter": lambda a: tnp.fromiter((a * v for v in range(99)), float, 5),
    "fromiter rows": lambda a: tnp.fromiter((a * v for v in DATA), (float, 2)),
    "fromfunction": lambda a: tnp.fromfunction(lambda i: a * i, (5,)),
    "frompyfunc": lambda a: tnp.array(tnp.frompyfunc(lambda v: a * v, 1, 1)(DATA).tolist()),
    "ndenumerate": lambda a: sum(v for _, v in tnp.ndenumerate(a * DATA)),
    "broadcast": lambda a: sum(p * v for p, v in tnp.broadcast(a, DATA)),
}


@pytest.mark.parametrize("f", CLOSURES.values(), ids=CLOSURES)
def test_gradients_pass_through_the_callers_code(f):
    assert tape.value_and_grad(lambda a: f(a).sum())(3.0) == (30, 10)


@pytest.mark.parametrize("name", CLOSURES)
def test_it_is_numpy_while_nothing_records(name):
    assert type(CLOSURES[name](3.0)) in (np.ndarray, np.float64)


def test_a_vectorized_function_may_branch():
    f = tnp.vectorize(lambda v: np.sqrt(v) if v > 0 else 0.0)
    np.testing.assert_array_equal(tape.grad(lambda x: f(x).sum())(np.array([-1.0, 4])), [0, 0.25])


@pytest.mark.parametrize(
    ("f", "options", "x"),
    [
        (lambda v: 0 if v < 2 else v / 2, {}, DATA),  # the first result sets the dtype
        (lambda v: "large" if v > 1 else "no", {}, DATA),
        (lambda v: v * v, {}, DATA[0, 0]),
        (lambda v: v * v, {"otypes": "f"}, DATA[:0]),
        (lambda v: v.max(), {"signature": "(n)->()"}, DATA),
    ],
)
def test_vectorize_gives_numpys_result(f, options, x):
    with tape.Tape() as t:
        result = tnp.vectorize(f, **options)(t.watch(x))
    np.testing.assert_array_equal(np.asarray(result), np.vectorize(f, **options)(x), strict=True)


def test_vectorize_checks_core_dimensions():
    with pytest.raises(ValueError, match="inconsistent size"):
        tnp.vectorize(np.dot, signature="(n),(n)->()")(tape.tensor(DATA), np.ones(3))


@pytest.mark.parametrize("f", [tnp.nditer, tnp.frompyfunc(abs, 1, 1)])
def test_what_needs_raw_memory_refuses_a_tracked_tensor(f):
    with tape.Tape() as t:
        x = t.watch(DATA)
        with pytest.raises(tape.NoGradientError):
            f(x)
    np.testing.assert_array_equal(np.ravel(list(f(x))), [1, 2, 3, 4])


def test_index_tricks_make_arrays_that_take_tracked_writes():
    def f(a):
        y = tnp.r_[0.0, 1:3] + 0
        for z in (tnp.r_[0.0, 1:3], tnp.c_[DATA], tnp.mgrid[0:1:2j], tnp.ogrid[0:1:2j, :2][0]):
            z.flat[0] = a
            y += z.sum()
        return y[0]

    assert tape.grad(f)(1.0) == 4
    assert type(tnp.r_[0.0, 1:3]) is np.ndarray


def test_the_matrix_directive_is_refused():
    with pytest.raises(tape.TapeError, match="matrix"):
        tnp.r_["r", tape.tensor([1.0])]
