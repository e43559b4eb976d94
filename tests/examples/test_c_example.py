import subprocess
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import tape
from examples.catchment_in_c import model

FOLDER = Path(model.__file__).parent


def test_the_c_program_matches_python_on_other_branches(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    model.value_and_gradient.export(tmp_path / "catchment", np.array([20.0, 0.1]))
    run("cc", "-c", "catchment/catchment.c")
    sources = FOLDER / "main.c", "catchment/catchment.c"
    run("cc", "-std=c99", "-Wall", "-Werror", "-I", "catchment", *sources, "-lm", "-o", "calibrate")
    for p in np.array([[1e6, 0.2], [12.0, 0.1], [-1.0, 0.3]]):  # never, at times and always over
        value, *gradient = map(
            float, run("./calibrate", "catchment/data.bin", *map(str, p)).stdout.split()
        )
        assert_allclose(value, model.mean_square_runoff(p), rtol=1e-12)
        assert_allclose(gradient, tape.grad(model.mean_square_runoff)(p), rtol=1e-9)
