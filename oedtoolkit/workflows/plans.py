"""A plan, and the folder in which it is kept."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.model import Model
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.certificate import Certificate
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.fit import Fit
from oedtoolkit.core.results.verification import Verification
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.findings import Findings
from oedtoolkit.design.search.assessment import Assessment
from oedtoolkit.design.study.study import Study
from oedtoolkit.io.differences import differences
from oedtoolkit.io.files import FilePath, check_version, replacing_files
from oedtoolkit.io.hdf5 import read_tree, reading_hdf5, write_tree, writing_hdf5
from oedtoolkit.io.records import from_tree, to_json, to_tree, write_json
from oedtoolkit.io.tables.csv_files import write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
STUDY, CANDIDATES, VERIFICATION = "study.h5", "candidates.h5", "verification.json"
FILES = ("design.json", "design.csv", "design.png", "report.html", CANDIDATES, VERIFICATION)
# These parts of a request are kept with the candidates, as their noise and their terms.
WITH_THE_SITES = ("noise", "installed", "forbidden", "costs")


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Findings):
    """A design with its request, its checks and each sensor's worth. `plan` returns one."""

    def plot(self) -> Figure:
        """The chosen sensors among the candidates; or, with no coordinates, the worth of each."""
        from oedtoolkit.report.layout import plan_figure

        return plan_figure(self)

    def save(self, folder: FilePath, *, report: bool = True) -> None:
        """Write the design, its report and its study, in place of any earlier plan there."""
        from oedtoolkit.report.page import write_report

        sites = self.design.sites
        with replacing_files(folder, (*FILES, STUDY) if self.study else FILES) as scratch:
            write_json(scratch / "design.json", self._tree())
            write_csv(scratch / "design.csv", {**self.columns(), **self.design.occasion_columns()})
            if report:
                write_report(self, scratch / "report.html", picture=scratch / "design.png")
            with writing_hdf5(scratch / CANDIDATES, "plan's candidates", FORMAT_VERSION) as file:
                write_tree(file, to_tree({"sites": sites, "domain": self.domain}))
                file["noise"] = to_json(sites.noise)
            if self.study:
                self.study.save(scratch / STUDY)

    @classmethod
    def load(cls, folder: FilePath) -> Self:
        """The plan that `save` or `oed design --out` wrote."""
        path = Path(folder, "design.json")
        if not path.is_file():
            raise InputError(f"{folder} holds no plan: it has no design.json")
        try:
            tree = json.loads(path.read_text())
            check_version(path, "plan", tree.get("version", 0), FORMAT_VERSION)
            return cls._from_tree(tree, Path(folder))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged, or is not a plan: {error!r}") from error

    def _tree(self) -> dict[str, Any]:
        """The design's own fields, with the rest under further keys."""

        def without_sites(design: Design) -> dict[str, Any]:
            return {name: value for name, value in vars(design).items() if name != "sites"}

        request = {name: x for name, x in vars(self.request).items() if name not in WITH_THE_SITES}
        request["rivals"] = [
            x if isinstance(x, str) else type(x).__name__ for x in self.request.rivals
        ]
        request["layout"] = None if self.request.layout is None else self.design.ids
        if isinstance(costs := self.request.occasion_costs, Mapping):
            request["occasion_costs"] = list(costs.items())  # JSON's keys cannot be numbers.
        tree = {"oedtoolkit": "plan", "version": FORMAT_VERSION, **without_sites(self.design)}
        tree |= {"verified": self.verified, "assessment": self.assessment, "request": request}
        if self.certificate:
            tree["certificate"] = self.certificate
        if self.fit:
            tree["fit"] = self.fit
        if self.nominal:
            tree["nominal_design"] = without_sites(self.nominal)
        if self.uncertainty:
            tree["uncertainty"] = {
                goal.name: {"before": goal.before, "after": goal.after}
                for goal in self.uncertainty.figures
            } | {zone: {"before": x, "after": y} for zone, (x, y) in self.uncertainty.zones.items()}
        tree |= {"contradicted": sorted(self.contradicted), "overruled": self.overruled}
        tree |= {"engine": self.engine, "fingerprints": self.fingerprints}
        return tree | {"notes": self.notes, "inputs": self.inputs, "study": bool(self.study)}

    @classmethod
    def _from_tree(cls, tree: dict[str, Any], folder: Path) -> Self:
        study = None
        request: Any = tree.get("request")
        if tree.get("study", True):
            if not (folder / STUDY).is_file():
                raise InputError(f"{folder} lacks {STUDY}, which holds the sites of its design")
            study = Study.load(folder / STUDY)
        if study and request is None:
            sites, request, domain = *_unversioned(tree, study), study.domain
        else:
            with reading_hdf5(folder / CANDIDATES, "plan's candidates", FORMAT_VERSION) as file:
                stored = read_tree(file)
            noise = from_tree(json.loads(stored["noise"]), NoiseByKind)
            sites = from_tree(stored["sites"], Sites).with_noise(noise)
            domain = from_tree(stored.get("domain"), Simplices | None)
        if study and study.sites.ids != sites.ids:
            raise InputError(
                f"{folder / STUDY} has other sites than the design beside it, so it has been "
                "replaced: put the plan's own study back, or design again"
            )
        ids, (cost, installed, forbidden) = np.array(sites.ids), vars(sites.terms).values()
        limits = {"installed": ids[installed].tolist(), "noise": sites.noise if study else None}
        limits["forbidden"] = [] if request["layout"] is not None else ids[forbidden].tolist()
        limits["costs"] = {name: x for name, x in zip(sites.ids, cost, strict=True) if x >= 0}
        if isinstance(costs := request.get("occasion_costs"), list):
            request["occasion_costs"] = dict(costs)

        def design(fields: dict[str, Any]) -> Design:
            return replace(from_tree(fields | {"sites": to_tree(sites)}, Design), sites=sites)

        return cls(
            Request(**request, **limits),
            design(tree),
            from_tree(tree["assessment"], Assessment),
            design(tree["nominal_design"]) if "nominal_design" in tree else None,
            from_tree(_unbounded(tree["verified"]), Verification | None),
            None if tree.get("overruled") else study,
            domain,
            tree.get("notes", []),
            tree.get("inputs", {}),
            from_tree(tree.get("fit"), Fit | None),
            study if tree.get("overruled") else None,
            from_tree(tree.get("certificate"), Certificate | None),
            tree.get("engine", "adjoint" if study and not tree.get("overruled") else None),
            tree.get("fingerprints", {}),
        )


