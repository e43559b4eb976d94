"""How `recompute` notices that a second run of a function gave other values than the first."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tape.backends import DeviceArray
from tape.backends.host.lines import digest
from tape.core.modes.batched import all_examples, unbatched
from tape.core.tensor import Tensor


def checksum(values: Iterable[Any], total: int = 0) -> int:
    """A number that changes when these host values do, to notice that without a copy."""
    for x in values:
        data = unbatched(x._array if isinstance(x, Tensor) else x)
        data = None if type(data) is DeviceArray else all_examples(data)  # which would wait
        if isinstance(data, tuple):
            total = checksum(data, total)
        elif isinstance(data, np.ndarray | np.generic | float | int | complex):
            flat = np.ravel(data)
            flat = flat.astype(complex) if flat.dtype.char in "gG" else flat  # padding is arbitrary
            total = digest(flat, total)
    return total
