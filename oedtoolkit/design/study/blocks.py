"""A study's arrays: what each holds, and the Gram matrices and targets that are made from them.

J is the Jacobian of all the readings, and C the prior covariance. A block's first axis is the
sample; one that is costly to make may hold just the first few. NAME is an unknown.

    gram                      G = J C Jᵀ, the readings' prior covariance; or, if they are many,
    factor, remainder         F with G ≈ F Fᵀ, and W with E[W Wᵀ] = G − F Fᵀ
    map_norm                  ‖m − m_prior‖² in C⁻¹, at MAP points
    gram.NAME, factor.NAME    the unknown's share of G; one field's is what the others leave
    variance.NAME             its average prior variance, in its own units
    cross_gram.NAME           H for that average (see `criteria.variances`), or
    cross_factor.NAME         a factor of H
    field_variance.NAME       a field's prior variance at the fine vertices (see `maps`)
    field_covariance.NAME     its covariance there with the readings; if they are many, the matrix
                              that gives this when it multiplies cross_factorᵀ
    coarse_covariance.NAME    the same at the coarse vertices, in more of the samples
    zone_variance.NAME        each zone's prior variance
    zone_covariance.NAME      gives their covariance with the readings when it multiplies factorᵀ
    forecast_value, forecast_variance, forecast_covariance    the last is with the readings
    linked_jacobian, linked_covariance    J and C for the unknowns that C correlates with others
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.groups import Groups
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.grams import DenseGrams, FactoredGrams, Grams, GramSum
from oedtoolkit.design.criteria.triangular import pivoted_root
from oedtoolkit.design.criteria.variances import Target
from oedtoolkit.design.study.contents import Contents
from oedtoolkit.design.study.covariances import is_covariance

# Each block's axes after the first: R readings, F forecasts, V fine or C coarse vertices, or any.
AXES = {
    "gram": "RR",
    "factor": "R*",
    "remainder": "R*",
    "map_norm": "",
    "variance": "",
    "cross_gram": "RR",
    "cross_factor": "R*",
    "field_variance": "V*",
    "field_covariance": "V**",
    "coarse_covariance": "C**",
    "zone_variance": "*",
    "zone_covariance": "**",
    "forecast_value": "F",
    "forecast_variance": "F",
    "forecast_covariance": "RF",
    "linked_jacobian": "R*",
    "linked_covariance": "**",
}
# Samples are factorised, to see that they are covariances, until this many operations are spent.
CHECK_OPERATIONS = 2e8


class Blocks(Mapping[str, Floats]):
    """The arrays by name. Making one refuses those that do not fit the sites and the contents."""

    def __init__(
        self, sites: Sites, arrays: Mapping[str, Floats], contents: Contents, tolerance: float
    ) -> None:
        self._sites, self._contents, self._tolerance = sites, contents, tolerance
        self._groups = Groups(sites)
        self._arrays = {name: np.asarray(array, np.float64) for name, array in arrays.items()}
        for name in self:
            self._check_shape(name)
            if not isinstance(arrays, Blocks):
                self._check_values(name)
        needed = ["gram"] if "factor" not in self else ["remainder"]
        needed += ["forecast_variance", "forecast_covariance"] * bool(contents.forecasts)
        if missing := [name for name in needed if name not in self]:
            raise InputError(f"the study has no block {listing(map(repr, missing))}")
        self.samples = len(self["gram" if "gram" in self else "factor"])
        for name, array in self.items():
            partial = name.startswith(("variance", "cross", "field", "coarse", "zone", "linked"))
            if len(array) > self.samples or (len(array) < self.samples and not partial):
                raise InputError(f"{name!r} has {len(array)} samples, and the study {self.samples}")

    def __getitem__(self, name: str) -> Floats:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def grams(self, samples: int | None = None) -> Grams:
        """G, in all the samples or the first few."""
        if "gram" in self:
            return DenseGrams(self._groups, self["gram"][:samples])
        factors, remainders = (self[name][:samples] for name in ("factor", "remainder"))
        return FactoredGrams(self._groups, factors, remainders, self._tolerance)

    def covariances(self, rows: Indices, columns: Indices) -> tuple[Floats, Floats]:
        """G's diagonal, (samples, columns), and its entries (samples, rows, columns)."""
        if "gram" in self:
            return self["gram"][:, columns, columns], self["gram"][:, rows[:, None], columns]
        left, right = self["factor"][:, rows], self["factor"][:, columns]
        return (right**2).sum(axis=2), left @ right.mT

    def share(self, unknowns: Sequence[str], others_known: bool = True) -> Grams:
        """The part of G that these unknowns give.

        If the prior links them to others, it is the part that is left when those are known; or,
        without `others_known`, the part that knowing these would explain.
        """
        parts = {name: self._held("", name) for name in self._contents.unknowns}
        stored = {name: part for name, part in parts.items() if part is not None}
        own = [(1.0, stored[name]) for name in stored if name in unknowns]
        if set(unknowns) <= set(stored):
            return GramSum(own)
        if not set(self._contents.linked) <= set(unknowns):
            return GramSum([*own, (1.0, self._linked_share(unknowns, others_known))])
        others = [(-1.0, part) for name, part in stored.items() if name not in unknowns]
        return GramSum([(1.0, self.grams()), *others])

    def target(self, factors: Mapping[str, float], samples: int) -> Target:
        """A sum of the variances of forecasts and unknowns, from the factor on each by name."""
        total = np.sum([x * self.variance(each)[:samples] for each, x in factors.items()], axis=0)
        cross, scales, (name, *others) = (
            self._cross(factors, samples),
            self._contents.forecasts,
            factors,
        )
        if others or name not in scales:
            return Target(listing(factors), "unknowns", "", False, None, total, cross)
        values = self.get("forecast_value")
        mean = None if values is None else float(values[:, list(scales).index(name)].mean())
        return Target(name, "forecast", scales[name].unit, scales[name].log, mean, total, cross)

    def all_unknowns(self, nuisance: Sequence[str]) -> Target:
        """The variance of every unknown that is not a nuisance."""
        variances = {x: self.variance(x) for x in self._contents.estimable if x not in nuisance}
        samples = min(map(len, variances.values()))
        if len(variances) == 1:
            return self.target(dict.fromkeys(variances, 1.0), samples)
        # Unknowns have different units, so together each counts as a share of its prior.
        shares = {name: 1 / (len(variances) * x[:samples].mean()) for name, x in variances.items()}
        return replace(self.target(shares, samples), name="variance")

    def variance(self, name: str) -> Floats:
        """A forecast's or an unknown's, in each of the samples that have it."""
        if name in (forecasts := list(self._contents.forecasts)):
            return self["forecast_variance"][:, forecasts.index(name)]
        if f"variance.{name}" not in self:
            raise InputError(
                f"the study has no variance of {name}: linearize with variance_samples, or give "
                "from_jacobians the covariance operator's diagonal as variances="
            )
        return self[f"variance.{name}"]

    def field_covariance(self, name: str, readings: Indices, coarse: bool = False) -> Floats:
        """A field's covariance with some readings, (samples, vertices, components, readings)."""
        stored = self[f"{'coarse' if coarse else 'field'}_covariance.{name}"]
        if (factor := self.get(f"cross_factor.{name}")) is None:
            return stored[..., readings]
        return stored @ factor[: len(stored), None, readings, : stored.shape[-1]].mT

    def _cross(self, factors: Mapping[str, float], samples: int) -> Grams:
        """H of a `target`. All its forecasts share one factor."""
        held = ((factor, self._held("cross_", name, samples)) for name, factor in factors.items())
        parts = [(factor, grams) for factor, grams in held if grams is not None]
        roots = np.sqrt([factors.get(name, 0.0) for name in self._contents.forecasts])
        if not roots.any():
            return GramSum(parts)
        forecasts = self._factored((self["forecast_covariance"][:samples] * roots)[..., roots > 0])
        return GramSum([*parts, (1.0, forecasts)]) if parts else forecasts

    def _linked_share(self, unknowns: Sequence[str], others_known: bool) -> Grams:
        linked = self._contents.linked
        if "linked_covariance" not in self:
            raise InputError(
                f"the prior correlates {listing(linked)} with each other. To make just some of "
                "them nuisances, give the covariance as a dense matrix"
            )
        # With parameters L z, knowing some of them fixes z along their rows of L.
        root = pivoted_root(self["linked_covariance"][0])
        known = np.repeat(
            [(name in unknowns) != others_known for name in linked], [*linked.values()]
        )
        rows = root[known] / np.linalg.norm(root[known], axis=1, keepdims=True).clip(1e-300)
        factors, fixed = self["linked_jacobian"] @ root, orth(rows.T)
        explained = factors @ fixed
        return self._factored(factors - explained @ fixed.T if others_known else explained)

    def _held(self, prefix: str, name: str, samples: int | None = None) -> Grams | None:
        if (gram := self.get(f"{prefix}gram.{name}")) is not None:
            return DenseGrams(self._groups, gram[:samples])
        factor = self.get(f"{prefix}factor.{name}")
        return None if factor is None else self._factored(factor[:samples])

    def _factored(self, factors: Floats) -> Grams:
        return FactoredGrams(self._groups, factors, factors[..., :0], self._tolerance)

    def _check_shape(self, name: str) -> None:
        kind, _, unknown = name.partition(".")
        check_choice(kind, AXES, "a study's block")
        if unknown:
            check_choice(unknown, self._contents.unknowns, f"the unknown of the block {name!r}")
        sizes = {"R": self._sites.reading_count, "F": len(self._contents.forecasts)}
        sizes |= {"V": len(self._contents.fine_vertices), "C": len(self._contents.coarse_vertices)}
        wanted, shape = [sizes.get(axis, "any") for axis in AXES[kind]], self[name].shape
        fits = all(size in (found, "any") for size, found in zip(wanted, shape[1:], strict=False))
        if len(shape) != 1 + len(wanted) or not shape[0] or not fits:
            raise InputError(
                f"the study's {len(self._sites)} sites give {sizes['R']} readings, so {name!r} "
                f"must have shape ({listing(['samples', *wanted])}), not {shape}"
            )

    def _check_values(self, name: str) -> None:
        array = self[name]
        if not all(np.isfinite(sample).all() for sample in array):
            raise InputError(f"the study's block {name!r} must be finite")
        if name == "gram":
            factorised = CHECK_OPERATIONS / array.shape[1] ** 3
            for sample, gram in enumerate(array):
                if not is_covariance(gram, thoroughly=sample < factorised):
                    raise InputError(
                        f"a Gram matrix must be symmetric and positive semi-definite, and that of "
                        f"sample {sample} is not"
                    )


def stacked_blocks(results: list[dict[str, Floats]]) -> dict[str, Floats]:
    """One array a name, padded with zeros. Each sample's copy is let go as it is placed."""
    blocks = {}
    for name in list(results[0]):
        holders = [result for result in results if name in result]
        shape = np.max([result[name].shape for result in holders], axis=0).astype(int)
        blocks[name] = stack = np.zeros((len(holders), *shape))
        for sample, result in enumerate(holders):
            block = result.pop(name)
            stack[sample, ...][tuple(slice(size) for size in block.shape)] = block
    return blocks
