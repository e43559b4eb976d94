"""Random programs of ops, views and writes, differentiated in random modes.

Expected values come from plain NumPy: finite differences of the same source, with plain loops in
place of the transforms. CI runs a few hundred. For more:

    python -m tests.harness.random_programs 100000
"""

import argparse
import itertools
import random
import traceback
from collections import Counter
from dataclasses import dataclass

import numpy as np

import tape
import tape.numpy as tnp

# Every expression is an n by n array. Each `@` stands for another expression.
EXPRESSIONS = [
    *["(@ + @)", "(@ - @)", "(@ * @)", "(-@)", "(@ / (2 + abs(np.sin(@.real)) ** 2))"],
    *["np.sin(@ * 0.3)", "np.exp(@ * 0.1)", "(@ ** 2 * 0.3)", "np.conj(@)", "(@.real * @)"],
    *["np.where(M, @, @)", "np.where(M[0], @, 0.0)", "np.triu(@)", "(np.maximum(@.real, 0.3) * @)"],
    *["(@ - @.mean(0))", "(@.sum() / M.size - @)", "(@ * @[1])", "(@ + @[0, 1])"],
    *["(@ * np.max(@.real, 0))", "(@ * np.logaddexp.reduce(@.real, 1))"],
    *["(@ * np.cumsum(@, 1) / n)", "(@ * np.prod(@[:2], 0) * 0.3)", "(np.matmul(@, @) / n)"],
    *["(np.einsum('ij,kj->ik', @, @) / n)", "@[K]", "@[:, K]", "np.roll(@, 1, 0)"],
    *["np.broadcast_to(@[:, :1], M.shape)", "np.concatenate([@[:1], -@[1:]])", "(@ * np.diag(@))"],
    *["@.reshape(-1)[::-1].reshape(n, n)", "@.copy('F')", "np.array([*@[:-1], @[0]])"],
    *["recompute(lambda p, q: p * np.sin(q * 0.3))(@, @)", "recompute(lambda p: p * x)(@)"],
    *["iterate(lambda i, s: s * 0.5 + np.sin(x) * s[::-1] * 0.3, @, 3)", "half_square(@)"],
    *["vmap(lambda p, q: p * q[::-1])(@, @)", "(stop_gradient(@) * @)"],
]
VIEWS = ["", "", "", ".T", "[::-1]", "[:, ::-1]", ".T[::-1]", "[...]", "[None][0]"]
KEYS = ["[0]", "[1:]", "[:, 1]", "[0, 1]", "[M]", "[::2, 1:]", "[...]", "[K[:2]]", "[1, 1:2]"]
# `#` stands for a view of a named array, `$` for one key, and `?` for a new name.
STATEMENTS = [
    *["? = @ * 1", "? = #", "#$ = @$ * 0.7", "#$ = @$ * 0.7", "#$ += @$ * 0.7", "#$ -= @$ * 0.7"],
    *["#$ *= @$ * 0.7", "#$ = 0.5", "#[1:] = #[:-1]", "#[K] = @ * 1", "np.add.at(#, K, @ * 0.3)"],
    *["np.multiply(@, 0.5, out=#)", "np.add(@, 0.5, out=#, where=M)", "#.real[1] = @.real[0] * 1"],
    "for i in range(1, min(n, 5)): #[i, 0] = np.sin(#[i - 1, 1] * 0.3) * #[0, i]",
    "for i in range(1, min(n, 5)): #[0, i] = np.dot(#[:, 0], #[i]) / n",
]
# Tapes copy, journal and pool arrays differently as they grow.
SIDES = {3: 80, 9: 12, 17: 7, 96: 0.5}


