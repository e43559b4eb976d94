import json
import os
import signal
import stat
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tape
from tape import TapeError, Variable, checkpoint, nn, optim
from tape.core.containers import nest
from tests.checks import assert_close

HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def python(code, *args):
    command = [sys.executable, "-B", "-c", code, *map(str, args)]
    return subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, timeout=120)


def assert_same(got, expected):
    assert nest.map_leaves(lambda _: 0, got) == nest.map_leaves(lambda _: 0, expected)
    for ours, theirs in zip(nest.leaves(got), nest.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdFD", ml_dtypes.bfloat16])
def test_every_dtype_and_layout_comes_back(path, dtype):
    x = (np.arange(12).reshape(3, 4) * (1 + 2j if dtype in ("F", "D") else 1)).astype(dtype)
    arrays = [x, x.T, x[::-1, ::2], x[:0], x[1, 1], np.broadcast_to(x[0], (2, 4))]
    checkpoint.save(path, [arrays, tape.tensor(x).T, np.ones(2, ">f4")])
    assert_same(checkpoint.load(path), [arrays, x.T, np.ones(2, "f4")])


def test_load_gives_the_nest_and_its_python_values(path):
    @dataclass
    class Layer:
        weight: Variable

    values = {3: ("text", 2**100, 0.1, True, None), "a.b": [], "": {}}
    checkpoint.save(path, {"layer": Layer(Variable(2.0)), **values})
    assert checkpoint.load(path) == {"layer": {"weight": 2.0}, **values}
    checkpoint.save(path, np.arange(2))
    assert checkpoint.load(path).tolist() == [0, 1]


def test_files_pass_to_and_from_the_library(path):
    checkpoint.save(path, {"h": [{"w": np.eye(2)}]})
    assert_same(safetensors.numpy.load_file(path), {"h.0.w": np.eye(2)})
    safetensors.numpy.save_file({"h.0.w": np.ones((2, 2)), "unused": np.ones(1)}, path)
    assert_same(checkpoint.load(path), {"h.0.w": np.ones((2, 2)), "unused": np.ones(1)})
    checkpoint.restore(path, {"h": [{"w": (w := Variable(np.eye(2)))}]})
    assert_close(w, np.ones((2, 2)))


def test_a_file_of_version_1_can_still_be_read():
    run = {
        "layers": [Variable(np.zeros((2, 3), "f")), Variable(0j)],
        "rng": np.random.default_rng(),
    }
    checkpoint.restore(HERE / "version_1.safetensors", run)
    assert_close(run["layers"], [[[0, 1, 2], [3, 4, 5]], 1 + 2j])
    assert run["rng"].random() == np.random.default_rng(7).random()
    assert checkpoint.load(HERE / "version_1.safetensors")["note"] == ("epoch", 3)


def test_the_reader_reads_only_what_it_is_asked_for(path):
    checkpoint.save(path, {"good": np.ones(3, complex), "bad": np.full((2, 2), 255, np.uint8)})
    path.write_bytes(path.read_bytes().replace(b"\xff" * 4, b"\xff\xff\xfe\xff"))
    with checkpoint.Reader(path) as reader:
        listing = {name: (reader.shape(name), reader.dtype(name)) for name in reader}
        assert listing == {"good": ((3,), complex), "bad": ((2, 2), np.uint8)}
        assert "bad" in reader
        assert reader.get("absent") is None
        with pytest.raises(TapeError, match="'bad' has changed since it was saved"):
            reader["bad"]
        checkpoint.save(path, {})
        good = reader["good"]
    assert_same(good, np.ones(3, complex))
    with pytest.raises(TapeError, match="closed"):
        reader["good"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"bais": Variable(np.zeros(2))}, "no tensor named 'bais'. The closest are 'bias'"),
        ({"bias": Variable(np.zeros((1, 2)))}, r"'bias'.*has float64, shape \(2,\), but the nest"),
        ({"bias": Variable(np.zeros(2, "f"))}, "'bias'.*the nest has float32"),
        ({"bias": 0.0}, "'bias'.*cannot be changed in place"),
        ({"bias": np.broadcast_to(0.0, 2)}, "'bias'.*cannot be changed in place"),
        ({"bias": np.random.default_rng(0)}, "no generator named 'bias'"),
        ({"rng": np.random.Generator(np.random.MT19937(0))}, "'rng'.*MT19937"),
    ],
)
def test_a_mismatch_is_named_before_anything_changes(path, second, message):
    checkpoint.save(path, {"a": np.ones(2), "bias": np.ones(2), "rng": np.random.default_rng(0)})
    first = Variable(np.zeros(2))
    with pytest.raises(TapeError, match=message) as caught:
        checkpoint.restore(path, {"a": first, **second})
    assert str(path) in str(caught.value)
    assert not first.any()


def test_a_file_that_is_cut_anywhere_is_refused(path):
    checkpoint.save(path, {"a": np.ones(2), "b": np.ones(2)})
    whole, run = path.read_bytes(), {"a": Variable(np.zeros(2)), "b": Variable(np.zeros(2))}
    for missing in range(1, len(whole) + 1):
        path.write_bytes(whole[:-missing])
        where = "'b'" if missing <= 16 else "'a'" if missing <= 32 else "before its first tensor"
        with pytest.raises(TapeError, match=f"{path.name}: it is cut short.* {where}"):
            checkpoint.restore(path, run)
    assert not run["a"].any()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"version": 2}, "version 2, which needs a newer tape"),
        ({"version": 1}, "damaged"),
        (1, "dam"),
    ],
)
def test_unknown_metadata_is_refused(path, metadata, message):
    safetensors.numpy.save_file({}, path, {"tape": json.dumps(metadata)})
    with pytest.raises(TapeError, match=message):
        checkpoint.load(path)


