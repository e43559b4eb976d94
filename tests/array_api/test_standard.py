"""Where `tape.array_api` must differ from NumPy. The public array-api-tests check the rest."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tape
import tape.array_api as xp
from tape import Tensor
from tape.testing import check_gradients


def test_a_tensor_names_its_namespace():
    x = tape.tensor([1.0])
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    assert xp.__array_api_version__ == "2024.12"
    assert x.to_device(xp.__array_namespace_info__().default_device()) is x
    with pytest.raises(ValueError, match="'1999'"):
        x.__array_namespace__(api_version="1999")


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.arange(3),
        lambda xp: xp.zeros((2,), dtype=xp.bool, device="cpu"),
        lambda xp: xp.asarray(1.5, dtype=xp.float32),
        lambda xp: xp.from_dlpack(np.ones(2)),
        lambda xp: xp.sin(np.ones(2)),
        lambda xp: xp.meshgrid(xp.arange(2), xp.arange(3))[1],
        lambda xp: xp.count_nonzero(xp.arange(3)),
        lambda xp: xp.unique_counts(xp.asarray([1, 1, 2])).counts,
        lambda xp: xp.linalg.eigh(xp.eye(2)).eigenvalues,
        lambda xp: xp.fft.rfftfreq(4),
    ],
)
def test_results_are_tensors_even_while_idle(make):
    result = make(xp)
    assert isinstance(result, Tensor)
    assert_array_equal(result.numpy(), np.asarray(make(np)), strict=True)


def test_a_reduction_gives_an_array_that_can_be_written():
    def f(x):
        total = xp.sum(x)
        total[total > 0] = x[0] * x[1]
        return total

    assert_array_equal(tape.grad(f)(np.array([2.0, 3.0])), [3, 2])


def test_asarray_never_shares_memory_with_a_plain_array():
    x = xp.asarray(plain := np.ones(2))
    plain[0] = 5
    assert x[0] == 1
    assert xp.asarray(x, copy=False) is xp.asarray(x) is x
    with pytest.raises(ValueError, match="shares its memory with no plain array"):
        xp.asarray(plain, copy=False)


def test_from_dlpack_keeps_a_tensors_gradient():
    assert tape.grad(lambda x: xp.sum(xp.from_dlpack(x, copy=True)))(np.ones(1)) == [1]


def test_descending_sorts_are_stable():
    x = xp.asarray([1.0, 2.0, 1.0, 3.0])
    assert xp.argsort(x, descending=True).tolist() == [3, 1, 0, 2]
    assert xp.sort(x, descending=True).tolist() == [3, 2, 1, 1]
    check_gradients(lambda x: xp.sort(x, axis=0, descending=True), np.array([[1.0, 5], [2, 4]]))


def test_dtypes_follow_the_standard():
    single = xp.ones(2, dtype=xp.float32)
    assert xp.clip(single, max=xp.asarray(0.5)).dtype == xp.float32
    assert xp.fft.fftfreq(4, dtype=xp.float32).dtype == xp.float32
    assert xp.finfo(single).bits == xp.iinfo(xp.astype(single, xp.int32)).bits == 32
    assert xp.can_cast(single, xp.float64) is xp.isdtype(single.dtype, "real floating") is True
