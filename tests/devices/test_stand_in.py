"""What we believe of CuPy. CI tests the stand-in, and `make gpu-check` CuPy itself."""

import ml_dtypes
import numpy as np
import pytest

REFUSED = {
    "a host operand": (TypeError, lambda cp, x: cp.add(x, np.ones(3))),
    "a 0-d host operand": (TypeError, lambda cp, x: cp.add(x, np.array(1.0))),
    "a list operand": (TypeError, lambda cp, x: cp.add(x, [1, 2, 3])),
    "a host part": (TypeError, lambda cp, x: cp.concatenate([x, np.ones(3)], 0)),
    "np.asarray": (TypeError, lambda cp, x: np.asarray(x)),
    "hash": (TypeError, lambda cp, x: hash(x)),
    "a size": (TypeError, lambda cp, x: range(x.astype(int)[0])),
    "where=": (TypeError, lambda cp, x: cp.add(x, x, where=True)),
    "initial=": (TypeError, lambda cp, x: x.max(initial=0)),
    "stable=": (TypeError, lambda cp, x: cp.argsort(x, stable=True)),
    "the writeable flag": (AttributeError, lambda cp, x: x.flags.writeable),
    "logic on complex": (TypeError, lambda cp, x: cp.logical_not(x.astype(complex))),
    "an int out of bounds": (IndexError, lambda cp, x: x[3]),
    "a solve that broadcasts": (
        ValueError,
        lambda cp, x: cp.linalg.solve(cp.eye(3), cp.zeros((2, 3, 1))),
    ),
    "stacks of bfloat16": (
        TypeError,
        lambda cp, x: cp.matmul(*[cp.zeros((2, 2, 2), ml_dtypes.bfloat16)] * 2),
    ),
    **{
        f"add.at in {np.dtype(dtype)}": (
            TypeError,
            lambda cp, x, t=dtype: cp.add.at(cp.zeros(3, t), cp.array([0]), cp.zeros(1, t)),
        )
        for dtype in (bool, np.int8, np.complex64, ml_dtypes.bfloat16)
    },
}


@pytest.mark.parametrize(("error", "call"), REFUSED.values(), ids=REFUSED)
def test_it_refuses(cp, error, call):
    with pytest.raises(error):
        call(cp, cp.array([1.0, 2.0, 3.0]))


def test_it_is_silent_where_numpy_raises(cp, load):
    x = cp.array([1.0, 2.0, 3.0])
    assert x[cp.array([4, -5])].get().tolist() == [2, 2]
    assert cp.power(cp.array([2]), cp.array([-1])).shape == (1,)
    singular = cp.zeros((2, 2))
    assert cp.linalg.inv(singular).shape == (2, 2)
    for routine in cp.linalg.inv, cp.linalg.cholesky, lambda a: cp.linalg.solve(a, a):
        for a in singular, cp.zeros((3, 2, 2)):
            with pytest.raises(np.linalg.LinAlgError), load("cupyx").errstate(linalg="raise"):
                routine(a)


def test_results_are_arrays_and_plain_tuples(cp):
    x = cp.eye(2)
    assert type(x.sum()) is type(x[0, 0]) is cp.ndarray
    assert type(cp.linalg.slogdet(x)) is tuple


def test_only_a_0d_upload_drops_the_sign_of_zero(cp):
    assert not np.signbit(cp.array(np.array(-0.0)).get())
    assert np.signbit(cp.full((), -0.0, float).get()) and np.signbit(cp.array([-0.0]).get())


def test_some_formulas_are_naive(cp, load):
    one, special = cp.array([1.0]), load("cupyx.scipy.special")
    assert cp.floor_divide(one, 0.1).get() == 10
    assert np.isinf(special.i0e(cp.array([720.0])).get())
    assert special.pseudo_huber(one, 1e-9).get() == 0
    assert cp.expm1(cp.array([1e-20 + 0j])).get() == 0
    assert np.isnan(cp.convolve(cp.array([np.nan, 1, 2, 3]), one).get()).all()


def test_a_real_fft_refuses_an_unaligned_view_that_was_made_by_address(cp):
    x = cp.array(np.arange(9.0))
    assert cp.fft.rfft(x[1:]).shape == (5,)
    with pytest.raises(RuntimeError, match="CUFFT_INVALID_VALUE"):
        cp.fft.rfft(cp.ndarray((8,), x.dtype, x.data + 8, (8,)))


def test_leaving_a_block_forgets_a_stream_that_was_chosen_by_use(cp):
    default = cp.cuda.get_current_stream()
    cp.cuda.Stream().use()
    with cp.cuda.Stream():
        pass
    assert cp.cuda.get_current_stream().ptr == default.ptr


def test_a_view_can_be_made_by_address(cp):
    x = cp.array(np.arange(6.0))
    view = cp.ndarray((2, 2), x.dtype, x.data + 40, (-8, -16))
    view[0, 1] = 9
    assert view.get().tolist() == [[5, 9], [4, 2]] and x.get()[3] == 9


def test_a_graph_replays_raw_kernels_that_take_ints_as_words(cp):
    code = 'extern "C" __global__ void add(long long *at, long long n) { *at += n; }'
    add, x = cp.RawModule(code=code, options=()).get_function("add"), cp.zeros(1, np.int64)
    add((1,), (1,), (x.data.ptr, -1))
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        add((1,), (1,), (x.data.ptr, 2**40))
        graph = stream.end_capture()
    assert x.get() == -1
    graph.launch()
    assert x.get() == 2**40 - 1


def test_a_product_is_not_captured(cp):
    x = cp.eye(2)
    cp.matmul(x, x)
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError):
            cp.matmul(x, x)
        stream.end_capture()
