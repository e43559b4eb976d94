"""The manual's coverage and links, checked without building it."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import tape

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
MIRRORS = {"array_api", "numpy", "scipy"}  # NumPy and SciPy document these names
INTERNAL = {
    "backends",
    "compiler",
    "core",
    "debug",
    "errors",
    "gradients",
    "interop",
    "ops",
    "state",
    "transforms",
}
FOR_THE_ENGINE = {"ParallelDevice": {"from_host", "kernel", "replicate", "show", "to_host"}}


def public_names():
    inside = {m.name for m in pkgutil.iter_modules([str(ROOT / "tape")]) if m.name[0] != "_"}
    modules = [
        "tape",
        "tape.testing.strategies",
        *(f"tape.{m}" for m in inside - MIRRORS - INTERNAL),
    ]
    return sorted(f"{m}.{name}" for m in modules for name in importlib.import_module(m).__all__)


def reference():
    """By its full name, each entry's options."""
    text, entries, module = (DOCS / "reference.md").read_text(), {}, None
    for kind, name, options in re.findall(
        r"^\.\. (\w+):: ([\w.]+).*((?:\n   .*)*)", text, re.MULTILINE
    ):
        if kind.endswith("module"):
            module = name
        else:
            entries[name if name.startswith("tape.") else f"{module}.{name}"] = options
    return entries


def test_the_reference_has_every_public_name():
    assert {"tape.grad", "tape.nn.conv"} <= set(public_names()) <= set(reference())


@pytest.mark.parametrize("name", reference())
def test_an_entry_and_its_members_have_docstrings_and_are_shown(name):
    value = pkgutil.resolve_name(name)
    assert value.__doc__
    if not inspect.isclass(value):
        return
    listed = re.search(":members:(.*)", reference()[name])
    chosen = set(re.findall(r"\w+", listed[1])) if listed else set()
    members = {
        key
        for key, member in vars(value).items()
        if key[0] != "_" and (inspect.isfunction(member) or isinstance(member, property))
    } - FOR_THE_ENGINE.get(value.__name__, set())
    if value is tape.Tensor:  # the rest are ndarray's
        members = chosen
    assert [key for key in members if not getattr(value, key).__doc__] == []
    assert not members or (listed and chosen in (set(), members))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    return re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose(page))


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_front_page_lists_every_page():
    listed = {path for path, _ in links(DOCS / "index.md")}
    assert {page.name for page in DOCS.glob("*.md")} - listed == {"index.md"}
