"""A listing as SVG. It needs no layout program, and stays legible however long the graph is."""

from __future__ import annotations

import html
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tape._drawing.listing import Fold, Listing, Row
from tape.debug.summary import counted, in_units, printable
from tape.errors import TapeError

_ROW, _TOP, _MARGIN, _LANE = 24, 68, 16, 14
_LETTER = 7.9  # the width of one, at the font's size
_LONGEST_TEXT = 48
_RAILS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
_INK, _FAINT, _SOURCE, _SAVED, _LOOP = "#1f2328", "#6e7781", "#0550ae", "#fbd9b5", "#8250df"


class Drawing:
    """What `Tape.draw` returns. A notebook shows it, and `str` gives its SVG."""

    def __init__(self, svg: str) -> None:
        self._svg = svg

    def __str__(self) -> str:
        return self._svg

    def __repr__(self) -> str:
        return "<A drawing of a tape. Write it to a file with .save('tape.svg').>"

    def _repr_svg_(self) -> str:
        return self._svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to an SVG file."""
        if Path(path).suffix.lower() not in (".svg", ""):
            raise TapeError(f"A drawing is saved as SVG, so {str(path)!r} should end in .svg.")
        Path(path).write_text(self._svg, encoding="utf-8")


def render(listing: Listing) -> Drawing:
    title, rows, folds = listing
    spans = _spans(rows)
    lanes = _lanes(spans)
    dots = _MARGIN + _LANE * (max(lanes.values(), default=0) + 1) + 6
    cells = [("op", "result", "uses", "saved"), *map(_cells, rows)]
    columns = [dots + 18.0]
    for column in zip(*cells, strict=True):
        columns.append(columns[-1] + _LETTER * (max(map(len, column)) + 3))
    boxes = list(_boxes(folds, columns[-1]))
    width = (
        max(columns[-1] + 100 * max(_depths(folds), default=0), _LETTER * len(title)) + 2 * _MARGIN
    )
    height = _y(len(rows))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" font-family="monospace" font-size="13">',
        f'<rect width="{width:.0f}" height="{height}" fill="#ffffff"/>',
        _text(_MARGIN, 20, title, _INK, bold=True),
        *boxes,
        *[_text(x, _y(-1), head, _FAINT) for x, head in zip(columns, cells[0], strict=False)],
    ]
    for k, lane in lanes.items():
        readers = [j for j, row in enumerate(rows) if k in row.reads]
        parts += _rail(k, readers, dots, dots - 6 - _LANE * (lane + 1), _RAILS[lane % len(_RAILS)])
    sizes = [sum(node.nbytes for node in row.nodes) for row in rows]
    for k, (row, (name, *others)) in enumerate(zip(rows, cells[1:], strict=True)):
        is_source = row.nodes[0].is_source and not row.is_gap
        if k - 1 in row.reads:
            parts.append(_path(f"M{dots} {_y(k - 1) + 4}V{_y(k) - 4}", _INK))
        if sizes[k]:
            bar = max((columns[4] - columns[3] - 8) * sizes[k] / max(sizes), 2)
            parts.append(
                f'<rect x="{columns[3] - 4:.0f}" y="{_y(k) - 9}" width="{bar:.0f}" height="18" '
                f'fill="{_SAVED}"/>'
            )
        colour, fill = (_SOURCE, "#ffffff") if is_source else (_INK, _INK)
        parts.append(
            f'<circle cx="{dots}" cy="{_y(k)}" r="4" fill="{fill}" stroke="{colour}" '
            'stroke-width="2"/>'
        )
        parts.append(_text(columns[0], _y(k), name, colour, bold=True))
        parts += [_text(x, _y(k), t, _INK) for x, t in zip(columns[1:], others, strict=False) if t]
    return Drawing("\n".join([*parts, "</svg>\n"]))


def _cells(row: Row) -> tuple[str, str, str, str]:
    nodes = row.nodes
    nbytes = sum(node.nbytes for node in nodes)
    if row.is_gap:
        return f"{counted(len(nodes), 'row')} more", "", "", in_units(nbytes)
    fewest, most = min(node.uses for node in nodes), max(node.uses for node in nodes)
    saved = _first(" ".join(node.saved) for node in nodes if node.saved)
    return (
        _first(node.name for node in nodes),
        _first(node.shape for node in nodes),
        str(most) if fewest == most else f"{fewest}-{most}",
        saved and f"{in_units(nbytes)}: {saved}",
    )


def _first(texts: Iterable[str]) -> str:
    """The text of a loop's first round, with a mark if others differ."""
    first, *others = dict.fromkeys(texts) or [""]
    first = printable(first)
    return first[:_LONGEST_TEXT] + "..." * bool(others or len(first) > _LONGEST_TEXT)


