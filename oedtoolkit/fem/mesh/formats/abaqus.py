"""Abaqus and CalculiX input files.

meshio knows few types of element and no parts or surfaces, and it gives some sets to the wrong
elements.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.mesh.formats.contents import Contents, Tag, positions

# Families of elements. The number in a type's name tells its nodes, or a beam's order.
SOLID = re.compile(r"(?:(?:C|DC|DCC|AC|EMC|Q|COH|GK|EC|FC)3D|SC|CSS)(\d+)")
SHEET = re.compile(r"(?:CPS|CPEG?|(?:C|CG|DC|DCC|AC|COH)(?:AX|2D)|(?:S?FM|M|R)3D|D?S|STRI)(\d)")
SHELL = re.compile(r"D?S\d|STRI")
LINE = re.compile(r"(?:T[23]D|(?:DCC?|AC)1D|R2D|RB[23]D|RAX)([23])|(?:B[23]|PIPE[23]|D?SAX)([123])")
SOLIDS = {4: "tetra", 10: "tetra", 5: "pyramid", 13: "pyramid", 6: "wedge", 15: "wedge"}
SOLIDS |= {8: "hexahedron", 20: "hexahedron", 27: "hexahedron"}
SHEETS = {3: "triangle", 6: "triangle", 4: "quad", 8: "quad", 9: "quad"}
GENERATORS = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "SYSTEM"}
# Cards that join cells or give them values, which a mesh from the rest would seem to have kept.
UNUSED = {"TIE", "MPC", "EQUATION", "CONTACTPAIR", "COUPLING", "EMBEDDEDELEMENT", "DISTRIBUTION"}
# Each instance numbers its own nodes and elements, so its ids are offset by a multiple of this.
STRIDE = 2**32


class Card(NamedTuple):
    """A keyword and its options' names, in capitals, and the lines of data that follow."""

    keyword: str
    options: dict[str, str]
    body: str

    def rows(self) -> Iterator[list[str]]:
        for line in self.body.splitlines():
            if line := line.strip(" \t,"):
                yield [field.strip(' \t"') for field in line.split(",")]


def read_abaqus(path: Path) -> Contents:
    deck, parts, part = _Deck(path), defaultdict[str, list[Card]](list), None
    cards = list(_cards(path))
    keywords = Counter(card.keyword for card in cards)
    if any(keywords[each] > keywords[f"END{each}"] for each in ("PART", "ASSEMBLY")):
        raise InputError(f"{path} is cut short: a part or the assembly has no *End card")
    for card in cards:
        name = card.options.get("NAME", "")
        if card.keyword == "PART" and keywords["INSTANCE"]:
            part = name.upper()
        elif card.keyword in ("PART", "INSTANCE"):
            deck.enter(name, card)
            for own in parts[card.options.get("PART", "").upper()]:
                deck.read(own)
        elif card.keyword in ("ENDPART", "ENDINSTANCE"):
            part = None
            deck.enter("", card)
        elif part is None:
            deck.read(card)
        else:
            parts[part].append(card)
    return deck.contents()


def _text(path: Path) -> str:
    """Without comments, and with the files that it includes."""
    if not path.is_file():
        raise InputError(f"the mesh includes {path}, which is missing")
    text = "\n" + path.read_text(encoding="utf-8-sig", errors="replace")
    return re.sub(
        r"\n\*INCLUDE\s*,\s*INPUT\s*=(.*)",
        lambda found: _text(path.parent / found[1].strip(' \t"').replace("\\", "/")),
        re.sub(r"\n\*\*.*", "", re.sub(r"\n[ \t]+\*", "\n*", text)),
        flags=re.IGNORECASE,
    )


def _cards(path: Path) -> Iterator[Card]:
    for text in _text(path).split("\n*")[1:]:
        head, _, body = text.partition("\n")
        while head.rstrip().endswith(",") and re.match(r".*=", body):
            more, _, body = body.partition("\n")
            head += more
        keyword, *fields = head.split(",")
        pairs = (field.partition("=") for field in fields)
        options = {name.strip().upper(): value.strip(' \t"') for name, _, value in pairs}
        keyword = "".join(keyword.split()).upper()
        if "INPUT" in options and keyword in ("NODE", "ELEMENT"):
            body = _text(path.parent / options["INPUT"])
        yield Card(keyword, options, body)


