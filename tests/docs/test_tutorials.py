"""The notebooks of docs/tutorials. Each checks its own claims with `assert`."""

import re

import pytest

from docs.tutorials.run import FOLDER, NOTEBOOKS, execute, read

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(notebook, kind):
    return [cell for cell in notebook.cells if cell.cell_type == kind]


def outputs(notebook):
    return [output for cell in cells(notebook, "code") for output in cell.outputs]


def count_pictures(notebook):
    kinds = [kind for output in outputs(notebook) for kind in output.get("data", ())]
    return sum(kind.startswith("image/") for kind in kinds)


def paths_and_addresses(notebook):
    shown = [output for output in outputs(notebook) if output.get("name") != "stderr"]
    texts = [output.get("text") or output.data.get("text/plain", "") for output in shown]
    return re.findall(r"\B/\w+/\S*|at 0x\w+", "\n".join(texts))


def test_the_index_describes_every_notebook():
    linked = re.findall(r"\]\((\w+\.ipynb)\)", (FOLDER / "index.md").read_text())
    assert linked == [path.name for path in NOTEBOOKS] != []


@each_notebook
def test_a_notebook_runs_and_leaves_no_files(path, tmp_path):
    notebook = execute(path, tmp_path)
    assert count_pictures(notebook) == count_pictures(read(path))
    assert paths_and_addresses(notebook) == []  # the checker names a cell, not its temporary file
    assert list(tmp_path.iterdir()) == []


@each_notebook
def test_a_notebook_has_one_title_and_checks_itself(path):
    notebook = read(path)
    prose = "\n".join(cell.source for cell in cells(notebook, "markdown"))
    assert [title.start() for title in re.finditer(r"^# ", prose, re.MULTILINE)] == [0]
    assert any(re.search(r"^assert ", c.source, re.MULTILINE) for c in cells(notebook, "code"))


@each_notebook
def test_a_notebook_is_stored_with_the_outputs_of_one_clean_run(path):
    """`make tutorials` stores them."""
    notebook = read(path)
    code = cells(notebook, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert count_pictures(notebook) >= 1
    assert not any("execution" in cell.metadata for cell in code)
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
    assert paths_and_addresses(notebook) == []
