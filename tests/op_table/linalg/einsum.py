import numpy as np

from tests.op_table.rows import Input, Row, args

LABELS = "ijkB"


def any_sum(pick):
    sizes = dict(zip(LABELS, pick.shape(4, 4, max_side=3), strict=True))
    batch = pick.shape(0, 2, 1, 2)
    terms, operands = [], []
    for _ in range(pick.choice(2, 1, 3, 4)):
        labels = [pick.choice(*LABELS) for _ in range(3 - pick.int(0, 3))]
        own = {c: pick.choice(n, n, n, 1) for c, n in sizes.items()}
        shape, at = [own[c] for c in labels], pick.int(0, len(labels))
        if pick.bool():
            labels[at:at], shape[at:at] = ["..."], pick.broadcastable(batch)
        terms.append("".join(labels))
        operands.append(Input(tuple(shape), -1.0, 1.0))
    inputs = ",".join(terms)
    kept = "".join(c for c in "kBij" if c in inputs and pick.bool())
    result = pick.choice(f"->...{kept}", f" -> {kept}...", "")
    return args(inputs + result, *operands)


def with_keywords(pick):
    a, b, c = Input((2, 3)), Input((3, 4)), Input((4, 2))
    return pick.choice(
        args(Input((3, 2, 3)), [1, ..., 1], [..., 1]),
        args(a, [0, 27], b, [27, 1]),
        args("ij,jk,kl", a, b, c, optimize=pick.choice(True, "optimal", ("greedy", 1))),
        args("ij,jk,ki->i", a, b, c, optimize=["einsum_path", (1, 2), (0, 1)]),
        args("ij,jk->ki", a, b, order="F"),
    )


ROWS = [
    Row(np.einsum, any_sum, complex=True, same_layout=False),
    Row(np.einsum, with_keywords, name="einsum-keywords", same_layout=False),
    Row(
        lambda *operands: np.einsum_path("ij,jk,kl", *operands)[1],
        lambda pick: args(Input((2, 3)), Input((3, 4)), Input((4, 1))),
        covers=(np.einsum_path,),
    ),
]
