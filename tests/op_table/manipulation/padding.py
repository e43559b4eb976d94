import numpy as np

from tests.op_table.rows import Input, Row, args


def per_side(pick, rank):
    return pick.choice((), (2,), (rank, 2), (rank, 1))


def border_values(pick, rank):
    return pick.choice(Input(per_side(pick, rank)), 1.5, (1, -2))


def lengths(pick, rank):
    return pick.choice(None, pick.ints(per_side(pick, rank), 1, 5).tolist())


def parity(pick, rank):
    return pick.choice("even", "odd")


def padded(mode, complex=True, **options):
    def draw(pick):
        shape = pick.shape(1, min_side=0 if mode == "constant" else 1)
        widths = pick.ints(per_side(pick, len(shape)), 0, pick.choice(2, 9 // len(shape)))
        drawn = {name: make(pick, len(shape)) for name, make in options.items()}
        return args(Input(shape), widths.tolist(), mode, **drawn)

    return Row(np.pad, draw, complex, name=f"pad {getattr(mode, '__name__', mode)}")


def squared_edges(line, widths, axis, options):
    before, after = widths
    line[:before] = line[before] ** 2
    line[len(line) - after :] = 1.0


ROWS = [
    padded("constant", constant_values=border_values),
    padded("linear_ramp", end_values=border_values),
    *(padded(mode) for mode in ("edge", "wrap")),
    *(padded(mode, reflect_type=parity) for mode in ("reflect", "symmetric")),
    *(padded(mode, False, stat_length=lengths) for mode in ("maximum", "minimum", "mean")),
    padded("median", False, stat_length=lengths),
    Row(np.pad, lambda pick: args(Input(pick.shape(1, 2, 1, 2)), 1, squared_edges), name="pad f"),
]
