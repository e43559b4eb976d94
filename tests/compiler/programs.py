"""Random programs, compiled and compared with eager runs on other inputs than the traced ones.

For more than CI runs:  python -m tests.compiler.programs FIRST_SEED COUNT
"""

import contextlib
import random
import sys
import traceback
import warnings
from unittest import mock

import numpy as np

import tape
import tape.numpy as tnp
from tape.backends.native import blas
from tape.compiler.passes import chunking, inlining, tiling
from tape.compiler.passes.lowering import traversals

# `a`, `b` and `c` are arrays of one shape, or views that broadcast to it.
ELEMENTWISE = [
    *["a + b", "a - b", "a * b", "-a", "a / (1.5 + b * b)", "a * 0.5 + b * c", "a ** 2", "a * h"],
    *["np.tanh(a)", "np.exp(np.sin(a))", "np.log1p(a * a)", "np.sqrt(1 + a * a)", "abs(a) ** 1.5"],
    *["np.maximum(a, 0.1)", "np.where(a > b, a, c)", "np.where(a > 0, np.log(a), b)", "a / 4"],
    *["np.logaddexp(a, b)", "np.clip(a, -0.5, 0.5)", "a.copy()", "a.astype(np.float64)"],
    *["(a + 1j * b).real * abs(b + 1j) + ((a + 1j) / (c - 2j)).imag", "a * (b > 0)"],
]
SIDES = [1, 2, 3, 3, 4, 5, 8, 9, 16, 17, 40]


class Writer:
    """Runs each line on NumPy as it is written, and keeps those that NumPy accepts."""

    def __init__(self, rng, inputs):
        self.rng, self.lines = rng, []
        self.scope = {"np": np, "h": 0.7, **{name: x.copy("K") for name, x in inputs.items()}}
        self.names = [name for name in inputs if name != "k"]

    def value(self, text):
        return eval(text, self.scope)

    def array(self):
        name = self.rng.choice(self.names[-self.rng.choice([1, 3, 20]) :])
        return name if self.rng.random() < 0.6 else self.view(name)

    def view(self, text):
        rng, shape = self.rng, np.shape(self.value(text))
        items = [rng.choice([":", ":", "1:", ":-1", "1:-1", "::-1", "::2", "0"]) for _ in shape]
        options = [f"[{', '.join(items) or '...'}]"] * 4 + [".T", ".reshape(-1)", "[..., None]"]
        return text + rng.choice(options)

    def like(self, text):
        """An operand that broadcasts to the shape of another."""
        shape = np.shape(self.value(text))
        for _ in range(30):
            with contextlib.suppress(ValueError, IndexError):
                other = self.array()
                if np.broadcast_shapes(np.shape(self.value(other)), shape) == shape:
                    return other
        return text

    def elementwise(self, a):
        operands = {"a": a, "b": self.like(a), "c": self.like(a)}
        return f"(lambda a, b, c: {self.rng.choice(ELEMENTWISE)})({', '.join(operands.values())})"

    def expression(self):
        rng, a = self.rng, self.array()
        shape = np.shape(self.value(a))
        if not shape or rng.random() < 0.45:
            return self.elementwise(a)
        axis, b = rng.randrange(len(shape)), self.like(a)
        axes = tuple(k for k in range(len(shape)) if k == axis or rng.random() < 0.3)
        along, n = ":, " * axis, shape[axis]
        return rng.choice(
            [
                f"{a}.mean({axes}, keepdims={rng.random() < 0.5})",
                f"{a} - {a}.max({axes}, keepdims=True)",
                f"np.prod(np.cos({a} / {n}), {axis})",
                f"np.roll({a}, {rng.choice([1, -1, 2, 7])}, {axis}) - {b}",
                f"{a}[{along}2:] - 2 * {a}[{along}1:-1] + {a}[{along}:-2]",
                f"np.concatenate([{a}, {a} * {b}], {axis})",
                f"np.stack([{a}, {a} - {b}], {axis})",
                f"np.pad({a}, 1)",
                f"{a}[{along}k % {n}]",
                f"{a}[{along}k[0] % {n}] * 1",
                f"{a}[{along}[0, -1, 0]]",
                f"np.cumsum({a}, {axis}) / {n}",
                f"{a} @ ({a} * {b}).T.swapaxes(-1, 0).swapaxes(-1, -2) / {shape[-1]}",
                f"{a} @ {a}.mT / {shape[-1]}",
                f"({a} + {b}).mT @ {a} / {shape[0]}",
                f"{a} @ {a}[{'0, ' * (len(shape) - 1)}:] / {shape[-1]}",
                f"np.lib.stride_tricks.sliding_window_view({a}, 2, {axis}) * 1",
                f"{a} * 2 if {a}.sum() > 0.1 else {a} - 1",
                f"np.zeros_like({a})",
            ]
        )

    def line(self):
        rng, name = self.rng, f"v{len(self.lines)}"
        if rng.random() < 0.7:
            return name, f"{name} = {self.expression()}"
        base = rng.choice(self.names[-3:])
        target, n = self.view(base), len(self.value(base))
        value = self.elementwise(target)
        return None, rng.choice(
            [
                f"{target}[...] = {value}",
                f"{target}[...] += {value}",
                f"{target}[...] = {self.like(target)}",
                f"{base}[{base} > 0.5] = 0.25",
                f"{base}[k % {n}] = {base}[k[::-1] % {n}] * 0.5",
                f"np.add.at({base}, k % {n}, np.sin({base}[0]))",
                f"for i in range(1, {n}): {base}[i] = np.tanh({base}[i - 1] + {base}[i])",
                f"for i in range(12): {target}[...] = np.sin({value}) * 0.5",
            ]
        )

    def source(self, length):
        while len(self.lines) < length:
            with contextlib.suppress(ValueError, IndexError, TypeError, ZeroDivisionError):
                name, line = self.line()
                exec(line, self.scope)
                if name and not 0 < np.size(self.scope[name]) < 200_000:
                    continue
                self.lines.append(line)
                self.names += [name] * bool(name)
        kept = self.names[-1:] + self.rng.sample(self.names, 2)
        loss = " + ".join(f"np.sin({name}).sum()" for name in kept)
        body = [*self.lines, f"return {loss}, {kept[0]}"]
        return "def f(x, y, z, h, k):\n" + "".join(f"    {line}\n" for line in body)


