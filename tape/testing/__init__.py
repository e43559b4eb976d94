"""Tools for checking derivatives."""

from tape.testing._checker import check_gradients
from tape.testing._conformance import check_backend

__all__ = ["check_backend", "check_gradients"]
