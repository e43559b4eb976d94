"""How the core reaches ops without importing them: `tape.ops` fills this table as it loads."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tape.core.operation import TapeOperation


class _Table:
    """Every primitive as an attribute, under its name."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> "TapeOperation": ...


class _Hooks:
    """The composites that the core needs."""

    alias: Callable[[Any], Any]
    asarray: Callable[[Any], Any]
    batch: Callable[..., Any]


ops = _Table()
hooks = _Hooks()
