"""Six workloads from other fields, in the form of workloads.py. They are reported apart.

The twelve there have guided the tuning. These show how much of it carries over.
"""

import numpy
from workloads import Workload, logsumexp


def flame(e, params, data):
    """Combustion: the Kuramoto-Sivashinsky equation by a spectral method, a loop of small FFTs."""
    (start, p), (k, seen, ticks), fft = params, data, e.np.fft
    decay = e.np.exp(0.05 * (p[0] * k**2 - p[1] * k**4))

    def step(i, modes):
        u = fft.irfft(modes)
        return decay * (modes - 0.025j * k * fft.rfft(u * u))

    return ((fft.irfft(e.loop(len(ticks), step, fft.rfft(start))) - seen) ** 2).sum()


def hologram(e, params, data):
    """Optics: two phase plates that shape a beam, with free space after each."""
    (first, second), (beam, delay, target), fft = params, data, e.np.fft
    field = beam
    for phase in (first, second):
        field = fft.ifft2(fft.fft2(field * e.np.exp(1j * phase)) * e.np.exp(1j * delay))
    return ((e.np.real(field) ** 2 + e.np.imag(field) ** 2 - target) ** 2).mean()


def _triangles(side):
    """A square mesh whose vertices are numbered at random, as an unstructured one's are."""
    v = numpy.random.default_rng(0).permutation(side * side).reshape(side, side)
    lower, upper = (v[:-1, :-1], v[1:, :-1], v[1:, 1:]), (v[:-1, :-1], v[1:, 1:], v[:-1, 1:])
    return v, numpy.concatenate([numpy.reshape(corners, (3, -1)) for corners in (lower, upper)], 1)


VERTICES, TRIANGLES = _triangles(160)


def cloth(e, params, data):
    """Graphics: the elastic energy of a triangle mesh, which gathers and scatters."""
    (x,), (stiffness,) = params, data
    a, b, c = (x[corner] for corner in TRIANGLES)
    u, v = b - a, c - a
    uu, uv, vv = (u * u).sum(-1), (u * v).sum(-1), (v * v).sum(-1)
    area = e.np.sqrt(uu * vv - uv * uv)
    return (stiffness * (uu + vv - uv - 2.0 * e.np.log(area))).sum() + 0.1 * x[:, 2].sum()


def heston(e, params, data):
    """Finance: the Greeks of an Asian option under stochastic volatility, by Monte Carlo."""
    (p,), (noise,) = params, data
    speed, level, spread, rho = p[0], p[1], p[2], p[3]
    dt, rest = 1 / len(noise), e.np.sqrt(1.0 - rho * rho)

    def step(i, state):
        log_price, var, total = state
        shock = e.np.sqrt(var * dt)
        log_price = log_price - 0.5 * var * dt + shock * noise[i, 0]
        mixed = rho * noise[i, 0] + rest * noise[i, 1]
        var = e.np.abs(var + speed * (level - var) * dt + spread * shock * mixed)
        return log_price, var, total + e.np.exp(log_price)

    zero = noise[0, 0] * 0.0
    total = e.loop(len(noise), step, (zero + p[4], zero + p[5], zero))[2]
    return e.relu(total * dt - 1.0).mean()


def hmm(e, params, data):
    """Genomics: the likelihood of sequences under a hidden Markov model, in logarithms."""
    (moves, emits), (letters,) = params, data
    moves = moves - logsumexp(e, moves)[:, None]
    seen = letters @ (emits - logsumexp(e, emits)[:, None]).T

    def step(i, alpha):
        return logsumexp(e, alpha[:, None, :] + moves.T) + seen[i + 1]

    return -logsumexp(e, e.loop(len(letters) - 1, step, seen[0])).mean()


def traffic(e, params, data):
    """Transport: density on a ring road by Lax and Friedrichs, a stencil on few points."""
    (start, limit), (seen,) = params, data

    def step(i, state):
        density, misfit = state
        flow = limit * density * (1.0 - density)
        ahead, behind = e.np.roll(density - 0.4 * flow, -1), e.np.roll(density + 0.4 * flow, 1)
        density = 0.5 * (ahead + behind)
        return density, misfit + ((density - seen[i]) ** 2).sum()

    return e.loop(len(seen), step, (start * 1.0, start[0] * 0.0))[1]


def _flame(rng, s):
    x = numpy.linspace(0, 2 * numpy.pi, 128, endpoint=False)
    start = numpy.cos(x) * (1 + numpy.sin(x)) + 0.01 * rng.standard_normal(128)
    return [start, numpy.ones(2)], [numpy.arange(65) / 16, numpy.sin(3 * x), numpy.zeros(200 * s)]


def _hologram(rng, s):
    n = 256 * round(s**0.5)
    x, k = numpy.linspace(-2, 2, n), numpy.fft.fftfreq(n)
    data = [numpy.exp(-(x**2) - x[:, None] ** 2), 40 * (k**2 + k[:, None] ** 2), rng.random((n, n))]
    return [rng.uniform(-1, 1, (n, n)) for _ in range(2)], data


def _cloth(rng, s):
    """Its mesh is the same at every scale."""
    x = rng.normal(0, 0.05, (VERTICES.size, 3))
    x[VERTICES.ravel(), :2] += numpy.indices(VERTICES.shape).reshape(2, -1).T
    return [x], [rng.uniform(1, 2, TRIANGLES.shape[1])]


def _heston(rng, s):
    p = numpy.array([2.0, 0.04, 0.2, -0.6, 0.02, 0.05])
    return [p], [rng.standard_normal((64, 2, 10_000 * s))]


def _hmm(rng, s):
    letters = numpy.eye(4)[rng.integers(0, 4, (300 * s, 16))]
    return [rng.standard_normal((12, 12)), rng.standard_normal((12, 4))], [letters]


def _traffic(rng, s):
    params = [rng.uniform(0.2, 0.6, 200), rng.uniform(0.8, 1, 200)]
    return params, [rng.uniform(0.3, 0.5, (500 * s, 200))]


FURTHER_WORKLOADS = {
    "flame": Workload(_flame, flame, has_loop=True),
    "hologram": Workload(_hologram, hologram),
    "cloth": Workload(_cloth, cloth),
    "heston": Workload(_heston, heston, has_loop=True),
    "hmm": Workload(_hmm, hmm, has_loop=True),
    "traffic": Workload(_traffic, traffic, has_loop=True),
}
