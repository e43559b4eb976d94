"""What was released keeps working: its names, its signatures and its pickles."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tests.package import api

HERE = Path(__file__).parent
MATRIX = np.arange(6.0).reshape(2, 3)
TENSORS = {
    "matrix": MATRIX,
    "fortran": np.asfortranarray(MATRIX),
    "view": MATRIX[:, ::2].copy(),
    "scalar": MATRIX.sum(),
    "zero_d": np.array(2.5),
    "complex": np.complex64([1 + 2j]),
    "ints": np.array([1, 2]),
    "mask": MATRIX > 2,
}


def test_the_public_names_and_signatures_are_those_listed():
    assert api.listing().splitlines() == (HERE / "api.txt").read_text().splitlines()


@pytest.fixture
def stored():
    """Written by version 0.1.0, and never to be written again."""
    return pickle.loads((HERE / "version_0_1.pickle").read_bytes())


@pytest.mark.parametrize("name", TENSORS)
def test_a_stored_tensor_opens(stored, name):
    ours, expected = stored[name], TENSORS[name]
    assert type(ours) is tape.Tensor
    assert (ours.strides, tnp.isscalar(ours)) == (expected.strides, np.isscalar(expected))
    np.testing.assert_array_equal(ours.numpy(), expected, strict=True)


def test_stored_variables_open_and_train(stored):
    weight, frozen = stored["weight"], stored["frozen"]
    assert type(weight) is type(frozen) is tape.Variable
    assert stored["tied"] is weight
    assert [(x.name, x.trainable) for x in (weight, frozen)] == [("w", True), (None, False)]
    np.testing.assert_array_equal(frozen.numpy(), np.float32([1, 2]), strict=True)
    with tape.Tape() as t:
        loss = np.sum(frozen @ weight)
    weight.assign_sub(t.gradient(loss, weight))
    np.testing.assert_array_equal(weight.numpy(), MATRIX - [[1], [2]])
