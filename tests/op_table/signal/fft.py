import numpy as np

from tests.op_table.rows import Input, Row, args, one_array

NORMS = (None, "ortho", "forward", "backward")


def of_one_axis(pick):
    shape = pick.shape(1, 3, 2, 5)
    n = pick.choice(pick.int(1, 8), None)
    return args(Input(shape), n, pick.axis(shape), norm=pick.choice(*NORMS))


def of_several_axes(pick):
    shape = pick.shape(2, 3, 2, 4)
    axes = pick.choice((0, -1), (-1, 0), (1,))
    s = [pick.choice(pick.int(1, 5), -1) for _ in axes]
    where = pick.choice({"s": s, "axes": axes}, {"axes": axes}, {})
    return args(Input(shape), norm=pick.choice(*NORMS), **where)


def transforms(module, names):
    return [
        Row(
            getattr(module, name),
            of_several_axes if name[-1] in "2n" else of_one_axis,
            complex=not name.startswith(("rfft", "ihfft")),
            same_layout=False,
        )
        for name in names.split()
    ]


FOURIER = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"

ROWS = [
    *transforms(np.fft, FOURIER),
    *(
        Row(f, one_array(1, axes=lambda pick, shape: pick.choice(None, pick.axis(shape), (0, -1))))
        for f in (np.fft.fftshift, np.fft.ifftshift)
    ),
]