def write_source(rng, is_complex):
    names = ["a", "b", "c"]

    def fill(template, depth):
        key, parts = rng.choice(KEYS), []
        for mark in template:
            if mark == "@" and depth < 2 and rng.random() < 0.55:
                parts.append(fill(rng.choice(EXPRESSIONS), depth + 1))
            elif mark in "@#":
                parts.append(rng.choice(names) + rng.choice(VIEWS))
            else:
                parts.append(key if mark == "$" else mark)
        return "".join(parts)

    lines = ["x = x * (0.8 + 0.5j)"] * is_complex + ["a, b, c = x * 1, np.cos(x), np.zeros_like(x)"]
    for k in range(rng.randint(1, 5)):
        template = rng.choice(STATEMENTS + ["#.imag[:, 0] = @.real[1] * 1"] * is_complex)
        lines.append(fill(template, 0).replace("?", f"v{k}"))
        names += [f"v{k}"] * ("?" in template)
    lines.append(fill("return (@ + # * #)", 0) + ".imag" * is_complex)
    return "def f(x):\n" + "".join(f"    {line}\n" for line in lines)


@tape.custom_gradient
def half_square(x):
    return x * x * 0.5, lambda dy: (dy * np.conj(x),)


def plain_iterate(step, state, n):
    for i in range(n):
        state = step(i, state)
    return state


class Program:
    """`f` under tape, the scalar `loss` that weights it, and that loss in plain NumPy."""

    def __init__(self, seed):
        self.rng, values = random.Random(seed), np.random.default_rng(seed)
        (n,) = self.rng.choices(list(SIDES), list(SIDES.values()))
        self.source = write_source(self.rng, self.rng.random() < 0.25)
        self.x, self.u, self.v, self.weights = values.uniform(-1, 1, (4, n, n))
        self.x = self.x.copy(self.rng.choice("CCF"))
        shared = {"n": n, "M": values.random((n, n)) < 0.6, "K": values.integers(0, n, n)}
        shared["K"][:2] = 0, 2
        ours = {name: getattr(tape, name) for name in tape.__all__ if name in self.source}
        ours |= {"np": tnp, "half_square": half_square, **shared}
        plain = {
            "np": np,
            "recompute": lambda f: f,
            "iterate": plain_iterate,
            "half_square": lambda x: x * x * 0.5,
            "vmap": lambda f: lambda *xs: np.stack(list(map(f, *xs))),
            "stop_gradient": lambda x: self._frozen.setdefault(next(self._calls), x.copy("K")),
            **shared,
        }
        code = compile(self.source, "<program>", "exec")
        exec(code, ours)
        exec(code, plain)
        self.f, self._plain_f = ours["f"], plain["f"]
        self._frozen = {}  # what each stop_gradient gave in the first run, which is at x itself
        self.value = self.plain_loss(0, 0)

    def loss(self, x):
        return (self.f(x) * self.weights).sum()

    def plain_loss(self, along_u, along_v):
        self._calls = itertools.count()
        x = self.x.copy("K")
        x += along_u * self.u + along_v * self.v
        return (self._plain_f(x) * self.weights).sum()

    def expected(self, order):
        """The derivative along u, and then v. None if two steps disagree, as they do at a kink."""
        at = self.plain_loss
        for h in (1e-5, 1e-6) if order == 1 else (2e-4, 4e-5):
            if order == 1:
                far, near = ((at(s, 0) - at(-s, 0)) / (2 * s) for s in (2 * h, h))
            else:
                far, near = (
                    (at(s, s) - at(s, -s) - at(-s, s) + at(-s, -s)) / (4 * s * s)
                    for s in (2 * h, h)
                )
            if abs(far - near) < 0.1 * self.tolerance(order, near):
                return near
        return None

    def tolerance(self, order, value):
        return (1e-11, 1e-6, 1e-4)[order] * (len(self.x) + abs(value))


