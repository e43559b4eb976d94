"""A whole step of training on the GPU. The op table covers each layer alone."""

import ml_dtypes
import numpy as np
import pytest

import tape
from tape import Variable, checkpoint, nn, optim
from tape.core.containers import nest
from tests.checks import assert_close

RNG = np.random.default_rng(0)
BATCHES = [(RNG.standard_normal((4, 2, 6, 6)), RNG.integers(0, 3, 4)) for _ in range(2)]


def new_run(device, dtype=float):
    rng = np.random.default_rng(0)
    values = [rng.normal(0, 0.3, shape) for shape in [(4, 2, 3, 3), (4,), (36, 3)]]
    params = [Variable(tape.tensor(value, dtype, device)) for value in values]
    running = [Variable(tape.tensor(np.ones(4), dtype, device), trainable=False) for _ in range(2)]
    optimiser = optim.AdamW(params, 0.01)

    def step(x, labels):
        with tape.Tape() as t:
            x = nn.conv(x.astype(dtype), params[0], padding=1)
            x = nn.max_pool(nn.gelu(nn.batch_norm(x, params[1], None, *running)), 2).reshape(
                4, 4, 9
            )
            x = nn.layer_norm(nn.attention(x, x, x, causal=True, dropout=0.2, rng=rng))
            assert x.dtype == dtype
            loss = nn.cross_entropy(x.reshape(4, -1) @ params[2], labels)
        gradients = t.gradient(loss, params)
        optimiser.learning_rate *= 0.9
        optimiser.step(optim.clip_by_global_norm(gradients, 0.5)[0])
        return loss

    return step, [params, running, optimiser.state]


def test_training_ends_where_it_does_on_the_host_and_moves_by_a_checkpoint(gpu, tmp_path):
    runs = {device: new_run(device) for device in ("cpu", gpu)}
    for device, (step, _) in runs.items():
        for batch in optim.prefetch(BATCHES, device=device):
            assert step(*batch).device == device
    checkpoint.save(tmp_path / "run", runs[gpu][1])
    checkpoint.restore(tmp_path / "run", restored := new_run(gpu)[1])
    assert {x.device for x in nest.leaves(restored)} == {gpu}
    assert_close(restored, runs["cpu"][1], 1e-9, 1e-9)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_stays_so_and_follows_double(gpu, dtype):
    losses = []
    for device, kind in [("cpu", float), ("cpu", dtype), (gpu, dtype)]:
        step, _ = new_run(device, kind)
        losses.append([step(*batch) for batch in optim.prefetch(BATCHES, device=device)][-1])
    assert_close([float(loss) for loss in losses[1:]], [float(losses[0])] * 2, 0.05)
