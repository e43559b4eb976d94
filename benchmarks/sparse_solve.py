"""The value and gradient of a Poisson solve with 250,000 unknowns, beside the solve alone.

The gradient is in the conductivity of every edge and in the source. Its time includes assembly,
which that of SciPy's solve does not.
"""

import numpy as np
import scipy.sparse.linalg
from timing import median_ms

import tape
import tape.scipy.sparse.linalg

SIDE = 500
STEP = scipy.sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(SIDE + 1, SIDE))
EYE = scipy.sparse.eye_array(SIDE)
DIFFERENCES = scipy.sparse.vstack(
    [scipy.sparse.kron(EYE, STEP), scipy.sparse.kron(STEP, EYE)], "csr"
)


def stiffness(sparse, conductivity):
    return (DIFFERENCES.T @ sparse.diags_array(conductivity) @ DIFFERENCES).tocsc()


def energy(conductivity, source):
    u = tape.scipy.sparse.linalg.spsolve(stiffness(tape.scipy.sparse, conductivity), source)
    return np.sum(u**2)


def main():
    rng = np.random.default_rng(0)
    conductivity, source = rng.uniform(1, 2, DIFFERENCES.shape[0]), rng.normal(size=SIDE**2)
    matrix, both = stiffness(scipy.sparse, conductivity), tape.value_and_grad(energy, (0, 1))
    value, (slopes, _) = both(conductivity, source)
    np.testing.assert_allclose(value, np.sum(scipy.sparse.linalg.spsolve(matrix, source) ** 2))
    np.testing.assert_allclose(slopes @ conductivity, -2 * value)  # It is homogeneous of degree -2.
    alone = median_ms(lambda: scipy.sparse.linalg.spsolve(matrix, source))
    ours = median_ms(lambda: both(conductivity, source))
    print(
        f"SciPy's solve {alone:.0f} ms, value and gradient {ours:.0f} ms: {ours / alone:.2f} times"
    )


if __name__ == "__main__":
    main()
