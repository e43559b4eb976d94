"""Small programs with loops, each a scalar function of `X`, by what should become of their
loops."""

import collections
import dataclasses
import math
import types

import numpy
import scipy.special

import tape
import tape.numpy as np

N = 60
X = numpy.random.default_rng(0).uniform(0.2, 1.2, N)
DATA = numpy.cos(numpy.arange(200.0))
ORDER = numpy.random.default_rng(1).permutation(N)

ROLLED, UNROLLED = {}, {}


def rolled(f):
    return ROLLED.setdefault(f.__name__, f)


def unrolled(f):
    return UNROLLED.setdefault(f.__name__, f)


@rolled
def ranges_of_any_step(x):
    total = 0
    for i in range(N - 1, 2, -3):
        for j in range(i, N, 7):
            total = total * 0.9 + x[i] * x[j] + x[-j] / (i + 1)
    return total


@rolled
def zip_enumerate_and_reversed(x):
    total = 0.0
    for k, (a, b, c) in enumerate(zip(reversed(x), DATA, DATA.tolist(), strict=False), start=3):
        total = np.sin(total) + a * b / k + c * a
    return total


@rolled
def rows_of_a_matrix(x):
    v = np.ones(3)
    for row in x.reshape(-1, 3):
        v = np.tanh(np.cross(v, row) + row)
    return v @ v


@rolled
def comprehensions(x):
    squares = [a * a + i for i, a in enumerate(x)]
    large = [a for a in x if a > 0.7]
    inner = sum(x[i] * sum(x[j] for j in range(i)) for i in range(N))
    return np.sum(np.array(squares) * x) + np.mean(large) + inner + max(a * (1 - a) for a in x)


@rolled
def break_continue_and_else(x):
    total, last = 0.0, -1
    for i in range(N):
        if x[i] < 0.4:
            continue
        for j in range(N):
            if x[j] > x[i] + 0.3:
                break
            total += 0.1 * x[j] * x[i]
        else:
            total -= x[i] ** 3
        last = i
        if total > 3:
            break
    return total * x[last]


def _first_crossing(x, level):
    total = 0.0
    for i in range(len(x)):
        if total + x[i] > level:
            return i + (level - total) / x[i]
        total += x[i]
    raise ValueError(f"the total is only {total}")


@rolled
def early_return(x):
    return sum(_first_crossing(x, 3 * a) for a in x)


@rolled
def while_with_else(x):
    y, count = x[0] * 50, 0
    while y > 1 and count < 100:
        y, count = y * x[count] * 0.9, count + 1
    else:
        y = y * count
    return y


@rolled
def conditions(x):
    total = 0.0
    for a, b in zip(x[:-1:2], x[1::2], strict=True):
        near = 0.3 < a <= 0.9 and not b > 1
        total += (a * b if near or a > b else a - b) + (a > b) + abs(a - b)
        total += min(a, b, 0.5) * max(a, 0.6)
    return total


@rolled
def ties_go_to_the_first(x):
    total = 0.0
    for a in x:
        total += max(a, 2 * a - a) + min([3 * a - 2 * a, a])
    return total


@rolled
def indices_from_values(x):
    counts = np.zeros(13)
    for i in range(N):
        k = int(np.floor(x[i] * 10))
        counts[k] += x[i] * x[ORDER[i]]
        for j in range(k):
            counts[j] *= 0.99 + 0.01 * x[j]
    return np.sum(counts**2)


class Reservoir:
    def __init__(self, rate):
        self.level, self.rate, self.log = 1.0, rate, {"spill": 0.0}

    def fill(self, rain):
        self.level += rain - self.rate * self.level
        if self.level > 2:
            self.log["spill"] += self.level - 2
            self.level = 2.0

    def __call__(self, rain):
        self.fill(rain)
        return self.level


class Leaky(Reservoir):
    __leak = 0.01

    def fill(self, rain):
        if rain > 0.3:
            super().fill(rain - self.__leak)


@rolled
def attributes_and_items(x):
    tank = Leaky(x[0] / 3)
    return sum(tank(rain) for rain in x) + tank.log["spill"]


Point = collections.namedtuple("Point", "at speed")


@dataclasses.dataclass
class Clock:
    time: float
    ticks: int


@rolled
def nests_that_are_made_again(x):
    point, clock = Point(np.zeros(2), np.ones(2)), Clock(0.0, 0)
    rest = types.SimpleNamespace(length=x[1], name="spring")
    for a in x:
        speed = point.speed - 0.1 * a * (point.at - rest.length)
        point, clock = Point(point.at + 0.1 * speed, speed), Clock(clock.time + a, clock.ticks + 1)
    return point.at.sum() * clock.time / clock.ticks


@rolled
def swapped_buffers(x):
    u, v = x.copy(), np.zeros(N)
    for _ in range(101):
        v[1:-1] = 0.5 * u[1:-1] + 0.25 * np.sin(u[2:] + u[:-2])
        u, v = v, u
    return u @ v


