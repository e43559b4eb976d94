import numpy as np

from tests.op_table.rows import Input, Row, args


def basic_key(pick, shape):
    items = [
        pick.choice(slice(pick.int(0, 1), None), pick.int(-n, n - 1), slice(None, None, -2))
        for n in shape[: pick.int(0, len(shape))]
    ]
    items.insert(pick.int(0, len(items)), None)
    return pick.choice(tuple(items), (*items, ...), (..., -1), 0)


def advanced_key(pick, shape):
    repeats = pick.ints((2, 3), -shape[0], shape[0] - 1)
    return pick.choice(
        repeats,
        pick.mask(shape),
        (..., [0, 0, shape[-1] - 1]),
        (pick.mask(shape[0]), None),
        (repeats, ..., pick.ints(3, 0, shape[-1] - 1)) if len(shape) > 1 else repeats.tolist(),
    )


def reading(key):
    return lambda pick: args(Input(shape := pick.shape(1, min_side=1)), key(pick, shape))


def writing(key):
    def draw(pick):
        x, chosen = reading(key)(pick).args
        return args(x, chosen, Input(pick.broadcastable(np.empty(x.shape)[chosen].shape)))

    return draw


def write(x, key, value):
    y = np.exp(x)
    y[key] = value
    return y * y


def write_through_view(x, key, value):
    y = np.exp(x.T)
    stale = y[::-1].T
    y.T[key] = value
    return y * y, stale * stale


def add_in_place(x, key, value):
    y = np.exp(x)
    y[key] += value
    return y * y


def add_at(x, key, value):
    y = np.exp(x)
    if isinstance(y, np.ndarray):  # NumPy misreads a value that it must broadcast into a vector
        value = np.broadcast_to(value, y[key].shape)
    np.add.at(y, key, value)
    return y * y


ROWS = [
    row
    for key in (basic_key, advanced_key)
    for row in [
        Row(lambda x, key: x[key], reading(key), True, name=f"read {key.__name__}"),
        *(
            Row(f, writing(key), True, name=f"{f.__name__} {key.__name__}")
            for f in (write, write_through_view, add_in_place, add_at)
        ),
    ]
]
