"""The standard's Fourier transform extension."""

from typing import Any as _Any

import tape.numpy as _np
from tape.array_api._exports import export as _export
from tape.array_api._exports import standard as _standard

_export(
    _np.fft,
    "fft fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftn",
    globals(),
)


@_standard
def fftfreq(n: int, /, *, d: _Any = 1.0, dtype: _Any = None, device: _Any = None) -> _Any:
    """The frequencies of the bins of `fft`."""
    return _np.asarray(_np.fft.fftfreq(n, d, device=device), dtype)


@_standard
def rfftfreq(n: int, /, *, d: _Any = 1.0, dtype: _Any = None, device: _Any = None) -> _Any:
    """The frequencies of the bins of `rfft`."""
    return _np.asarray(_np.fft.rfftfreq(n, d, device=device), dtype)
