"""What the PDE solves leave behind: enough to value any design under any noise."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.files import FilePath, reading_hdf5, writing_hdf5
from oedtoolkit.core.noise import Noise, NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.protocols import Criterion
from oedtoolkit.core.simplices import Simplices
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.grams import DenseGrams, FactoredGrams, Grams
from oedtoolkit.design.laplace_criteria import FrozenKL, LaplaceEIG, expected_map_norms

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
    """

    at: str = "prior"
    seed: int = 0
    failed: int = 0
    solves: int = 0
    mesh: str = ""
    tolerance: float = 0.0


@dataclass(frozen=True, eq=False)
class Study:
    """Linearisations of a problem, one a sample. The same on every rank.

    With J the Jacobian of all candidate readings and C the prior covariance, G = J C Jᵀ.

    Attributes:
        sites: The candidates.
        noise: Their noise.
        blocks: Named arrays whose first axis is the sample. Either "gram", G itself
            (samples, readings, readings), or "factor" F (samples, readings, rank) with G ≈ F Fᵀ
            and "remainder" W (samples, readings, probes), for which W Wᵀ estimates G − F Fᵀ.
            At MAP points, "map_norm" (samples,) is ‖m − m_prior‖² in C⁻¹.
        domain: The mesh, for pictures.
    """

    sites: Sites
    noise: NoiseByKind
    blocks: Mapping[str, Floats] = field(repr=False)
    domain: Simplices | None = field(default=None, repr=False)
    provenance: Provenance = Provenance()

    @property
    def samples(self) -> int:
        """How many linearisations there are."""
        return len(next(iter(self.blocks.values())))

    def criterion(self, name: str = "eig", noise: NoiseByKind | None = None) -> Criterion:
        """The criterion "eig" or "frozen-kl", under the study's noise or another."""
        check_choice(name, CRITERIA, "criterion")
        model = NoiseModel(self.sites, self.noise if noise is None else noise)
        if name == "eig":
            return LaplaceEIG(self._grams(), model)
        return FrozenKL(self._grams(), model, self._map_norms())

    def _grams(self) -> Grams:
        if "gram" in self.blocks:
            return DenseGrams(self.sites, self.blocks["gram"])
        factors, remainders = self.blocks["factor"], self.blocks["remainder"]
        return FactoredGrams(self.sites, factors, remainders, self.provenance.tolerance)

    def _map_norms(self) -> Floats:
        if "map_norm" in self.blocks:
            return self.blocks["map_norm"]
        if "gram" not in self.blocks:
            raise InputError("with this many readings, 'frozen-kl' needs a study made at='map'")
        return expected_map_norms(self._grams(), NoiseModel(self.sites, self.noise))

    def save(self, path: FilePath) -> None:
        """Write one HDF5 file, which `oedtoolkit.load` reads. Not collective: one rank will do."""
        by_kind = NoiseModel(self.sites, self.noise).by_kind
        with writing_hdf5(path, "study", FORMAT_VERSION) as file:
            file["noise"] = json.dumps({kind: noise.to_dict() for kind, noise in by_kind.items()})
            file["provenance"] = json.dumps(asdict(self.provenance))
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
            )