@dataclass
class Modes:
    """Ways to the derivative of a program's loss along u, or along u and then v."""

    p: Program

    def reverse(self, x):
        return (tape.grad(self.p.loss)(x) * self.p.u).sum()

    def forward(self, x):
        return tape.jvp(self.p.loss, (x,), (self.p.u,))[1]

    def variable(self, x):
        v = tape.Variable(x)
        with tape.Tape() as t:
            y = self.p.loss(v)
        if "lambda" not in self.p.source:  # what is run again must find the Variable as it was
            v.assign(np.zeros_like(x))
        return (t.gradient(y, v) * self.p.u).sum()

    def batched_forward(self, x):
        x = tape.tensor(x)
        with tape.ForwardAccumulator(x, np.stack([self.p.v, self.p.u]), batched=True) as forward:
            y = self.p.loss(x)
        return forward.jvp(y)[1]

    def vmap_of_reverse(self, x):
        return tape.vmap(self.reverse)(np.stack([x / 2, x]))[1]

    def vmap_of_forward(self, x):
        return tape.vmap(self.forward)(np.stack([x / 2, x]))[1]

    def reverse_of_vmap(self, x):
        gradient = tape.grad(lambda xs: tape.vmap(self.p.loss)(xs).sum())(np.stack([x / 2, x]))
        return (gradient[1] * self.p.u).sum()

    def recomputed(self, x):
        return (tape.grad(tape.recompute(self.p.loss))(x) * self.p.u).sum()

    def jacobian(self, x):
        mode = self.p.rng.choice(["forward", "reverse"])
        return np.einsum(
            "ijkl,ij,kl", tape.jacobian(self.p.f, mode=mode)(x), self.p.weights, self.p.u
        )

    def sparse_jacobian(self, x):
        matrix = tape.sparse_jacobian(lambda flat: self.p.f(flat.reshape(x.shape)))(x.ravel())
        return self.p.weights.ravel() @ matrix @ self.p.u.ravel()

    def reverse_of_reverse(self, x):
        return (tape.grad(self.reverse)(x) * self.p.v).sum()

    def reverse_of_forward(self, x):
        return (tape.grad(self.forward)(x) * self.p.v).sum()

    def forward_of_reverse(self, x):
        return tape.jvp(self.reverse, (x,), (self.p.v,))[1]

    def forward_of_forward(self, x):
        return tape.jvp(self.forward, (x,), (self.p.v,))[1]

    def persistent(self, x):
        with tape.Tape(persistent=True) as t:
            x = t.watch(x)
            slope = (t.gradient(self.p.loss(x), x) * self.p.u).sum()
        return (t.gradient(slope, x) * self.p.v).sum()

    def hessian(self, x):
        return np.einsum("ijkl,ij,kl", tape.hessian(self.p.loss)(x), self.p.u, self.p.v)


FIRST_ORDER = """forward variable batched_forward vmap_of_reverse vmap_of_forward reverse_of_vmap
    recomputed jacobian sparse_jacobian""".split()
SECOND_ORDER = """reverse_of_reverse reverse_of_forward forward_of_reverse forward_of_forward
    persistent hessian""".split()
SMALL_ONLY = {"jacobian", "sparse_jacobian", "hessian"}


def check(seed):
    """Check a program in reverse mode and one more. Returns the modes that could be judged."""
    p = Program(seed)
    others = [m for m in FIRST_ORDER + SECOND_ORDER if len(p.x) == 3 or m not in SMALL_ONLY]
    results = [("value", 0, p.loss(tape.tensor(p.x)), p.value)]
    for mode in "reverse", p.rng.choice(others):
        order = 1 + (mode in SECOND_ORDER)
        if (expected := p.expected(order)) is not None:
            results.append((mode, order, getattr(Modes(p), mode)(p.x), expected))
    for mode, order, ours, expected in results:
        assert abs(float(ours) - expected) <= p.tolerance(order, expected), (
            f"{mode} gives {ours}, and NumPy {expected}, for seed {seed}:\n{p.source}"
        )
    return [mode for mode, *_ in results]


def main():
    parser = argparse.ArgumentParser(description="Check random programs against NumPy.")
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, judged, failed = parser.parse_args(), Counter(), []
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        try:
            judged.update(check(seed))
        except Exception:
            failed.append(seed)
            print(f"Seed {seed}:\n{Program(seed).source}{traceback.format_exc(-3)}", flush=True)
        if done % 1000 == 0 or done == options.count:
            print(f"{done} programs, {len(failed)} failed", flush=True)
    print(f"Judged: {dict(judged)}")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
