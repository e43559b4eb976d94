import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
SOURCES = ["tape", "backends", "ops", "gradients"]
PROGRAM = """
import sys, numpy as np, tape, ops
assert ops.MINE
heavy = {"scipy", "numpy.random", "numpy.polynomial", "numpy.ma", "numpy.testing"}
assert not heavy & set(sys.modules)
from tape.scipy.linalg import solve_triangular
print(tape.grad(lambda x: solve_triangular(2 * np.eye(2), x * x).sum())(np.ones(2)))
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


def test_a_wheel_works_with_numpy_alone_beside_the_users_own_ops(tmp_path):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = f"import setuptools.build_meta as m; m.build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [p.name for p in site.iterdir() if p.suffix != ".dist-info"] == ["tape"]
    assert (site / "tape" / "py.typed").exists()

    for part in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / part.name).symlink_to(part)
    home.mkdir()
    (home / "ops.py").write_text("MINE = True")
    env = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-S", "-c", PROGRAM], cwd=home, env=env, capture_output=True, text=True
    )
    assert done.stdout.startswith("[1. 1.]\n"), done.stderr
    assert "tape[scipy]" in done.stdout
