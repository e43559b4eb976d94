"""A step of training on convolutional networks, beside PyTorch's eager one.

A step is forward, backward and Adam, in single precision. Each engine runs each network in its own
process, from the same parameters, and their losses over the first steps must agree.
"""

import importlib.util
import json
import math
import subprocess
import sys

import numpy as np
from timing import median_ms

LEARNING_RATE = 1e-3


def digits(f, p, x):
    """That of examples/digits.py."""
    x = f.relu(f.conv(x, p(16, 1, 3, 3), p(16), padding=1))
    x = f.max_pool(f.relu(f.conv(x, p(32, 16, 3, 3), p(32), padding=1)), 2)
    return x.reshape(len(x), -1) @ p(10, 512).T + p(10)


def lenet(f, p, x):
    x = f.max_pool(f.relu(f.conv(x, p(16, 1, 5, 5), p(16), padding=2)), 2)
    x = f.max_pool(f.relu(f.conv(x, p(32, 16, 5, 5), p(32))), 2)
    x = f.relu(x.reshape(len(x), -1) @ p(128, 800).T + p(128))
    return x @ p(10, 128).T + p(10)


def residual(f, p, x):
    """Two residual blocks with batch normalisation, on colour images."""

    def layer(x, width, stride=1):
        y = f.conv(x, p(width, x.shape[1], 3, 3), stride=stride, padding=1)
        return f.batch_norm(y, 1 + p(width), p(width))

    for width, stride in [(32, 1), (64, 2)]:
        x = f.relu(layer(x, width, stride))
        x = f.relu(x + layer(f.relu(layer(x, width)), width))
    return x.mean((2, 3)) @ p(10, 64).T + p(10)


NETWORKS = {digits: (64, 1, 8, 8), lenet: (64, 1, 28, 28), residual: (32, 3, 32, 32)}


def bound(network, layers, variable, x):
    """A network as a function of its input alone, and the parameters that it asks for."""
    rng, params = np.random.default_rng(0), []

    def create(*shape):
        scale = math.sqrt(1 / math.prod(shape[1:])) if shape[1:] else 0.1
        params.append(variable(rng.normal(0, scale, shape).astype(np.float32)))
        return params[-1]

    def forward(x):
        remaining = iter(params)
        return network(layers, lambda *shape: next(remaining), x)

    network(layers, create, x)
    return forward, params


def with_tape(network, x, labels, compiled=False):
    import tape

    x, labels = tape.tensor(x), tape.tensor(labels)
    forward, params = bound(network, tape.nn, tape.Variable, x)
    optimiser = tape.optim.Adam(params, LEARNING_RATE)

    def step(x, labels):
        with tape.Tape() as t:
            loss = tape.nn.cross_entropy(forward(x), labels)
        optimiser.step(t.gradient(loss, params))
        return loss

    chosen = tape.function(step) if compiled else step
    return lambda: float(chosen(x, labels))


def with_torch(network, x, labels):
    import torch
    from torch.nn import functional

    class Layers:
        relu, conv, max_pool = functional.relu, functional.conv2d, functional.max_pool2d

        @staticmethod
        def batch_norm(x, weight, bias):
            return functional.batch_norm(x, None, None, weight, bias, training=True)

    x, labels = torch.tensor(x), torch.tensor(labels)
    forward, params = bound(network, Layers, lambda a: torch.tensor(a, requires_grad=True), x)
    optimiser = torch.optim.Adam(params, LEARNING_RATE)

    def step():
        optimiser.zero_grad()
        loss = functional.cross_entropy(forward(x), labels)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


ENGINES = {
    "tape": with_tape,
    "tape-fn": lambda *args: with_tape(*args, compiled=True),
    "torch": with_torch,
}


def measure(engine, name):
    network, rng = globals()[name], np.random.default_rng(1)
    x = rng.standard_normal(NETWORKS[network], np.float32)
    step = ENGINES[engine](network, x, rng.integers(0, 10, len(x)))
    return {"losses": [step() for _ in range(3)], "ms": median_ms(step, 2)}


def main():
    if len(sys.argv) == 3:
        print(json.dumps(measure(*sys.argv[1:])))
        return
    engines = [name for name in ENGINES if name != "torch" or importlib.util.find_spec(name)]
    print(f"\n{'median step, ms':<18}" + "".join(f"{name:>10}" for name in engines))
    for name in (network.__name__ for network in NETWORKS):
        commands = ([sys.executable, __file__, engine, name] for engine in engines)
        cells = [json.loads(subprocess.check_output(command)) for command in commands]
        ratio = f"   {cells[1]['ms'] / cells[2]['ms']:.2f} of torch" if "torch" in engines else ""
        print(f"{name:<18}" + "".join(f"{cell['ms']:10.2f}" for cell in cells) + ratio, flush=True)
        if not all(np.allclose(cell["losses"], cells[0]["losses"], 1e-3) for cell in cells):
            sys.exit(f"the engines disagree on {name}")


if __name__ == "__main__":
    main()
