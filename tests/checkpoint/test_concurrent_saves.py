"""A save gives a file that loads, whatever other threads do to the arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from tape import Variable, checkpoint


@pytest.mark.parametrize("hold", [np.asarray, Variable])
def test_an_array_that_changes_between_its_checksum_and_its_write(tmp_path, monkeypatch, hold):
    w, write = hold(np.zeros(100)), safetensors.numpy.save_file

    def train_and_write(*args):
        w[:50] -= 1.0
        w[50:] -= 1.0
        write(*args)

    w[0] = 0.0  # from its first write on, a Variable is written in place
    monkeypatch.setattr(safetensors.numpy, "save_file", train_and_write)
    checkpoint.save(path := tmp_path / "run.safetensors", {"w": w})
    assert set(checkpoint.load(path)["w"]) in ({0}, {-1})


def test_a_save_while_another_thread_trains(tmp_path):
    w, path = np.zeros((2000, 1000)), tmp_path / "run.safetensors"
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(checkpoint.save, path, {"w": w})
        while not saving.done():
            w -= 1.0
    saving.result()
    assert checkpoint.load(path)["w"].shape == w.shape
