"""The API reference: a page for each name in docs/reference.md, made from its docstrings.

Sphinx's own autodoc imports the package, which would need FEniCSx and torch. Griffe only reads it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import griffe
from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx
from sphinx.errors import ExtensionError
from sphinx.util import logging

ROOT = Path(__file__).parents[2]
# A row of reference.md: the name, () if users call it, its purpose, and any methods to show.
ROW = re.compile(r"^\| `([\w.]+)(\(\))?` \|([^|\n]*)\|(?:([^|\n]*)\|)?$", re.MULTILINE)
# Code in a sentence that is a name or a call, such as `oed.plan(problem, 8)`.
MENTION = re.compile(r"(oed\.)?([\w.]+)(\(.*)?", re.DOTALL)
NAMES = re.compile(r"^    \w+(, \w+)+:", re.MULTILINE)
type Definition = griffe.Object | griffe.Alias


@dataclass
class Entry:
    """One page.

    Attributes:
        name: As users write it after `oed.`; or for a type that is only returned, its own.
        module: Where it is imported from.
        called: Whether users call it, so that it has a signature.
    """

    name: str
    module: str
    definition: Definition
    called: bool
    members: Sequence[str]

    @property
    def page(self) -> str:
        # `plan` and `Plan` need two files on a disk that ignores case.
        return f"reference/{self.definition.kind.value}-{self.name}"

    def text(self) -> str:
        exported = self.module == "oedtoolkit"
        title = f"# oed.{self.name}" if exported else f"# {self.name}\n\nIn `{self.module}`."
        members = [
            described(self.definition[name], name, "method", self.definition[name].is_function)
            for name in self.members
        ]
        kind = self.definition.kind.value
        own = described(self.definition, self.name, kind, self.called, members)
        return f"{title}\n\n```{{py:currentmodule}} {self.module}\n```\n\n{own}"


def described(
    item: Definition, name: str, kind: str, called: bool, members: Sequence[str] = ()
) -> str:
    """The directive for a function, a class or a member, with its docstring."""
    if not item.docstring:
        raise ExtensionError(f"{item.path} is in docs/reference.md, but has no docstring")
    undescribed = {each.name: each for each in item.parameters} if called else {}
    text, fields, attributes = [], [], {}
    if item.is_class and not called:
        attributes = {name: "" for name, each in item.members.items() if is_field(each)}
    for section in [*sections(item.docstring), *inherited_attributes(item)]:
        match section.kind.value:
            case "text":
                text.append(section.value)
            case "parameters" | "attributes":
                for part, words in descriptions(section):
                    if part in undescribed:
                        fields.append(field(f"param {part}", words))
                        fields.append(field(f"type {part}", undescribed.pop(part).annotation))
                    elif section.kind.value == "attributes":
                        attributes[part] = words
                    elif called:
                        raise ExtensionError(f"{item.path} describes {part}, which is no argument")
            case "returns":
                fields.append(field("returns", " ".join(x.description for x in section.value)))
            case "raises":
                fields += [field(f"raises {x.annotation}", x.description) for x in section.value]
            case _:
                raise ExtensionError(f"{item.path} has a section that is not shown: {section.kind}")
    if item.is_class:
        text += [f"It is a kind of `{base}`." for base in bases(item)]
    if item.is_attribute:
        kind = "property"
    elif "classmethod" in item.labels:
        kind = "classmethod"
    head = name + (signature(item) if called else "")
    listed = [directive("attribute", part, [words]) for part, words in attributes.items()]
    return directive(kind, head, [*text, "\n".join(fields), *listed, *members])


def is_field(member: Definition) -> bool:
    """Whether it is declared in a class's body with no value, as the parts of a result are."""
    declared = member.is_attribute and "property" not in member.labels
    return declared and member.is_public and member.value is None


def sections(docstring: griffe.Docstring) -> list[griffe.DocstringSection]:
    # Griffe would take the "b" of "a, b: ..." for a type.
    text = NAMES.sub(lambda names: names[0].replace(", ", ","), docstring.value)
    return griffe.Docstring(text).parse("google", warnings=False, returns_named_value=False)


def inherited_attributes(item: Definition) -> Iterator[griffe.DocstringSection]:
    """Those of bases that have no page, as a plan's are."""
    for base in item.resolved_bases if item.is_class else ():
        if base.docstring and base.name not in bases(item):
            yield from (x for x in sections(base.docstring) if x.kind.value == "attributes")


def descriptions(section: griffe.DocstringSection) -> Iterator[tuple[str, str]]:
    """Each name with its words, which several names may share."""
    for each in section.value:
        for name in each.name.split(","):
            yield name, each.description


