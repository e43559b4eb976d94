"""Scientific programs that write into arrays and build them from scalars, as most code does."""

import numpy as np
from scipy import special

from tests.programs.catalogue import noise, program


@program([0.2, -0.3, -1.2], np.linspace(0, 4, 9) + 0.1 * noise(1, 9), noise(2, 9))
def gp_likelihood(theta, x, y):
    """Statistics."""
    amp, ell, noise = np.exp(theta)
    n = len(x)
    r = x[:, np.newaxis] - x[np.newaxis, :]
    K = amp**2 * np.exp(-0.5 * (r / ell) ** 2) + noise**2 * np.eye(n)
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, y))
    logdet = 2 * np.sum(np.log(np.diag(L)))
    return 0.5 * (y.dot(alpha) + logdet + n * np.log(2 * np.pi))


COUNTS = np.array([0.0, 3, 1, 0, 7, 2, 0, 4, 11, 1])
DESIGN = np.column_stack([np.ones(10), noise(3, 10, 2)])


@program([0.9, 0.4, -0.3], [0.5, -1.1])
def zero_inflated_counts(beta, extra):
    """Ecology."""
    mu = np.exp(DESIGN @ beta)
    size = np.exp(extra[0])
    p0 = special.expit(extra[1])
    lognb = (
        special.gammaln(COUNTS + size)
        - special.gammaln(size)
        - special.gammaln(COUNTS + 1)
        + size * np.log(size / (size + mu))
        + special.xlogy(COUNTS, mu / (size + mu))
    )
    present = np.log1p(-p0) + lognb
    ll = np.where(COUNTS == 0, np.logaddexp(np.log(p0), present), present)
    return -ll.sum()


@program([0.7, 5.1, 0.6, 0.45, 0.013], [0.01, -0.05, 1.1])
def absorption_line(line, continuum):
    """Spectroscopy."""
    depth, centre, gamma, resolution, z = line
    wave = np.linspace(0, 10, 41)
    flux = np.polyval(continuum, wave) * np.exp(-depth / (1 + ((wave - centre) / gamma) ** 2))
    kernel = np.exp(-0.5 * (np.arange(-4, 5) * 0.25 / resolution) ** 2)
    blurred = np.convolve(flux, kernel / kernel.sum(), mode="same")
    pixels = np.linspace(2.1, 7.9, 17)
    seen = np.interp(pixels, wave * (1 + z), blurred)
    return np.trapezoid((1 - seen) ** 2, pixels)


@program(18 - 1.3 * np.arange(10) + 0.4 * noise(5, 10), 0.2 * noise(6, 10))
def richardson_mixing(temp, u):
    """Oceanography."""
    temp, u = np.asarray(temp), np.asarray(u)
    z = -np.cumsum(np.linspace(4, 13, temp.size))
    rho = 1027 * (1 - 1.7e-4 * (temp - 10) - 5e-6 * (temp - 10) ** 2)
    N2 = -9.81 / 1027 * np.gradient(rho, z)
    Ri = N2 / (np.gradient(u, z) ** 2 + 1e-6)
    kappa = 1 / (1 + 5 * np.clip(Ri, 0, 10)) ** 2
    return np.average(0.5 * (kappa[1:] + kappa[:-1]), weights=np.abs(np.diff(z)))


@program(np.arange(6)[:, None] * [0.9, 0.1, 0.0] + 0.5 * noise(9, 6, 3))
def polymer_energy(xyz):
    """Biophysics."""
    b = np.diff(xyz, axis=0)
    length = np.linalg.norm(b, axis=1)
    t = b / length[:, None]
    bend = np.arccos(np.clip((t[:-1] * t[1:]).sum(axis=1), -1, 1))
    n = np.cross(t[:-1], t[1:])
    torsion = np.arctan2((np.cross(n[:-1], n[1:]) * t[1:-1]).sum(1), (n[:-1] * n[1:]).sum(1))
    i, j = np.triu_indices(len(xyz), k=2)
    r = np.linalg.norm(xyz[i] - xyz[j], axis=-1)
    return (
        5 * np.sum((length - 1) ** 2)
        + np.sum((bend - 1.2) ** 2)
        + np.sum(1 + np.cos(3 * torsion))
        + np.sum(np.exp(-r) / r)
    )


