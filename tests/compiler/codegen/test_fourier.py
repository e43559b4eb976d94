"""Compiled Fourier transforms, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape

TRANSFORMS = [np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft]


def signal(transform, shape, dtype=np.float64):
    re, im = np.random.default_rng(0).standard_normal((2, *shape)).astype(dtype)
    return re if transform is np.fft.rfft else re + 1j * im


def assert_as_numpy(f, x):
    compiled = tape.function(f)
    assert "Fell back to NumPy: nothing" in compiled.explain(x)
    for ours, theirs in zip(compiled(x), f(x), strict=True):
        rounding = 10 * np.finfo(theirs.dtype).eps * np.abs(theirs).max()
        assert_allclose(ours, theirs, rtol=0, atol=rounding, strict=True)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_lengths_that_crop_and_pad(transform):
    lengths = 2, 3, 4, 5, 7, 8, 12, 49, 128, 630, 8192
    assert_as_numpy(lambda x: [transform(x, n) for n in lengths], signal(transform, (100,)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_axes_layouts_and_norms(transform, dtype):
    def f(x):
        return [
            transform(x, 6, 0, "ortho"),
            transform(x, 10, 1, "forward"),
            transform(x.T[::-1], 8, 1),
            transform(x[:, :1, ::2], 4, 1),
            transform(x.real[:, None], 9, -1, "backward"),
            transform(np.broadcast_to(x[0, 0, 0], (3, 4)), 4),
        ]

    assert_as_numpy(f, signal(transform, (5, 10, 11), dtype))


def test_large_ones_in_tiles_between_other_kernels():
    def f(x):
        return [np.fft.irfft2(np.fft.rfft2(x * 2) ** 2) + 1, abs(np.fft.ifftn(x + 1)).sum(-1)]

    for shape in (300, 256), (21, 64, 50):
        assert_as_numpy(f, signal(np.fft.rfft, shape))


def test_a_length_with_a_large_factor_is_left_to_numpy():
    compiled, x = tape.function(np.fft.rfft), np.arange(101.0)
    assert "Fell back to NumPy: rfft (1)" in compiled.explain(x)
    assert_allclose(compiled(x), np.fft.rfft(x))
