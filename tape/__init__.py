"""Gradients of the NumPy code that you already have."""

import importlib as _importlib
import os as _os
from types import ModuleType as _ModuleType

# An install puts backends/, ops/ and gradients/ inside this package. A checkout has them beside it.
if not _os.path.isdir(_os.path.join(__path__[0], "ops")):
    __path__.append(_os.path.dirname(__path__[0]))

import tape.gradients  # noqa: F401 (defines every op and attaches its rules)
from tape import _einops, _interop  # noqa: F401 (completes Tensor)
from tape._adopt import adopt
from tape._custom import custom_gradient
from tape._deferred import detect_anomalies, function
from tape._dlpack import from_dlpack
from tape._forward import ForwardAccumulator, hvp, jvp
from tape._jacobians import hessian, jacobian
from tape._recompute import iterate, recompute
from tape._roots import find_root
from tape._sparse import sparse_hessian, sparse_jacobian
from tape._tape import Tape
from tape._transforms import grad, value_and_grad, vjp
from tape._variable import Variable
from tape._vmap import vmap
from tape.backends import register_backend
from tape.core.recording import no_recording
from tape.core.tensor import Tensor
from tape.errors import (
    GradientLostError,
    NoGradientError,
    NotWatchedError,
    TapeConsumedError,
    TapeError,
)
from tape.ops.creation import stop_gradient, tensor

__version__ = "0.1.0"

__all__ = [
    "ForwardAccumulator",
    "GradientLostError",
    "NoGradientError",
    "NotWatchedError",
    "Tape",
    "TapeConsumedError",
    "TapeError",
    "Tensor",
    "Variable",
    "adopt",
    "custom_gradient",
    "detect_anomalies",
    "find_root",
    "from_dlpack",
    "function",
    "grad",
    "hessian",
    "hvp",
    "iterate",
    "jacobian",
    "jvp",
    "no_recording",
    "recompute",
    "register_backend",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "tensor",
    "value_and_grad",
    "vjp",
    "vmap",
]

_einops.register()


def __getattr__(name: str) -> _ModuleType:
    """Namespaces load on first use, which keeps `import tape` light."""
    if name not in "array_api checkpoint distributed nn numpy optim scipy testing".split():
        raise AttributeError(f"module 'tape' has no attribute {name!r}")
    return _importlib.import_module(f"tape.{name}")
