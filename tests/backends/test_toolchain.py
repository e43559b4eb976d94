"""Compilers other than the system's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tape.backends.native import toolchain

PROGRAM = """
import numpy as np, tape
x = np.linspace(-1, 1, 1000)
np.testing.assert_allclose(tape.function(np.sin)(x), np.sin(x), 1e-14)
"""


@pytest.mark.skipif(not toolchain.vector_maths(), reason="only glibc has these functions")
def test_kernels_load_if_the_compilers_own_c_library_has_no_vector_functions(tmp_path):
    (tmp_path / "libm.so").write_text("INPUT(libm.so.6)")  # as that of an old glibc, in conda
    subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", PROGRAM],
        env=os.environ | {"CC": f"{os.environ.get('CC', 'cc')} -L{tmp_path}"},
        cwd=Path(__file__).parents[2],
        check=True,
    )
