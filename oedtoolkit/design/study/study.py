"""What the PDE solves leave behind: enough to value any design under any noise."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.noise import NoiseByKind, StatedNoise, simplest
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.request import Goals, Request
from oedtoolkit.core.sites import Sites
from oedtoolkit.core.stated_sites import NoiseOrStd, StatedSites, stated_sites
from oedtoolkit.design.criteria.conditional import AfterReadings, MarginalEIG
from oedtoolkit.design.criteria.laplace import FrozenKL, LaplaceEIG, SampleMean, expected_map_norms
from oedtoolkit.design.criteria.several import goal_criterion
from oedtoolkit.design.criteria.variances import PosteriorVariance
from oedtoolkit.design.study.blocks import Blocks
from oedtoolkit.design.study.contents import Contents, Provenance
from oedtoolkit.design.study.jacobians import Linearisations
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.fingerprints import versions
from oedtoolkit.io.hdf5 import read_tree, reading_hdf5, write_tree, writing_hdf5
from oedtoolkit.io.records import from_tree, to_json, to_tree
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.readers import read_constraints

FORMAT_VERSION = 2
# The blocks that have another name in a file.
STORED_NAMES = {
    "cross_gram": "links",
    "cross_factor": "links_factor",
    "field_covariance": "field_links",
    "forecast_covariance": "forecast_links",
}


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A problem, linearised at many draws from the prior, which values any design.

    It comes from `linearize`, `Study.from_jacobians` or `read_pest`, and is the same on every rank.

    Making one refuses blocks, noise or readings that do not fit the sites.

    Attributes:
        sites: The candidates, which carry `noise`.
        noise: Their noise.
        blocks: Named arrays whose first axis is the sample; `design.study.blocks` lists them.
        domain: The mesh, for pictures.
        provenance: How it was made.
        contents: The unknowns, forecasts and given readings that the blocks are about.
    """

    sites: Sites
    noise: NoiseByKind
    blocks: Blocks
    domain: Simplices | None = None
    provenance: Provenance = field(default_factory=Provenance)
    contents: Contents = field(default_factory=Contents)

    def __init__(
        self,
        sites: Sites,
        noise: NoiseByKind,
        blocks: Mapping[str, Floats],
        domain: Simplices | None = None,
        provenance: Provenance | None = None,
        contents: Contents | None = None,
    ) -> None:
        if not isinstance(sites, Sites):
            raise InputError(f"a study's sites must be Sites, not a {type(sites).__name__}")
        sites = NoiseModel(sites, noise).sites
        provenance, contents = provenance or Provenance(), contents or Contents()
        checked = Blocks(sites, blocks, contents, provenance.tolerance)
        vars(self).update(sites=sites, noise=simplest(sites.noise or {}), blocks=checked)
        vars(self).update(domain=domain, provenance=provenance, contents=contents)
        if domain and domain.vertices.shape[1] != sites.points.shape[1]:
            raise InputError(f"the study's domain is not in the dimension of its {sites}")
        _ = self.given

    @classmethod
    def from_jacobians(
        cls,
        jacobians: Any,
        covariance: Any,
        sites: StatedSites = None,
        noise: NoiseOrStd = None,
        *,
        forecasts: Mapping[str, Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        installed: Selection = (),
        variances: ArrayLike | None = None,
    ) -> Self:
        """The study of a model that another simulator has linearised. Not collective.

        Args:
            jacobians: The derivatives (readings, parameters), dense or sparse; or a list of
                them, each at another draw of the parameters, to average over.
            covariance: The parameters' prior covariance: a matrix, dense or sparse; variances,
                one for all or one each; or a `LinearOperator` or function that multiplies a
                vector by it.
            sites: `Sites`, ids or coordinates, in the order of the readings. Integers are ids. By
                default they have no coordinates, and are numbered or take a table's labels.
            noise: A `Noise`, or just σ, unless the sites carry one.
            forecasts: Each one's gradient by name: (parameters,), or a row for each Jacobian.
            parameters: Blocks of columns by name, to be goals and nuisances: each a slice,
                indices or a mask. Any columns that are left are "other parameters".
            installed: The sites that have a sensor already.
            variances: An operator's diagonal. With over 10,000 parameters, a goal that is the
                variance of parameters needs it.
        """
        model = Linearisations(jacobians, covariance, forecasts, parameters, variances)
        sites = stated_sites(sites, model.readings, noise, installed, model.names)
        made = Provenance("outside", versions=versions())
        return cls(sites, sites.noise or {}, model.blocks(), None, made, model.contents)

    def __repr__(self) -> str:
        about = [*self.contents.unknowns, *self.contents.forecasts]
        given = f"; {len(self.contents.given)} sites read" * bool(self.given)
        return (
            f"Study({self.provenance.origin(self.samples)}; {len(self.sites)} sites"
            + (f"; about {listing(about)}" if about else "")
            + f"{given})"
        )

    @property
    def samples(self) -> int:
        """How many linearisations there are."""
        return self.blocks.samples

    @cached_property
    def given(self) -> Observations | None:
        """The readings from whose posterior the samples were drawn, if there were any."""
        read, values = as_indices(self.contents.given), np.array(self.contents.readings)
        return Observations(self.sites, read, values) if read.size else None

    def constrained(self, path: FilePath | Table, id: str | None = None) -> Self:
        """This study with the columns cost, installed and forbidden of a CSV file, by site id."""
        return replace(self, sites=read_constraints(path, self.sites, id))

    def criterion(
        self,
        name: str = "eig",
        noise: StatedNoise | None = None,
        goal: Goals = "eig",
        nuisance: Sequence[str] = (),
        combine: str = "mean",
    ) -> Criterion:
        """The criterion "eig" or "frozen-kl", or a goal's. The arguments are as in `Request`."""
        request = Request(1, criterion=name, goal=goal, nuisance=nuisance, combine=combine)
        self.contents.check(request)
        model = self.noise_model(noise)
        if name == "frozen-kl":
            return FrozenKL(self.blocks.grams(), model, self._map_norms())
        gain = self._gain(model, nuisance)

        def summed(factors: Mapping[str, float]) -> Criterion:
            if "variance" in factors:
                target = self.blocks.all_unknowns(nuisance)
            else:  # Several goals must share their samples, for their shares to add up.
                samples = min(len(self.blocks.variance(goal)) for goal in request.goals)
                target = self.blocks.target(factors, samples)
            grams = self.blocks.grams(target.cross.samples)
            variance = PosteriorVariance(grams, model, target, self.provenance.exact)
            variance.gain = gain
            # A variance that a few samples dominate is refused now, and not after the search.
            if not variance.sample_values(model.groups.read, model.nominal).any():
                raise InputError(
                    f"{target.name!r} does not depend on the unknowns, so it cannot be a goal"
                )
            return self._after_readings(variance)

        return goal_criterion(request, summed) if request.goals else self._after_readings(gain)

    def noise_model(self, noise: StatedNoise | None = None) -> NoiseModel:
        """The sites' noise, or another for new readings, with any `given` ones in hand."""
        return self.given.noise_model(noise) if self.given else NoiseModel(self.sites, noise)

    def _after_readings(self, criterion: SampleMean) -> Criterion:
        return AfterReadings(criterion, self.given) if self.given else criterion

    def _gain(self, noise: NoiseModel, nuisance: Sequence[str]) -> SampleMean:
        whole = LaplaceEIG(self.blocks.grams(), noise, self.provenance.exact)
        if not nuisance:
            return whole
        return MarginalEIG(whole, LaplaceEIG(self.blocks.share(nuisance), noise), tuple(nuisance))

    def _map_norms(self) -> Floats:
        if "map_norm" in self.blocks:
            return self.blocks["map_norm"]
        if "gram" not in self.blocks:
            raise InputError("with this many readings, 'frozen-kl' needs a study made at='map'")
        return expected_map_norms(self.blocks.grams(), NoiseModel(self.sites))

    def save(self, path: FilePath) -> None:
        """Write one HDF5 file, which `oedtoolkit.load` reads. Not collective: one rank will do."""
        texts = {
            "noise": self.sites.noise,
            "provenance": self.provenance,
            "contents": self.contents,
        }
        with writing_hdf5(path, "study", FORMAT_VERSION) as file:
            write_tree(file, {name: to_json(record) for name, record in texts.items()})
            write_tree(file, to_tree({"sites": self.sites, "domain": self.domain}))
            for name, block in _renamed(self.blocks, STORED_NAMES).items():
                # These are large, and only correct a picture.
                kind = np.float32 if name.startswith("coarse") else np.float64
                file.create_dataset(f"blocks/{name}", data=block, dtype=kind, fletcher32=True)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """The study that `save` wrote."""
        with reading_hdf5(path, "study", FORMAT_VERSION) as file:
            tree = read_tree(file)
            contents = json.loads(tree["contents"])
            if file.attrs["version"] == 1 and "domain" in tree:
                count = len(tree["domain"]["vertices"])
                contents["fine_vertices"] = range(0, count, contents["vertex_step"])
            return cls(
                from_tree(tree["sites"], Sites),
                from_tree(json.loads(tree["noise"]), NoiseByKind),
                _renamed(tree["blocks"], {stored: name for name, stored in STORED_NAMES.items()}),
                from_tree(tree.get("domain"), Simplices | None),
                from_tree(json.loads(tree["provenance"]), Provenance),
                from_tree(contents, Contents),
            )


def _renamed(blocks: Mapping[str, Floats], names: Mapping[str, str]) -> dict[str, Floats]:
    parts = {name: name.partition(".") for name in blocks}
    return {
        names.get(kind, kind) + dot + of: blocks[name] for name, (kind, dot, of) in parts.items()
    }