def bases(item: Definition) -> list[str]:
    """Those that a user may catch, or whose methods are described on another page."""
    names = (str(base) for base in item.bases)
    return [
        name for name in names if re.search("Error$|Warning$|Posterior$|^Criterion$|^Sites$", name)
    ]


def signature(item: Definition) -> str:
    """The arguments and their defaults. Their types are listed below it, where there is room."""
    kinds, parts = griffe.ParameterKind, []
    for each in item.parameters:
        if each.kind is kinds.keyword_only and not any(part[0] == "*" for part in parts):
            parts.append("*")
        if each.kind in (kinds.var_positional, kinds.var_keyword):
            parts.append(("**" if each.kind is kinds.var_keyword else "*") + each.name)
        elif each.name not in ("self", "cls") and not each.name.startswith("_"):
            parts.append(each.name + ("" if each.default is None else f"={each.default}"))
    returns = f" -> {item.returns}" if item.is_function and item.returns else ""
    return f"({', '.join(parts)}){returns}"


def field(name: str, words: object) -> str:
    return f":{name}: {' '.join(str(words).split())}"


def directive(kind: str, head: str, paragraphs: Sequence[str]) -> str:
    fence = "`" * (5 if kind == "class" else 4)
    return "\n\n".join([f"{fence}{{py:{kind}}} {head}", *paragraphs, fence])


def classes(module: griffe.Module) -> Iterator[griffe.Class]:
    for member in module.members.values():
        if not member.is_alias and member.is_module:
            yield from classes(member)
        elif not member.is_alias and member.is_class:
            yield member


def entry_of(row: re.Match, package: griffe.Module) -> Entry:
    name, called, members = row[1], bool(row[2]), re.findall(r"`(\w+)`", row[4] or "")
    if name.startswith("oed."):
        name = name.removeprefix("oed.")
        return Entry(name, "oedtoolkit", package[name], called, members)
    found = [each for each in classes(package) if each.path.endswith(f".{name}")]
    if len(found) != 1:
        raise ExtensionError(f"{name}, in docs/reference.md, names {len(found)} classes")
    return Entry(found[0].name, found[0].parent.path, found[0], called, members)


def write_pages(app: Sphinx) -> None:
    """Write each name's page beside the copy of reference.md, and link that to them."""
    package = griffe.load("oedtoolkit", search_paths=[ROOT], allow_inspection=False)
    folder, entries = app.srcdir / "docs", []
    (folder / "reference").mkdir(exist_ok=True)

    def linked(row: re.Match) -> str:
        entries.append(entry := entry_of(row, package))
        (folder / f"{entry.page}.md").write_text(entry.text())
        members = [f"{{py:obj}}`~{entry.module}.{entry.name}.{name}`" for name in entry.members]
        last = "" if row[4] is None else f" {', '.join(members)} |"
        return f"| [`{row[1]}{row[2] or ''}`]({entry.page}.md) |{row[3]}|{last}"

    index = ROW.sub(linked, (ROOT / "docs" / "reference.md").read_text())
    pages = "\n".join(entry.page for entry in sorted(entries, key=lambda each: each.name.lower()))
    (folder / "reference.md").write_text(f"{index}\n```{{toctree}}\n:hidden:\n{pages}\n```\n")

    public = set(re.findall(r" as (\w+)", (ROOT / "oedtoolkit" / "__init__.pyi").read_text()))
    public |= {f"problems.{name}" for name in package["problems"].exports}
    if missing := public - {"problems"} - {entry.name for entry in entries}:
        raise ExtensionError(f"add these public names to docs/reference.md: {sorted(missing)}")
    targets = {
        name: f"{entry.module}.{name}"
        for entry in entries
        for name in [entry.name, *(f"{entry.name}.{member}" for member in entry.members)]
    }
    app.connect("doctree-read", partial(link_mentions, targets))


def link_mentions(targets: dict[str, str], app: Sphinx, page: nodes.document) -> None:
    """Link the names in a page's sentences. Any that starts with `oed.` must have an entry."""
    in_reference = app.env.docname.startswith("docs/reference/")
    for code in list(page.findall(nodes.literal)):
        mention = MENTION.fullmatch(code.astext())
        if not mention or isinstance(code.parent, nodes.reference | pending_xref | nodes.title):
            continue
        prefix, name, call = mention.groups()
        # In the manual, a plain word such as `verify` may be a command.
        certain = prefix or call or in_reference or not re.fullmatch("[a-z]+", name)
        if name in targets and certain:
            link = pending_xref(refdomain="py", reftype="obj", reftarget=targets[name])
            code.replace_self(link)
            link += code
        elif prefix and name != "problems":
            message = f"oed.{name} is not in docs/reference.md"
            logging.getLogger(__name__).warning(message, location=code.parent)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_pages)
