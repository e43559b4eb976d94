"""Scientific programs that lean on the long tail of NumPy and SciPy. Nothing here knows of tape."""

import math

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy import pi, sqrt
from numpy.polynomial import chebyshev, legendre
from scipy import signal, stats
from scipy.sparse.linalg import spsolve
from scipy.special import erf, gammaln, j1, logsumexp, softmax

from tests.programs.catalogue import noise, program


@program([95.0, 60.0, 110.0], [1.38, 2.3, 1.46], [0.002, 0.03, 0.001], 0.3)
def thin_film_reflectance(thickness, index, absorption, angle):
    """Optics: characteristic matrices of a coating, in both polarisations."""
    wavelengths = np.linspace(420, 680, 5)
    n = np.r_[1.0, index + 1j * absorption, 1.52]
    cosines = np.emath.sqrt(1 - (math.sin(angle) / n) ** 2)
    R = np.empty((2, wavelengths.size))
    for p, eta in enumerate([n * cosines, n / cosines]):
        for k, wavelength in enumerate(wavelengths):
            layers = []
            for j, d in enumerate(thickness, start=1):
                delta = 2 * pi * n[j] * cosines[j] * d / wavelength
                M = np.zeros((2, 2), dtype=complex)
                M.flat[::3] = np.cos(delta)
                M[0, 1] = -1j * np.sin(delta) / eta[j]
                M[1, 0] = -1j * np.sin(delta) * eta[j]
                layers.append(M)
            B, C = np.linalg.multi_dot(layers) @ [1, eta[-1]]
            r = (eta[0] * B - C) / (eta[0] * B + C)
            R[p, k] = (r * r.conjugate()).real
    return R.mean() + 0.1 * np.ptp(R, axis=1).sum()


@program([1.3, 0.25], 1.4)
def hartree_fock(exponents, bond):
    """Quantum chemistry: the self-consistent field of H2 in a basis of s-type Gaussians."""

    def boys(t):
        t = np.array(t, ndmin=1)
        out = np.ones(t.shape)
        far = t > 1e-10
        out[far] = 0.5 * sqrt(pi / t[far]) * erf(sqrt(t[far]))
        return out

    nuclei = np.array([0.0, bond])
    a, z = np.tile(exponents, 2), np.repeat(nuclei, 2)
    p = np.add.outer(a, a)
    mu = np.outer(a, a) / p
    r2 = np.subtract.outer(z, z) ** 2
    centre = np.add.outer(a * z, a * z) / p
    K = np.exp(-mu * r2)
    S = (pi / p) ** 1.5 * K
    H = mu * (3 - 2 * mu * r2) * S
    for nucleus in nuclei:
        H -= 2 * pi / p * K * boys(p * (centre - nucleus) ** 2)
    pq, total = np.multiply.outer(p, p), np.add.outer(p, p)
    eri = 2 * pi**2.5 / (pq * sqrt(total)) * np.tensordot(K, K, axes=0)
    eri *= boys(pq / total * np.subtract.outer(centre, centre) ** 2)

    X = np.linalg.inv(scipy.linalg.sqrtm(S))
    D = np.zeros_like(S)
    for _ in range(5):
        F = H + 2 * np.einsum("pqrs,rs->pq", eri, D) - np.einsum("prqs,rs", eri, D, optimize=True)
        _, C = np.linalg.eigh(X.T @ F @ X)
        occupied = (X @ C)[:, :1]
        D[...] = occupied @ occupied.T
    return np.trace(D @ (H + F)) + 1 / bond


