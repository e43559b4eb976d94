"""The training runs that version 0.1.0 began, and stored in `version_0_1_optimisers.*`.

That version ran this file as a script, once. The files are never to be written again.
"""

import pickle
from pathlib import Path

import numpy as np

import tape

PICKLE = Path(__file__).with_name("version_0_1_optimisers.pickle")
CHECKPOINT = PICKLE.with_suffix(".safetensors")
STEPS_TAKEN, RATE = 2, 0.1

START = {
    "double": np.arange(6.0).reshape(2, 3),
    "single": np.float32([0.5, -1.5]),
    "complex": np.array(1 + 2j),
    "frozen": np.ones(2),
}
SETTINGS = {
    "plain": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    "nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "adam": ("Adam", {"betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.2}),
    "adamw": ("AdamW", {"weight_decay": 0.1}),
}


def new_run(name):
    params = {key: tape.Variable(value, key != "frozen", key) for key, value in START.items()}
    kind, settings = SETTINGS[name]
    return params, getattr(tape.optim, kind)(params, RATE, **settings)


def train(params, optimiser, steps):
    for _ in range(steps):
        optimiser.step({key: np.cos(p.numpy()) for key, p in params.items()})


def state_of(runs):
    return {name: [params, optimiser.state] for name, (params, optimiser) in runs.items()}


if __name__ == "__main__":
    runs = {name: new_run(name) for name in SETTINGS}
    for run in runs.values():
        train(*run, STEPS_TAKEN)
    PICKLE.write_bytes(pickle.dumps(runs))
    tape.checkpoint.save(CHECKPOINT, state_of(runs))
