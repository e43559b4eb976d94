"""The op table: a row for each function that we stand in for. Its files mirror `ops/`."""

import importlib
import pkgutil

ROWS = [
    row
    for module in pkgutil.iter_modules(__path__)
    if module.name not in ("rows", "samples")
    for row in importlib.import_module(f"{__name__}.{module.name}").ROWS
]
