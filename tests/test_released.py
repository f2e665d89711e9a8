"""Programs that were written for the manual of 0.1.0 still run.

tests/released/ holds that manual's examples word for word, one file a page, apart from those that
install the toolkit or need containers or Slurm. Never edit them.
"""

from pathlib import Path

import pytest
from test_docs import PAGES, examples, run_examples

RELEASED = sorted((Path(__file__).parent / "released").glob("*.txt"))
PRESENT = {example for page in PAGES for example in examples(page)}
# Its readings are far out in the prior's tail, so their posterior takes minutes to sample.
MARKS = {"site": pytest.mark.slow}


def test_the_released_examples_are_all_there():
    assert sum(len(examples(page)) for page in RELEASED) == 14


# A page's blocks build on each other, so all of them run if the manual has dropped any one.
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=MARKS.get(page.stem, pytest.mark.examples))
        for page in RELEASED
        if not PRESENT.issuperset(examples(page))
    ],
)
def test_examples_that_the_manual_no_longer_runs(page, tmp_path):
    run_examples(page, tmp_path)
