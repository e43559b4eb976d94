import numpy as np

from tests.op_table.rows import Input, Row, args


def of_repeats(f, count=1, flags=(), **options):
    """A row for `f` on `count` arrays that are drawn, with repeats, from one pool of numbers."""

    def draw(pick):
        places = [pick.ints(pick.shape(1, 2), 0, 4) for _ in range(count)]
        return args(Input((5,)), places, **{flag: pick.bool() for flag in flags})

    def call(pool, places, **drawn):
        result = f(*(pool[p] for p in places), **drawn, **options)
        return np.sort(result) if f is np.unique_values else result  # it promises no order

    name = " ".join([f.__name__, *options])
    return Row(call, draw, complex=True, covers=(f,), name=name, same_layout=False)


def trim(x, keep, how):
    return np.trim_zeros(np.where(keep, x, 0), how)


EXTRAS = "return_index", "return_inverse", "return_counts"

ROWS = [
    of_repeats(np.unique, flags=EXTRAS),
    of_repeats(np.unique, flags=EXTRAS, axis=-1),
    *map(of_repeats, (np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values)),
    *(of_repeats(f, 2) for f in (np.union1d, np.setxor1d, np.setdiff1d)),
    of_repeats(np.intersect1d, 2, ["return_indices"]),
    Row(
        trim,
        lambda pick: args(Input((6,)), pick.mask((6,)), pick.choice("fb", "f", "B")),
        covers=(np.trim_zeros,),
    ),
]
