"""Tools for checking derivatives."""

from tape.testing._checker import check_gradients

__all__ = ["check_gradients"]
