import tempfile

import numpy as np

import tape.numpy as tnp
from tape.ops.arrays import lay_out
from tests.op_table.rows import ANY, Input, Row, args, elementwise, one_array


def order(pick, shape):
    return pick.choice(*"KCFA")


def nested(pick):
    shape = pick.shape(0, 2)
    return args([[Input(shape), np.ones(shape)], [Input(shape), Input(shape)]])


def ours(function, draw):
    return Row(getattr(tnp, function.__name__), draw, True, (function,), reference=function)


def like(function, *given, **options):
    return Row(lambda x: function(*given, like=x, **options), one_array(), covers=(function,))


def from_file(x):
    with tempfile.TemporaryFile() as file:
        np.arange(3.0).tofile(file)
        file.seek(0)
        return np.fromfile(file, like=x)


def needs(pick, shape):
    return pick.choice(None, "C", "FO", ["WRITEABLE", "aligned"])


ROWS = [
    Row(np.copy, one_array(order=order), complex=True),
    Row(lambda x: np.astype(x, complex), one_array(), covers=(np.astype,)),
    Row(lambda x: lay_out(x, order=(1, 0)), one_array(2, 2), name="lay_out"),
    ours(np.array, nested),
    *(ours(f, one_array(order=order)) for f in (np.asarray, np.asanyarray)),
    *(ours(f, one_array()) for f in (np.ascontiguousarray, np.asfortranarray)),
    ours(np.full, lambda pick: args((2, 3), Input(pick.broadcastable((2, 3))))),
    *(Row(f, one_array(order=order)) for f in (np.zeros_like, np.ones_like)),
    Row(lambda x: np.empty_like(x).shape, one_array(), covers=(np.empty_like,)),
    Row(lambda x, y: np.full_like(x + y, y), elementwise(ANY, ANY), covers=(np.full_like,)),
    *(like(f, 2) for f in (np.zeros, np.ones, np.eye, np.identity, np.tri)),
    Row(lambda x: np.empty(2, like=x).shape, one_array(), covers=(np.empty,)),
    like(np.frombuffer, np.arange(3.0).tobytes()),
    like(np.fromfunction, np.add, (2, 3)),
    like(np.fromstring, "1 2", sep=" "),
    *(like(f, ["1 2", "3 4"]) for f in (np.loadtxt, np.genfromtxt)),
    Row(from_file, one_array(), covers=(np.fromfile,)),
    ours(np.require, one_array(requirements=needs)),
    ours(np.asarray_chkfinite, one_array(order=order)),
]
