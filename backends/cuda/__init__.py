"""NVIDIA GPUs, through CuPy. This code has been compiled and simulated: see docs/devices.md."""

import importlib
import re
from typing import Any

from tape.backends.cuda.gpu import Gpu
from tape.errors import TapeError

_NO_DEVICE = 100  # cudaErrorNoDevice
_OLDEST_CUPY = 14


def full_name(name: str) -> str:
    """The name with the number of its card, which is 0 unless it is given."""
    if not (found := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)):
        raise TapeError(
            f"There is no device {name!r}. A GPU is 'cuda', 'cuda:0', 'cuda:1' and so on."
        )
    return f"cuda:{int(found[1] or 0)}"


load = importlib.import_module

_GET_CUPY = (
    "For a CUDA 13 driver run `pip install -U 'cupy-cuda13x[ctk]'`, which is what the extra "
    "tape[cuda13] adds. For CUDA 12, they are 'cupy-cuda12x[ctk]' and tape[cuda12]."
)


def _cupy() -> Any:
    try:
        cupy = load("cupy")
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        raise TapeError(f"The device 'cuda' needs CuPy, which {state}. {_GET_CUPY}") from error
    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        raise TapeError(
            f"The device 'cuda' needs CuPy {_OLDEST_CUPY} or later, not {cupy.__version__}. "
            f"{_GET_CUPY}"
        )
    return cupy


def open_device(name: str) -> Gpu:
    index, count = int(name.partition(":")[2]), _count_cards(_cupy().cuda.runtime)
    if index >= count:
        found = f"only {count}" if count else "none"
        raise TapeError(
            f"There is no GPU for {name!r}: the driver sees {found}. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or use device='cpu'."
        )
    return Gpu(index, load)


def _count_cards(runtime: Any) -> int:
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return 0
        if not (version := runtime.driverGetVersion()):  # CUDA itself calls this "insufficient"
            raise TapeError(
                "The device 'cuda' needs NVIDIA's driver, and no driver is installed. Install it, "
                "start a container with access to the GPU, or use device='cpu'."
            ) from error
        raise TapeError(
            f"CUDA could not start ({error}). The driver is for CUDA {version // 1000}: update it, "
            f"or replace CuPy. {_GET_CUPY}"
        ) from error
