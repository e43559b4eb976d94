"""The programs that test_distributed.py starts on several ranks, by the name of a function."""

import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np

import tape
from examples import heat_ranks
from tape import Tape, Variable, nn, optim
from tape import distributed as d
from tests.checks import assert_close

RANK, SIZE = d.rank(), d.size()
NEXT, LAST = (RANK + 1) % SIZE, SIZE - 1
ALL = np.random.default_rng(0).uniform(0.5, 1.5, (SIZE, 3))
"""Each rank's input is a row. Every rank can therefore work out what one process would get."""

EXCHANGES = [  # each with what all ranks get, as a function of what all ranks have
    (d.all_reduce, lambda x: np.stack([x.sum(0)] * SIZE)),
    (lambda x: d.all_reduce(x, "mean"), lambda x: np.stack([x.mean(0)] * SIZE)),
    (lambda x: d.all_reduce(x, "max"), lambda x: np.stack([x.max(0)] * SIZE)),
    (lambda x: d.all_reduce(x, "min"), lambda x: np.stack([x.min(0)] * SIZE)),
    (d.all_gather, lambda x: np.stack([x] * SIZE)),
    (lambda x: d.broadcast(x, LAST), lambda x: np.stack([x[LAST]] * SIZE)),
    (lambda x: d.sendrecv(x, NEXT, (RANK - 1) % SIZE), lambda x: np.roll(x, 1, 0)),
    (
        lambda x: d.sendrecv(x, NEXT or None, RANK - 1 if RANK else None),
        lambda x: np.concatenate([np.zeros_like(x[:1]), x[:-1]]),
    ),
]


def values():
    import ml_dtypes  # most of a second, which the other programs need not wait for

    for ours, whole in EXCHANGES:
        for x in (ALL, ALL[:, 0], ALL[:, ::-2], ALL[:, :0], ALL.astype("e"), ALL > 1, ALL + 1j):
            np.testing.assert_allclose(ours(x[RANK]), whole(x)[RANK], 2e-3)
            assert ours(x[RANK]).dtype == whole(x).dtype
    halves = np.ones(2, ml_dtypes.bfloat16)
    assert d.all_reduce(halves).dtype == d.broadcast(halves).dtype == halves.dtype
    large = np.arange(1e6)
    assert_close(
        d.sendrecv(large + RANK, NEXT, (RANK - 1) % SIZE)[-1], large[-1] + (RANK - 1) % SIZE
    )


def own_loss(rank, y):
    """The ranks differ in sign and in what they discard, both of which backward puts off."""
    y = np.tile(y, 4000)
    return np.sum(np.where(y > 1, y**3, 0)) if rank else np.sum(1 - y) / 2


def derivatives():
    tangents = ALL[::-1] ** 2
    for ours, whole in EXCHANGES:

        def local(x, ours=ours):
            return own_loss(RANK, ours(np.sin(x) * 2))

        def losses(x, whole=whole):
            return np.stack([own_loss(r, y) for r, y in enumerate(whole(np.sin(x) * 2))])

        def total(x, losses=losses):
            return losses(x).sum()

        x, v = ALL[RANK], tangents[RANK]
        gradient, curvature = tape.grad(total)(ALL), tape.hvp(total, (ALL,), (tangents,))[0]
        close = {"rtol": 1e-9, "atol": 1e-6}
        assert_close(tape.grad(local)(x), gradient[RANK], **close)
        slopes = tape.jvp(losses, (ALL,), (tangents,))[1]
        assert_close(tape.jvp(local, (x,), (v,))[1], slopes[RANK], **close)
        assert_close(tape.hvp(local, (x,), (v,))[0], curvature[RANK], **close)
        twice = tape.grad(lambda x, f=local, v=v: tape.grad(f)(x) @ v)(x)
        assert_close(twice, curvature[RANK], **close)
        both, expected = np.stack([x, v]), [gradient[RANK], tape.grad(total)(tangents)[RANK]]
        assert_close(tape.grad(lambda b, f=local: tape.vmap(f)(b).sum())(both), expected, **close)
        assert_close(tape.vmap(tape.grad(local))(both), expected, **close)


