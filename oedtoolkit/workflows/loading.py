"""Opening whatever the toolkit saved."""

from oedtoolkit.core.dataset import Dataset
from oedtoolkit.core.files import FilePath, stored_kind
from oedtoolkit.design.study import Study


def load(path: FilePath) -> Study | Dataset:
    """The study or dataset in a file. Loading runs no code from it. Not collective."""
    return Dataset.load(path) if stored_kind(path) == "dataset" else Study.load(path)
