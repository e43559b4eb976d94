"""Running the code in a page of the manual."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def check_blocks(page, language):
    """A line `print(...)  # text` must print that text. Pages add ops, so each has a process."""
    program = "\n".join(blocks(page, language))
    with tempfile.TemporaryDirectory() as folder:  # only a function with a source is rolled
        (script := Path(folder, "page.py")).write_text(program)
        command = [sys.executable, "-W", "error", script]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == re.findall(r"^ *print\(.*\)  # (.*)$", program, re.MULTILINE)
