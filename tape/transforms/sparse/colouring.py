"""Groups of columns that share no row, so that one forward pass gives them all; and so for rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tape.backends import Array
from tape.transforms.sparse.pattern import Pattern


class Colouring(NamedTuple):
    pattern: Pattern
    column_seeds: Array
    """A mask of the inputs for each forward pass."""
    row_seeds: Array
    """A mask of the outputs for each reverse pass."""
    places: Array
    """Where each entry is in the results of those passes, laid end to end."""


def colour(pattern: Pattern) -> Colouring:
    """Long rows go to reverse passes if that saves passes: one full row would cost n forward."""
    (m, n), columns = pattern.shape, pattern.indices.astype(np.intp)
    lengths = np.diff(pattern.indptr)
    rows = np.repeat(np.arange(m), lengths)
    reverse = _rows_for_reverse(lengths, int(np.bincount(columns).max(initial=0)))[rows]
    of_column = _greedy(columns[~reverse], rows[~reverse], n, m)
    of_row = _greedy(rows[reverse], columns[reverse], m, n)
    column_seeds, row_seeds = (
        np.arange(c.max(initial=-1) + 1)[:, None] == c for c in (of_column, of_row)
    )
    in_reverse = len(column_seeds) * m + of_row[rows] * n + columns
    places = np.where(reverse, in_reverse, of_column[columns] * m + rows)
    return Colouring(pattern, column_seeds, row_seeds, places)


def _rows_for_reverse(lengths: Array, longest_column: int) -> Array:
    """The k longest rows, for the k that makes a lower bound on the passes least."""
    order = np.argsort(-lengths, kind="stable")
    k = np.arange(len(lengths) + 1)
    passes = np.r_[lengths[order], 0] + np.minimum(k, longest_column) * 1.5  # reverse costs more
    chosen = np.zeros(len(lengths), bool)
    chosen[order[: np.argmin(passes)]] = True
    return chosen


def _greedy(nodes: Array, groups: Array, node_count: int, group_count: int) -> Array:
    """The lowest colour for each node in turn that none in its groups has; -1 if it is in none."""
    members = groups[np.argsort(nodes, kind="stable")].tolist()
    ends = np.cumsum(np.bincount(nodes, minlength=node_count)).tolist()
    taken, colours, start = [0] * group_count, [], 0  # the colours in each group, as bits
    for end in ends:
        own, start, forbidden = members[start:end], end, 0
        for group in own:
            forbidden |= taken[group]
        lowest = ~forbidden & (forbidden + 1)
        for group in own:
            taken[group] |= lowest
        colours.append(lowest.bit_length() - 1 if own else -1)
    return np.array(colours, np.intp)
