"""`scipy.special`, differentiable. Its functions also take nested lists of Tensors."""

from typing import Any as _Any

from tape.gradients import special as _rules  # noqa: F401 (defines the ops and their rules)
from tape.interop import mirror as _mirror
from tape.ops.special import ufuncs as _ufuncs
from tape.scipy._borrowing import borrow as _borrow
from tape.scipy._harmonics import sph_harm_y  # noqa: F401

_lookup = _mirror.mirror(_ufuncs.special, globals())
globals().update(_borrow(_ufuncs.special, "assoc_laguerre diric h1vp h2vp ivp jvp kvp yvp"))


def __getattr__(name: str) -> _Any:
    # Under SCIPY_ARRAY_API=1, SciPy's wrapper of a ufunc would send a Tensor back to this module.
    if name[0] != "_" and (ufunc := _ufuncs.find(name)):
        return globals().setdefault(name, _mirror.adapt(ufunc))
    return _lookup(name)
