import configparser
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ["tape", "backends", "ops", "gradients"]
SUPPORT = ["benchmarks", "docs", "examples", "tests"]
PROGRAM = """
import sys, numpy as np, tape, ops
assert ops.MINE
heavy = {"scipy", "numpy.random", "numpy.polynomial", "numpy.ma", "numpy.testing"}
assert not heavy & set(sys.modules)
from tape.scipy.linalg import solve_triangular
print(tape.grad(lambda x: solve_triangular(2 * np.eye(2), x * x).sum())(np.ones(2)))
print(tape.function(tape.grad(lambda x: np.sum(x * x)))(np.ones(2)))
try:
    tape.sparse_jacobian(np.sin)(np.ones(2))
except tape.TapeError as error:
    print(error)
"""


def test_every_folder_of_source_is_a_listed_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = {p.parent.relative_to(ROOT) for top in SOURCES for p in (ROOT / top).rglob("*.py")}
    names = {".".join(("tape", *f.parts)).replace("tape.tape", "tape") for f in folders}
    assert set(config["options"]["packages"].split()) == names


def files(root, folders):
    found = [path for folder in folders for path in (root / folder).rglob("*") if path.is_file()]
    litter = {"__pycache__", ".ipynb_checkpoints", ".DS_Store"}
    return {path.relative_to(root) for path in found if litter.isdisjoint(path.parts)}


def build(kind, source, folder):
    program = f"import setuptools.build_meta as m; m.build_{kind}({str(folder)!r})"
    subprocess.run([sys.executable, "-c", program], cwd=source, check=True, capture_output=True)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """Unpacked. It is built from a copy, so that no earlier build has a say."""
    source, unpacked = map(tmp_path_factory.mktemp, ["source", "sdist"])
    for name in SOURCES + SUPPORT:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(path, source)
    with tarfile.open(build("sdist", source, tmp_path_factory.mktemp("dist"))) as archive:
        archive.extractall(unpacked, filter="data")
    return next(unpacked.iterdir())


def test_the_sdist_has_all_that_the_tests_read(sdist):
    assert files(sdist, SOURCES + SUPPORT) == files(ROOT, SOURCES + SUPPORT)
    assert (sdist / "Makefile").exists()


def test_its_wheel_works_with_numpy_alone_beside_the_users_own_ops(sdist, tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    with zipfile.ZipFile(build("wheel", sdist, tmp_path / "dist")) as wheel:
        wheel.extractall(site)
    assert [p.name for p in site.iterdir() if p.suffix != ".dist-info"] == ["tape"]
    installed = {p if p.parts[0] == "tape" else "tape" / p for p in files(ROOT, SOURCES)}
    assert files(site, ["tape"]) == installed

    for part in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / part.name).symlink_to(part)
    home.mkdir()
    (home / "ops.py").write_text("MINE = True")
    env = {**os.environ, "PYTHONPATH": str(site)}
    command = [sys.executable, "-S", "-W", "error", "-c", PROGRAM]  # not compiling would warn
    done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
    assert done.stdout.startswith("[1. 1.]\n[2. 2.]\n"), done.stderr
    assert "tape[scipy]" in done.stdout
    assert "`pip install scipy`" in done.stdout
