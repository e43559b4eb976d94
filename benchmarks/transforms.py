"""Jacobians, Hessians, per-example gradients and Hessian-vector products, beside the peers.

Each engine runs each task in its own process. A peer's time is that of its fastest way.
"""

import importlib.util
import itertools
import json
import subprocess
import sys

import numpy
from timing import median_ms

rng = numpy.random.default_rng(0)


def dense_jacobian(np, load):
    """500 x 500: a layer of coupled nonlinear equations."""
    a, x = load(rng.standard_normal((500, 500)) / 22), load(rng.standard_normal(500))
    return "jacobian", lambda x: np.tanh(a @ x) * np.exp(-0.1 * x * x) + np.sin(x), (x,)


def likelihood_hessian(np, load):
    """200 parameters: logistic regression on 1,000 cases, with a heavy-tailed prior."""
    x, y = load(rng.standard_normal((1000, 200))), load(rng.choice([-1.0, 1.0], 1000))

    def loss(w):
        return np.log1p(np.exp(-y * (x @ w))).sum() + np.log1p(w * w).sum()

    return "hessian", loss, (load(rng.normal(0, 0.1, 200)),)


def _mlp(np, load, batch, widths=(64, 128, 128, 10)):
    def draw(*shape):
        return load(rng.normal(0, 0.1, shape).astype(numpy.float32))

    def loss(params, x, y):
        w1, b1, w2, b2, w3, b3 = params
        return ((np.tanh(np.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3 - y) ** 2).sum()

    params = [draw(*shape) for n, m in itertools.pairwise(widths) for shape in [(n, m), (m,)]]
    return loss, params, draw(batch, widths[0]), draw(batch, widths[-1])


def per_example_gradients(np, load):
    """128 examples through a 64-128-128-10 network."""
    loss, *arguments = _mlp(np, load, 128)
    return "per_example", loss, arguments


def hessian_vector_product(np, load):
    """The same network, on a batch of 256."""
    loss, params, x, y = _mlp(np, load, 256)
    return "hvp", lambda p: loss(p, x, y), (params, [p * 0.5 for p in params])


TASKS = [dense_jacobian, likelihood_hessian, per_example_gradients, hessian_vector_product]


def with_tape():
    import tape

    ways = {
        "jacobian": lambda f: [tape.jacobian(f)],
        "hessian": lambda f: [tape.hessian(f)],
        "per_example": lambda f: [tape.vmap(tape.grad(f), (None, 0, 0))],
        "hvp": lambda f: [lambda p, v: tape.hvp(f, (p,), (v,))[0]],
    }
    return numpy, tape.tensor, ways


def _functional_ways(m):
    return {
        "jacobian": lambda f: [m.jacrev(f), m.jacfwd(f)],
        "hessian": lambda f: [m.hessian(f), m.jacrev(m.jacrev(f))],
        "per_example": lambda f: [m.vmap(m.grad(f), (None, 0, 0))],
        "hvp": lambda f: [
            lambda p, v: m.jvp(m.grad(f), (p,), (v,))[1],
            lambda p, v: m.vjp(m.grad(f), p)[1](v)[0],
        ],
    }


def with_torch():
    import torch

    return torch, torch.tensor, _functional_ways(torch.func)


def with_jax():
    """Without `jit`, as the others are."""
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax.numpy, jax.device_put, _functional_ways(jax)


ENGINES = {"tape": with_tape, "torch": with_torch, "jax": with_jax}


def measure(engine, task):
    np, load, ways = ENGINES[engine]()
    kind, f, arguments = task(np, load)
    wait = sys.modules["jax"].block_until_ready if engine == "jax" else lambda result: result
    calls = [lambda way=way: wait(way(*arguments)) for way in ways[kind](f)]
    ms, result = min(map(median_ms, calls)), calls[0]()
    parts = result if isinstance(result, list) else [result]
    flat = numpy.concatenate([numpy.ravel(part.tolist()) for part in parts])
    return {"ms": ms, "check": [numpy.linalg.norm(flat), flat @ numpy.cos(numpy.arange(flat.size))]}


def main():
    if len(sys.argv) == 3:
        print(json.dumps(measure(sys.argv[1], TASKS[int(sys.argv[2])])))
        return
    engines = [name for name in ENGINES if importlib.util.find_spec(name)]
    print(f"\n{'median call, ms':<26}" + "".join(f"{name:>10}" for name in engines))
    for k, task in enumerate(TASKS):
        commands = ([sys.executable, __file__, engine, str(k)] for engine in engines)
        cells = [json.loads(subprocess.check_output(command)) for command in commands]
        print(f"{task.__name__:<26}" + "".join(f"{cell['ms']:10.2f}" for cell in cells))
        ours = cells[0]["check"]
        if not all(numpy.allclose(cell["check"], ours, 0, 1e-4 * ours[0]) for cell in cells):
            sys.exit(f"tape disagrees with a peer on {task.__name__}")


if __name__ == "__main__":
    main()
