"""`Tape.summary` and `Tape.draw`."""

from xml.etree import ElementTree

import numpy as np
import pytest

import tape
from tape import Tape, Variable


def texts(drawing):
    return [e.text for e in ElementTree.fromstring(str(drawing)).iter() if e.tag.endswith("text")]


def test_a_summary_gives_counts_bytes_and_what_was_pruned():
    with Tape() as t:
        x = t.watch(np.ones(1024))
        for _ in range(5):
            np.cos(x)
        y = np.sum(np.exp(np.exp(np.sin(x))))
    assert repr(t.summary()).splitlines() == [
        "4 ops on 1 source, 24.0 KiB saved, 5 ops pruned.",
        "op   count     saved  pruned  largest saved",
        "exp      2  16.0 KiB       0  float64 (1024,)",
        "sin      1   8.0 KiB       0  float64 (1024,)",
        "sum      1       0 B       0",
        "cos      0       0 B       5",
    ]
    assert (t.num_ops, t.nbytes) == (4, 24 * 1024)
    t.gradient(y, x)
    for ask in t.summary, t.draw:
        with pytest.raises(tape.TapeConsumedError):
            ask()


def test_under_detect_anomalies_a_summary_has_the_lines_that_saved_most():
    with tape.detect_anomalies(), Tape() as t:
        x = t.watch(np.ones(128))
        y = np.sin(x)
        y = np.exp(np.outer(y, np.ones(128)))
    largest = t.summary().partition("by line:\n")[2].splitlines()[0]
    assert largest.split()[:2] == ["129.0", "KiB"]
    assert largest.endswith("y = np.exp(np.outer(y, np.ones(128)))")


def test_a_drawing_has_shapes_usage_counts_and_saved_values(tmp_path):
    with Tape() as t:
        w = Variable(np.ones((2, 3)), name="weights")
        y = np.sum(np.exp(w) + w, axis=0)
    drawing = t.draw(tmp_path / "graph.svg")
    assert texts(drawing)[5:] == [
        *["weights", "float64 (2, 3)", "3"],
        *["exp", "float64 (2, 3)", "1", "48 B: (2, 3)"],
        *["add", "float64 (2, 3)", "1"],
        *["sum", f"float64 {y.shape}", "1"],
    ]
    assert (tmp_path / "graph.svg").read_text() == drawing._repr_svg_()
    with pytest.raises(tape.TapeError, match="SVG"):
        drawing.save(tmp_path / "graph.png")
    assert t.gradient(y, w).shape == (2, 3)


def test_loops_are_folded_at_each_level():
    with Tape() as t:
        y = x = t.watch(1.0)
        for _ in range(50):
            for _ in range(40):
                y = np.sin(y) * x
            y = np.exp(y)
    found = texts(t.draw())
    assert [text for text in found if text.isalpha()][4:] == ["source", "sin", "multiply", "exp"]
    assert {"\N{MULTIPLICATION SIGN} 50", "\N{MULTIPLICATION SIGN} 40"} < set(found)


def test_a_long_graph_with_no_pattern_is_cut_short():
    with Tape() as t:
        y = t.watch(1.0)
        for k in np.random.default_rng(0).integers(4, size=3000):
            y = (np.sin, np.cos, np.tanh, np.arctan)[k](y)
    found = texts(t.draw())
    assert len(found) < 1500
    assert any(text.endswith("rows more") for text in found)


def test_users_names_stay_text():
    name = '</text><script>alert("&")</script>\0\n'

    def rule(x):
        return x + 1, lambda dy: (dy,)

    rule.__name__ = name
    with Tape() as t:
        y = tape.custom_gradient(rule)(Variable(1.0, name=name))
    shown = r'</text><script>alert("&")</script>\x00\n'
    assert texts(t.draw()).count(shown) == 2
    assert t.summary().splitlines()[2].startswith(shown)
    assert y == 2


def test_an_empty_tape_can_be_shown():
    assert Tape().summary() == "0 ops on 0 sources, 0 B saved, 0 ops pruned."
    assert texts(Tape().draw())[0].startswith("0 ops")


def test_a_repr_shows_dtype_device_and_tracking():
    with Tape() as t:
        x = t.watch(np.ones(1, np.float32))
        assert repr(x) == "Tensor([1.], dtype=float32, device='cpu', tracked)"
    assert repr(x) == "Tensor([1.], dtype=float32, device='cpu')"