@program(1 + 0.4 * np.sin(np.arange(20) * np.pi / 10 + 0.3), [0.06])
def burgers_upwind(u0, nu):
    """CFD."""
    nx = len(u0)
    dx, dt = 2 * np.pi / nx, 0.04
    u = u0.copy()
    for _ in range(20):
        un = u.copy()
        u[1:-1] = (
            un[1:-1]
            - un[1:-1] * dt / dx * (un[1:-1] - un[:-2])
            + nu[0] * dt / dx**2 * (un[2:] - 2 * un[1:-1] + un[:-2])
        )
        u[0] = un[0] - un[0] * dt / dx * (un[0] - un[-2])
        u[-1] = u[0]
    return 0.5 * np.sum(u**2) * dx


@program([0.3, 0.2, 0.05], [[5.1, 0.62], [5.6, 0.66], [6.3, 0.67], [6.7, 0.73], [7.4, 0.74]])
def extended_kalman(sigmas, zs):
    """Tracking."""
    x = np.array([4.0, 3.0, 0.8, 1.0])
    P = np.eye(4)
    F = np.eye(4)
    F[0, 2] = F[1, 3] = 0.5
    Q = np.diag([0, 0, sigmas[0] ** 2, sigmas[0] ** 2])
    R = np.array([[sigmas[1] ** 2, 0], [0, sigmas[2] ** 2]])
    nll = 0
    for z in zs:
        x = F.dot(x)
        P = F.dot(P).dot(F.T) + Q
        r = np.hypot(x[0], x[1])
        H = np.array([[x[0] / r, x[1] / r, 0, 0], [-x[1] / r**2, x[0] / r**2, 0, 0]])
        y = z - np.array([r, np.arctan2(x[1], x[0])])
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        x += K @ y
        P -= K @ S @ K.T
        nll += 0.5 * (y @ np.linalg.solve(S, y) + np.log(np.linalg.det(S)))
    return nll


SYMBOLS = [0, 2, 3, 3, 1, 0, 2, 1, 1, 3]


@program(noise(13, 3, 3), noise(14, 3, 4))
def hmm_forward(trans, emit):
    """Bioinformatics."""
    A, B = np.exp(trans), np.exp(emit)
    A /= A.sum(axis=1, keepdims=True)
    B /= B.sum(axis=1)[:, None]
    T = len(SYMBOLS)
    alpha, scale = np.zeros((T, 3)), np.ones(T)
    alpha[0] = B[:, SYMBOLS[0]] / 3
    for t in range(1, T):
        for j in range(3):
            alpha[t, j] = alpha[t - 1].dot(A[:, j]) * B[j, SYMBOLS[t]]
        scale[t] = alpha[t].sum()
        alpha[t] /= scale[t]
    return -np.log(scale).sum()


@program([[0, 0], [0, 1], [1.1, 0.1], [1, 0.9], [2, 0.4]], 1 + 0.3 * noise(15, 7))
def truss_compliance(nodes, area):
    """Structural FEM."""
    bars = [(0, 2), (1, 3), (1, 2), (0, 3), (2, 3), (2, 4), (3, 4)]
    K = np.zeros((10, 10))
    for e, (a, b) in enumerate(bars):
        d = nodes[b] - nodes[a]
        L = np.linalg.norm(d)
        k = 100 * area[e] / L**3 * np.outer(d, d)
        dofs = [2 * a, 2 * a + 1, 2 * b, 2 * b + 1]
        K[np.ix_(dofs, dofs)] += np.block([[k, -k], [-k, k]])
    load = np.zeros(10)
    load[9] = -1.0
    free = np.setdiff1d(np.arange(10), [0, 1, 2, 3])
    u = np.zeros(10)
    u[free] = np.linalg.solve(K[free][:, free], load[free])
    return load @ u