@program([0.22, 0.03, -0.02], 0.04, 101.3)
def american_put_premium(smile, rate, strike):
    """Finance: implicit finite differences with early exercise, less the Black-Scholes price."""
    S, dS = np.linspace(0, 200, 21, retstep=True)
    steps, T = 6, 0.75
    dt = T / steps
    sigma = chebyshev.chebval(S[1:-1] / 100 - 1, smile)
    diffusion, drift = 0.5 * dt * (sigma * S[1:-1] / dS) ** 2, 0.5 * dt * rate * S[1:-1] / dS
    bands = np.zeros((3, S.size))
    upper, diagonal, lower = bands
    diagonal.fill(1.0)
    diagonal[1:-1] += 2 * diffusion + rate * dt
    upper[2:] = -diffusion - drift
    lower[:-2] = drift - diffusion
    payoff = (strike - S).clip(min=0)
    V = payoff.copy()
    for _ in range(steps):
        V = scipy.linalg.solve_banded((1, 1), bands, V)
        np.maximum(V, payoff, out=V)

    spot, vol = 97.0, smile[0]
    d1 = (math.log(spot / strike) + (rate + vol**2 / 2) * T) / (vol * math.sqrt(T))
    d2 = d1 - vol * math.sqrt(T)
    european = strike * math.exp(-rate * T) * stats.norm.cdf(-d2) - spot * stats.norm.cdf(-d1)
    return np.interp(spot, S, V) - european


CASES_REPORTED = np.array([3, 4, 8, 9, 15, 21, 24, 33])


@program(1.5 + noise(1, 3, 3), [0.45, 0.3, 0.25], [2.5, 0.8])
def age_structured_outbreak(contacts, rates, delay):
    """Epidemiology: the next-generation matrix, and the likelihood of delayed case reports."""
    beta, sigma, gamma = rates.tolist()
    population = np.array([0.25, 0.55, 0.2])
    flows = population[:, None] * contacts
    contacts = (flows + flows.T) / (2 * population[:, None])
    new = np.kron([[0, 1], [0, 0]], beta * contacts)
    moves = np.kron(np.array([[sigma, 0], [-sigma, gamma]]), np.identity(3))
    R0 = max(abs(np.linalg.eigvals(new @ np.linalg.inv(moves))))

    day = scipy.linalg.expm(new - moves)
    seed = np.concatenate((10 * population, np.zeros(3)))
    onsets = [sigma * (np.linalg.matrix_power(day, t) @ seed)[:3].sum() for t in range(8)]
    lag = stats.gamma.pdf(np.arange(0.5, 5), delay[0], scale=delay[1])
    expected = np.convolve(onsets, lag / sum(lag))[:8]
    return -stats.poisson.logpmf(CASES_REPORTED, expected).sum() + (R0 - 2) ** 2


LINES = np.array([[0, 1], [0, 2], [1, 2], [1, 3], [2, 3]])


@program(0.03 + 0.01 * noise(2, 5), 0.12 + 0.04 * noise(3, 5), [0.4, 0.3, 0.5])
def power_flow_losses(resistance, reactance, demand):
    """Power systems: Newton's method on the AC load flow of a four-bus grid."""
    y = np.reciprocal(resistance + 1j * reactance)
    f, t = LINES.T
    Y = np.zeros((4, 4), np.complex128)
    np.add.at(Y, (f, f), y)
    np.add.at(Y, (t, t), y)
    np.subtract.at(Y, (np.r_[f, t], np.r_[t, f]), np.hstack([y, y]))
    wanted = np.zeros(4, dtype=complex)
    wanted.real[1:] = -demand
    wanted.imag = 0.3 * wanted.real

    V = np.ones(4, dtype=complex)
    for _ in range(4):
        current = Y.dot(V)
        mismatch = np.delete(V * current.conj() - wanted, 0)
        unit = np.diagflat(V / abs(V))
        by_angle = 1j * np.diag(V) @ np.conj(np.diag(current) - Y * V)
        by_size = np.diag(V) @ np.conj(Y @ unit) + np.diag(current.conj()) @ unit
        J = np.c_[by_angle[1:, 1:], by_size[1:, 1:]]
        step = np.linalg.solve(np.vstack((J.real, J.imag)), np.append(mismatch.real, mismatch.imag))
        angle, size = np.split(step, 2)
        V[1:] = (np.abs(V[1:]) - size) * np.exp(1j * (np.angle(V[1:]) - angle))
    return 100 * np.vdot(Y @ V, V).real + np.std(np.abs(V), ddof=1)


