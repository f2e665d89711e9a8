"""What further sensors would add to a posterior, by the model's tangents at some of its points."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.site_noise import same_noise
from oedtoolkit.core.sites import Sites, SiteTerms
from oedtoolkit.design.criteria.laplace import LaplaceEIG
from oedtoolkit.design.study.blocks import Blocks, stacked_blocks
from oedtoolkit.design.study.contents import Contents, Provenance
from oedtoolkit.design.study.study import Study
from oedtoolkit.inference.jacobians import jacobian_rows
from oedtoolkit.inference.laplace.gaussian import laplace_at
from oedtoolkit.inference.low_rank import held_in_full, low_rank_factor

# The nats a sensor that low-rank factors may lose.
TOLERANCE = 0.01


class _Placed(NamedTuple):
    """A tangent with `size` rows. Each part is a solution, some of its rows, and their places."""

    size: int
    parts: list[tuple[Linearization, Indices, Indices]]

    def jacobian(self, block: Floats) -> Floats:
        changes = np.zeros((len(block), self.size))
        for point, rows, places in self.parts:
            changes[:, places] = point.jacobian(block)[:, rows]
        return changes

    def transpose(self, block: Floats) -> Floats:
        found = []
        for point, rows, places in self.parts:
            weights = np.zeros((len(block), len(point.readings)))
            weights[:, rows] = block[:, places]
            found.append(point.transpose(weights))
        return np.add.reduce(found)

    def gram(self, law: Gaussian) -> Floats:
        jacobian = np.zeros((self.size, len(law.mean)))
        for point, rows, places in self.parts:
            jacobian[places] = jacobian_rows(point, law, rows)
        return law.gram(jacobian)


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

    def tangent(point: Linearization, with_old: bool) -> _Placed:
        new = np.setdiff1d(np.arange(len(rows)), old if with_old else [])
        parts = [(point.seen_by(reader), rows[new], new)]
        parts += [(point, read.whitening.rows, old)] * with_old
        return _Placed(everything.reading_count, parts)

    if joint.shares_noise:
        # The old readings say something of the new ones' noise, so both are conditioned on.
        return _after(joint, [tangent(point, with_old=True) for point in points], model.prior)
    laws = [law] if law else (laplace_at(x, model.prior, read.whitening) for x in points)
    blocks = _blocks([tangent(point, with_old=False) for point in points], laws, everything)
    grams = Blocks(everything, blocks, Contents(), TOLERANCE).grams()
    criterion = LaplaceEIG(grams, NoiseModel(everything))
    criterion.given = joint
    return criterion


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
    if noise is None and (not sites.noise or same_noise(sites, model.sites.select(places))):
        noise = model.sites.noise
    elif noise is None and not same_noise(sites, read.candidates.select(places)):
        raise InputError("with experiments or times, give the further sensors' noise as noise=")
    order = as_indices([*places, *np.setdiff1d(read.indices, places)])
    listed = read.noise_beside(noise).select(order)
    terms = SiteTerms.blank(len(order))
    terms.forbidden[:] = True
    for name, column in vars(sites.terms).items():
        getattr(terms, name)[: len(places)] = column
    terms.forbidden[listed.terms.forbidden] = True  # Those that the problem itself rules out.
    joint = Observations(listed.replace(terms=terms), read.sites.ids, read.with_gaps)
    rows = model.sites.readings_of(order)
    tangents = [_Placed(len(rows), [(point, rows, np.arange(len(rows)))]) for point in points]
    return _after(joint, tangents, model.prior)


def _after(read: Observations, tangents: list[_Placed], prior: Gaussian) -> Criterion:
    """The gain beyond some readings, from the tangents of all their candidates."""
    sites, made = read.candidates, Provenance(tolerance=TOLERANCE)
    blocks = _blocks(tangents, [prior] * len(tangents), sites)
    contents = Contents(given=read.indices.tolist(), readings=read.with_gaps.tolist())
    return Study(sites, sites.noise or {}, blocks, None, made, contents).criterion()


def _blocks(tangents: list[_Placed], laws: Iterable[Gaussian], sites: Sites) -> dict[str, Floats]:
    """G at each point under its own law, as a study holds it."""
    samples, dense = [], held_in_full(sites.reading_count, alone=len(tangents) == 1)
    for number, (tangent, law) in enumerate(zip(tangents, laws, strict=True)):
        if dense:
            samples.append({"gram": tangent.gram(law)})
            continue
        # The user cannot ask for finer factors here, so they are finer than designs need.
        key = Key(0, Stream.LINEARIZE, number)
        factors = low_rank_factor(tangent, law, NoiseModel(sites), TOLERANCE / 10, key)
        samples.append(dict(zip(("factor", "remainder"), factors, strict=True)))
    return stacked_blocks(samples)
