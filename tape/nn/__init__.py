"""The operations of neural networks, as functions. Parameters are Variables that you pass in.

Given only plain arrays, they return plain arrays. All work in every mode and to any order. Softmax,
the normalisations and the smooth activations compute half precision in single.
"""

import tape.gradients.networks  # noqa: F401 (attaches the rules)
from tape.nn._activations import gelu, relu, silu
from tape.nn._dropout import dropout
from tape.nn._normalisation import batch_norm, layer_norm
from tape.nn._sequences import attention, embedding
from tape.nn._softmax import cross_entropy, log_softmax, softmax
from tape.nn._windows import avg_pool, conv, max_pool

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool",
    "relu",
    "silu",
    "softmax",
]
