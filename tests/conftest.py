import gc
import os
import signal
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture import providers

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile(
    "quick", derandomize=True, max_examples=5, phases=[Phase.generate], **_COMMON
)
settings.register_profile("thorough", max_examples=300, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Hypothesis also draws the literals of whatever modules a worker has imported so far, which would
# make a seeded run depend on how the tests were shared out.
providers.is_local_module_file = lambda path: False

# The collector would otherwise keep going through every module and test, none of which can die.
gc.set_threshold(50_000)

# A shell starts its background jobs with Ctrl-C ignored, and some tests end a loop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


def _with_room(test):
    test()


# CPython keeps frames in chunks of 16 KiB, which it maps and unmaps whenever calls cross the end of
# one. That took a sixth of the op table's time. One huge frame gets a chunk with room for the rest.
_with_room.__code__ = _with_room.__code__.replace(co_stacksize=70_000)


def pytest_runtest_setup(item):
    item.runtest = partial(_with_room, item.runtest)


@pytest.fixture(autouse=True)
def _same_draws(request):
    """What a test draws from its module's generator does not depend on which tests ran before."""
    found = [vars(request.module)[name] for name in ("rng", "RNG") if name in vars(request.module)]
    states = [rng.bit_generator.state for rng in found]
    yield
    for rng, state in zip(found, states, strict=True):
        rng.bit_generator.state = state


@pytest.fixture(autouse=True, scope="session")
def _kernel_cache(tmp_path_factory):
    """Tests leave the user's own cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAPE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield
