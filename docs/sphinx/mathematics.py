"""Formulas are typeset by KaTeX during the build, so the pages need no script and no network."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

KATEX = Path(sys.prefix, "lib", "node_modules", "katex")
TYPESET = """
const katex = require(process.argv[1]);
console.log(JSON.stringify(JSON.parse(fs.readFileSync(0, "utf8")).map(([tex, displayMode]) => {
    try { return {html: katex.renderToString(tex, {displayMode, strict: "error"})}; }
    catch (error) { return {error: error.message}; }
})));
"""


def typeset(app: Sphinx, page: nodes.document) -> None:
    formulas = list(page.findall(lambda node: isinstance(node, nodes.math | nodes.math_block)))
    if not formulas:
        return
    asked = json.dumps([(each.astext(), isinstance(each, nodes.math_block)) for each in formulas])
    command = [Path(sys.prefix, "bin", "node"), "--eval", TYPESET, KATEX]
    results = json.loads(subprocess.check_output(command, input=asked.encode()))
    for formula, result in zip(formulas, results, strict=True):
        if "error" in result:
            logging.getLogger(__name__).warning(result["error"], location=formula)
        formula.replace_self(nodes.raw("", result.get("html", ""), format="html"))


def copy_fonts(app: Sphinx) -> None:
    static = app.outdir / "_static" / "katex"
    shutil.copytree(KATEX / "dist" / "fonts", static / "fonts", dirs_exist_ok=True)
    shutil.copy(KATEX / "dist" / "katex.min.css", static)
    shutil.copy(KATEX / "LICENSE", static)


def setup(app: Sphinx) -> None:
    app.add_css_file("katex/katex.min.css")
    app.connect("builder-inited", copy_fonts)
    app.connect("doctree-read", typeset)
