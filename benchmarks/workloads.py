"""The workloads on which speed and memory are compared, written once for every engine.

Each is `loss(e, params, data)`: a real scalar, differentiated with respect to all of `params`.
`e` is an engine from engines.py and `e.np` its NumPy-like namespace. For NumPy and for tape,
`e.loop` is a plain `for` loop and `e.put` a plain `a[i] = v`. The peers also get the forms that
their expert users would write (peer_forms.py), and their faster time counts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy


@dataclass(frozen=True)
class Workload:
    make: Callable  # (rng, scale) -> (params, data), two lists of arrays
    loss: Callable
    has_loop: bool = False


def logsumexp(e, x):
    top = e.max(x, -1)
    return e.np.log(e.np.exp(x - top).sum(-1)) + top[..., 0]


def f32(rng, *shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(numpy.float32)


def chain(e, params, data):
    """Many small array operations: the cost of the tape itself."""
    a, b = params
    return e.loop(len(data[0]), lambda i, x: e.np.tanh(a * x + b) * 0.5 + x * 0.5, b * 1.0).sum()


def ode(e, params, data):
    """Lotka-Volterra by RK4, the right-hand side built from scalars."""
    (p,), (seen,) = params, data
    a, b, c, d = p[0], p[1], p[2], p[3]

    def rhs(u):
        x, y = u[0], u[1]
        return e.np.stack([a * x - b * x * y, d * x * y - c * y])

    def step(i, state, h=0.01):
        u, misfit = state
        k1 = rhs(u)
        k2 = rhs(u + h / 2 * k1)
        k3 = rhs(u + h / 2 * k2)
        k4 = rhs(u + h * k3)
        u = u + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return u, misfit + ((u - seen[i]) ** 2).sum()

    return e.loop(len(seen), step, (p[4:] * 1.0, a * 0.0))[1]


def garch(e, params, data):
    """A GARCH(1,1) likelihood: one element read and one written per step."""
    (p,), (r,) = params, data
    w, a, b = p[0], p[1], p[2]
    var = e.loop(
        len(r) - 1, lambda i, v: e.put(v, i + 1, w + a * r[i] ** 2 + b * v[i]), r * 0.0 + w
    )
    return (e.np.log(var) + r**2 / var).sum()


def rnn(e, params, data):
    """A small recurrent net over a sequence."""
    (w, u, b), (xs,) = params, data
    h = e.loop(len(xs) - 1, lambda i, h: e.np.tanh(xs[i + 1] @ w + h @ u + b), xs[0] @ w)
    return (h * h).mean()


def rosenbrock(e, params, data):
    (x,) = params
    return (100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2).sum()


def wave(e, params, data):
    """The 2-D wave equation with slice writes: the gradient of full-waveform inversion."""
    (speed,), (start, ticks) = params, data
    c = speed[1:-1, 1:-1] ** 2

    def step(i, state):
        old, u = state
        mid = u[1:-1, 1:-1]
        lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * mid
        inner = (slice(1, -1), slice(1, -1))
        return u, e.put(e.np.zeros_like(u), inner, 2.0 * mid - old[inner] + c * lap)

    return (e.loop(len(ticks), step, (start + 0.0 * speed, start + 0.0 * speed))[1] ** 2).sum()


def particles(e, params, data):
    """Lennard-Jones energy over all pairs."""
    (x,), (eye,) = params, data
    r2 = ((x[:, None, :] - x[None, :, :]) ** 2).sum(-1) + eye
    inv6 = 1.0 / (r2 * r2 * r2)
    return ((inv6 * inv6 - inv6) * (1.0 - eye)).sum()


def gmm(e, params, data):
    """A Gaussian mixture's log-likelihood with full precision factors."""
    (alpha, mu, logdiag, low), (x, mask) = params, data
    centred = x[None, :, :] - mu[:, None, :]
    z = centred @ (low * mask) + centred * e.np.exp(logdiag)[:, None, :]
    terms = alpha + logdiag.sum(-1) - 0.5 * (z * z).sum(-1).T
    return logsumexp(e, terms).mean() - logsumexp(e, alpha)


def logistic(e, params, data):
    (w,), (x, y) = params, data
    return e.np.log1p(e.np.exp(-y * (x @ w))).mean() + 0.01 * (w * w).sum()


def gp(e, params, data):
    """A Gaussian process's marginal likelihood."""
    (p,), (d2, y, eye) = params, data
    k = e.np.exp(p[0] - 0.5 * d2 * e.np.exp(-2.0 * p[1])) + e.np.exp(p[2]) * eye
    chol = e.np.linalg.cholesky(k)
    return 0.5 * (e.solve_lower(chol, y) ** 2).sum() + e.np.log(e.np.diag(chol)).sum()


