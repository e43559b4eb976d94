"""Train a small convolutional network on scikit-learn's handwritten digits.

With --checkpoint, a run that is stopped goes on from its last epoch, and ends as it would have.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import tape
from tape import Variable, checkpoint, nn, optim

BATCH = 64


def split_digits():
    """1,344 images of 8 x 8 pixels to train on, and the other 453 to test on."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
    n = 21 * BATCH
    return (images[:n], labels[:n]), (images[n:], labels[n:])


def new_params(rng):
    def layer(outputs, *inputs):
        weight = rng.normal(0, math.sqrt(2 / math.prod(inputs)), (outputs, *inputs))
        return [Variable(value.astype(np.float32)) for value in (weight, np.zeros(outputs))]

    return {"first": layer(16, 1, 3, 3), "second": layer(32, 16, 3, 3), "last": layer(10, 512)}


def logits(params, images, rng=None):
    x = nn.relu(nn.conv(images, *params["first"], padding=1))
    x = nn.max_pool(nn.relu(nn.conv(x, *params["second"], padding=1)), 2)
    x = nn.dropout(x.reshape(len(x), -1), 0.3, rng, training=rng is not None)
    weight, bias = params["last"]
    return x @ weight.T + bias


def batches(images, labels, seed):
    for rows in np.random.default_rng(seed).permutation(len(labels)).reshape(-1, BATCH):
        yield images[rows], labels[rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to go on from")
    options = parser.parse_args()

    training, (test_images, test_labels) = split_digits()
    rng = np.random.default_rng(0)
    params, epoch = new_params(rng), Variable(0, trainable=False)
    optimiser = optim.AdamW(params)
    run = {"params": params, "optimiser": optimiser.state, "epoch": epoch, "rng": rng}
    if options.checkpoint and options.checkpoint.exists():
        checkpoint.restore(options.checkpoint, run)

    @tape.function
    def step(images, labels):
        with tape.Tape() as t:
            loss = nn.cross_entropy(logits(params, images, rng), labels)
        optimiser.step(t.gradient(loss, params))
        return loss

    while epoch < options.epochs:
        optimiser.learning_rate = 0.01 * 0.85 ** int(epoch)
        losses = [float(step(*batch)) for batch in optim.prefetch(batches(*training, int(epoch)))]
        epoch += 1
        if options.checkpoint:
            checkpoint.save(options.checkpoint, run)
        print(f"epoch {epoch:2}   loss {np.mean(losses):.4f}", flush=True)
    right = np.argmax(logits(params, test_images), -1) == test_labels
    print(f"held-out accuracy {np.mean(right):.1%}")


if __name__ == "__main__":
    main()
