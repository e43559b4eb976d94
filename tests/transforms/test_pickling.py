import copy
import inspect
import multiprocessing
import os
import pickle
import subprocess
import sys
from functools import partial

import cloudpickle
import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tests.transforms import travellers
from tests.transforms.travellers import STARTS, cubes, fit, misfit

X = np.array([1.0, 2.0, -3.0])

TRANSFORMED = {
    "grad": (tape.grad, 3 * X**2),
    "value_and_grad": (lambda f: tape.value_and_grad(f, argnums=(0,)), [-18, *(3 * X**2)]),
    "jacobian": (lambda f: tape.jacobian(f, mode="forward"), 3 * X**2),
    "hessian": (tape.hessian, np.diag(6 * X).ravel()),
    "sparse_hessian": (tape.sparse_hessian, np.diag(6 * X).ravel()),
    "sparse_jacobian": (lambda f: tape.sparse_jacobian(tape.vmap(f)), np.diag(3 * X**2).ravel()),
    "vmap": (lambda f: tape.vmap(tape.grad(f)), 3 * X**2),
    "recompute": (lambda f: tape.grad(tape.recompute(f)), 3 * X**2),
    "function": (lambda f: tape.function(tape.grad(tape.function(f))), 3 * X**2),
}


def flat(result):
    parts = result if isinstance(result, tuple) else [result]
    return np.concatenate([np.ravel(x.toarray() if hasattr(x, "toarray") else x) for x in parts])


@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_transform_pickles_as_its_function_does(name):
    transform, expected = TRANSFORMED[name]
    f = transform(cubes)
    before = pickle.dumps(f)
    f(X)
    assert pickle.dumps(f) == before  # what it has traced or cached stays behind
    assert_allclose(flat(pickle.loads(before)(X)), expected)

    power = 3
    local = transform(lambda x: np.sum(x**power))
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(local)
    assert_allclose(flat(pickle.loads(cloudpickle.dumps(local))(X)), expected)


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_decorated_function_travels_by_name(dumps):
    for f in (travellers.slope_of_cubes, travellers.clipped_slope):
        assert pickle.loads(dumps(f)) is f
    slope = pickle.loads(dumps(tape.grad(travellers.clipped_slope)))
    assert slope(2.0) == 1


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_method_travels_with_its_object(dumps):
    spring = travellers.Spring(4.0)
    assert_allclose(pickle.loads(dumps(spring.force))(X), -4 * X)
    assert_allclose(pickle.loads(dumps(tape.grad(spring.energy)))(X), 4 * X)


def test_a_transformed_function_still_looks_like_its_function():
    slope = tape.grad(misfit)
    assert (slope.__name__, slope.__doc__) == ("misfit", misfit.__doc__)
    assert inspect.signature(slope) == inspect.signature(misfit)
    assert_allclose(copy.deepcopy(tape.grad(cubes))(X), 3 * X**2)


def test_a_function_decorated_in_a_script_goes_whole_by_cloudpickle():
    script = (
        "import sys, cloudpickle, tape\n"
        "@tape.function\n@tape.grad\ndef slope(x):\n    return (SCALE * x**2).sum()\n"
        "SCALE = 5\nsys.stdout.buffer.write(cloudpickle.dumps(slope))"
    )
    sent = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert_allclose(pickle.loads(sent)(X), 10 * X)


def by_multiprocessing(method, task):
    with multiprocessing.get_context(method).Pool(2) as pool:
        return pool.map(task, STARTS)


def by_joblib(task):
    try:
        return joblib.Parallel(2)(map(joblib.delayed(task), STARTS))
    finally:
        joblib.externals.loky.get_reusable_executor().shutdown()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(
    "spread",
    [partial(by_multiprocessing, "fork"), partial(by_multiprocessing, "spawn"), by_joblib],
    ids=["fork", "spawn", "joblib"],
)
def test_a_multistart_fit_gives_the_serial_result_from_the_same_kernels(spread):
    task = partial(fit, tape.function(tape.value_and_grad(misfit)))
    serial = list(map(task, STARTS))
    assert_allclose(serial[1], [2.5, 1.0], rtol=1e-5)
    kernels = set(os.listdir(os.environ["TAPE_CACHE_DIR"]))
    assert_array_equal(spread(task), serial)
    assert set(os.listdir(os.environ["TAPE_CACHE_DIR"])) == kernels
