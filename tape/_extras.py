"""Optional dependencies, which are imported when first needed."""

import importlib
from types import ModuleType

from tape.errors import TapeError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    package = module.partition(".")[0]
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise TapeError(
            f"This needs {module}, but {package} is not installed. "
            f"Install the extra tape[{extra}] from tape's source, or run `pip install {package}`."
        ) from error
    return importlib.import_module(module)
