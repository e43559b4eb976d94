"""`scipy.special`, differentiable. Its functions also take nested lists of Tensors."""

from typing import Any as _Any

from tape import _mirror
from tape.gradients import special as _rules  # noqa: F401 (defines the ops and their rules)
from tape.ops.special import ufuncs as _ufuncs

_lookup = _mirror.mirror(_ufuncs.special, globals())


def __getattr__(name: str) -> _Any:
    # Under SCIPY_ARRAY_API=1, SciPy's wrapper of a ufunc would send a Tensor back to this module.
    if name[0] != "_" and (ufunc := _ufuncs.find(name)):
        return globals().setdefault(name, _mirror.adapt(ufunc))
    return _lookup(name)
