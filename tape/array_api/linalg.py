"""The standard's linear algebra extension."""

import tape.numpy as _np
from tape.array_api._exports import export as _export

_export(
    _np.linalg,
    """
    cholesky cross det diagonal eigh eigvalsh inv matmul matrix_norm matrix_power matrix_rank
    matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot vector_norm
    """,
    globals(),
)
