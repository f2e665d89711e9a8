"""One HTML file that holds all there is to say of a design."""

import base64
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from oedtoolkit.core.errors import counted
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.printing import money, number
from oedtoolkit.core.results.verification import Verification
from oedtoolkit.design.findings import Findings
from oedtoolkit.io.files import FilePath, replacing
from oedtoolkit.io.fingerprints import versions
from oedtoolkit.report.arrival import arrival_figure
from oedtoolkit.report.fit import fit_figure
from oedtoolkit.report.gain import gain_figure
from oedtoolkit.report.layout import plan_figure
from oedtoolkit.report.spread import spread_figures
from oedtoolkit.report.style import png


def write_report(
    plan: Findings,
    path: FilePath,
    verification: Verification | None = None,
    *,
    picture: FilePath | None = None,
) -> None:
    """Write a page that needs no other file. Not collective.

    Args:
        plan: What `oedtoolkit.plan` returns.
        path: Where to write it.
        verification: A verified range to show in place of the plan's own.
        picture: Where to write the layout as a PNG file too.
    """
    plan = replace(plan, verified=verification) if verification else plan
    design, study = plan.design, plan.study
    layout = png(plan_figure(plan))
    spreads: dict[str, Figure] = {}
    if study is not None and plan.uncertainty is not None:
        spreads = spread_figures(study, design, plan.uncertainty)
    shown = {name: x for name, x in plan.columns().items() if name not in ("index", "substitute")}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(number=number, money=money, embedded=_embedded)
    template = (files(__package__) / "report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        plan=plan,
        layout=layout,
        spreads={caption: png(figure) for caption, figure in spreads.items()},
        curve=plan.assessed and png(gain_figure(plan.assessment, len(design.indices))),
        arrival=plan.assessed and (figure := arrival_figure(plan.assessment)) and png(figure),
        fit=plan.fit and png(fit_figure(plan.fit)),
        table=design.table(shown),
        request=_request(plan),
        origins=_origins(plan),
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    if picture is not None:
        with replacing(picture) as scratch:
            scratch.write_bytes(layout)


def _embedded(image: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(image).decode()


def _request(plan: Findings) -> dict[str, Any]:
    constraints, request, goal = plan.constraints, plan.request, plan.design.goal
    noise, label = NoiseModel(plan.design.sites), plan.assessment.label
    cases = ["the noise"] * bool(request.robust and noise.uncertain.any())
    cases += ["the loss of any one sensor"] * request.sensor_loss
    cases += [counted(len(request.rivals), "rival model")] * bool(request.rivals)
    limit = constraints.max_cost
    facts = {
        "Goal": f"the {'least' if goal else 'greatest'} {label}",
        "Worst case over": ", ".join(cases),
        "Candidates": f"{len(constraints.sites):,}, of which {len(constraints.open):,} are free",
        "Money": "" if limit is None else f"at most {money(limit)}",
        "Least spacing": f"{constraints.min_spacing:g}" if constraints.min_spacing else "",
        "Forbidden sites": len(constraints.forbidden),
        "Search": f"{request.method}, seed {request.seed}" * (request.layout is None),
    }
    return {name: fact for name, fact in facts.items() if fact} | _noise(noise)


def _noise(noise: NoiseModel) -> dict[str, str]:
    def span(bounds: np.ndarray) -> str:
        return " to ".join(dict.fromkeys(f"{end:g}" for end in (bounds.min(), bounds.max())))

    described = {}
    for kind, stated in noise.by_kind.items():
        lengths = " and ".join(map(span, stated.length_bounds().T))
        parts = [f"σ {span(stated.std_bounds())}"]
        parts += [f"correlation length {lengths}" if lengths else "independent"]
        if (times := stated.time_bounds()).size:
            parts[-1] += " in space" * (not lengths)
            parts.append(f"correlation time {span(times)}")
        parts += [f"nugget {stated.nugget:g}"] * bool(stated.nugget)
        described["Noise" + f" of {kind}" * (len(noise.by_kind) > 1)] = ", ".join(parts)
    return described


def _origins(plan: Findings) -> dict[str, str]:
    def listed(libraries: Mapping[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in libraries.items())

    facts = {}
    if plan.study is not None:
        made = plan.study.provenance
        seed = f", seed {made.seed}" * (made.at != "outside")
        failed = f"; {made.failed} more failed" * bool(made.failed)
        facts = {
            "Study": f"{made.origin(plan.study.samples)}{seed}{failed}",
            "Study made with": listed(made.versions),
            "Mesh": made.mesh,
            **made.inputs,
        }
    facts |= {"Engine": plan.engine or "", **plan.inputs, "Report made with": listed(versions())}
    return {name: fact for name, fact in facts.items() if fact}
