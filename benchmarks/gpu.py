"""Time value-and-gradient on a GPU, beside whichever of PyTorch and JAX are installed.

    python benchmarks/gpu.py                            # about four minutes at most
    python benchmarks/gpu.py --device cpu --shrink 64   # only to see that it runs

Each engine has a process of its own, and each timed call ends with a wait for the card. No engine
uses TF32. Exits 1 if tape fails or disagrees with a peer.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys

import numpy
from compare import fingerprint, judge, print_table
from engines import NumPy, Tape, Torch
from peer_forms import FORMS
from timing import median_ms
from workloads import WORKLOADS

SCALES = {"mlp": 64, "transformer": 16, "rosenbrock": 32, "particles": 128, "gmm": 64}
"""Those workloads that have no loop in Python, at sizes that fill a card."""


class TapeOn(Tape):
    def __init__(self, device):
        super().__init__()
        self.load = lambda array: self.tape.tensor(array, device=device)
        self.on_card = device != "cpu"

    def wait(self, result):
        if self.on_card:
            sys.modules["cupy"].cuda.Device().synchronize()

    def fetch(self, x):
        return x.numpy()


class TapeCompiled(TapeOn):
    def prepare(self, loss):
        return self.tape.function(super().prepare(loss))


class TorchOn(Torch):
    def __init__(self, device):
        super().__init__()
        self.load = lambda array: self.np.tensor(array, device=device)
        self.on_card = device != "cpu"

    def wait(self, result):
        if self.on_card:
            self.np.cuda.synchronize()

    def fetch(self, x):
        return x.cpu().numpy()


class TorchCompiled(TorchOn):
    def prepare(self, loss):
        return super().prepare(self.np.compile(loss))


class JaxOn(NumPy):
    def __init__(self, device):
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_default_matmul_precision", "highest")
        self.jax, self.np, self.wait = jax, jax.numpy, jax.block_until_ready
        self.load = lambda array: jax.device_put(array, jax.devices(device)[0])

    def fetch(self, x):
        return numpy.asarray(x)

    def prepare(self, loss):
        return self.jax.jit(self.jax.value_and_grad(lambda p, d: loss(self, p, d)))


ENGINES = {
    "tape": TapeOn,
    "tape.function": TapeCompiled,
    "torch": TorchOn,
    "torch.compile": TorchCompiled,
    "jax": JaxOn,
}
BUDGET = {"torch.compile": 90, "jax": 45, "tape.function": 40, "tape": 35, "torch": 30}
"""Seconds. What an engine has not finished by then is left out."""


def measure(engine, name, forms, options):
    workload = WORKLOADS[name]
    arrays = workload.make(numpy.random.default_rng(0), max(SCALES[name] // options.shrink, 1))
    params, data = ([engine.load(x) for x in part] for part in arrays)
    call = engine.prepare(forms.get(name, workload.loss))
    value, grads = call(params, data)
    return {
        "ms": median_ms(lambda: engine.wait(call(params, data)), options.seconds),
        "result": fingerprint(engine.fetch(value), map(engine.fetch, grads)),
        "tolerance": 2e-3 if arrays[0][0].dtype == numpy.float32 else 1e-7,
    }


def child(options):
    engine = ENGINES[options.child](options.device)
    forms = FORMS["torch"] if isinstance(engine, Torch) else {}
    for name in SCALES:
        print(json.dumps([name, measure(engine, name, forms, options)]), flush=True)


def run_apart(engine):
    """The figures that an engine gives in its time, and why it stopped if that was early."""
    command = [sys.executable, __file__, "--child", engine, *sys.argv[1:]]
    env = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        done = subprocess.run(command, capture_output=True, timeout=BUDGET[engine], env=env)
        output, fault = done.stdout, done.returncode and done.stderr.decode()[-2000:]
    except subprocess.TimeoutExpired as late:
        output, fault = late.stdout or b"", "it ran out of time"
    return dict(json.loads(line) for line in output.splitlines() if line[:2] == b'["'), fault


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    installed = [name for name in ENGINES if importlib.util.find_spec(name.partition(".")[0])]
    parser.add_argument("-e", "--engines", default=",".join(installed))
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--seconds", type=float, default=0.5, help="timing per cell")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(options)
        return
    engines, faults = options.engines.split(","), []
    rows = {name: {engine: {} for engine in engines} for name in SCALES}
    for engine in engines:
        figures, fault = run_apart(engine)
        for name, cell in figures.items():
            rows[name][engine] = cell
        if fault:
            print(f"{engine} stopped early: {fault}")
            faults += [f"{engine} did not finish"] * engine.startswith("tape")
    print_table("median call, ms", rows, engines, "ms")
    for ours, peers in ("tape", ["torch"]), ("tape.function", ["torch", "torch.compile", "jax"]):
        if ours in engines:
            faults += judge(rows, ours, peers)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
