"""Libraries that are written against the standard differentiate through Tensors."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*arguments):
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}  # SciPy reads it once, at import
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_scipy_and_einops():
    pytest.importorskip("scipy", "1.17", reason="Rotation follows the standard from SciPy 1.17")
    python("-m", "pytest", "-q", "--tb=short", str(Path(__file__).with_name("consumers.py")))


@pytest.mark.parametrize(
    "imports", ["import einops, tape", "import tape, einops; tape.adopt(einops)"]
)
def test_plain_einops_knows_tensors_if_imported_first_or_adopted(imports):
    python("-c", f"{imports}; assert einops.reduce(tape.tensor([1.0, 2.0]), 'a ->', 'sum') == 3")