def tuned(rng):
    """Thresholds at which small programs take the ways of large ones."""
    stack = contextlib.ExitStack()
    if rng.random() < 0.7:
        work, tasks = rng.choice([8, 200]), rng.choice([1, 2, 3])
        for module, name, value in [
            *[
                (tiling, "_LARGE_WORK", work),
                (tiling, "_THREAD_WORK", work),
                (tiling, "_TASK_WORK", work),
            ],
            *[(tiling, "_TILE_BYTES", rng.choice([8, 200])), (inlining, "_SPILLS_CACHE", 1)],
            *[(chunking, "_LOOP_OPS", (4, 12)), (chunking, "_SCALAR_OPS", (4, 12))],
            (traversals, "_CROSSES_CACHE", 1),
            (blas, "threads", lambda: tasks),
        ]:
            stack.enter_context(mock.patch.object(module, name, value))
    return stack


def check(rng, device=None):
    """With a device, the compiled function runs there, and the eager one still on the host."""
    shape = tuple(rng.choice(SIDES) for _ in range(rng.randint(1, 3)))
    orders, values = rng.choices("CCF", k=3), np.random.default_rng(rng.randrange(1 << 30))

    def draw():
        shapes = shape, shape, shape[1:]
        arrays = [values.uniform(-1, 1, s).copy(o) for s, o in zip(shapes, orders, strict=True)]
        return [*arrays, float(values.uniform()), values.integers(-99, 99, 6)]

    traced = draw()
    with np.errstate(all="ignore"):
        inputs = dict(zip("xyzk", [*traced[:3], traced[4]], strict=True))
        source = Writer(rng, inputs).source(rng.randint(1, 14))
    exec(source, scope := {"np": tnp})
    eager = tape.value_and_grad(scope["f"], (0, 1, 2), has_aux=True)
    compiled = tape.function(eager)
    with tuned(rng), np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
        for *arrays, h, k in (traced, draw(), draw()):
            try:
                *given, key = [tape.tensor(x, device=device) if device else x for x in (*arrays, k)]
                (ours, aux), gradients = compiled(*given, h, key)
                assert not device or {x.device for x in (ours, aux, *gradients)} == {device}
                (value, other), expected = eager(*arrays, h, tape.tensor(k))
                for a, b in zip((ours, aux, *gradients), (value, other, *expected), strict=True):
                    a, b = np.asarray(a), np.asarray(b)
                    scale = np.abs(b[np.isfinite(b)]).max(initial=1)
                    np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-9 * scale, strict=True)
            except Exception as error:
                error.add_note(f"shape {shape}, orders {orders}\n{source}")
                raise


def main(first, count):
    failures = 0
    for seed in range(first, first + count):
        try:
            check(random.Random(seed))
        except Exception:
            failures += 1
            print(f"seed {seed}\n{traceback.format_exc(-4)}", flush=True)
    print(f"{failures} of {count} failed")
    return failures


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) > 0)
