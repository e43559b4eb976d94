"""An export on disk: it is written whole, harms nothing else, and is checked when it is read."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape

STORED = Path(__file__).with_name("version_1")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "model")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_export_of_version_1_still_loads():
    """It is the value and gradient of `growth` in this file, exported at a rate of 0.1."""
    loaded = tape.load_function(STORED)
    for copy in loaded, pickle.loads(pickle.dumps(loaded)):
        for rate in 0.01, -0.02:
            value, slope = copy({"rate": rate})
            factor = 1 + (rate if rate > 0 else 2 * rate)
            assert_allclose(value, growth({"rate": rate}), rtol=1e-12)
            assert_allclose(
                slope["rate"], 100 * value / factor * (1 if rate > 0 else 2), rtol=1e-12
            )


def growth(p):
    amount = 1.0
    for weight in np.linspace(0.5, 1.5, 100):
        amount *= weight * (1 + (p["rate"] if p["rate"] > 0 else 2 * p["rate"]))
    return amount


def test_an_earlier_export_is_replaced(folder):
    tape.function(np.sin).export(folder, 1.0)
    assert tape.load_function(folder)(0.5) == pytest.approx(np.sin(0.5))
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


def test_other_files_are_never_replaced(folder):
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)
    for target in folder, folder / "notes.txt":
        with pytest.raises(tape.TapeError, match="Cannot export"):
            tape.function(np.sin).export(target, 1.0)
    assert contents(folder) == before


def test_a_write_that_fails_leaves_the_earlier_export(folder, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        tape.function(np.sin).export(folder, 1.0)
    assert contents(folder) == contents(STORED)
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


@pytest.mark.parametrize("name", sorted(os.listdir(STORED)))
@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])]
)
def test_a_damaged_file_is_found(folder, name, harm):
    harm(folder / name)
    with pytest.raises(tape.TapeError, match="damaged"):
        tape.load_function(folder)


def test_a_newer_version_is_refused(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"version": 2}))
    with pytest.raises(tape.TapeError, match="needs a newer tape"):
        tape.load_function(folder)
