"""What an examination of a problem found."""

from typing import NamedTuple

from oedtoolkit.core.results.printing import Printable, Sections


class Check(NamedTuple):
    """One test's name, what it found, and whether that is a pass."""

    name: str
    finding: str
    passed: bool


class Checks(Printable, list[Check]):
    """A list of checks that prints one to a line."""

    def sections(self) -> Sections:
        width = max((len(check.name) for check in self), default=0)
        return [
            f"{'ok' if passed else 'FAILED':6}  {name:{width}}  {finding}"
            for name, finding, passed in self
        ]
