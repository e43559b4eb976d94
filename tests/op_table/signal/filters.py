import numpy as np

from tape.scipy import signal
from tests.op_table.rows import Input, Row, args


def pair(pick, min_dims, max_dims):
    large = pick.shape(min_dims, max_dims, 1)
    small = tuple(n - pick.int(0, n - 1) for n in large)
    return (Input(large), Input(small))[:: pick.choice(1, -1)]


def mode(pick):
    return pick.choice("same", "valid", "full")


def by_any_method(pick):
    return args(*pair(pick, 1, 3), mode(pick), pick.choice("auto", "direct", "fft"))


def along_axes(pick):
    return pick.choice(
        args(*pair(pick, 1, 3), mode(pick)),
        args(Input((3, 5)), Input((pick.choice(1, 3), 2)), mode(pick), axes=-1),
    )


def in_the_plane(pick):
    boundary = pick.choice("fill", "wrap", "symm")
    return args(*pair(pick, 2, 2), mode(pick), boundary, pick.choice(0, 1.5))


def stable(a):
    return a + 3 * (np.arange(len(a)) == 0)


def filtered(pick):
    shape = pick.shape(1, 3, 1, 5)
    axis, m, n = pick.axis(shape), pick.int(1, 4), 3 - pick.int(0, 2)
    state = list(shape)
    state[axis] = max(m, n) - 1
    zi = pick.choice(Input(tuple(state)), None) if state[axis] else None
    return args(Input((m,)), Input((n,), -1, 1, stable), Input(shape), axis, zi)


SECTIONS = np.array([[1, 2, -1, 1, 0.25, 0.125], [0.5, 0, 1, 1, -0.5, 0.25]], np.float32)


def sections(pick):
    return args(SECTIONS, Input((4,)), zi=pick.choice(None, None, np.ones((2, 2), np.float32)))


def row(f, draw):
    name = f"scipy.signal.{f.__name__}"
    return Row(f, draw, complex=True, name=name, same_layout=False)


ROWS = [
    row(signal.convolve, by_any_method),
    row(signal.correlate, by_any_method),
    row(signal.fftconvolve, along_axes),
    row(signal.oaconvolve, along_axes),
    row(signal.convolve2d, in_the_plane),
    row(signal.correlate2d, in_the_plane),
    row(signal.lfilter, filtered),
    row(signal.sosfilt, sections),
]
