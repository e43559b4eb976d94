import numpy as np

import tape

X = np.array([0.5, -1.0, 2.0, 0.25, 3.0, -0.75])


def counted(f):
    """`f` compiled, with a list that grows whenever its Python runs."""
    runs = []

    def noted(*args, **kwargs):
        runs.append(1)
        return f(*args, **kwargs)

    return tape.function(noted), runs


class Slotted:
    __slots__ = ("n",)

    def __init__(self, n):
        self.n = n

    def __mul__(self, other):
        return self.n * other

    def scaled(self, x):
        return self.n * x
