"""`show_config` says what is in use, and why a fast path is off."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tape
from tape.backends.native import abi, disk_cache, inner_loops, pool, toolchain


def rows_of(text):
    return {name: rest.strip() for name, _, rest in (x.partition(":") for x in text.splitlines())}


def shown(capsys):
    tape.show_config()
    return rows_of(capsys.readouterr().out)


def test_it_names_what_is_in_use(capsys):
    rows = shown(capsys)
    assert np.__version__ in rows["tape"]
    assert rows["C compiler"].startswith(toolchain.find_compiler().command[0])
    assert rows["Kernel cache"] == str(disk_cache.folder())
    assert rows["Devices"].startswith("cpu")
    assert rows["Large ops"] == rows["tape.function"] == "fast path on"


@pytest.mark.parametrize(
    ("setting", "row", "reason"),
    [
        ({"CC": "no-such-cc"}, "tape.function", "CC=no-such-cc was not found"),
        ({"CC": "cc --no-such-flag"}, "Large ops", "fast path off"),
        ({"TAPE_PLAIN_NUMPY": "1"}, "Large ops", "TAPE_PLAIN_NUMPY=1"),
    ],
)
def test_it_says_why_a_fast_path_is_off(setting, row, reason):
    command = [sys.executable, "-c", "import tape; tape.show_config()"]
    root = Path(__file__).parents[2]
    text = subprocess.check_output(command, env=os.environ | setting, cwd=root, text=True)
    assert reason in rows_of(text)[row]


def test_it_says_what_limits_the_threads(capsys, monkeypatch):
    pool.address()
    monkeypatch.setattr(pool, "cores", lambda: 8)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    assert shown(capsys)["Threads"] == "1 of 8 cores, because OPENBLAS_NUM_THREADS=1 is set"


def test_a_numpy_that_lends_no_loops(capsys, monkeypatch):
    monkeypatch.setattr(inner_loops, "_CAPSULE", b"another layout")
    monkeypatch.setattr(inner_loops, "ufunc_loop", inner_loops.ufunc_loop.__wrapped__)
    assert "does not lend" in shown(capsys)["Large ops"]


def test_arrays_that_are_laid_out_otherwise_are_noticed(monkeypatch):
    fields = abi._Array._fields_
    moved = type("Moved", abi._Array.__bases__, {"_fields_": [("new", fields[0][1]), *fields]})
    assert abi.holds()
    monkeypatch.setattr(abi, "_Array", moved)
    assert not abi.holds.__wrapped__()
