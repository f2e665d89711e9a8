"""Every example in the manual runs. A page's blocks run in order, in an empty folder."""

import re

import pytest
from launching import ROOT, launch

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages' examples need prepared files, and have tests of their own.
TESTED_ELSEWHERE = {"inputs.md", "surrogate.md"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name not in TESTED_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_python_examples(page, tmp_path):
    (tmp_path / "meshes").symlink_to(ROOT / "meshes")
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    launch("python", "example.py", cwd=tmp_path)


def test_the_first_example_is_short():
    assert len(blocks(PAGES[0], "python")[0].splitlines()) <= 25


def test_command_examples(tmp_path):
    launch("bash", "-e", "-c", blocks(ROOT / "docs" / "commands.md", "sh")[0], cwd=tmp_path)
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert {"first/design.png", "second/design.csv", "posterior/paraview/m.pvd"} <= written


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
