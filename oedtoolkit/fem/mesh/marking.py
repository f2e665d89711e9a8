"""Tags that may overlap, as the one value for each entity that DOLFINx can hold."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.mesh.formats.contents import Tag, rows_by_value

type Names = Mapping[str, int | str]
"""The user's names, each with a tag's number or its name in the file."""
type Markers = dict[Tag, tuple[int, ...]]
"""The values in a `MeshTags` that stand for each tag."""


@dataclass(frozen=True, eq=False)
class Marked:
    """All ranks' tagged entities: a row of integers that identifies each, and its value.

    A cell's row is its place in the file, and another entity's is its sorted vertices there.
    """

    keys: Indices
    values: Indices
    markers: Markers


def marked(keys: Indices, groups: dict[Tag, Indices], names: Names) -> Marked:
    """One value for each entity: a tag's own number, or a new one for a combination of tags."""
    # Partition refinement: each tag splits the groups of entities whose tags agreed so far.
    tag_sets: list[tuple[Tag, ...]] = [()]
    set_of = np.zeros(len(keys), dtype=np.intp)
    for tag, rows in groups.items():
        before, split = np.unique(set_of[rows], return_inverse=True)
        set_of[rows] = len(tag_sets) + split
        tag_sets += [(*tag_sets[index], tag) for index in before]

    present = np.flatnonzero(np.bincount(set_of)[1:]) + 1
    pieces = Counter(tag for index in present for tag in tag_sets[index])
    numbers = Counter(tag.number for tag in groups)
    new_numbers = count(max([0, *filter(None, numbers)]) + 1)
    value_of_set = np.zeros(len(tag_sets), dtype=np.intp)
    values: dict[Tag, list[int]] = {tag: [] for tag in sorted(groups, key=_by_number)}
    for index in present:
        tags = tag_sets[index]
        own = (tag.number for tag in tags if len(tags) == 1 or pieces[tag] == 1)
        # In a form, a negative number would stand for the whole domain.
        usable = [n for n in own if n is not None and n >= 0 and numbers[n] == 1]
        value_of_set[index] = value = usable[0] if usable else next(new_numbers)
        for tag in tags:
            values[tag].append(value)
    markers = dict(zip(renamed(values, names), map(tuple, values.values()), strict=True))
    return Marked(keys[set_of > 0], value_of_set[set_of[set_of > 0]], markers)


def renamed(tags: Iterable[Tag], names: Names) -> list[Tag]:
    """The tags, under the user's names. A number that several of them have names none."""
    tags = list(tags)
    numbers = Counter(tag.number for tag in tags)
    shared = {number for number, uses in numbers.items() if uses > 1}
    new: dict[object, str] = {old: name for name, old in names.items() if old not in shared}
    tags = [Tag(tag.number, new.get(tag.name) or new.get(tag.number, tag.name)) for tag in tags]
    if twice := [tag for tag, uses in Counter(tags).items() if uses > 1]:
        raise InputError(f"the mesh already has a set called {twice[0]}: give another in names=")
    return tags


def aliases(of_file: Mapping[str, str], names: Names) -> Names:
    """Other names by which a tag may be asked for, each with what `renamed` leaves it called."""
    new = {old: name for name, old in names.items()}

    def called(old: str) -> str:
        return new.get(own := of_file.get(old, old), own)

    return {
        name: called(old) if isinstance(old, str) else old
        for name, old in {**of_file, **names}.items()
    }


class ByValue:
    """Finds the rows that have some values, in a time that does not grow with the others."""

    def __init__(self, values: np.ndarray) -> None:
        self._rows = dict(rows_by_value(values))

    def rows(self, values: Iterable[int]) -> Indices:
        """In order."""
        found = [self._rows[value] for value in values if value in self._rows]
        return np.sort(np.concatenate([np.empty(0, np.intp), *found]), kind="stable")


def _by_number(tag: Tag) -> tuple[bool, int]:
    return tag.number is None, tag.number or 0
