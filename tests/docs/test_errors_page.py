import ast
import re
from pathlib import Path

import tape

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "errors.md").read_text()


def test_each_kind_of_error_has_a_section():
    kinds = [name for name in tape.__all__ if name.endswith("Error")]
    assert [name for name in kinds if not re.search(f"^## .*`{name}`", PAGE, re.MULTILINE)] == []


def test_each_message_that_the_page_quotes_is_in_the_source():
    files = [
        p for top in ("tape", "backends", "ops", "gradients") for p in (ROOT / top).rglob("*.py")
    ]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    texts = "\n".join(
        n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str
    )
    cells = re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE)
    quotes = [quote for cell in cells for quote in re.findall("`(.*?)`", cell)]
    assert len(quotes) > 60
    assert [quote for quote in quotes if quote.removeprefix("made ") not in texts] == []
