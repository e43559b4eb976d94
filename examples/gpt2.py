"""Fine-tune distilgpt2 on a text file, starting from its published safetensors file.

It needs `pip install safetensors tokenizers huggingface_hub`, and downloads 350 MB unless --model
is a folder that holds config.json, tokenizer.json and model.safetensors.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import tape
from tape import Variable, checkpoint, nn, optim

FILES = ["config.json", "tokenizer.json", "model.safetensors"]
MANUAL = Path(__file__).parents[1] / "docs" / "guide.md"


def add_arguments(parser):
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a folder, or a hub's name"
    )
    parser.add_argument("--text", type=Path, default=MANUAL, help="by default, tape's own guide")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=128, help="tokens in each example")


def find_model(name):
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=FILES))


def load_model(folder):
    """The configuration, and the parameters under their published names."""
    masks = ".attn.bias", ".attn.masked_bias"  # some files hold the causal mask too
    with checkpoint.Reader(folder / "model.safetensors") as file:
        params = {
            name.removeprefix("transformer."): Variable(file[name], name=name)
            for name in file
            if not name.endswith(masks) and name != "lm_head.weight"
        }
    return json.loads((folder / "config.json").read_text()), params


def load_tokenizer(folder):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def logits(config, params, tokens):
    """For each position, the scores of the token that comes next."""

    def dense(x, name):
        return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

    def norm(x, name):
        weight, bias = params[f"{name}.weight"], params[f"{name}.bias"]
        return nn.layer_norm(x, weight, bias, eps=config["layer_norm_epsilon"])

    x = nn.embedding(params["wte.weight"], tokens) + params["wpe.weight"][: tokens.shape[1]]
    for block in (f"h.{i}" for i in range(config["n_layer"])):
        qkv = dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        qkv = qkv.reshape(*tokens.shape, 3, config["n_head"], -1).transpose(2, 0, 3, 1, 4)
        mixed = nn.attention(*qkv, causal=True).swapaxes(1, 2).reshape(x.shape)
        x = x + dense(mixed, f"{block}.attn.c_proj")
        hidden = nn.gelu(dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"), approximate=True)
        x = x + dense(hidden, f"{block}.mlp.c_proj")
    return norm(x, "ln_f") @ params["wte.weight"].T


def loss_and_gradients(config, params, tokens):
    with tape.Tape() as t:
        loss = nn.cross_entropy(logits(config, params, tokens[:, :-1]), tokens[:, 1:])
    return loss, t.gradient(loss, params)


def training_step(config, params, learning_rate):
    optimiser = optim.AdamW(params, learning_rate)

    def step(tokens):
        loss, gradients = loss_and_gradients(config, params, tokens)
        optimiser.step(optim.clip_by_global_norm(gradients, 1.0)[0])
        return loss

    return step


def excerpts(config, tokenizer, options, count):
    """`count` batches, from random places in the text."""
    tokens = np.array(tokenizer.encode(options.text.read_text(encoding="utf-8")).ids)
    longest = min(config["n_positions"], len(tokens) - 1)
    if not 0 < options.length <= longest:
        raise SystemExit(f"With this model and text, --length must be from 1 to {longest}.")
    starts = np.random.default_rng(0).integers(
        len(tokens) - options.length, size=(count, options.batch, 1)
    )
    return tokens[starts + np.arange(options.length + 1)]


def continuation(config, params, tokenizer, prompt, count=20):
    tokens = tokenizer.encode(prompt).ids
    for _ in range(count):
        context = np.array([tokens[-config["n_positions"] :]])
        tokens.append(int(np.argmax(logits(config, params, context)[0, -1])))
    return tokenizer.decode(tokens)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--prompt", default="The gradient of")
    parser.add_argument("--save", type=Path, help="a file for the tuned parameters")
    options = parser.parse_args()

    folder = find_model(options.model)
    (config, params), tokenizer = load_model(folder), load_tokenizer(folder)
    batches = excerpts(config, tokenizer, options, options.steps)
    print(f"before: {continuation(config, params, tokenizer, options.prompt)!r}", flush=True)
    step = tape.function(training_step(config, params, options.learning_rate))
    for i, tokens in enumerate(batches, 1):
        start = time.perf_counter()
        loss = step(tokens)
        print(f"step {i:3}   loss {loss:.3f}   {time.perf_counter() - start:.1f} s", flush=True)
    print(f"after: {continuation(config, params, tokenizer, options.prompt)!r}")
    if options.save:
        checkpoint.save(options.save, {variable.name: variable for variable in params.values()})


if __name__ == "__main__":
    main()