def _spans(rows: Sequence[Row]) -> dict[int, tuple[int, int]]:
    """The first and last row of each rail. A value that only the next row reads needs none."""
    spans: dict[int, tuple[int, int]] = {}
    for j, row in enumerate(rows):
        for k in sorted(row.reads - {j - 1}):
            first, last = spans.get(k, (k, k))
            spans[k] = min(first, j), max(last, j)
    return spans


def _lanes(spans: dict[int, tuple[int, int]]) -> dict[int, int]:
    """Short rails get the inner lanes, so that few cross."""
    taken: list[int] = []  # for each lane, a bit for each row
    lanes = {}
    for k, (first, last) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
        rows = (2 << last) - (1 << first)
        lanes[k] = next((i for i, used in enumerate(taken) if not used & rows), len(taken))
        taken += [0] * (lanes[k] == len(taken))
        taken[lanes[k]] |= rows
    return lanes


def _rail(k: int, readers: Sequence[int], dots: int, x: int, colour: str) -> Iterator[str]:
    """From row `k` to its readers. The way back to the next round of a loop is dashed."""
    for j in readers:
        if j == k + 1:
            continue
        start, end = _y(k) + 3, _y(j) - 3
        turn = 8 if j > k else -8 if j < k else -3
        route = (
            f"M{dots - 4} {start}H{x + 8}Q{x} {start} {x} {start + turn}V{end - turn}"
            f"Q{x} {end} {x + 8} {end}H{dots - 8}"
        )
        yield _path(route, colour, dashed=j <= k)
        yield f'<path d="M{dots - 11} {end - 3}l7 3l-7 3z" fill="{colour}"/>'


def _depths(folds: Sequence[Fold]) -> list[int]:
    """For each fold, how many levels it has, counting itself."""
    depths = [1] * len(folds)
    for i in reversed(range(len(folds))):
        inside = [depths[j] for j in range(i + 1, len(folds)) if folds[j].start < folds[i].stop]
        depths[i] += max(inside, default=0)
    return depths


def _boxes(folds: Sequence[Fold], left: float) -> Iterator[str]:
    for (start, stop, rounds), depth in zip(folds, _depths(folds), strict=True):
        top, bottom, x = _y(start) - 11, _y(stop - 1) + 11, left + 100 * (depth - 1)
        yield (
            f'<rect x="{_MARGIN // 2}" y="{top}" width="{x - _MARGIN // 2:.0f}" '
            f'height="{bottom - top}" fill="{_LOOP}" fill-opacity="0.07"/>'
        )
        yield _path(f"M{x - 6:.0f} {top}h6V{bottom}h-6", _LOOP)
        yield _text(x + 8, (top + bottom) // 2, f"\N{MULTIPLICATION SIGN} {rounds:,}", _LOOP, True)


def _y(row: int) -> int:
    return _TOP + _ROW * row


def _path(route: str, colour: str, dashed: bool = False) -> str:
    dashes = ' stroke-dasharray="4 3"' * dashed
    return f'<path d="{route}" fill="none" stroke="{colour}" stroke-width="1.5"{dashes}/>'


def _text(x: float, y: int, text: str, colour: str, bold: bool = False) -> str:
    weight = ' font-weight="bold"' * bold
    return f'<text x="{x:.0f}" y="{y + 4}" fill="{colour}"{weight}>{html.escape(text)}</text>'