@rolled
def lists_built_by_append(x):
    path, pairs = [x[:2]], []
    for i in range(N):
        path.append(np.tanh(path[-1][::-1] * x[i]) + path[i // 2])
        pairs.append((0.1 * i, path[-1][0]))
    return np.stack(path).sum() + np.array(pairs).prod(1).sum() + path[7][1] + len(pairs)


@rolled
def list_that_something_else_holds(x):
    def fill(out):
        for a in x:
            out.append(np.sin(a) * (out[-1] if a > 0.5 else a))

    found = [x[0]]
    fill(found)
    return sum(found[::2])


@rolled
def slices_that_grow(x):
    y = x.copy()
    for k in range(1, N):
        y[k] = np.dot(y[:k][::-1], x[:k]) / k + y[k:].mean() * np.max(x[:k])
        y[:k] += 0.01 * np.flip(y[:k]) * y[k]
    return y.sum()


@rolled
def window_that_moves(x):
    total = 0.0
    for i in range(N - 4):
        a, b, c = x[i : i + 3]
        total += np.var(x[i : i + 5]) * a + b * c
    return total


@rolled
def elimination_in_place(x):
    a = np.outer(x[:20], x[20:40]) + 5 * np.eye(20)
    for k in range(20):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        row = a[k]
        row[k] = row[k] + a[k, :k] @ a[:k, k]
    return np.sum(a**2)


@rolled
def small_matrices(x):
    total, s = 0.0, np.eye(3)
    for a in x:
        m = np.array([[a, 1.0, 0.0], [2.0, a, 1.0], [0.5, a * a, 3.0]])
        s = 0.5 * np.linalg.inv(s + m.T @ m) + np.eye(3)
        total += np.linalg.det(m) + np.linalg.solve(m + s, s[0]).sum() + np.linalg.slogdet(m)[1]
        total += np.trace(np.linalg.cholesky(s @ s.T)) + np.linalg.norm(m[0])
    return total


@rolled
def ops_that_numpy_runs(x):
    u = x[:8]
    for a in x:
        if a > 0.4:
            u = np.fft.irfft(np.fft.rfft(u) * a) + np.sort(u) * scipy.special.j0(a) * 0.1
    return u @ u


@rolled
def gathers_masks_and_joins(x):
    u = x.copy()
    for _ in range(N):
        u = np.roll(u, 3)[ORDER] * 0.5 + np.concatenate([x[30:], np.cumsum(u[:30]) / 30])
        u[u > 1.5] = 1.5
        np.add.at(u, ORDER[:9] // 9, np.prod(x[:3]))
    return np.sum(np.sin(u))


@rolled
def complex_numbers(x):
    z = 0.1 + 0.2j
    for a in np.tile(x, 3):
        z = z * z * 0.3 + a * (0.5 - 0.1j) / (1 + abs(z)) + 0.1 * z.real
    return z.imag + z.real


@rolled
def discarded_values_that_are_not_finite(x):
    roots, total = np.sqrt(x - 0.5), 0.0
    for a, root in zip(x, roots, strict=True):
        log = np.log(a - 0.6)
        total += np.where(a > 0.6, log, a)
        if a > 0.5:
            total += root
    return total


@rolled
def first_iteration_changes_types(x):
    previous, total = None, 0
    for i in range(N):
        now = x[i] * np.arange(3.0)
        if previous is not None:
            total = total + now * previous
        previous = np.sin(now)
    return total.sum() * i


@rolled
def stopped_gradients(x):
    total = 0.0
    for a in np.tile(x, 3):
        total += a * tape.stop_gradient(a * a) * 0 + np.sin(a) * a
    return total


@rolled
def gradient_inside(x):
    at = x[:2]
    for a in x:
        at = at - 0.1 * tape.grad(lambda v, a=a: np.sum(np.sin(v) ** 2) * a)(at)
    return at.sum()


@rolled
def array_made_in_each_iteration(x):
    total = 0.0
    for i in range(N):
        work = np.zeros(N)
        for j in range(i):
            work[j] = work[j - 1] + x[j] * x[i]
        total += work.max()
    return total


@rolled
def python_integers(x):
    total, n = 0.0, 27
    for i in range(N):
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        total += x[n % N] ** 2 * (-1) ** i / 2 ** (i % 5) + (n >> 1) * x[i] + round(x[i] * 3)
    return total


@unrolled
def array_that_grows(x):
    y = x[:1]
    for i in range(1, 12):
        y = np.append(y, y[-1] * x[i])
    return y.sum()


@unrolled
def dict_keyed_by_the_counter(x):
    seen = {}
    for i in range(N):
        seen[f"step{i % 7}"] = seen.get(f"step{i % 7}", 0) + x[i] ** 2
    return seen["step3"]


@unrolled
def list_of_one_array_that_changes(x):
    u, path = x.copy(), []
    for _ in range(200):
        u *= 0.99
        u += 0.01
        path.append(u)
    return np.sum(np.array(path))


@unrolled
def alias_that_is_written(x):
    u = first = x.copy()
    for _ in range(200):
        u[0] += first[0] * 0.01
        u = np.sin(u)
    return u.sum() + first.sum()


@unrolled
def result_that_is_an_alias(x):
    best, trial = x, x * 1.0
    for _ in range(200):
        trial = np.cos(trial) * x
        best = trial
    trial *= 2
    return best.sum()


@unrolled
def branch_that_cannot_be_traced_is_taken(x):
    u = x[:4]
    for i in range(200):
        u = np.sin(u) + x[i % N]
        if i == 100:
            u = u * len(str(i))
    return u.sum()


@unrolled
def integers_outgrow_64_bits(x):
    total, factorial = 0.0, 1
    for i in range(1, 150):
        factorial *= i
        total += x[0] * i * (factorial % 1009) / 1009
    return total


@unrolled
def error_that_is_caught(x):
    total = 0.0
    for i in range(200):
        try:
            total += x[i] * x[0] + math.e
        except IndexError:
            total *= 0.99
    return total
