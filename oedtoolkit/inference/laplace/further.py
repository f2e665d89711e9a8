"""What further sensors would add to a posterior, by the model's tangents at some of its points."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.groups import Groups
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.sites import Sites, SiteTerms
from oedtoolkit.design.criteria.grams import DenseGrams
from oedtoolkit.design.criteria.laplace import LaplaceEIG
from oedtoolkit.design.study.contents import Contents
from oedtoolkit.design.study.study import Study
from oedtoolkit.inference.jacobians import jacobian_rows
from oedtoolkit.inference.laplace.gaussian import laplace_at


def further_criterion(
    model: Model,
    points: Sequence[Linearization],
    law: Gaussian | None,
    read: Observations,
    sites: Sites | ArrayLike,
    noise: StatedNoise | None,
) -> Criterion:
    """Averaged over `points`. `law` is the Laplace approximation at a lone one. Collective."""
    places = model.sites.own(sites) if isinstance(sites, Sites) else None
    sites = sites if isinstance(sites, Sites) else Sites(sites)
    if not model.sites.schedule.is_plain:
        return _on_a_schedule(model, points, read, sites, noise)
    if places is not None:
        own = model.sites.select(places)
        sites = own.replace(
            terms=sites.terms,
            noise=sites.noise if sites.kinds == own.kinds and sites.noise else own.noise,
        )
        reader, rows, kinds = model, model.sites.readings_of(places), list(model.sites.kinds)
    else:
        other = model.reading(sites)
        sites = sites.replace(points=other.sites.points, widths=other.sites.widths)
        reader, rows = other, np.arange(sites.reading_count)
        kinds = list(model.state_kinds)
    joint = read.beside(NoiseModel(sites, noise).sites, kinds)
    everything, old = joint.candidates, joint.whitening.rows

    def gram(point: Linearization, law: Gaussian, with_old: bool) -> Floats:
        jacobian = np.zeros((everything.reading_count, len(law.mean)))
        jacobian[: len(rows)] = jacobian_rows(point.seen_by(reader), law, rows)
        if with_old:
            jacobian[old] = jacobian_rows(point, law, read.whitening.rows)
        return law.gram(jacobian)

    if not joint.shares_noise:
        laws = [law] if law else (laplace_at(x, model.prior, read.whitening) for x in points)
        grams = [gram(*pair, with_old=False) for pair in zip(points, laws, strict=True)]
        criterion = LaplaceEIG(
            DenseGrams(Groups(everything), np.array(grams)), NoiseModel(everything)
        )
        criterion.given = joint
        return criterion
    # The old readings say something of the new ones' noise, so both are conditioned on together.
    return _after(joint, [gram(point, model.prior, with_old=True) for point in points])


def _on_a_schedule(
    model: Model,
    points: Sequence[Linearization],
    read: Observations,
    sites: Sites,
    noise: StatedNoise | None,
) -> Criterion:
    """Some of the model's own sites, followed by any others that were read."""
    if (places := model.sites.own(sites)) is None:
        raise InputError(
            "with experiments or times, further sensors must be among the problem's own sites"
        )
    order = as_indices([*places, *np.setdiff1d(read.indices, places)])
    listed = read.noise_beside(noise).select(order)
    terms = SiteTerms.blank(len(order))
    terms.forbidden[:] = True
    for name, column in vars(sites.terms).items():
        getattr(terms, name)[: len(places)] = column
    joint = Observations(listed.replace(terms=terms), read.sites.ids, read.with_gaps)
    rows = model.sites.readings_of(order)
    return _after(joint, [model.prior.gram(jacobian_rows(x, model.prior, rows)) for x in points])


def _after(read: Observations, grams: list[Floats]) -> Criterion:
    """The gain beyond some readings, from the prior's Gram matrices of all their candidates."""
    sites, blocks = read.candidates, {"gram": np.array(grams)}
    contents = Contents(given=read.indices.tolist(), readings=read.with_gaps.tolist())
    return Study(sites, sites.noise or {}, blocks, contents=contents).criterion()
