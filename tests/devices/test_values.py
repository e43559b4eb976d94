"""Values on a GPU are NumPy's and SciPy's, also where CuPy's functions of the same name differ."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tape
import tape.array_api as xp
import tape.scipy.special
from tape.backends.cuda.corrections import CORRECTIONS

pytestmark = pytest.mark.filterwarnings("error:.*so it runs on the host")

SIZES = np.array([1e-12, 0.1, 1, 2.5, 29.9, 30.5, 100, 720, 1e9])
REALS = np.array([*SIZES, *-SIZES, 0, np.inf, -np.inf, np.nan])
COMPLEX = np.array([1e-12 + 1e-14j, -1e-9j, 0, 0.3 - 0.2j, -3 + 2j, 20 - 1j])


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("name", CORRECTIONS)
def test_a_corrected_ufunc(gpu, name, bits):
    ufunc = getattr(scipy.special, name, None) or getattr(np, name)
    x = REALS if CORRECTIONS[name].kind == "f" else COMPLEX
    x = x[np.isfinite(x)] if name == "pseudo_huber" else x
    x = x.astype({"f": f"f{bits // 8}", "c": f"c{bits // 4}"}[x.dtype.kind])
    args = [x[:, None], x][-ufunc.nin :]
    with np.errstate(all="ignore"):
        expected = ufunc(*args)
    found = ufunc(*(tape.tensor(a, device=gpu) for a in args)).numpy()
    assert_allclose(found, expected, 1e-5 if bits == 32 else 1e-13, 1e-37, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floor_division_is_the_same_eager_and_compiled(gpu, dtype):
    x = np.array([1, -1, 0.3, 5, -0.0], dtype)
    for f in (divmod, tape.function(divmod))[: 1 + (dtype is np.float64)]:
        for found, expected in zip(f(tape.tensor(x, device=gpu), 0.1), divmod(x, 0.1), strict=True):
            assert found.numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_convolution_is_a_direct_sum(gpu, mode):
    signal = np.array([1e20, 1e-20, 0, 0, 0, 1e-20, np.nan, 1, 2, 3, 4])
    for x, y in (signal, [1.0, 2, 3]), ([2.0, np.inf], signal[7:]), ([1, 2, 3], [2**60 + 1, 1]):
        for f in np.convolve, np.correlate:
            found = f(tape.tensor(x, device=gpu), np.array(y), mode).numpy()
            assert_allclose(found, f(x, y, mode), 1e-15, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_real_fft_of_a_view_at_any_offset(gpu, dtype):
    x = np.arange(9, dtype=dtype) ** 2
    assert_allclose(np.fft.rfft(tape.tensor(x, device=gpu)[1:]).numpy(), np.fft.rfft(x[1:]), 1e-5)


def test_a_zero_keeps_its_sign(gpu):
    one = tape.tensor(1.0, device=gpu)
    zeros = tape.tensor(-0.0, device=gpu), np.where(one > 0, -0.0, one), np.full_like(one, -0.0)
    assert_array_equal([np.signbit(zero.numpy()) for zero in zeros], True)


def test_the_array_api_knows_the_card(gpu):
    info = xp.__array_namespace_info__()
    assert gpu in info.devices()
    assert info.dtypes(device=gpu, kind="real floating") == {"float32": "f4", "float64": "f8"}
    assert info.default_dtypes(device=gpu) == info.default_dtypes()
    with pytest.raises(tape.TapeError, match="no device"):
        info.dtypes(device="abacus")
