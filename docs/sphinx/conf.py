"""Sphinx's settings. `make docs` builds from a copy of the pages, with README.md as index.md."""

import sys
import tomllib
from pathlib import Path

from pygments.lexers.shell import BashLexer
from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))

# The sidebar. A page of docs/ that is not listed here fails the build.
CONTENTS = {
    "Start here": ["tutorial", "concepts", "gallery", "glossary"],
    "State a problem": ["problems", "site-models", "time", "inputs", "tables", "outside"],
    "Choose sensors": ["design", "site", "certificate", "verification", "engines"],
    "Use readings": ["inference", "sequential", "surrogate"],
    "Run it": ["commands", "clusters", "reliability", "performance"],
    "Look up": ["reference", "hippylib", "architecture", "../CHANGELOG"],
}

project = html_title = "oedtoolkit"
release = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]["version"]
extensions = ["myst_parser", "mathematics", "reference"]

myst_enable_extensions = ["dollarmath", "fieldlist"]
myst_heading_anchors = 4
# So that two prices in one paragraph are not a formula.
myst_dmath_allow_space = myst_dmath_allow_digits = False
# Dashes only: quotes in docstrings are Python's, and must stay straight.
smartquotes_action = "D"

add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = html_show_copyright = False


def add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    if name == "index":
        for caption, pages in CONTENTS.items():
            entries = "\n".join(f"docs/{page}" for page in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}\n```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.add_lexer("csv", TextLexer)
    # These blocks hold commands that the tests do not run, and have no prompt.
    app.add_lexer("console", BashLexer)