class _Deck:
    """The cards so far. Names are kept as (instance, name), in capitals, since case is ignored."""

    def __init__(self, path: Path) -> None:
        self._path, self._scope = path, ""
        self._offsets, self._spelling = {"": 0}, dict[str, str]()
        self._placement: list[list[float]] = []
        self._nodes: list[tuple[Indices, Floats]] = []
        self._elements: list[tuple[str, Indices, Indices]] = []
        self._sets = {
            kind: defaultdict[tuple[str, str], list[Indices]](list) for kind in ("NSET", "ELSET")
        }
        self._shells = [np.empty(0, np.intp)]
        self._surfaces: list[tuple[str, Card]] = []
        self._faces = defaultdict[tuple[str, str], list[tuple[Indices, Indices]]](list)
        self._left_out: list[str] = []

    def enter(self, instance: str, card: Card) -> None:
        """Go into an instance, whose card may give a translation and a rotation; "" is outside."""
        self._scope = instance.upper()
        self._spelling.setdefault(self._scope, instance)
        self._offsets.setdefault(self._scope, STRIDE * len(self._offsets))
        self._placement = [[float(x or 0) for x in row] for row in card.rows()]

    def read(self, card: Card) -> None:
        keyword, options = card.keyword, card.options
        curvilinear = keyword == "NODE" and options.get("SYSTEM", "R").upper() != "R"
        if curvilinear or (keyword in GENERATORS and card.body.strip()):
            raise InputError(
                f"{self._path} generates or transforms its mesh, at *{keyword}: export it with "
                "every node and element listed, in rectangular coordinates"
            )
        if keyword == "NODE":
            self._add_to_set("NSET", options, self._read_nodes(card))
        elif keyword == "ELEMENT":
            self._add_to_set("ELSET", options, self._read_elements(card))
        elif keyword == "NSET" and "ELSET" in options:
            chosen = self._members("ELSET", [options["ELSET"]], options)
            used = [nodes[np.isin(ids, chosen)].ravel() for _, ids, nodes in self._elements]
            self._add_to_set("NSET", options, np.concatenate(used))
        elif keyword in self._sets and "GENERATE" in options:
            offset = self._offsets[options.get("INSTANCE", self._scope).upper()]
            for first, last, *step in (map(int, row) for row in card.rows()):
                self._add_to_set(keyword, options, offset + np.arange(first, last + 1, *step))
        elif keyword in self._sets:
            words = [word for row in card.rows() for word in row if word]
            self._add_to_set(keyword, options, self._members(keyword, words, options))
        elif keyword == "SURFACE":  # It may come before its sets.
            self._surfaces.append((self._scope, card))
        elif keyword in UNUSED:
            self._left_out.append(f"its *{keyword} cards")

    def contents(self) -> Contents:
        for scope, card in self._surfaces:
            self._scope = scope
            self._read_surface(card)
        if not self._nodes or not self._elements:
            known = f" of a known type, but {self._left_out[0]}" if self._left_out else ""
            raise InputError(f"{self._path} holds no nodes, or no elements{known}")
        node_ids, nodes = map(np.concatenate, zip(*self._nodes, strict=True))
        ids = np.concatenate([own for _, own, _ in self._elements])
        for what, listed in {"nodes": node_ids, "elements": ids}.items():
            if (np.diff(np.sort(listed)) == 0).any():
                raise InputError(f"{self._path} is damaged: two {what} have the same number")
        contents = Contents(nodes)
        contents.left_out, contents.open_ended = self._left_out, len(self._offsets) == 1
        for shape, _, used in self._elements:
            contents.add(shape, used)
        for block in contents.blocks():
            block.nodes[:] = positions(node_ids, block.nodes)

        def held(among: Indices, pieces: list[Indices]) -> Indices:
            found = positions(among, np.concatenate(pieces))
            return found[found >= 0]

        for tag, pieces in self._tagged(self._sets["NSET"], contents):
            contents.node_sets[tag] = held(node_ids, pieces)
        for tag, pieces in self._tagged(self._sets["ELSET"], contents):
            # Abaqus/CAE makes a set such as _Top_S3 for each side of a surface.
            if not re.fullmatch(r"(.*\.)?_.*_(S\d|E\d|SPOS|SNEG)", tag.name or ""):
                contents.groups[tag].append(held(ids, pieces))
        for tag, faces in self._tagged(self._faces, contents):
            members, sides = map(np.concatenate, zip(*faces, strict=True))
            places = positions(ids, members)
            contents.add_sides(tag, places[places >= 0], sides[places >= 0])
        return contents

    def _read_nodes(self, card: Card) -> Indices:
        rows = [line.split(",") for line in card.body.upper().replace("D", "E").splitlines()]
        rows = [[*row, "", "", ""][:4] for row in rows if row[0].strip()]
        table = np.array([x.strip() or "0" for row in rows for x in row], float).reshape(-1, 4)
        ids, nodes = self._offsets[self._scope] + table[:, 0].astype(np.intp), table[:, 1:]
        for row in self._placement:
            if len(row) <= 3:
                nodes = nodes + [*row, 0, 0][:3]
            else:
                start, axis = np.array(row[:3]), np.subtract(row[3:6], row[:3])
                turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * row[6], degrees=True)
                nodes = start + turn.apply(nodes - start)
        self._nodes.append((ids, nodes))
        return ids

    def _read_elements(self, card: Card) -> Indices:
        kind, text = card.options["TYPE"].upper(), card.body.replace(",", " ").strip()
        columns: slice | list[int] = slice(1, None)
        if line := LINE.match(kind):
            # The middle node comes second, and a beam may end with a node that only orients it.
            shape, width = "line", len(text.partition("\n")[0].split()) - 1
            columns = [1, 3, 2] if line[1] == "3" or line[2] == "2" else [1, 2]
        elif (found := SOLID.match(kind)) and (width := int(found[1])) in SOLIDS:
            shape = SOLIDS[width]
        elif (found := SHEET.match(kind)) and (width := int(found[1])) in SHEETS:
            shape = SHEETS[width]
        else:
            self._left_out.append(f"the elements of type {kind}")
            text = ""
        if not text:
            return np.empty(0, np.intp)
        table = np.fromstring(text, np.intp, sep=" ").reshape(-1, 1 + width)
        table += self._offsets[self._scope]
        self._elements.append((shape, table[:, 0], table[:, columns].copy()))
        if SHELL.match(kind):
            self._shells.append(table[:, 0])
        return table[:, 0]

    def _read_surface(self, card: Card) -> None:
        name, kind = card.options["NAME"], card.options.get("TYPE", "ELEMENT").upper()
        rows = list(card.rows())
        if kind == "NODE":
            nodes = self._members("NSET", [row[0] for row in rows], {})
            self._add_to_set("NSET", {"NSET": name}, nodes)
            return
        faces = defaultdict(list)
        for row in rows:
            faces[row[-1].upper() if len(row) > 1 else ""].append(row[0])
        if kind != "ELEMENT" or not all(re.fullmatch(r"[SE]\d|SPOS|SNEG|S[PN]", x) for x in faces):
            self._left_out.append(f"the surface {name!r}, which does not list elements' faces")
            return
        for face, words in faces.items():
            members = self._members("ELSET", words, {})
            # A shell's face is the shell. CalculiX calls its faces S1 and S2, and its edges S3 on.
            sides = np.full(len(members), int(face[1]) - 1 if face[1].isdecimal() else -1)
            if face[0] == "S":
                sides -= 2 * np.isin(members, np.concatenate(self._shells))
            self._faces[self._key(name)].append((members, sides))

    def _key(self, name: str) -> tuple[str, str]:
        self._spelling.setdefault(name.upper(), name)
        return self._scope, name.upper()

    def _add_to_set(self, kind: str, options: dict[str, str], ids: Indices) -> None:
        if name := options.get(kind):
            self._sets[kind][self._key(name)].append(ids)

    def _members(self, kind: str, words: list[str], options: dict[str, str]) -> Indices:
        """The ids that a list names: numbers or sets, each perhaps as `instance.member`."""
        home, numbers, pieces = options.get("INSTANCE", self._scope).upper(), [], []
        for word in words:
            scope, dot, member = word.upper().partition(".")
            if not dot or scope not in self._offsets:
                scope, member = home, word.upper()
            if member.isdecimal():
                numbers.append(self._offsets[scope] + int(member))
            elif (scope, member) in self._sets[kind]:
                pieces += self._sets[kind][scope, member]
            else:
                raise InputError(f"{self._path} uses the set {word!r} before defining it")
        return np.concatenate([np.array(numbers, np.intp), *pieces])

    def _tagged[T](
        self, named: dict[tuple[str, str], T], contents: Contents
    ) -> Iterator[tuple[Tag, T]]:
        """A name needs its instance's before it only if it is used in several."""
        uses = Counter(name for _, name in named)
        for (scope, name), members in named.items():
            short = self._spelling[name]
            full = f"{self._spelling[scope]}.{short}" if scope else short
            if uses[name] == 1 and scope:
                contents.aliases[full] = short
            yield Tag(None, short if uses[name] == 1 else full), members
