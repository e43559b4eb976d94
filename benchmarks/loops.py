"""Time the gradient of models with loops, beside their value in Numba and their gradient in JAX.

    python loops.py                         # all twelve models
    python loops.py -w garch --scale 10     # one, with ten times the work
    python loops.py --exports               # exported C beside compiled code, on one thread

Needs an idle machine, and uses whichever of Numba and JAX are installed. Each cell runs in its own
process with an empty kernel cache, and no two calls have the same parameters. Gradients are checked
against Numba's finite differences. Exits 1 if a model is wrong, fails or runs eagerly.
"""

import argparse
import importlib
import importlib.util
import inspect
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import loop_models
import numpy as np
from timing import median_ms


def with_numba(name, data):
    import numba

    for key, f in inspect.getmembers(loop_models, inspect.isfunction):
        setattr(loop_models, key, numba.njit(f))
    model = getattr(loop_models, name)
    return lambda p: (model(p, *data), None)


def with_jax(name, data):
    import jax

    jax.config.update("jax_enable_x64", True)
    form = getattr(importlib.import_module("loop_jax_forms"), name)
    fixed = [k for k, x in enumerate(data, 1) if np.isscalar(x)]
    step = jax.jit(jax.value_and_grad(form), static_argnums=fixed)
    loaded = [x if np.isscalar(x) else jax.device_put(x) for x in data]
    return lambda p: jax.block_until_ready(step(p, *loaded))


def with_tape(name, data):
    import tape

    warnings.simplefilter("error", RuntimeWarning)
    tape.adopt(loop_models)
    step = tape.function(tape.value_and_grad(getattr(loop_models, name)))
    return lambda p: step(p, *data)


def with_export(name, data):
    """It was exported by another process, and this one only loads it."""
    import tape

    step = tape.load_function(os.environ["EXPORT"])
    return lambda p: step(p, *data)


ENGINES = {"numba": with_numba, "jax": with_jax, "tape": with_tape, "export": with_export}


def compare_exports(names, scale):
    import tape

    os.environ["OMP_NUM_THREADS"] = "1"
    tape.adopt(loop_models)
    print("| Model | Compiled, ms | Exported, ms | Ratio |")
    for name in names:
        with tempfile.TemporaryDirectory() as os.environ["EXPORT"]:
            step = tape.function(tape.value_and_grad(getattr(loop_models, name)))
            inputs = loop_models.INPUTS[name](np.random.default_rng(0), scale)
            step.export(os.environ["EXPORT"], *inputs)
            turns = [[measure_apart(e, name, scale) for e in ("tape", "export")] for _ in range(3)]
        if not math.isclose(turns[0][0]["slope"], turns[0][1]["slope"], rel_tol=1e-6):
            sys.exit(f"{name}: the export has another slope")
        compiled, exported = (min(run["ms"] for run in runs) for runs in zip(*turns, strict=True))
        print(
            f"| {name} | {compiled:.1f} | {exported:.1f} | {exported / compiled:.2f} |", flush=True
        )


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(engine, name, scale):
    rng = np.random.default_rng(0)
    p, *data = loop_models.INPUTS[name](rng, scale)
    direction = p * rng.standard_normal(p.shape)
    call = ENGINES[engine](name, data)
    before, start = peak_mib(), time.perf_counter()
    call(p * 1.001)
    first = time.perf_counter() - start
    points = [p * (1 + 1e-3 * rng.standard_normal(p.shape)) for _ in range(8)]
    turn = iter(range(sys.maxsize))
    ms = median_ms(lambda: call(points[next(turn) % len(points)]))
    if engine == "numba":
        slope = (call(p + 1e-7 * direction)[0] - call(p - 1e-7 * direction)[0]) / 2e-7
    else:
        slope = float(np.sum(np.asarray(call(p)[1]) * direction))
    return {"ms": ms, "first": first, "mib": peak_mib() - before, "slope": slope}


def measure_apart(engine, name, scale):
    command = [sys.executable, __file__, "--child", engine, "-w", name, "--scale", str(scale)]
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"TAPE_CACHE_DIR": cache}
        return json.loads(subprocess.check_output(command, env=env))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-w", "--workloads", default=",".join(loop_models.INPUTS))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--exports", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(options.child, options.workloads, options.scale)))
        return
    if options.exports:
        return compare_exports(options.workloads.split(","), options.scale)
    peers = [name for name in ("numba", "jax") if importlib.util.find_spec(name)]
    ratios = {peer: [] for peer in peers}
    titles = ["tape, ms", *[f"{p}, ms | Ratio" for p in peers], "First call, s", "MiB"]
    print(f"| Model | {' | '.join(titles)} |")
    for name in options.workloads.split(","):
        ours = measure_apart("tape", name, options.scale)
        cells = [name, f"{ours['ms']:.1f}"]
        for peer in peers:
            theirs = measure_apart(peer, name, options.scale)
            if not math.isclose(ours["slope"], theirs["slope"], rel_tol=1e-3):
                sys.exit(f"{name}: the slope is {ours['slope']}, and {theirs['slope']} in {peer}")
            ratios[peer].append(ours["ms"] / theirs["ms"])
            cells += f"{theirs['ms']:.1f}", f"{ratios[peer][-1]:.2f}"
        print(f"| {' | '.join(cells)} | {ours['first']:.1f} | {ours['mib']:.0f} |", flush=True)
    for peer, found in ratios.items():
        print(f"Over {peer}: geometric mean {statistics.geometric_mean(found):.2f}")


if __name__ == "__main__":
    main()
