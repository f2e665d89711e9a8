"""From a dataset's fields, readings and forecasts to their POD modes."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.arrays import Floats, consecutive
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.records import from_tree, to_json, to_tree
from oedtoolkit.surrogate.couplings.outputs import Outputs
from oedtoolkit.surrogate.couplings.recipe import Recipe
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.basis import Basis
from oedtoolkit.surrogate.encoding.codecs import Support
from oedtoolkit.surrogate.encoding.field_basis import FieldBasis
from oedtoolkit.surrogate.encoding.gridding import Gridded, gridded
from oedtoolkit.surrogate.encoding.regimes import find_regimes
from oedtoolkit.surrogate.held_out import Reconstruction
from oedtoolkit.surrogate.tensor_files import flattened, nested
from oedtoolkit.surrogate.trainer import Trainer

# The most modes of the state, and of anything else.
STATE_MODES, MODES = 128, 256
OBSERVABLE = ("state", "/readings")


class Tables:
    """Makes the bases, and keeps the runs' coefficients in each.

    Args:
        inputs: The unknowns that need no basis.

    Attributes:
        regimes: Each run's, as `find_regimes` gives them.
    """

    def __init__(
        self, dataset: Dataset, inputs: list[str], trained: int, recipe: Recipe, trainer: Trainer
    ) -> None:
        self._dataset, self._inputs, self._trained = dataset, inputs, trained
        self._recipe, self._trainer = recipe, trainer
        self.coefficients: list[Floats] = []
        self._unseen: dict[str, Floats] = {}
        self._gridding: dict[str, Reconstruction] = {}
        self._state = self._shared("state", dataset.state)
        self.regimes = trainer.once("regimes of runs", self._regimes)["labels"].cpu().numpy()
        # A gap would pass for skewness, so warps are chosen within one regime.
        self._ordinary = np.flatnonzero(self.regimes[:trained] == 0)

    def outputs(self) -> Outputs:
        dataset, readings = self._dataset, None
        state = self._field("state", self._state, dataset.schedule, STATE_MODES)
        if dataset.sites and dataset.readings is not None:
            sites = dataset.sites
            kinds = np.unique(sites.kinds, return_inverse=True)[1][sites.site_of_reading]
            labels = np.array([kinds, sites.schedule.experiment, sites.schedule.component])
            readings = self._table(
                "/readings", dataset.readings, np.unique(labels, axis=1, return_inverse=True)[1]
            )
        runs = {name: x for name, x in dataset.parameters.items() if name not in self._inputs}
        fields = {
            n: self._field(n, self._shared(n, x), None, MODES)
            for n, x in runs.items()
            if isinstance(x, Scattered)
        }
        tables = {f"vector {n}": x for n, x in runs.items() if isinstance(x, np.ndarray)}
        tables |= {f"forecast {n}": x[:, None] for n, x in dataset.forecasts.items()}
        bases = {name: self._table(name, table) for name, table in tables.items()}
        return Outputs(
            state,
            readings,
            fields,
            {name: bases[f"vector {name}"] for name in runs if name not in fields},
            {name: bases[f"forecast {name}"] for name in dataset.forecasts},
            {name: dataset.scales.get(name, ForecastScale()) for name in dataset.forecasts},
            {name: Support.of(table) for name, table in tables.items()},
        )

    def errors(self, outputs: Outputs, predicted: Floats | None) -> dict[str, Reconstruction]:
        """Those of the held-out fields: of the `predicted` coefficients, or else of their own."""
        errors = {}
        ends = dict(
            zip(map(id, outputs.bases), consecutive([x.size for x in outputs.bases]), strict=True)
        )
        for name, field in (outputs.fields | {"state": outputs.state}).items():
            basis, true = field.basis, self._unseen[name]
            own = basis.encode(true) if predicted is None else predicted[:, ends[id(basis)]]
            found = basis.unwarped(own @ basis.modes.T)
            errors[name] = Reconstruction.of(basis.size, true, found, np.roll(found, 1, axis=0))
            if name in self._gridding:
                errors[name] = max(errors[name], self._gridding[name], key=lambda each: each.mean)
        return errors

    def _table(self, name: str, runs: Floats, units: Any = None) -> Basis:
        units = np.arange(runs.shape[1]) if units is None else units
        basis = self._once(
            name,
            Basis,
            lambda: Basis.of(
                runs,
                self._trained,
                self._ordinary,
                units,
                self._most(MODES),
                self._trainer.device,
                name in OBSERVABLE,
            ),
        )
        self.coefficients.append(basis.encode(runs))
        return basis

    def _regimes(self) -> dict[str, Tensor]:
        dataset, labels = self._dataset, np.zeros(len(self._dataset), np.intp)
        # An energy weighs the code alone, so it would take no account of regimes.
        if self._recipe.density in ("auto", "map"):
            parts = [self._state.values.reshape(len(labels), -1)]
            parts += [] if dataset.readings is None else [dataset.readings]
            table = np.hstack([part / (part.std(axis=0).max() or 1) for part in parts])
            recorded = [
                x
                for name in self._inputs
                if isinstance(x := dataset.parameters.get(name), np.ndarray)
            ]
            with seeded(self._trainer.device, self._trainer.seed, "regimes"):
                labels = find_regimes(table, np.hstack([table[:, :0], *recorded]))
        return {"labels": torch.from_numpy(labels)}

    def _shared(self, name: str, runs: Scattered) -> Gridded:
        domain = Domain(self._dataset.outline, self._dataset.margin)
        tolerance = self._recipe.tolerances.get(name)
        return gridded(name, runs, self._trained, domain, tolerance, self._trainer)

    def _field(self, name: str, runs: Gridded, columns: Schedule | None, most: int) -> FieldBasis:
        points, values, errors, summary = runs
        columns = columns or Schedule.plain(np.array(values.shape[2:]))
        table, trained = values.reshape(len(values), -1), self._trained
        field = self._once(
            f"field {name}",
            FieldBasis,
            lambda: FieldBasis.of(
                points,
                table,
                columns,
                trained,
                self._ordinary,
                self._most(most),
                self._trainer.device,
                name in OBSERVABLE,
            ),
        )
        self._unseen[name] = table[trained:]
        if errors is not None and summary:
            self._gridding[name] = replace(summary, code_size=field.basis.size)
            slopes = field.basis.slope(table[trained:][: len(errors)])
            warped = np.sqrt(((errors.reshape(slopes.shape) / slopes) ** 2).mean(axis=0))
            field = replace(
                field, basis=replace(field.basis, error=np.hypot(field.basis.error, warped))
            )
        self.coefficients.append(field.basis.encode(table))
        return field

    def _most(self, modes: int) -> int:
        """More modes than this would leave too few runs to estimate their covariance."""
        return min(modes, self._trained // 3)

    def _once[T](self, name: str, kind: type[T], make: Callable[[], T]) -> T:
        """Singular vectors differ between devices and libraries, so a checkpoint keeps them."""

        def packed() -> Mapping[str, Tensor]:
            with seeded(self._trainer.device, self._trainer.seed, name):
                tensors, tree = flattened(to_tree(make()))
            return tensors | {"tree": torch.tensor(list(to_json(tree).encode()), dtype=torch.uint8)}

        tensors = self._trainer.once(f"modes of {name}", packed)
        return from_tree(nested(json.loads(bytes(tensors["tree"].tolist())), tensors), kind)
