"""The Python side of `products.c`."""

from __future__ import annotations

from functools import cache

from tape.backends.native import drivers, toolchain


@cache
def _library() -> toolchain.Library | None:
    tiles = [toolchain.typed("product.h", c_type) for c_type in ("float", "double")]
    return drivers.load("".join([*tiles, toolchain.text_of("products.c")]), fuses=True)


def runner() -> drivers.Driver | None:
    library = _library()
    return None if library is None else drivers.entry(library, "multiply")
