"""These tests run on the stand-in for CuPy, or on a real card if TAPE_TEST_GPU=1."""

import importlib
import os
import sys

import pytest

from tape import backends
from tape.backends import cuda

ON_A_CARD = os.environ.get("TAPE_TEST_GPU") == "1"

# Even the stand-in needs CuPy, which has no wheels for these. The test extra says the same.
if not ON_A_CARD and (sys.platform != "linux" or sys.version_info >= (3, 15)):
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="module")
def load():
    """What imports CuPy's modules."""
    if ON_A_CARD:
        return importlib.import_module
    return importlib.import_module("tests.devices.stand_in").MODULES.__getitem__


@pytest.fixture(scope="module")
def gpu(load):
    """The name of a GPU. No other module sees the stand-in under that name."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "load", load)
        patch.setattr(backends, "_DEVICES", dict(backends._DEVICES))
        yield backends.backend_named("cuda").name


@pytest.fixture
def cp(gpu, load):
    return load("cupy")


@pytest.fixture
def simulated(gpu):
    """The stand-in's counters and settings, which are restored afterwards."""
    if ON_A_CARD:
        pytest.skip("only the stand-in can count waits or pretend to be two cards")
    state = importlib.import_module("tests.devices.stand_in").state
    before = dict(vars(state))
    yield state
    vars(state).update(before)