WELL_HEADS = np.array([9.1, np.nan, 7.4, 6.0])


@program(0.5 * noise(4, 4, 5), 0.05)
def groundwater_misfit(log_conductivity, recharge):
    """Hydrology: steady Darcy flow by finite volumes, against wells with a missing reading."""
    K = 10**log_conductivity
    ny, nx = K.shape
    cell = np.arange(K.size).reshape(ny, nx)
    rows, cols, values = [], [], []
    for a, b in [(np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:])]:
        face = (2 / (1 / K[a] + 1 / K[b])).ravel()
        i, j = cell[a].ravel(), cell[b].ravel()
        rows += [i, j, i, j]
        cols += [i, j, j, i]
        values += [face, face, -face, -face]
    A = sp.coo_matrix((np.concatenate(values), (np.concatenate(rows), np.concatenate(cols))))
    river = np.zeros((ny, nx))
    river[:, [0, -1]] = 2 * K[:, [0, -1]]
    source = np.full((ny, nx), recharge)
    source += river * np.linspace(10, 5, nx)
    head = spsolve(A.tocsr() + sp.diags(river.flatten()), source.reshape(-1))
    residual = head.take([5, 7, 12, 18]) - WELL_HEADS
    roughness = sum(np.square(slope).sum() for slope in np.gradient(log_conductivity))
    return np.nanmean(residual**2) + 0.01 * roughness + np.percentile(head, 80)


STIMULUS = noise(5, 40)
SPIKES = np.floor(1.6 * (1 + noise(6, 40)))


@program(0.4 * noise(7, 4), [3.0, -0.4], [[0.2, -0.1], [-0.6, 0.5]])
def spiking_glm(coefficients, adaptation, states):
    """Neuroscience: a mixture of Poisson neurons with a stimulus filter and spike history."""
    field = legendre.legvander(np.linspace(-1, 1, 6), 3) @ coefficients
    field *= np.hanning(8)[1:-1]
    history = np.lib.stride_tricks.sliding_window_view(np.pad(STIMULUS, (5, 0)), 6)
    decay = np.exp(-1 / adaptation[0])
    fatigue = signal.lfilter([0, 1 - decay], [1, -decay], SPIKES)
    drive = np.inner(history, field[::-1]) + adaptation[1] * fatigue
    drive -= np.median(drive)
    bias, logit = states.T
    rate = np.logaddexp(0, np.expand_dims(drive, -1) + bias)
    counts = SPIKES.reshape(-1, 1)
    each = counts * np.log(rate) - rate - gammaln(counts + 1)
    return -logsumexp(each, b=softmax(logit), axis=1).sum() + np.corrcoef(drive, SPIKES)[0, 1]


SPECIMEN = 1.2 + noise(8, 8, 9)


@program([0.3, -0.2, 0.15], 0.9, 0.05)
def microscope_deconvolution(aberrations, width, damping):
    """Microscopy: blur through an aberrated pupil, then a Wiener filter that assumes none."""
    ky, kx = np.meshgrid(*map(np.fft.fftfreq, SPECIMEN.shape), indexing="ij")
    rho, theta = np.hypot(kx, ky) / 0.4, np.arctan2(ky, kx)
    modes = np.dstack([2 * rho**2 - 1, rho**2 * np.cos(2 * theta), rho**3 * np.sin(theta)])
    pupil = np.exp(1j * modes.dot(aberrations))
    pupil[rho > 1] = 0
    psf = np.abs(np.fft.ifft2(pupil)) ** 2
    psf /= psf.sum()
    image = np.fft.irfft2(np.fft.rfft2(SPECIMEN) * np.fft.rfft2(psf), s=SPECIMEN.shape)

    y, x = np.ogrid[-4:4, -4:5]
    r = width * sqrt(x * x + y * y)
    airy = np.piecewise(r, [r == 0], [1.0, lambda r: (2 * j1(r) / r) ** 2])
    otf = np.fft.fftn(np.fft.ifftshift(airy / airy.sum()))
    restored = np.fft.ifftn(np.fft.fftn(image) * otf.conj() / (abs(otf) ** 2 + damping)).real
    edges = signal.convolve(np.pad(restored, 1, mode="edge"), [[1, 0, -1]] * 3, mode="valid")
    brightest = np.sort(restored, axis=None)[-5:]
    return np.linalg.norm(restored - SPECIMEN, "fro") + edges.var() + brightest.mean()


