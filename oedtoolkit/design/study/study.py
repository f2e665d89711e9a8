"""What the PDE solves leave behind: enough to value any design under any noise."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import Noise, NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.protocols import Criterion, Readings
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.conditional import AfterReadings, MarginalEIG, pinned
from oedtoolkit.design.criteria.laplace import FrozenKL, LaplaceEIG, SampleMean, expected_map_norms
from oedtoolkit.design.criteria.variances import PosteriorVariance
from oedtoolkit.design.study.blocks import Blocks, Contents
from oedtoolkit.io.files import FilePath, reading_hdf5, writing_hdf5
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.readers import read_constraints

FORMAT_VERSION = 1
CRITERIA = ("eig", "frozen-kl")


@dataclass(frozen=True)
class Provenance:
    """How a study was made.

    Attributes:
        at: Where the samples were linearised: "prior", "map" or "posterior".
        seed: The seed of the draws.
        failed: The draws that were left out because their PDE had no solution.
        solves: Linear PDE solves, counting each right-hand side.
        mesh: A fingerprint of the mesh, whose cell order keys the draws.
        tolerance: The nats a sensor that low-rank factors may lose.
        versions: Those of the libraries that made it.
        inputs: A fingerprint of each file that it was made from, and the settings.
    """

    at: str = "prior"
    seed: int = 0
    failed: int = 0
    solves: int = 0
    mesh: str = ""
    tolerance: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Study:
    """Linearisations of a problem, one a sample. The same on every rank.

    With J the Jacobian of all candidate readings and C the prior covariance, G = J C Jᵀ.

    Attributes:
        sites: The candidates.
        noise: Their noise.
        blocks: Named arrays whose first axis is the sample; `design.blocks` lists them.
        domain: The mesh, for pictures.
        provenance: How it was made.
        contents: The unknowns, forecasts and given readings that the blocks are about.
    """

    sites: Sites
    noise: NoiseByKind
    blocks: Mapping[str, Floats] = field(repr=False)
    domain: Simplices | None = field(default=None, repr=False)
    provenance: Provenance = field(default_factory=Provenance)
    contents: Contents = field(default_factory=Contents)

    @property
    def samples(self) -> int:
        """How many linearisations there are."""
        return max(map(len, self.blocks.values()))

    @property
    def reader(self) -> Blocks:
        """Gram matrices and targets, from the blocks."""
        return Blocks(self.sites, self.blocks, self.contents, self.provenance.tolerance)

    def constrained(self, path: FilePath | Table, id: str | None = None) -> Self:
        """This study with the columns cost, installed and forbidden of a CSV file, by site id."""
        return replace(self, sites=read_constraints(path, self.sites, id))

    def criterion(
        self,
        name: str = "eig",
        noise: NoiseByKind | None = None,
        goal: str = "eig",
        nuisance: Sequence[str] = (),
    ) -> Criterion:
        """The criterion "eig" or "frozen-kl", or a goal's. The arguments are as in `optimize`."""
        check_criterion(name, goal, nuisance, self.contents)
        model = NoiseModel(self.sites, self.noise if noise is None else noise)
        given = Readings(np.array(self.contents.given, np.intp), np.array(self.contents.readings))
        if given.sites.size:
            model = pinned(model, given.sites, then=NoiseModel(self.sites, self.noise))
        chosen = self._gain(model, nuisance)
        if name == "frozen-kl":
            chosen = FrozenKL(self.reader.grams(), model, self._map_norms())
        elif goal != "eig":
            target = self.reader.target(goal, nuisance)
            variance = PosteriorVariance(self.reader.grams(target.links.samples), model, target)
            variance.gain, chosen = chosen, variance
            # A figure that a few samples dominate is refused now, and not after the search.
            if not variance.terms(given.sites, model.nominal).any():
                raise InputError(
                    f"{goal!r} does not depend on the unknowns, so it cannot be a goal"
                )
        return AfterReadings(chosen, given) if given.sites.size else chosen

    def _gain(self, noise: NoiseModel, nuisance: Sequence[str]) -> SampleMean:
        whole = LaplaceEIG(self.reader.grams(), noise)
        if not nuisance:
            return whole
        return MarginalEIG(whole, LaplaceEIG(self.reader.share(nuisance), noise), tuple(nuisance))

    def _map_norms(self) -> Floats:
        if "map_norm" in self.blocks:
            return self.blocks["map_norm"]
        if "gram" not in self.blocks:
            raise InputError("with this many readings, 'frozen-kl' needs a study made at='map'")
        return expected_map_norms(self.reader.grams(), NoiseModel(self.sites, self.noise))

    def save(self, path: FilePath) -> None:
        """Write one HDF5 file, which `oedtoolkit.load` reads. Not collective: one rank will do."""
        by_kind = NoiseModel(self.sites, self.noise).by_kind
        with writing_hdf5(path, "study", FORMAT_VERSION) as file:
            file["noise"] = json.dumps({kind: noise.to_dict() for kind, noise in by_kind.items()})
            file["provenance"] = json.dumps(asdict(self.provenance))
            file["contents"] = json.dumps(asdict(self.contents))
            self.sites.write(file.create_group("sites"))
            if self.domain is not None:
                self.domain.write(file.create_group("domain"))
            for name, block in self.blocks.items():
                file.create_dataset(f"blocks/{name}", data=block, fletcher32=True)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """The study that `save` wrote."""
        with reading_hdf5(path, "study", FORMAT_VERSION) as file:
            stated = json.loads(file["noise"][()])
            by_kind = {kind: Noise.from_dict(noise) for kind, noise in stated.items()}
            return cls(
                Sites.read(file["sites"]),
                by_kind if len(by_kind) > 1 else by_kind.popitem()[1],
                {name: block[()] for name, block in file["blocks"].items()},
                Simplices.read(file["domain"]) if "domain" in file else None,
                Provenance(**json.loads(file["provenance"][()])),
                Contents(**json.loads(file["contents"][()])),
            )


def check_criterion(name: str, goal: str, nuisance: Sequence[str], contents: Contents) -> None:
    """Refuse what `Study.criterion` would, for a study that need not have been made yet."""
    check_choice(name, CRITERIA, "criterion")
    contents.check_request(goal, nuisance)
    if name == "frozen-kl" and (goal != "eig" or nuisance or contents.given):
        raise InputError("the criterion 'frozen-kl' takes no goal, nuisance or given readings")
