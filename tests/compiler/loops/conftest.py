import pytest

from tape.compiler.loops.trace import rolling


@pytest.fixture
def short_loops_rolled(monkeypatch):
    """Loops that are short enough to check eagerly are otherwise left unrolled."""
    monkeypatch.setattr(rolling, "_FEWEST_SMALL_OPS", 0)
    monkeypatch.setattr(rolling, "_FEWEST_LARGE_OPS", 0)
