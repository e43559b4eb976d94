"""Sample the posterior of a NumPy model with NUTS from BlackJAX, a library for JAX.

The model is an epidemic, stepped hour by hour, in which people meet less for a month. The
counts of cases are simulated, so the true rates are known.
"""

import argparse

import blackjax
import jax

import tape
import tape.numpy as np

jax.config.update("jax_enable_x64", True)

PEOPLE, DAYS = 10_000, 90
TRUTH = {"infection": 0.4, "recovery": 0.15, "caution": 0.6}


def expected_cases(infection, recovery, caution):
    susceptible, ill = PEOPLE - 10.0, 10.0
    cases = np.zeros(DAYS)
    for day in range(DAYS):
        rate = infection * caution if 20 <= day < 50 else infection
        for _ in range(24):
            new = rate * susceptible * ill / PEOPLE / 24
            susceptible, ill = susceptible - new, ill + new - recovery * ill / 24
            cases[day] += new
    return cases


COUNTS = np.random.default_rng(0).poisson(expected_cases(**TRUTH))


@tape.to_jax
@tape.function
def log_posterior(logs):
    """Poisson counts, and a log-normal prior on each rate."""
    means = expected_cases(*np.exp(logs))
    return np.sum(COUNTS * np.log(means) - means) - np.sum((logs + 1) ** 2) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    draws = parser.parse_args().draws

    warm_up_key, key = jax.random.split(jax.random.key(0))
    warm_up = blackjax.window_adaptation(blackjax.nuts, log_posterior, False)
    (state, settings), _ = warm_up.run(warm_up_key, -jax.numpy.ones(3), draws)
    nuts = blackjax.nuts(log_posterior, **settings)

    def draw(state, key):
        state, _ = nuts.step(key, state)
        return state, state.position

    _, logs = jax.lax.scan(draw, state, jax.random.split(key, draws))
    for (name, truth), rates in zip(TRUTH.items(), np.exp(np.asarray(logs)).T, strict=True):
        print(f"{name} = {rates.mean():.4f} +- {rates.std():.4f} (truly {truth})")


if __name__ == "__main__":
    main()
