"""NumPy functions to send across a bridge."""

import tape
import tape.numpy as np


def simulate(x, w):
    """A loop, a branch, and a write to an argument."""
    x[0] = x[0] * 2
    for k in range(3):
        x = np.tanh(w @ x) if x[k] > 0 else np.sin(x) * w[k]
    return x


def nested(p, scale, *, power=2):
    return {"sum": (np.sum(p["a"] ** power) * p["b"][0] * scale, None), "top": np.argmax(p["a"])}


def noisy(x):
    return x * np.random.default_rng().normal(size=x.shape)


X = np.array([0.3, -0.4, 0.9])
W = np.cos(np.arange(9.0)).reshape(3, 3)
BATCH = np.stack([X, -X, X + 0.5])
FORMS = {"eager": simulate, "compiled": tape.function(simulate)}


def loss(x):
    return np.sum(simulate(x, W) ** 2)
