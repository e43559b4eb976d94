"""NumPy, for the few calls that give a Tensor no way in: `import tape.numpy as np`.

While nothing is recording and no argument holds a Tensor, this is NumPy. Otherwise whatever makes a
new float or complex array returns a Tensor, and nested lists of Tensors go wherever an array does.
"""

import numpy as _np

from tape.interop.mirror import mirror as _mirror
from tape.interop.stand_ins import isscalar as isscalar
from tape.numpy import _constructors  # noqa: F401 (adds to the table of functions)
from tape.numpy._index_tricks import *  # noqa: F403
from tape.numpy._iteration import *  # noqa: F403
from tape.numpy._vectorize import *  # noqa: F403

__getattr__ = _mirror(_np, globals())
