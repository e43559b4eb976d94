"""Sparse LU factors that are kept from a solve for its derivatives. Importing this imports SciPy.

Factorising costs far more than solving, and the adjoint system has the same factors. They are only
a cache: they serve a matrix that is equal to theirs in every element, and go when their tape does.
"""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import numpy as np
import scipy.sparse.linalg

from tape.backends.locks import fork_safe_lock

MOST_KEPT, MOST_ELEMENTS = 64, 100_000_000
"""Beyond so many factorisations, or so many elements in them all, the oldest are let go."""


class _Entry:
    def __init__(self, matrix: Any, lu: Any, permc_spec: str | None) -> None:
        self.contents: tuple[Any, Any] | None = matrix.copy(), lu
        self.size, self.permc_spec = lu.nnz, permc_spec

    def factors_of(self, other: Any) -> Any:
        if (contents := self.contents) is None or contents[0].dtype != other.dtype:
            return None
        parts = [
            (getattr(contents[0], n), getattr(other, n)) for n in ("data", "indices", "indptr")
        ]
        return contents[1] if all(np.array_equal(*pair) for pair in parts) else None


_recent: deque[weakref.ref[_Entry]] = deque()
_lock = fork_safe_lock()


def _remember(entry: _Entry) -> None:
    with _lock:
        older = [found for ref in _recent if (found := ref()) is not None]
        total = entry.size + sum(found.size for found in older)
        while older and (len(older) >= MOST_KEPT or total > MOST_ELEMENTS):
            total -= older[0].size
            older.pop(0).contents = None
        _recent.clear()
        _recent.extend(map(weakref.ref, [*older, entry]))


def _latest() -> _Entry | None:
    with _lock:
        return _recent[-1]() if _recent else None


class Factors:
    """The place where one solve keeps its factors. All with one ordering give equal results."""

    def __init__(self, permc_spec: str | None = None) -> None:
        self.permc_spec = permc_spec
        self._entry: _Entry | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Factors) and other.permc_spec == self.permc_spec

    def __hash__(self) -> int:
        return hash(self.permc_spec)

    def __repr__(self) -> str:
        return f"Factors({self.permc_spec!r})"

    def of(self, matrix: Any) -> Any:
        """SciPy's `SuperLU` for a CSC matrix. The steps of a loop may share theirs."""
        for entry in (self._entry, _latest()):
            if entry is not None and entry.permc_spec == self.permc_spec:
                if (lu := entry.factors_of(matrix)) is not None:
                    self._entry = entry
                    return lu
        lu = scipy.sparse.linalg.splu(matrix.copy(), self.permc_spec)  # It sorts in place.
        _remember(self.keep(matrix, lu))
        return lu

    def keep(self, matrix: Any, lu: Any) -> _Entry:
        """Use these factors of `matrix`. Those that the user asked for are never let go."""
        self._entry = entry = _Entry(matrix, lu, self.permc_spec)
        return entry
