"""`numpy.ma`, as `tape.numpy` has it: masked arrays whose data are Tensors."""

from typing import Any as _Any

import numpy as _np

from tape.interop.mirror import mirror as _mirror
from tape.interop.stand_ins import SubclassType as _SubclassType
from tape.interop.subclasses.masked import counterpart as _counterpart

_SubclassType.install(_np.ma.MaskedArray, "tape.numpy.ma")
_mirrored = _mirror(_np.ma, globals())


def __getattr__(name: str) -> _Any:
    found = _mirrored(name)
    globals()[name] = found = _counterpart(name) or found
    return found
