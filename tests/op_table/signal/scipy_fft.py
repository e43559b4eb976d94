from dataclasses import replace

from tape.scipy import fft
from tests.op_table.rows import Input, Row, args
from tests.op_table.signal.fft import FOURIER, NORMS, transforms


def real_transform(name):
    def draw(pick):
        shape = pick.shape(1, 2, 2)
        n, axis = pick.choice(None, pick.int(2, 6)), pick.choice(pick.axis(shape), -1)
        place = pick.choice((n, axis), ()) if name[-1] == "n" else (n, axis)
        options = {"norm": pick.choice(*NORMS), "orthogonalize": pick.choice(None, False, True)}
        return args(Input(shape), pick.int(1, 4), *place, **options)

    return Row(getattr(fft, name), draw, same_layout=False)


REAL = "dct idct dst idst dctn idctn dstn idstn"

ROWS = [
    replace(row, name=f"scipy.fft.{row.f.__name__}")
    for row in (*transforms(fft, FOURIER), *map(real_transform, REAL.split()))
]