@program([0.03, 0.42, 0.12], 4.0)
def airfoil_panels(naca, incidence):
    """Aerodynamics: lumped vortices on a cambered plate, and a boundary layer on its thickness."""
    camber, crest, thickness = naca
    alpha = math.radians(incidence)

    @np.vectorize
    def mean_line(x):
        if x < crest:
            return camber / crest**2 * (2 * crest * x - x**2)
        return camber / (1 - crest) ** 2 * (1 - 2 * crest + 2 * crest * x - x**2)

    n = 7
    x = (1 - np.cos(np.linspace(0, pi, n + 1))) / 2
    nodes = np.stack((x, mean_line(x)), axis=-1)
    along = np.roll(nodes, -1, axis=0)[:-1] - nodes[:-1]
    normals = np.fliplr(along) * (-1, 1)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    A = np.empty((n, n))
    for i, j in np.ndindex(A.shape):
        dx, dz = nodes[i] + 0.75 * along[i] - nodes[j] - 0.25 * along[j]
        A[i][j] = np.dot((dz, -dx), normals[i]) / (2 * pi * math.hypot(dx, dz) ** 2)
    wind = [math.cos(alpha), math.sin(alpha)]
    circulation = scipy.linalg.lu_solve(scipy.linalg.lu_factor(A), -normals @ wind)

    half = 5 * thickness * (0.2969 * sqrt(x) + np.poly1d([-0.1015, 0.2843, -0.3516, -0.126, 0])(x))
    speed = 1 + 2 * half[1:] + circulation / np.ediff1d(x) / 2
    momentum = np.insert(np.cumsum(speed**5 * np.diff(x)) / speed**6, 0, 0.0)
    slope, _ = np.polyfit(x, sqrt(momentum + 1e-3), 1)
    return 2 * math.fsum(circulation) - slope


@program([0.93, 1.8, 0.04], [[0.85, 0.15], [0.35, 0.65]])
def household_savings(preferences, transition):
    """Economics: the endogenous grid method, then the Gini index of simulated wealth."""
    beta, crra, r = map(np.float64, preferences)
    P = transition / transition.sum(1)[:, np.newaxis]
    values, vectors = np.linalg.eig(P.T)
    stationary = np.real(vectors[:, np.argmax(values.real)])
    stationary = stationary / stationary.sum()
    income = np.array([1.0, 0.4])
    income /= stationary @ income

    assets = np.geomspace(1, 9, 10) - 1
    cash = (1 + r) * assets + income[:, None]
    consumption = cash.copy()
    for _ in range(6):
        today = np.power(beta * (1 + r) * P @ consumption**-crra, -1 / crra)
        for s, row in enumerate(consumption):
            row[:] = np.interp(cash[s], today[s] + assets, today[s])
        np.copyto(consumption, cash, where=consumption > cash)

    rng = np.random.default_rng(7)
    wealth = rng.lognormal(mean=r, sigma=0.5, size=12)
    for _ in range(3):
        shocks = rng.standard_normal(wealth.size)
        shocks *= 0.1 * income[0]
        wealth += income[0] + shocks - np.interp(wealth, assets, consumption[0])
    wealth.sort()
    lorenz = np.add.accumulate(wealth) / np.add.reduce(wealth)
    return 1 - 2 * np.trapezoid(np.r_[0, lorenz], dx=1 / len(wealth))
