"""A loop or a branch in the user's code, and the variables through which rewritten code jumps."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from types import CellType
from typing import Any

JUMP, RESULT = "_tape_jump", "_tape_result"

TRACEABLE = "__traceable__"
"""A library's code is not rewritten, unless its module has a global of this name."""

Block = Callable[..., Any]
"""A function that the rewriter has made of a block of statements, or of an expression."""


class Jump(IntEnum):
    """How a block ended. From BREAK on, its loop ends too."""

    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3
    FINISHED = 4
    """The test of a `while` was false."""


class Site:
    """
    Args:
        dead: The variables that it assigns, and that nothing reads afterwards.
        exits: The jumps by which a loop's body can end the loop.
    """

    __slots__ = ("block", "column", "dead", "exits", "line")

    def __init__(
        self,
        block: Any,
        line: int,
        column: int,
        dead: tuple[str, ...] = (),
        exits: tuple[int, ...] = (),
    ) -> None:
        self.block, self.line, self.column, self.dead, self.exits = block, line, column, dead, exits

    @property
    def key(self) -> tuple[str, int, int]:
        return self.block.__code__.co_filename, self.line, self.column

    @property
    def is_ours(self) -> bool:
        """Whether it is in a module of tape's that asks to be rewritten, and not the user's."""
        return TRACEABLE in self.block.__globals__

    def __str__(self) -> str:
        return f"line {self.line} of {Path(self.key[0]).name}"

    def cell(self, name: str) -> CellType:
        return self.block.__closure__[self.block.__code__.co_freevars.index(name)]  # type: ignore[no-any-return]

    @property
    def jump(self) -> Any:
        """A Jump as an int, which may be traced."""
        return self.cell(JUMP).cell_contents

    @jump.setter
    def jump(self, value: Any) -> None:
        self.cell(JUMP).cell_contents = value

    def without_dead(self) -> Site:
        return Site(self.block, self.line, self.column)