def departures(plan: Plan, model: Model) -> list[str]:
    """A sentence on how a problem differs from the plan's, if it does. Collective on the mesh."""
    if plan.fingerprints and (parts := differences(plan.fingerprints, model.fingerprints())):
        return [f"The problem differs from the one that it was designed for, in its {parts}."]
    return []


def _unbounded(tree: Any) -> Any:
    """With the infinite ends of ranges put back. JSON has null for those, as it has for NaN."""
    if not isinstance(tree, dict):
        return tree
    return {n: math.inf if n == "upper" and x is None else _unbounded(x) for n, x in tree.items()}


def _unversioned(tree: dict[str, Any], study: Study) -> tuple[Sites, dict[str, Any]]:
    """The sites and the request of a folder of release 0.1.0, whose design is taken as a layout."""
    worst = study.sites.with_noise(from_tree(tree["worst_noise"], NoiseByKind))
    # If --noise replaced the study's, only its worst case was kept.
    used, stated = (each.std_bounds()[:, each.slots >= 0].max() for each in (worst, study.sites))
    installed = np.isin(range(len(worst)), tree["installed"])
    goal = tree["goal"]["name"] if tree["goal"] else "eig"
    request = {"layout": tree["ids"], "goal": goal, "nuisance": tree["nuisance"]}
    return (study.sites if np.isclose(used, stated) else worst).marked(installed=installed), request
