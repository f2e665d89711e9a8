"""What further sensors would add to a Laplace posterior, linearised about its MAP point."""

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.grams import DenseGrams
from oedtoolkit.design.criteria.laplace import LaplaceEIG
from oedtoolkit.design.study.contents import Contents
from oedtoolkit.design.study.study import Study
from oedtoolkit.inference.jacobians import jacobian_rows


def further_criterion(
    model: Model,
    point: Linearization,
    law: Gaussian,
    read: Observations,
    sites: Sites | ArrayLike,
    noise: StatedNoise | None,
) -> Criterion:
    """The criterion of `LaplacePosterior`, whose law and MAP point these are. Collective."""
    places = model.sites.own(sites) if isinstance(sites, Sites) else None
    sites = sites if isinstance(sites, Sites) else Sites(sites)
    if places is not None:
        own = model.sites.select(places)
        sites = own.replace(
            terms=sites.terms,
            noise=sites.noise if sites.kinds == own.kinds and sites.noise else own.noise,
        )
        seen, rows, kinds = point, model.sites.readings_of(places), list(model.sites.kinds)
    else:
        other = model.reading(sites)
        sites = sites.replace(points=other.sites.points, widths=other.sites.widths)
        seen, rows = point.seen_by(other), np.arange(sites.reading_count)
        kinds = list(model.state_kinds)
    joint = read.beside(NoiseModel(sites, noise).sites, kinds)
    everything, old = joint.candidates, joint.whitening.rows

    jacobian = np.zeros((everything.reading_count, len(law.mean)))
    jacobian[: len(rows)] = jacobian_rows(seen, law, rows)
    if not joint.shares_noise:
        grams = DenseGrams(everything, law.gram(jacobian)[None])
        criterion = LaplaceEIG(grams, NoiseModel(everything))
        criterion.given = joint
        return criterion
    # The old readings say something of the new ones' noise, so both are conditioned on together.
    jacobian[old] = jacobian_rows(point, law, read.whitening.rows)
    blocks = {"gram": model.prior.gram(jacobian)[None]}
    contents = Contents(given=joint.indices.tolist(), readings=joint.values.tolist())
    return Study(everything, everything.noise or {}, blocks, contents=contents).criterion()
