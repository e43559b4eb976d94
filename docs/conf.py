"""Sphinx's settings for `make docs`. Nothing is fetched, and no notebook is run."""

import re

import tape

project = "tape"
release = tape.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

nb_execution_mode = "off"
smartquotes_action = "D"  # dashes only, as docstrings quote Python's strings
myst_heading_anchors = 3

default_role = "literal"  # docstrings quote code as Markdown does
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # most would read `Any`
napoleon_use_param = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"tape {release}"
html_show_copyright = html_show_sourcelink = html_copy_source = False


def add_sidebar(app, page, source):
    """Each section of the front page lists pages. A toctree there would spoil it as Markdown."""
    if page == "index":
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            links = re.findall(r"^- \[(.*?)\]\((.*?)\.md\)", section, re.MULTILINE)
            entries = "".join(f"{title} <{name}>\n" for title, name in links)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def setup(app):
    app.connect("source-read", add_sidebar)
