"""Random source text with nested loops, branches, jumps and writes through aliases."""

import linecache
import random

import tape.numpy

N = 9
SCALARS, VECTORS = "abc", "uvw"
HEAD = """\
def f(x):
    a, b, c, n = x[0], 0.5, 0, 0
    u, v, m = x * 0.5, np.cos(x), np.outer(x[:3], x[3:6])
    w = {alias}
    log = [x[1]]
"""
TAIL = "    return a + b * c + np.sin(u) @ v + w.sum() + (m * m).sum() + sum(log) + n\n"


class Writer:
    def __init__(self, seed):
        self.random, self.counters, self.lines = random.Random(seed), [], []
        self.pick = lambda *choices: self.random.choice(choices)

    def one_of(self, *makers):
        return self.pick(*makers)()

    def index(self):
        """From 0 to N - 1."""
        i, j = (self.pick(*self.counters, str(self.random.randrange(N))) for _ in range(2))
        return self.pick(i, i, f"{N - 1} - {i}", f"({i} + 2 * {j}) % {N}", f"n % {N}")

    def vector(self):
        return self.pick(*VECTORS, "x")

    def number(self, depth=2):
        if depth == 0:
            return self.one_of(
                lambda: self.pick(*SCALARS),
                lambda: f"{self.vector()}[{self.index()}]",
                lambda: f"{self.vector()}[-1 - ({self.index()})]",
                lambda: f"m[({self.index()}) % 3, {self.random.randrange(3)}]",
                lambda: self.pick("0.3", "log[-1]", f"0.1 * ({self.index()})"),
            )
        p, q, i = self.number(depth - 1), self.number(depth - 1), self.index()
        return self.one_of(
            lambda: f"({p} {self.pick(*'+-*')} {q})",
            lambda: f"({p} {self.pick(*'+-*')} {q})",
            lambda: f"{p} / (2 + ({q}) ** 2)",
            lambda: f"{self.pick('np.sin', 'np.tanh', 'abs')}({p} + 0.01)",
            lambda: f"{self.pick('min', 'max')}({p}, {q} + 0.013)",
            lambda: f"({p} if {self.test(0)} else {q})",
            lambda: f"0.2 * ({self.vector()}[:{i}] @ {self.vector()}[:{i}][::-1])",
            lambda: f"{self.vector()}[{i}:].{self.pick('mean', 'sum')}()",
        )

    def test(self, depth=1):
        if depth and self.random.random() < 0.3:
            return f"{self.test(0)} {self.pick('and', 'or', 'and not')} {self.test(0)}"
        return self.one_of(
            lambda: f"{self.number(depth)} > {self.random.uniform(0, 0.9):.4f}",
            lambda: f"{self.number(0)} < {self.number(0)} + 0.0171",
            lambda: f"({self.index()}) % 3 == 1",
        )

    def simple(self):
        s, y, z = self.pick(*SCALARS), self.pick(*VECTORS), self.vector()
        value, i = f"np.tanh({self.number()})", self.index()
        return self.pick(
            f"{s} = {value}",
            f"{s} = {value}",
            f"{s} = {s} + 0.1 * {value}",
            f"{y}[{i}] = {value}",
            f"{y}[{i}] += 0.1 * {value}",
            f"{y}[1:] = np.sin({z}[:-1]) * {value}",
            f"{y}[:-2] = {z}[2:]",
            f"{y}[:{i}] *= {value}",
            f"{y}[{i}:] -= 0.1 * np.tanh({z}[{i}:])",
            f"m[({i}) % 3] = np.tanh(m @ {z}[2:5])",
            f"{y}[3:6] = m.T[({i}) % 3]",
            self.pick(f"{y} = np.tanh({z} * {value})", "u, v = v, u", "a, b = b, a"),
            "n += 1",
            f"log.append({value})",
        )

    def block(self, indent, budget, in_loop):
        for _ in range(self.random.randint(1, 3)):
            kind, pad = self.random.random(), "    " * indent
            if budget and kind < 0.3:
                self.loop(indent, budget)
            elif budget and kind < 0.55:
                self.lines.append(f"{pad}if {self.test()}:")
                self.block(indent + 1, budget - 1, in_loop)
                if in_loop and self.random.random() < 0.4:
                    self.lines.append(f"{pad}    {self.pick('break', 'continue')}")
                if self.random.random() < 0.5:
                    self.lines.append(f"{pad}else:")
                    self.block(indent + 1, budget - 1, in_loop)
            else:
                self.lines.append(pad + self.simple())

    def loop(self, indent, budget):
        pad, k = "    " * indent, f"i{len(self.counters)}"
        if self.random.random() < 0.2:
            self.lines += [
                f"{pad}{k} = 0",
                f"{pad}while {k} < {N - 1} and ({k} < 2 or {self.test(0)}):",
                f"{pad}    {k} += 1",
            ]
        else:
            bounds = self.pick(N, N, f"{N - 1}, 0, -1", self.index(), f"{self.index()}, {N}, 2")
            self.lines.append(f"{pad}for {k} in range({bounds if self.counters else N}):")
        self.counters.append(k)
        self.block(indent + 1, budget - 1, in_loop=True)
        self.counters.pop()

    def body(self):
        for _ in range(2):
            self.loop(1, budget=3)


class AliasWriter(Writer):
    """Short programs that do little but pass arrays from name to name, and write to them."""

    def test(self, depth=1):
        return self.pick(f"x[{self.index()}] > 0.5", f"({self.index()}) % 3 == 1")

    def simple(self):
        y, z = self.random.sample(VECTORS, 2)
        return self.pick(
            *[f"{y}, {z} = {z}, {y}"] * 2,
            f"{y} = {self.pick(z, z, f'{z}[::-1]', f'np.sin({z})')}",
            f"{y} = {self.pick(z, f'np.cos({y})')}",
            f"{y}[2] = np.cos({y}[2] + a)",
            f"a = np.sin(a + {y}[2])",
        )

    def body(self):
        for _ in range(self.random.randint(2, 3)):
            self.loop(1, budget=self.random.randint(1, 2))
            self.lines += ["    " + self.simple()] * self.pick(0, 1)


def program(seed, kind=Writer):
    """A scalar function of N numbers, and its source."""
    writer = kind(seed)
    writer.body()
    head = HEAD.format(alias=writer.pick("u", "u[::-1]", "x + 1", "x * x"))
    source, name = head + "\n".join(writer.lines) + "\n" + TAIL, f"<random program {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope := {"np": tape.numpy})
    return scope["f"], source
