"""distilgpt2 beside the `transformers` library's own, on the same tokens.

    pip install torch transformers
    python -m benchmarks.distilgpt2

It checks the loss and every parameter's gradient, eager and compiled, and times a step of training:
forward, backward, clipping and AdamW. Each engine runs in its own process, in single precision. The
reference is PyTorch in double precision, since in single it is itself further than the tolerance
from that.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import tape
from benchmarks.timing import median_ms
from examples import gpt2

TOLERANCE = 1e-4
LEARNING_RATE = 1e-5


def with_tape(folder, tokens, seconds, compiled):
    config, params = gpt2.load_model(folder)
    prepare = tape.function if compiled else lambda f: f
    loss, gradients = prepare(lambda x: gpt2.loss_and_gradients(config, params, x))(tokens)
    results = {"loss": np.asarray(loss), **{name: np.asarray(g) for name, g in gradients.items()}}
    del gradients
    step = prepare(gpt2.training_step(config, params, LEARNING_RATE))
    return results, median_ms(lambda: step(tokens), seconds) if seconds else None


def with_torch(folder, tokens, seconds, double):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()  # no dropout
    model, tokens = model.double() if double else model, torch.tensor(tokens)
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE)

    def backward():
        optimiser.zero_grad()
        logits = model(tokens[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        return loss.detach().numpy()

    def step():
        backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()

    results = {"loss": backward()}
    results |= {name: p.grad.numpy().copy() for name, p in model.transformer.named_parameters()}
    return results, median_ms(step, seconds) if seconds else None


ENGINES = {"torch": (with_torch, False), "tape": (with_tape, False), "tape-fn": (with_tape, True)}


def apart(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def distance(ours, theirs):
    """The norm of the difference, relative to that of the reference."""
    return np.linalg.norm(ours.astype(float) - theirs) / np.linalg.norm(theirs.astype(float))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    gpt2.add_arguments(parser)
    parser.add_argument("--seconds", type=float, default=15, help="to time each for; 0 only checks")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", str(os.cpu_count()))  # or tape's worker takes one
    folder = gpt2.find_model(options.model)
    (tokens,) = gpt2.excerpts(gpt2.load_model(folder)[0], gpt2.load_tokenizer(folder), options, 1)

    expected, _ = apart(with_torch, folder, tokens, 0, True)
    print(f"{options.batch} x {options.length} tokens, and {len(expected) - 1} gradients")
    times, failures = {}, []
    for engine, (run, option) in ENGINES.items():
        results, times[engine] = apart(run, folder, tokens, options.seconds, option)
        distances = {name: distance(results[name], value) for name, value in expected.items()}
        worst = max(distances, key=distances.get)
        report = (
            f"{engine:<8} loss {results['loss']:.6f}   {worst} is off by {distances[worst]:.1e}"
        )
        if ms := times[engine]:
            report += f"   step {ms:.0f} ms, {ms / times['torch']:.2f} of torch"
        print(report, flush=True)
        if run is with_tape and not all(d <= TOLERANCE for d in distances.values()):
            failures.append(engine)
    if failures:
        sys.exit(f"Further than {TOLERANCE} from the reference: {', '.join(failures)}")


if __name__ == "__main__":
    main()
