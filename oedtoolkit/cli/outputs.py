"""Results on disk and on the screen."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oedtoolkit.cli.terminal import once, say, show_table
from oedtoolkit.core.errors import InputError

if TYPE_CHECKING:
    from oedtoolkit.core.design import Design
    from oedtoolkit.core.simplices import Simplices
    from oedtoolkit.core.sites import Sites

DESIGN_FILES = ("design.json", "design.csv", "design.png")


def claim(paths: Iterable[Path], force: bool) -> None:
    """Before any work, make sure that results can be written and will replace none. Collective."""

    def check() -> None:
        for path in paths:
            if path.exists() and not force:
                raise InputError(f"{path} exists: choose another --out, or add --force")
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()

    once(check)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a whole file or none."""
    from oedtoolkit.core.files import replacing

    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_design(
    folder: Path, design: Design, sites: Sites, domain: Simplices | None, **extra: Any
) -> None:
    """Write `DESIGN_FILES`, with `extra` keys in the JSON."""
    from oedtoolkit.core.csv_files import write_csv
    from oedtoolkit.report.layout import layout_figure
    from oedtoolkit.report.style import save

    write_json(folder / "design.json", design.to_dict() | extra)
    write_csv(folder / "design.csv", _sensor_columns(design, sites))
    save(layout_figure(sites, design, domain), folder / "design.png")


def show_design(design: Design, sites: Sites, rivals: Mapping[str, Design]) -> None:
    """The sensors, then the design's worth beside that of its rivals."""
    columns = _sensor_columns(design, sites)
    floor = 1e-12 * abs(sites.points).max()
    for axis in columns.keys() & set("xyz"):
        columns[axis] = [f"{x if abs(x) > floor else 0:.8g}" for x in columns[axis]]
    show_table(list(columns), zip(*columns.values(), strict=True))
    show_table(
        ["estimated EIG (nats)", "worst noise", "nominal noise"],
        [
            (name, f"{row.eig:.3f} ± {row.std_error:.3f}", f"{row.nominal_eig:.3f}")
            for name, row in {"this design": design, **rivals}.items()
        ],
    )
    if design.criterion != "eig":
        say(f"Its worst-case {design.criterion} is {design.value:.3f}, which is not an EIG.")


def _sensor_columns(design: Design, sites: Sites) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {"id": design.ids, "index": design.indices}
    if len(set(sites.kinds)) > 1:
        columns["kind"] = [sites.kinds[site] for site in design.indices]
    return columns | dict(zip("xyz", design.points.T.tolist(), strict=False))
