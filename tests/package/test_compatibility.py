"""What was released keeps working: its names, its signatures and its pickles."""

import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import tape
import tape.numpy as tnp
from tests.package import api, optimiser_runs
from tests.package.optimiser_runs import RATE, SETTINGS, START, STEPS_TAKEN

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


def by_the_book(p, steps, kind, settings):
    """The parameter `p` after some steps down the gradient `cos(p)`, by the published formulas."""
    momentum, decay = settings.get("momentum", 0), settings.get("weight_decay", 0)
    (first, second), eps = settings.get("betas", (0.9, 0.999)), settings.get("eps", 1e-8)
    velocity = mean = variance = 0
    for t in range(1, steps + 1):
        g = np.cos(p) if kind == "AdamW" else np.cos(p) + decay * p
        if kind == "SGD":
            velocity = momentum * velocity + g
            step = g + momentum * velocity if settings.get("nesterov") else velocity
        else:
            mean = first * mean + (1 - first) * g
            variance = second * variance + (1 - second) * abs(g) ** 2
            step = mean / (1 - first**t) / (np.sqrt(variance / (1 - second**t)) + eps)
        p = p - RATE * (step + decay * p if kind == "AdamW" else step)
    return p


def from_pickle():
    return pickle.loads(optimiser_runs.PICKLE.read_bytes())


def from_checkpoint():
    runs = {name: optimiser_runs.new_run(name) for name in SETTINGS}
    tape.checkpoint.restore(optimiser_runs.CHECKPOINT, optimiser_runs.state_of(runs))
    return runs


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("load", [from_pickle, from_checkpoint])
def test_a_stored_optimiser_carries_on_where_it_stopped(load, name):
    params, optimiser = load()[name]
    assert type(optimiser) is getattr(tape.optim, SETTINGS[name][0])
    optimiser_runs.train(params, optimiser, 3)
    assert optimiser.steps == STEPS_TAKEN + 3
    for key, start in START.items():
        expected = by_the_book(start, 0 if key == "frozen" else STEPS_TAKEN + 3, *SETTINGS[name])
        assert (params[key].name, params[key].dtype) == (key, start.dtype)
        np.testing.assert_allclose(params[key].numpy(), expected, 100 * np.finfo(start.dtype).eps)


@pytest.mark.parametrize("name", (HERE / "version_0_1_names.txt").read_text().split())
def test_a_name_imports_from_where_the_released_manual_shows_it(name):
    assert pkgutil.resolve_name(name) is not None