@program([1.1, 0.35, 0.2, 9.0, 2.5, 12.0], [100.0, 60.0])
def pk_rk4(params, doses):
    """Pharmacokinetics."""
    ka, k12, k21, vmax, km, V = np.asarray(params, dtype=float)

    def rhs(y):
        gut, central, tissue = y
        c = central / V
        exchange = k12 * central - k21 * tissue
        return np.array([-ka * gut, ka * gut - exchange - vmax * c / (km + c), exchange])

    t, h = np.linspace(0, 10, 21), 0.5
    y = np.zeros((len(t), 3))
    for i in range(len(t) - 1):
        if i % 10 == 0:
            y[i, 0] += doses[i // 10]
        k1 = rhs(y[i])
        k2 = rhs(y[i] + h / 2 * k1)
        k3 = rhs(y[i] + h / 2 * k2)
        k4 = rhs(y[i] + h * k3)
        y[i + 1] = y[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    conc = y[:, 1] / V
    return np.trapezoid(conc, t) + conc.max()


@program(2 * noise(18, 4, 3), 0.3 * noise(19, 4, 3), [1.0, 0.6, 1.4, 0.8])
def nbody_leapfrog(pos0, vel0, mass):
    """Astrophysics."""

    def accel(pos):
        sep = pos[None, :, :] - pos[:, None, :]
        r2 = np.sum(sep**2, axis=-1)
        np.fill_diagonal(r2, np.inf)
        return np.einsum("ijk,ij,j->ik", sep, r2**-1.5, mass)

    pos, vel = np.copy(pos0), np.copy(vel0)
    vel -= np.average(vel, axis=0, weights=mass)
    for _ in range(8):
        vel += 0.025 * accel(pos)
        pos += 0.05 * vel
        vel += 0.025 * accel(pos)
    return np.sum(mass * np.sum(pos**2, axis=1))


@program(1 + 0.2 * noise(21, 14), [0.9])
def acoustic_wave(c, freq):
    """Seismology."""
    nx, nt, dt = len(c) + 2, 24, 0.5
    old, cur, new = np.zeros((3, nx))
    lap = np.empty(nx - 2)
    trace = np.empty(nt)
    for it in range(nt):
        np.add(cur[2:], cur[:-2], out=lap)
        lap -= 2 * cur[1:-1]
        inner = new[1:-1]
        np.multiply((c * dt) ** 2, lap, out=inner)
        inner += 2 * cur[1:-1] - old[1:-1]
        arg = (freq[0] * (it * dt - 2)) ** 2
        new[3] += (1 - 2 * arg) * np.exp(-arg)
        old, cur, new = cur, new, old
        trace[it] = cur[9]
    return 0.5 * np.dot(trace, trace)


@program([20.0, -35.0, 50.0, 15.0], [0.4, 0.35, 0.3, 0.1])
def arm_manipulability(angles, links):
    """Robotics."""
    T = np.eye(4)
    origins, axes = np.zeros((4, 3)), np.zeros((4, 3))
    for i, q in enumerate(np.deg2rad(angles)):
        origins[i], axes[i] = T[:3, 3], T[:3, 2]
        c, s = np.cos(q), np.sin(q)
        A = np.eye(4)
        A[:3, :3] = [[c, 0, s], [s, 0, -c], [0, 1, 0]]
        A[0, 3], A[1, 3] = links[i] * c, links[i] * s
        T = T @ A
    tip = T[:3, 3]
    J = np.cross(axes, tip - origins).T
    return np.sqrt(np.linalg.det(J @ J.T)) - np.linalg.norm(tip - [0.5, 0.2, 0.1])


@program(noise(22, 6, 3), noise(22, 6, 3) * [1, 1, -1] + 0.2 * noise(23, 6, 3))
def kabsch_rmsd(mobile, target):
    """Structural biology."""
    P = np.array(mobile, dtype=float)
    Q = np.asarray(target).copy()
    P -= P.mean(axis=0)
    Q -= Q.mean(axis=0)
    U, _, Vt = np.linalg.svd(P.T @ Q)
    if np.linalg.det(U @ Vt) < 0:
        U[:, -1] *= -1
    diff = P @ U @ Vt - Q
    return np.sqrt((diff**2).sum() / len(P))


@program([-12.0, -6.5, -1.5, 2.5, 6.0, 11.0, 16.5, 23.0], 0.7 + 0.25 * noise(24, 8))
def humidity_regression(temp, rh):
    """Atmospheric science."""
    temp = np.atleast_1d(np.asarray(temp, dtype=np.float64))
    es = np.empty_like(temp)
    ice = temp < 0
    es[ice] = 6.112 * np.exp(22.46 * temp[ice] / (272.62 + temp[ice]))
    es[~ice] = 6.112 * np.exp(17.62 * temp[~ice] / (243.12 + temp[~ice]))
    deficit = es * (1 - rh)
    deficit[deficit < 0.9] = 0.9
    site = np.array([0, 1, 2, 0, 1, 2, 0, 1])
    site_mean = np.bincount(site, weights=deficit) / np.bincount(site)
    A = np.column_stack([np.ones(len(temp)), temp])
    coef = np.linalg.lstsq(A, np.log(deficit / site_mean[site]), rcond=None)[0]
    return 10 * coef[1] + np.median(deficit)
