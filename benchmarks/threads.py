"""Large ops on tape's threads: alone, and between calls of BLAS, whose own threads then spin.

`python benchmarks/threads.py [CHECKOUT ...]` times each checkout of tape, or else this one, with
one thread and with all. It needs an idle machine.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from timing import median_ms


def measure():
    import tape

    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(300, 300))

    def layers(w, x):
        for _ in range(3):
            x = np.tanh(x @ w) * 0.5 + x
        return np.sum(x * x)

    times = {}
    for size in 50_000, 1_000_000:
        x = tape.tensor(rng.normal(size=size))

        def ops(x=x):
            return np.sum(np.tanh(x) * x + np.exp(x))

        times[f"ops on {size:,}"] = ops
        times[f"ops on {size:,}, then BLAS"] = lambda ops=ops: (ops(), matrix @ matrix)
    given = matrix / 30, rng.normal(size=(1000, 300))
    eager = tape.grad(layers)
    compiled = tape.function(eager)
    times["BLAS alone"] = lambda: matrix @ matrix
    times["gradient of layers"] = lambda: eager(*given)
    times["gradient of layers, compiled"] = lambda: compiled(*given)
    return {name: median_ms(call, 0.5) for name, call in times.items()}


def main(checkouts):
    columns = {}
    for checkout in checkouts:
        for threads in 1, os.cpu_count():
            setting = {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": str(threads)}
            command = [sys.executable, __file__, "--measure"]
            output = subprocess.check_output(command, env=os.environ | setting)
            columns[f"{checkout.name} x{threads}"] = json.loads(output)
    print(f"{'ms':<32}" + "".join(f"{title:>14}" for title in columns))
    for name in next(iter(columns.values())):
        print(f"{name:<32}" + "".join(f"{times[name]:14.3f}" for times in columns.values()))


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure()))
    else:
        main([Path(path).resolve() for path in sys.argv[1:] or [Path(__file__).parents[1]]])