@pytest.mark.parametrize(("was", "becomes"), [(b"12345", b"12346"), (b"F64", b"I64")])
def test_a_changed_header_is_noticed(path, was, becomes):
    checkpoint.save(path, {"step": 12345, "w": np.ones(2)})
    path.write_bytes(path.read_bytes().replace(was, becomes))
    with pytest.raises(TapeError, match=r"damaged|has changed"):
        checkpoint.load(path)


def test_missing_places_are_named(path):
    with pytest.raises(TapeError, match=f"no checkpoint at .*{path.name}"):
        checkpoint.load(path)
    with pytest.raises(TapeError, match=r"Cannot save .*inner"):
        checkpoint.save(path / "inner", {})
    with pytest.raises(TapeError, match="Cannot read"):
        checkpoint.load(path.parent)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"a": {"b": 1}, "a.b": 2}, "'a.b' is taken twice"),
        ({"o": optim.SGD(Variable(0.0), 1)}, "'o' is a SGD.*pass its `state`"),
        ({"x": np.array([None])}, "cannot hold 'x'"),
        ({"x": np.ma.array([1.0])}, "cannot hold 'x'"),
    ],
)
def test_what_cannot_be_saved_is_named(path, run, message):
    with pytest.raises(TapeError, match=message):
        checkpoint.save(path, run)
    assert not list(path.parent.iterdir())


def test_a_save_keeps_links_and_permissions(path):
    checkpoint.save(path, 1)
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    checkpoint.save(link, 2)
    assert (checkpoint.load(path), stat.S_IMODE(path.stat().st_mode)) == (2, 0o640)


def test_the_contents_are_synced_before_the_name_and_the_folder_after(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    checkpoint.save(path, np.ones(2))
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


SAVE_PAST_A_LIMIT = """
import resource, signal, sys, numpy as np, tape
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
tape.checkpoint.save(sys.argv[1], np.zeros(100_000))
"""


def test_a_save_that_is_killed_as_it_writes_leaves_the_old_file(path):
    checkpoint.save(path, np.ones(2))
    assert python(SAVE_PAST_A_LIMIT, path, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert_same(checkpoint.load(path), np.ones(2))
    assert list(path.parent.glob(".*.partial/*"))
    checkpoint.save(path, np.ones(3))
    assert list(path.parent.iterdir()) == [path]


def test_a_save_that_runs_out_of_room_leaves_the_old_file(path):
    checkpoint.save(path, np.ones(2))
    assert f"Cannot save the checkpoint {path}" in python(SAVE_PAST_A_LIMIT, path, "SIG_IGN").stderr
    assert_same(checkpoint.load(path), np.ones(2))
    assert list(path.parent.iterdir()) == [path]


def test_a_save_leaves_alone_another_that_is_under_way(path, monkeypatch):
    write = safetensors.numpy.save_file

    def interleaved(*args):
        write(*args)
        monkeypatch.undo()
        checkpoint.save(path, "inner")

    monkeypatch.setattr(safetensors.numpy, "save_file", interleaved)
    checkpoint.save(path, "outer")
    assert checkpoint.load(path) == "outer"


def train(path, killed_at=None):
    rng = np.random.default_rng(0)
    params = [Variable(rng.standard_normal((5, 3))), Variable(np.ones(3))]
    running = [Variable(np.ones(3), trainable=False) for _ in range(2)]
    optimiser = optim.AdamW(params, 0.1)
    run = {"params": params, "running": running, "optimiser": optimiser.state, "rng": rng}
    if os.path.exists(path):
        checkpoint.restore(path, run)
    first = int(optimiser.steps)
    for i in range(first, 12):
        x = nn.dropout(rng.standard_normal((8, 5)), 0.2, rng)
        with tape.Tape() as t:
            y = nn.batch_norm(x @ params[0], params[1], None, *running)
            loss = nn.cross_entropy(y, x[:, :3].argmax(-1))
        optimiser.step(t.gradient(loss, params))
        optimiser.learning_rate *= 0.9
        if i == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if i % 3 == 2:
            checkpoint.save(path, run)
    return first


def test_training_that_is_killed_and_continued_ends_where_an_unbroken_run_does(path):
    code = f"from tests.checkpoint.test_checkpoint import train; train({str(path)!r}, killed_at=7)"
    assert python(code).returncode == -signal.SIGKILL
    unbroken = path.with_name("unbroken")
    assert (train(path), train(unbroken)) == (6, 0)
    assert_same(safetensors.numpy.load_file(path), safetensors.numpy.load_file(unbroken))


def test_keys_that_are_numpy_numbers_come_back_as_numbers(path):
    checkpoint.save(path, dict.fromkeys(np.arange(2), 0.5))
    assert checkpoint.load(path) == {0: 0.5, 1: 0.5}


def test_slips_with_paths_and_plain_values_are_named(path):
    with pytest.raises(TapeError, match=r"run: No such file or directory$"):
        checkpoint.save(path.parent / "absent" / "run", {})
    with pytest.raises(TapeError, match="it is a folder"):
        checkpoint.load(path.parent)
    checkpoint.save(path, {"step": 3})
    with pytest.raises(TapeError, match="saved as a plain value"):
        checkpoint.restore(path, {"step": Variable(0)})
