from collections import Counter

from tests.harness import random_programs as programs


def test_random_programs_have_numpys_values_and_derivatives():
    judged = Counter(mode for seed in range(300) for mode in programs.check(seed))
    assert judged["reverse"] > 290
    assert judged.keys() >= {*programs.FIRST_ORDER, *programs.SECOND_ORDER}
