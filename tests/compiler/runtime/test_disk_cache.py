import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tape.backends.native import disk_cache, toolchain

PROGRAM = "import tape, numpy as np; print(tape.function(lambda x: np.sum(x * x + 1))(np.ones(9)))"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TAPE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(code=PROGRAM):
    command = [sys.executable, "-W", "error", "-c", code]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True
    )


def test_processes_share_entries_and_rebuild_damaged_ones(cache):
    assert [p.communicate()[0] for p in (start(), start())] == ["18.0\n"] * 2
    entries = {path: path.read_bytes() for path in cache.iterdir()}
    assert {path.suffix for path in entries} == {".kernels"}
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700

    never = """
from tape.backends.native import toolchain
toolchain._compile = lambda jobs: 1 / 0 if jobs else []
"""
    assert start(never + PROGRAM).communicate()[0] == "18.0\n"

    for k, (path, whole) in enumerate(entries.items()):
        path.write_bytes(whole[:200] + bytes(len(whole) - 200) if k else whole[:500])
    assert start().communicate()[0] == "18.0\n"
    assert all(disk_cache.read(path.stem) for path in entries)


def test_a_kill_in_mid_write_leaves_no_entry_and_its_draft_is_cleared_later(cache):
    dies = "import os; os.replace = lambda *paths: os.kill(os.getpid(), 9)\n"
    assert start(dies + PROGRAM).communicate()[0] == ""
    (draft,) = cache.iterdir()
    os.utime(draft, (0, 0))
    disk_cache.write("key", b"binary")
    assert [path.name for path in cache.iterdir()] == ["key.kernels"]


def test_the_least_recently_used_go_first_and_other_files_stay(cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        disk_cache.write(key, bytes(1000))
        os.utime(cache / f"{key}.kernels", (age, age))
    (cache / "notes.txt").write_bytes(bytes(5000))
    assert disk_cache.read("a") == bytes(1000)
    disk_cache.write("c", bytes(1000))
    assert sorted(path.name for path in cache.iterdir()) == ["a.kernels", "c.kernels", "notes.txt"]


def test_nothing_that_others_could_have_written_is_loaded(cache):
    disk_cache.write("key", b"binary")
    (cache / "key.kernels").chmod(0o666)
    assert disk_cache.read("key") is None
    cache.chmod(0o777)
    assert disk_cache.folder() == cache / f"user-{os.getuid()}"


def test_a_cache_that_cannot_be_made_is_no_error(cache):
    cache.write_text("a file")
    (library,) = toolchain.load([("int no_cache(void) { return 7; }", False)])
    assert library.handle.no_cache() == 7


def test_the_key_covers_the_compiler_and_the_processor(cache, monkeypatch):
    source = [("int keyed(void) { return 1; }", False)]
    toolchain.load(source)
    monkeypatch.setattr(toolchain, "processor", lambda: "another")
    toolchain.load(source)
    monkeypatch.setenv("CC", "cc -O1")
    toolchain.load(source)
    assert len(list(cache.iterdir())) == 3
