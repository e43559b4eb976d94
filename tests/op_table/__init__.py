"""The op table: a row for each function that we stand in for. Its files mirror `ops/`."""

import importlib
import pkgutil

ROWS = [
    row
    for module in pkgutil.walk_packages(__path__, f"{__name__}.")
    if not module.ispkg and not module.name.endswith((".rows", ".samples"))
    for row in importlib.import_module(module.name).ROWS
]
