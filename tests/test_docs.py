"""Every example in the manual runs, and prints what the manual shows.

A page's Python blocks run as one script in a new folder, and then its shell blocks. A `text` block
shows what the Python block before it prints.
"""

import re

import pytest
from launching import ROOT, launch

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages' shell blocks install the toolkit, or need containers or Slurm.
SHELL_NOT_RUN = {"README.md", "clusters.md"}
# tests/surrogate/test_commands.py runs this page's examples, and checks their answers too.
TESTED_ELSEWHERE = {"surrogate.md"}

# The tables that the examples read.
INPUTS = {
    "wells.csv": (
        "site_no,x_utm,y_utm,top,bottom,head_std,installed,kind\n"
        "W1,501000,4101000,-10,-20,0.1,yes,piezometer\n"
        "W2,502000,4101500,-15,-30,0.2,no,piezometer\n"
        "W3,503000,4102000,-12,-25,0.1,no,supply\n"
    ),
    "heads.csv": "site_no,value\nW3,6.0\nW1,4.1\n",
}
END_OF_BLOCK = "-- end of block --"
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def blocks(page):
    """Each fenced block, as its language and its text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def examples(page):
    """The blocks that can be run."""
    languages = {"python"} if page.name in SHELL_NOT_RUN else {"python", "sh"}
    return [(language, text) for language, text in blocks(page) if language in languages]


def run_examples(page, folder):
    """Run them, and return what each Python block printed."""
    (folder / "meshes").symlink_to(ROOT / "meshes")
    for name, text in INPUTS.items():
        (folder / name).write_text(text)
    python, shell = (
        [text for language, text in examples(page) if language == wanted]
        for wanted in ("python", "sh")
    )
    (folder / "example.py").write_text(f"\nprint({END_OF_BLOCK!r})\n".join(python))
    printed = launch("python", "example.py", cwd=folder).stdout
    launch("bash", "-e", "-c", "\n".join(shell), cwd=folder)
    return printed.split(END_OF_BLOCK)


def words_and_numbers(output):
    """Timings, memory, the widths of columns and the commas in numbers are left out."""
    output = re.sub(r"--+|in \S+ s each|(?<=plan's ).*|(?<=\d),(?=\d{3})", "", output)
    return NUMBER.sub("#", output).split(), [float(number) for number in NUMBER.findall(output)]


@pytest.mark.examples
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name not in TESTED_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    outputs, printed = iter(run_examples(page, tmp_path)), ""
    for language, text in blocks(page):
        if language == "python":
            printed = next(outputs)
        elif language == "text":
            (words, numbers), (shown_words, shown_numbers) = map(words_and_numbers, (printed, text))
            assert words == shown_words, printed
            assert numbers == pytest.approx(shown_numbers, rel=0.01, abs=0.005), printed
    if page.name == "commands.md":
        written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
        assert {"first/design.png", "second/design.csv", "posterior/paraview/m.pvd"} <= written


@pytest.mark.parametrize("name", TESTED_ELSEWHERE)
def test_a_page_that_is_tested_elsewhere_has_no_further_examples(name):
    languages = [language for language, _ in blocks(ROOT / "docs" / name)]
    assert languages == ["python", "sh", "python"]


def test_the_first_example_is_short_and_makes_a_plan():
    first = examples(PAGES[0])[0][1]
    assert len(first.splitlines()) <= 25
    assert "oed.plan(problem" in first


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_gallery_shows_every_driver_with_its_command_and_a_picture():
    sections = (ROOT / "docs" / "gallery.md").read_text().split("\n## ")
    for driver in (ROOT / "drivers").glob("*.py"):
        (section,) = [text for text in sections if f"(../drivers/{driver.name})" in text]
        assert f"python drivers/{driver.name} " in section
        assert "](images/" in section


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
