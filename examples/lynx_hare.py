"""Fit a predator-prey model to twenty-one years of lynx and hare pelts.

The model is ordinary NumPy: a loop that fills an array. The one change is the import of `np`.
"""

import argparse
from functools import partial
from timeit import repeat, timeit

import matplotlib.pyplot as plt
from scipy.optimize import minimize

import tape.numpy as np
from tape import Tape, function, value_and_grad

# Thousands of pelts collected by the Hudson's Bay Company, 1900 to 1920, as tabulated in the Stan
# project's Lotka-Volterra case study (Carpenter, 2018).
# fmt: off
HARE = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
        40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNX = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
        8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
# fmt: on
PELTS = np.column_stack([HARE, LYNX])
STEPS_A_YEAR = 10
GUESS = {"a": 0.5, "b": 0.025, "c": 0.8, "d": 0.025, "hare(1900)": 30.0, "lynx(1900)": 4.0}


def simulate(params):
    """Both populations at each step of RK4."""
    a, b, c, d = params[:4]

    def rates(y):
        hare, lynx = y
        dh = a * hare - b * hare * lynx
        dl = d * hare * lynx - c * lynx
        return np.array([dh, dl])

    h = 1 / STEPS_A_YEAR
    out = np.zeros(((len(PELTS) - 1) * STEPS_A_YEAR + 1, 2))
    out[0] = params[4:]
    for i in range(1, len(out)):
        y = out[i - 1]
        k1 = rates(y)
        k2 = rates(y + h / 2 * k1)
        k3 = rates(y + h / 2 * k2)
        k4 = rates(y + h * k3)
        out[i] = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return out


def misfit(log_params):
    """In logarithms, the parameters stay positive."""
    yearly = simulate(np.exp(log_params))[::STEPS_A_YEAR]
    return np.sum((np.log(yearly) - np.log(PELTS)) ** 2)


def misfit_and_gradient(log_params):
    with Tape() as t:
        log_params = t.watch(log_params)
        value = misfit(log_params)
    return float(value), t.gradient(value, log_params).numpy()


def show_times(log_params):
    compiled = function(value_and_grad(misfit))
    once = timeit(lambda: compiled(log_params), number=1)
    eager, fast = (
        min(repeat(partial(f, log_params), number=1, repeat=5))
        for f in (misfit_and_gradient, compiled)
    )
    print(f"\nOne gradient takes {eager * 1e3:.1f} ms on the tape,")
    print(f"and {fast * 1e3:.3f} ms under tape.function, after {once:.1f} s to compile it.")


def fit():
    history = []

    def show_progress(intermediate_result):
        history.append(intermediate_result.fun)
        print(f"step {len(history):2}   sum of squares {history[-1]:.5g}", flush=True)

    start = np.log(list(GUESS.values()))
    return minimize(misfit_and_gradient, start, jac=True, method="BFGS", callback=show_progress)


def plot(params, path):
    curves = simulate(params)
    years = 1900 + np.arange(len(curves)) / STEPS_A_YEAR
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for k, (name, colour) in enumerate([("hare", "tab:blue"), ("lynx", "tab:orange")]):
        axes.plot(years, curves[:, k], color=colour, label=f"{name}, model")
        axes.plot(years[::STEPS_A_YEAR], PELTS[:, k], "o", color=colour, label=f"{name}, pelts")
    axes.set(xlabel="year", ylabel="thousands", xticks=range(1900, 1921, 5), ylim=(0, 95))
    axes.set_title("Lotka-Volterra fit to the Hudson's Bay Company's pelts")
    axes.legend(ncols=4, loc="upper center", frameon=False)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", default="lynx_hare.png", help="where to save the picture")
    path = parser.parse_args().plot
    result = fit()
    params = np.exp(result.x)
    print()
    for name, value in zip(GUESS, params, strict=True):
        print(f"{name:>14} = {value:#.5g}")
    print(f"sum of squares = {result.fun:.5g}")
    show_times(result.x)
    plot(params, path)
    print(f"\nSaved the plot to {path}")


if __name__ == "__main__":
    main()
