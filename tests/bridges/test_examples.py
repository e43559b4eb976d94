import re
import subprocess
import sys

from tests.examples.pages import ROOT, check_blocks


def output_of(example, *options):
    command = [sys.executable, "-W", "error", "-m", f"examples.{example}", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def test_the_manuals_examples_print_what_they_say():
    check_blocks(ROOT / "docs" / "bridges.md", "py")


def test_a_network_learns_to_aim():
    before, after = map(float, re.findall(r"is (.*) m", output_of("torch_through_simulator")))
    assert after < 0.2 < 2 < before


def test_the_posterior_covers_the_true_rates():
    output = output_of("blackjax_posterior", "--draws", "300")
    rows = re.findall(r"= (.*) \+- (.*) \(truly (.*)\)", output)
    assert len(rows) == 3
    for mean, spread, truth in (map(float, row) for row in rows):
        assert abs(mean - truth) < 3 * spread < 0.1 * truth
