"""Gradients of the NumPy code that you already have."""

import importlib as _importlib
import os as _os
from types import ModuleType as _ModuleType

# An install puts backends/, ops/ and gradients/ inside this package. A checkout has them beside it.
if not _os.path.isdir(_os.path.join(__path__[0], "ops")):
    __path__.append(_os.path.dirname(__path__[0]))

import tape.gradients  # noqa: F401 (defines every op and attaches its rules)
from tape._variable import Variable
from tape.backends import register_backend
from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor
from tape.errors import (
    GradientLostError,
    NoGradientError,
    NotWatchedError,
    TapeConsumedError,
    TapeError,
)
from tape.interop import einops as _einops
from tape.interop import hooks as _hooks  # noqa: F401 (completes Tensor)
from tape.interop.adopt import adopt
from tape.interop.dlpack import from_dlpack
from tape.ops.creation import stop_gradient, tensor
from tape.transforms.custom import custom_gradient
from tape.transforms.deferred import (
    detect_anomalies,
    function,
    load_function,
    show_config,
    to_jax,
    to_torch,
)
from tape.transforms.forward import ForwardAccumulator, hvp, jvp
from tape.transforms.jacobians import hessian, jacobian
from tape.transforms.recompute import iterate, recompute
from tape.transforms.reverse import grad, value_and_grad, vjp
from tape.transforms.roots import find_root
from tape.transforms.sparse import sparse_hessian, sparse_jacobian
from tape.transforms.tape import Tape
from tape.transforms.vmap import vmap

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
    "load_function",
    "no_recording",
    "recompute",
    "register_backend",
    "show_config",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "tensor",
    "to_jax",
    "to_torch",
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
