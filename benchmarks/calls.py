"""What a cached call of a trivial function costs, beside `jax.jit` if it is installed."""

import importlib.util
import timeit

import numpy as np

import tape


def microseconds(call):
    call()
    return min(timeit.repeat(call, number=2000, repeat=25)) / 2000 * 1e6


def main():
    x = np.ones(4)
    ours, tensor = tape.function(lambda x: x + 1), tape.tensor(x)
    calls = {"tape, an array": lambda: ours(x), "tape, a Tensor": lambda: ours(tensor)}
    if importlib.util.find_spec("jax"):
        import jax

        theirs, held = jax.jit(lambda x: x + 1), jax.device_put(x)
        calls["JAX, an array"] = lambda: theirs(x).block_until_ready()
        calls["JAX, its own array"] = lambda: theirs(held).block_until_ready()
    for name, call in calls.items():
        print(f"{name:<20}{microseconds(call):6.1f} us")


if __name__ == "__main__":
    main()
