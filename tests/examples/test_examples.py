"""The demo, and every Python block of the README and the manual."""

import re
import subprocess
import sys

import pytest

from docs import supported
from tests.examples.pages import ROOT, blocks, check_blocks

PAGES = [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(p, "python")]


def test_the_page_of_supported_functions_is_current():
    listed = set(re.findall(r"\w+", supported.PAGE.read_text())) | {"in1d"}  # gone in NumPy 2.4
    assert {name for _, names in supported.sections() for name in names} - listed == set()


def test_the_demo_reaches_the_minimum(tmp_path):
    picture = tmp_path / "fit.png"
    command = [sys.executable, "-m", "examples.lynx_hare", "--plot", picture]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "sum of squares = 2.0187\n" in output
    assert "a = 0.540" in output
    assert re.search(r"ms on the tape,\nand [\d.]+ ms under tape.function", output)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_print_what_they_say(page):
    check_blocks(page, "python")
