import pytest

from tests.harness import mutants
from tests.op_table import ROWS

OPS = ["tanh", "divide", "absolute", "matmul", "max", "cumsum", "solve"]
SAMPLE = [mutant for mutant in mutants.mutants(OPS) if mutant.ops]


@pytest.fixture(scope="module")
def reached():
    return mutants.survey([row for row in ROWS if row.id.rpartition(".")[2] in OPS])


@pytest.mark.parametrize("mutant", SAMPLE, ids=lambda mutant: mutant.name)
def test_the_op_table_catches_a_spoiled_rule(mutant, reached):
    assert mutants.verdict(mutant, reached) == "caught"


def test_a_rule_that_is_left_right_survives(reached):
    tanh = mutants.PRIMITIVES["tanh"].op
    same = mutants.Mutant("", ["tanh"], lambda: mutants.with_scaled_rule(tanh, 0, 1, None))
    assert mutants.verdict(same, reached) == "survived"
