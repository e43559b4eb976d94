"""A catchment model with a loop and a branch, exported with its gradient for `main.c`.

python model.py catchment
cc -std=c99 -Wall -Werror -O2 -I catchment main.c catchment/catchment.c -lm -o calibrate
./calibrate catchment/data.bin 20 0.1
"""

import sys

import numpy as np

import tape

RAIN = np.random.default_rng(0).exponential(2.0, 3650)


def mean_square_runoff(p):
    capacity, rate = p
    store, total = 0.0, 0.0
    for today in RAIN:
        store += today
        runoff = rate * store
        if store > capacity:
            runoff += (store - capacity) / 2
        store -= runoff
        total += runoff**2
    return total / len(RAIN)


value_and_gradient = tape.function(tape.value_and_grad(mean_square_runoff))

if __name__ == "__main__":
    value_and_gradient.export(sys.argv[1], np.array([20.0, 0.1]))
