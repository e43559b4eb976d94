import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler import programs


@settings(max_examples=3 * settings().max_examples)
@given(st.randoms(use_true_random=True))
def test_compiled_results_and_gradients_are_the_eager_ones(rng):
    programs.check(rng)


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
@pytest.mark.parametrize("seed", range(4))
def test_clang_compiles_them_too(seed, monkeypatch):
    monkeypatch.setenv("CC", "clang")
    programs.check(random.Random(seed))


def test_kernels_stay_within_their_operands_under_address_sanitizer():
    found = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True)
    env = {
        "CC": "gcc -fsanitize=address",
        "LD_PRELOAD": found.stdout.strip(),
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    done = subprocess.run(
        [sys.executable, "-m", "tests.compiler.sanitised", "0", "4"],
        env=os.environ | env,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "0 of 4 failed\n"), done.stderr