def pruning():
    for ours, whole in EXCHANGES:
        for user, sender in [(0, LAST), (LAST, LAST), (LAST, 0)]:
            # One rank sends a tracked value, and one uses the result. The rest drop everything.
            def local(x, ours=ours, user=user, sender=sender):
                y = ours(x * x if sender == RANK else ALL[RANK] ** 2)
                return np.sum(y**2) if user == RANK else 0.0

            x, v = ALL[RANK], np.ones(3)
            expected = tape.grad(lambda x, f=whole, u=user: np.sum(f(x * x)[u] ** 2))(ALL)[sender]
            assert_close(tape.grad(local)(x), expected * (sender == RANK))
            assert_close(tape.jvp(local, (x,), (v,))[1], expected.sum() * (user == RANK))
            assert_close(tape.jacobian(local, mode="forward")(x), expected * (user == RANK))
    with Tape(persistent=True) as t:
        a, b = t.watch((1.0, 2.0))
        y = d.all_reduce(a * b)
    for _ in range(2):
        assert_close(t.gradient(y, b if RANK else []), SIZE if RANK else [])


def data_parallel():
    rng = np.random.default_rng(0)
    images, labels = rng.standard_normal((12, 1, 4, 4)), rng.integers(0, 3, 12)
    start = {"conv": rng.standard_normal((2, 1, 3, 3)), "dense": rng.standard_normal((8, 3))}

    def train(rows, combine):
        params, history = {name: Variable(value) for name, value in start.items()}, []
        optimiser = optim.Adam(params, 0.1)
        for _ in range(3):
            with Tape() as t:
                x = nn.gelu(nn.conv(images[rows], params["conv"])).reshape(-1, 8)
                loss = nn.cross_entropy(x @ params["dense"], labels[rows])
            history.append(combine(t.gradient(loss, params)))
            optimiser.step(history[-1])
        return history, params

    assert_close(train(slice(RANK, None, SIZE), d.average_gradients), train(..., lambda g: g))


def heat():
    plate = np.random.default_rng(0).random((7, 5))

    def whole(u, rates):
        for _ in range(heat_ranks.STEPS):
            v = np.pad(u, 1)
            around = sum(np.roll(v, step, axis) for step in (1, -1) for axis in (0, 1))[1:-1, 1:-1]
            u = u + rates[0] * (around - 4 * u) - rates[1] * u
        return np.sum(u**2)

    def band(u, rates):
        return np.sum(heat_ranks.simulate(u, *rates) ** 2)

    rows = np.array_split(np.arange(7), SIZE)[RANK]
    of_plate, of_rates = tape.grad(whole, (0, 1))(plate, heat_ranks.TRUTH)
    of_band, of_copy = tape.grad(band, (0, 1))(plate[rows], heat_ranks.TRUTH)
    assert_close([of_band, d.all_reduce(of_copy)], [of_plate[rows], of_rates])


def compiled():
    def loss(x):
        return np.sum(d.all_reduce(x) ** 2 * x) + d.broadcast(float(RANK + 1))

    eager = tape.value_and_grad(loss)
    inside, outside = tape.function(eager), tape.value_and_grad(tape.function(loss))
    with warnings.catch_warnings(record=True) as notes:
        for x in (ALL[RANK], 2 * ALL[RANK]):
            assert_close([inside(x), outside(x)], [eager(x)] * 2)
    assert "communicates with other processes" in str(notes[0].message)


def on_a_device():
    device = SimpleNamespace(
        name="other", kernel=lambda _, f: f, from_host=np.array, to_host=np.array
    )
    tape.register_backend(device)
    for ours, _ in EXCHANGES:
        both = tape.value_and_grad(lambda x, f=ours: np.sum(f(x[::-1]) ** 2))
        results = both(tape.tensor(ALL[RANK], device="other"))
        assert [y.device for y in results] == ["other", "other"]
        assert_close(results, both(ALL[RANK]))


def child():
    if RANK == 0:
        command = [
            sys.executable,
            "-c",
            "import tape.distributed as d; print('imported'); d.rank()",
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout == "imported\n"
        assert "is not one itself" in done.stderr


def raises():
    if RANK == LAST:
        raise ValueError("bad batch")
    d.all_reduce(1.0)


def exits():
    if RANK == LAST:
        sys.exit()
    d.all_reduce(1.0)


def other_shape():
    d.all_reduce(np.ones((2, 3) if RANK else (3, 2)))


def other_order():
    d.average_gradients({"a": 1.0, "b": 2.0} if RANK else {"b": 2.0, "a": 1.0})


def skips_backward():
    with Tape() as t:
        y = d.all_reduce(x := t.watch(1.0))
    if RANK:
        t.gradient(y, x)
    d.all_reduce(1.0)


def both_send():
    d.sendrecv(1.0, NEXT, None)


def recomputed():
    tape.grad(tape.recompute(d.all_reduce))(1.0)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
    finished = d.all_gather(RANK)
    if RANK == 0:
        print("finished:", *finished)
