"""The errors that tape raises itself. What NumPy would refuse raises what NumPy raises."""

from typing import Any


class TapeError(Exception):
    """The base of all of tape's own errors."""


class GradientLostError(TapeError):
    """A tracked value was about to go where its gradient cannot follow."""


class NotWatchedError(TapeError):
    """A gradient was asked of a source or a target that the tape did not record."""


class TapeConsumedError(TapeError):
    """A one-shot tape was used after it gave its gradient."""


class NoGradientError(TapeError):
    """A derivative was needed of something that has no rule."""


def describe(value: Any) -> str:
    """A value as error messages name it: `float64, shape (3,)`."""
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return f"{value.dtype}, shape {value.shape}"
    return type(value).__name__
