"""What a study's blocks hold, and the Gram matrices and targets that are made from them.

A block's first axis is the sample; one that is dear to make may hold just the first few. R is the
number of readings, and NAME is an unknown.

    gram                 G = J C Jᵀ, (R, R); or, with many readings,
    factor, remainder    F with G ≈ F Fᵀ, (R, rank), and W with E[W Wᵀ] = G − F Fᵀ
    map_norm             ‖m − m_prior‖² in C⁻¹, at MAP points
    gram.NAME            the unknown's share of G, or factor.NAME; one field's is what is left
    variance.NAME        its average prior variance, in its own units
    links.NAME           H of that average, (R, R), or links_factor.NAME, (R, rank)
    field_variance.NAME  a field's prior variance at the pictured vertices, (vertices, components)
    field_links.NAME     its covariance there with the readings, (vertices, components, R); with
                         many readings, the matrix that gives that when it multiplies links_factorᵀ
    forecast_value, forecast_variance, forecast_links    (forecasts,), the same, (R, forecasts)
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.grams import DenseGrams, FactoredGrams, Grams
from oedtoolkit.design.criteria.variances import Target


@dataclass(frozen=True)
class Contents:
    """What a study's blocks are about, in plain values.

    Attributes:
        unknowns: Each one's kind, by name: "field", "vector" or "white noise".
        forecasts: Each one's "unit" and "log", by name, in the order of their blocks.
        vertex_step: Fields are pictured at every so many of the domain's vertices.
        given: The sites that had been read.
        readings: Their values.
    """

    unknowns: dict[str, str] = field(default_factory=dict)
    forecasts: dict[str, dict[str, Any]] = field(default_factory=dict)
    vertex_step: int = 1
    given: list[int] = field(default_factory=list)
    readings: list[float] = field(default_factory=list)

    @property
    def estimable(self) -> list[str]:
        """The unknowns that have a variance: that of white noise depends on the mesh."""
        return [name for name, kind in self.unknowns.items() if kind != "white noise"]

    def check_request(self, goal: str, nuisance: Sequence[str]) -> None:
        """Refuse a goal or a nuisance that is not there."""
        if isinstance(nuisance, str):
            raise InputError(f"nuisance takes a list of unknowns, such as [{nuisance!r}]")
        for name in nuisance:
            check_choice(name, self.unknowns, "a nuisance")
        if nuisance and set(nuisance) == set(self.unknowns):
            raise InputError(f"every unknown is a nuisance ({listing(nuisance)}): leave one out")
        wanted = [name for name in self.estimable if name not in nuisance]
        check_choice(goal, ["eig", *["variance"] * bool(wanted), *wanted, *self.forecasts], "goal")


class Blocks:
    """A reader of a study's blocks."""

    def __init__(
        self, sites: Sites, blocks: Mapping[str, Floats], contents: Contents, tolerance: float
    ) -> None:
        self._sites, self._blocks, self._contents = sites, blocks, contents
        self._tolerance = tolerance

    def grams(self, samples: int | None = None) -> Grams:
        """G, in all the samples or the first few."""
        if "gram" in self._blocks:
            return DenseGrams(self._sites, self._blocks["gram"][:samples])
        factors, remainders = (self._blocks[name][:samples] for name in ("factor", "remainder"))
        return FactoredGrams(self._sites, factors, remainders, self._tolerance)

    def share(self, unknowns: Sequence[str]) -> Grams:
        """The part of G that these unknowns give."""
        parts = {name: self._held("gram", "factor", name) for name in self._contents.unknowns}
        stored = {name: part for name, part in parts.items() if part is not None}
        if set(unknowns) <= set(stored):
            return GramSum([(1.0, stored[name]) for name in stored if name in unknowns])
        others = [(-1.0, part) for name, part in stored.items() if name not in unknowns]
        return GramSum([(1.0, self.grams()), *others])

    def target(self, goal: str, nuisance: Sequence[str] = ()) -> Target:
        """A forecast, an unknown, or for "variance" every unknown that is not a nuisance."""
        if goal in self._contents.forecasts:
            return self._forecast(goal)
        wanted = [name for name in self._contents.estimable if name not in nuisance]
        names = wanted if goal == "variance" else [goal]
        if missing := [name for name in names if f"variance.{name}" not in self._blocks]:
            raise InputError(
                f"the study has no variance of {listing(missing)}: linearize with variance_samples"
            )
        count = min(len(self._blocks[f"variance.{name}"]) for name in names)
        total, terms = np.zeros(count), []
        for name in names:
            variance = self._blocks[f"variance.{name}"][:count]
            # Unknowns have different units, so together each counts as a share of its prior.
            weight = 1 / (len(names) * variance.mean()) if len(names) > 1 else 1.0
            links = self._held("links", "links_factor", name, count)
            assert links is not None
            total += weight * variance
            terms.append((weight, links))
        name = goal if len(names) > 1 else names[0]
        return Target(name, "unknowns", "", False, None, total, GramSum(terms))

    def field_links(self, name: str, readings: Indices) -> Floats:
        """A field's covariance with some readings, (samples, vertices, components, readings)."""
        links = self._blocks[f"field_links.{name}"]
        if (factor := self._blocks.get(f"links_factor.{name}")) is None:
            return links[..., readings]
        return links @ factor[: len(links), None, readings, : links.shape[-1]].mT

    def _forecast(self, name: str) -> Target:
        column, stated = list(self._contents.forecasts).index(name), self._contents.forecasts[name]
        variance = self._blocks["forecast_variance"][:, column]
        links = self._factored(self._blocks["forecast_links"][:, :, [column]])
        mean = float(self._blocks["forecast_value"][:, column].mean())
        return Target(name, "forecast", stated["unit"], stated["log"], mean, variance, links)

    def _held(self, dense: str, factor: str, name: str, samples: int | None = None) -> Grams | None:
        if f"{dense}.{name}" in self._blocks:
            return DenseGrams(self._sites, self._blocks[f"{dense}.{name}"][:samples])
        if f"{factor}.{name}" in self._blocks:
            return self._factored(self._blocks[f"{factor}.{name}"][:samples])
        return None

    def _factored(self, factors: Floats) -> Grams:
        return FactoredGrams(self._sites, factors, factors[..., :0], self._tolerance)


class GramSum(Grams):
    """A weighted sum of Gram matrices."""

    def __init__(self, terms: Sequence[tuple[float, Grams]]) -> None:
        super().__init__(terms[0][1].sites, terms[0][1].samples)
        self._terms = terms

    def within(self, designs: Indices) -> Floats:
        return np.add.reduce([weight * part.within(designs) for weight, part in self._terms])

    def rows(self, design: Indices) -> Floats:
        return np.add.reduce([weight * part.rows(design) for weight, part in self._terms])

    def floats_per_design(self, size: int) -> int:
        return sum(part.floats_per_design(size) for _, part in self._terms)
