"""Attaching rules to ops.

A rule takes the gradient `g` of the op's output and returns that of one input. Its other parameters
name what it needs, and only those values are saved: see `tape.core.op.Part`. It is written in NumPy
and runs on raw arrays or on Tensors, so it must not branch on values or write to its arguments.
Its result may have any shape that broadcasts with the input's, and any dtype. Holomorphic rules
take no conjugates: see Note [Complex cotangents].
"""

from collections.abc import Callable
from typing import Any, TypeVar

from tape.core.operation import TapeOperation

_F = TypeVar("_F", bound=Callable[..., Any])


def rule(operation: TapeOperation, wrt: str | None = None) -> Callable[[_F], _F]:
    """The rule for the input named `wrt`, by default the first."""
    op = operation.op

    def attach(function: _F) -> _F:
        op.rules[0 if wrt is None else op.parameters.index(wrt)] = op.read_rule(function)
        return function

    return attach


def joint_rule(operation: TapeOperation) -> Callable[[_F], _F]:
    """One rule that returns a tuple with the gradient, or None, of every input.

    An op with several outputs needs one. Its `g` is then a tuple, with None for unused outputs.
    """

    def attach(function: _F) -> _F:
        operation.op.joint = operation.op.read_rule(function)
        return function

    return attach


def jvp_rule(operation: TapeOperation) -> Callable[[_F], _F]:
    """A rule from a tuple of the inputs' tangents (None for zero) to the output's, or a tuple.

    Only a GENERAL op can need one, where transposing its other rules is slow or inexact.
    """

    def attach(function: _F) -> _F:
        operation.op.jvp = operation.op.read_rule(function)
        return function

    return attach
