import importlib
import itertools
import sys
import textwrap

import pytest

_NUMBERS = itertools.count()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a package and imports it. The first source is its `__init__`, which has `np`."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def install(source, **submodules):
        names.append(name := f"published_{next(_NUMBERS)}")
        (folder := tmp_path / name).mkdir()
        for module, text in {"__init__": source, **submodules}.items():
            (folder / f"{module}.py").write_text(f"import numpy as np\n{textwrap.dedent(text)}")
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield install
    for module in [module for module in sys.modules if module.partition(".")[0] in names]:
        del sys.modules[module]
