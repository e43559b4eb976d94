from tests.op_table.protocols.callbacks import both
from tests.op_table.rows import Input, args


def mixed(pick):
    return args(Input((3,)), Input((), 3.1, 3.9), Input((3, 2)))


USES = {
    "r_": lambda xp, v, s, m: xp.r_[0, v, s, [s, 1.0], 0:s, s:1:3j],
    "r_ keeping a dtype": lambda xp, v, s, m: xp.r_[1.0, v, 2],
    "r_ with a directive": lambda xp, v, s, m: (xp.r_["0,2", v, m.T], xp.r_["1,3,0", v, v]),
    "c_": lambda xp, v, s, m: (xp.c_[v, m, 0:s:3j], xp.c_[s, 1, v[None]]),
    "mgrid": lambda xp, v, s, m: (xp.mgrid[0:s:4j], xp.mgrid[s : 2 * s : 3j, 0:s]),
    "ogrid": lambda xp, v, s, m: xp.ogrid[s : 2 * s : 3j, 0:s, :2],
}

ROWS = [both(name, use, mixed, same_layout=False) for name, use in USES.items()]
