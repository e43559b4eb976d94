"""Imports run one way, as the table in docs/architecture.md says."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SIBLINGS = ["backends", "ops", "gradients"]

LAYERS = ["errors", "_extras", "backends", "core", "ops", "gradients"]
"""The parts of `tape`, lowest first. Each may import those before it, and the rest import any."""


def height(module):
    part = [*module.split("."), ""][1]
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def imported(node, package):
    """The dotted names that a node may load. A string counts, since `import_module` takes one."""
    match node:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module, names, level):
            base = importlib.util.resolve_name("." * level + (module or ""), package)
            return [f"{base}.{alias.name}" for alias in names]
        case ast.Call(ast.Name("import_module") | ast.Attribute(attr="import_module"), [name, *_]):
            name = name.values[0] if isinstance(name, ast.JoinedStr) else name
            if isinstance(name, ast.Constant):
                return [importlib.util.resolve_name(name.value, package)]
        case ast.Constant(str(text)) if found := re.fullmatch(r"tape\.(\w+)(\.\w+)+", text):
            if (ROOT / "tape" / found[1]).is_dir() or found[1] in SIBLINGS:
                return [text]
    return []


def upward_imports(module, source):
    """`module` ends in `__init__` for a package."""
    return {
        f"{module}:{node.lineno} imports {name}"
        for node in ast.walk(ast.parse(source))
        for name in imported(node, module.rpartition(".")[0])
        if name.partition(".")[0] in SIBLINGS  # found in a checkout, but not once installed
        or (name.partition(".")[0] == "tape" and height(name) > height(module))
    }


def test_no_layer_imports_one_above_it():
    files = [path for top in ["tape", *SIBLINGS] for path in (ROOT / top).rglob("*.py")]
    modules = {
        "tape." + ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("tape."): path
        for path in files
    }
    assert set(map(height, modules)) == set(range(len(LAYERS) + 1))
    found = [upward_imports(name, path.read_text("utf-8")) for name, path in modules.items()]
    assert sorted(set().union(*found)) == []


@pytest.mark.parametrize(
    "source",
    [
        "import tape",
        "import tape.ops.shape as shape",
        "import ops.shape",
        "from tape import Tape",
        "from tape import backends, ops",
        "from tape.gradients.registry import rule",
        "from .. import ops",
        "from ..ops import shape",
        "def f():\n    from tape._tape import Tape",
        "if TYPE_CHECKING:\n    from tape.compiler.graph import Graph",
        "importlib.import_module('tape.array_api')",
        "import_module(f'tape.{name}')",
        "import_module('..ops', __package__)",
        "LATER = {'scipy': 'tape.ops.special'}",
    ],
)
def test_each_way_of_importing_upward_is_found(source):
    assert len(upward_imports("tape.core.example", source)) == 1
