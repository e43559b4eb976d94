"""For the tests of what an older NumPy or SciPy itself lacks, or does otherwise."""

import numpy as np
import pytest
import scipy


def is_before(library, version):
    return np.lib.NumpyVersion({"numpy": np, "scipy": scipy}[library].__version__) < version


def require(library, version, because):
    if is_before(library, version):
        pytest.skip(f"before {library} {version}, {because}")
