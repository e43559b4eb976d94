"""Defining an op and its rules."""

import pytest

from tape.core.op import Kind, Op
from tape.core.operation import primitive


def test_an_attribute_cannot_have_a_default():
    def scaled(x, *, factor=2.0):
        return x * factor

    with pytest.raises(TypeError, match="attributes of scaled cannot have defaults"):
        Op.from_function(scaled, Kind.ELEMENTWISE)


def test_a_rule_names_only_what_its_op_has():
    op = Op.from_function(lambda x, *, factor: x * factor, Kind.ELEMENTWISE)
    with pytest.raises(TypeError, match=r"names \['scale'\].*'factor'"):
        op.read_rule(lambda g, scale: g * scale)


def test_two_primitives_cannot_share_a_name():
    def exp(x):
        return x

    with pytest.raises(ValueError, match="already a primitive named exp"):
        primitive(Kind.ELEMENTWISE)(exp)