def mlp(e, params, data):
    (w1, b1, w2, b2, w3, b3), (x, onehot) = params, data
    logits = e.relu(e.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3
    return ((logsumexp(e, logits)[:, None] - logits) * onehot).sum(-1).mean()


def transformer(e, params, data):
    """One pre-norm block with causal attention, from primitive operations."""
    (wq, wk, wv, wo, w1, w2), (x, mask) = params, data
    batch, length, width = x.shape

    def norm(h):
        h = h - h.mean(-1)[..., None]
        return h / e.np.sqrt((h * h).mean(-1)[..., None] + 1e-5)

    def heads(h):
        return e.np.swapaxes(h.reshape(batch, length, 4, width // 4), 1, 2)

    h = norm(x)
    scores = heads(h @ wq) @ e.np.swapaxes(heads(h @ wk), 2, 3) * 0.125 + mask
    weights = e.np.exp(scores - e.max(scores, -1))
    mixed = weights / weights.sum(-1)[..., None] @ heads(h @ wv)
    x = x + e.np.swapaxes(mixed, 1, 2).reshape(batch, length, width) @ wo
    h = norm(x) @ w1
    x = x + (0.5 * h * (1.0 + e.np.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))) @ w2
    return (x * x).mean()


def _particles(rng, s):
    n = int(512 * s**0.5)
    side = int(numpy.ceil(n ** (1 / 3)))
    grid = numpy.indices((side,) * 3).reshape(3, -1).T[:n]
    return [1.2 * grid + 0.05 * rng.standard_normal((n, 3))], [numpy.eye(n)]


def _gp(rng, s):
    n = int(800 * s ** (1 / 3))
    x = rng.uniform(0, 10, (n, 1))
    return [numpy.array([0.0, 0.0, -2.0])], [(x - x.T) ** 2, numpy.sin(x), numpy.eye(n)]


def _gmm(rng, s, k=25, d=10):
    params = [rng.normal(0, 0.3, shape) for shape in [(k,), (k, d), (k, d), (k, d, d)]]
    return params, [rng.standard_normal((5000 * s, d)), numpy.tri(d, k=-1)]


def _mlp(rng, s):
    shapes = [(784, 512), (512,), (512, 512), (512,), (512, 10), (10,)]
    onehot = numpy.eye(10, dtype=numpy.float32)[rng.integers(0, 10, 256 * s)]
    return [f32(rng, *shape, scale=0.04) for shape in shapes], [f32(rng, 256 * s, 784), onehot]


def _transformer(rng, s):
    shapes = [(256, 256)] * 4 + [(256, 1024), (1024, 256)]
    mask = numpy.triu(numpy.full((128, 128), -1e4, numpy.float32), 1)
    return [f32(rng, *shape, scale=0.05) for shape in shapes], [f32(rng, 8 * s, 128, 256), mask]


def _wave(rng, s):
    start = numpy.pad(rng.standard_normal((254, 254)), 1)
    return [rng.uniform(0.3, 0.5, (256, 256))], [start, numpy.zeros(100 * s)]


def _logistic(rng, s):
    n = 100_000 * s
    return [rng.normal(0, 0.1, 50)], [rng.standard_normal((n, 50)), rng.choice([-1.0, 1.0], n)]


def _chain(rng, s):
    return [rng.uniform(0.5, 1, 16), rng.uniform(-1, 1, 16)], [numpy.zeros(1000 * s)]


def _ode(rng, s):
    return [numpy.array([1.1, 0.4, 0.4, 0.1, 5.0, 3.0])], [rng.uniform(2, 6, (200 * s, 2))]


def _garch(rng, s):
    return [numpy.array([0.1, 0.1, 0.8])], [rng.standard_normal(2000 * s)]


def _rnn(rng, s):
    params = [f32(rng, *shape, scale=0.1) for shape in [(32, 64), (64, 64), (64,)]]
    return params, [f32(rng, 200 * s, 8, 32)]


def _rosenbrock(rng, s):
    return [rng.uniform(-1, 1, 1_000_000 * s)], []


WORKLOADS = {
    # bound by per-op overhead
    "chain": Workload(_chain, chain, has_loop=True),
    "ode": Workload(_ode, ode, has_loop=True),
    "garch": Workload(_garch, garch, has_loop=True),
    "rnn": Workload(_rnn, rnn, has_loop=True),
    # bound by memory traffic
    "rosenbrock": Workload(_rosenbrock, rosenbrock),
    "wave": Workload(_wave, wave, has_loop=True),
    "particles": Workload(_particles, particles),
    "gmm": Workload(_gmm, gmm),
    "logistic": Workload(_logistic, logistic),
    # bound by BLAS and LAPACK
    "gp": Workload(_gp, gp),
    "mlp": Workload(_mlp, mlp),
    "transformer": Workload(_transformer, transformer),
}
