"""A randomised low-rank factor F of G = J C Jᵀ, for when a dense G would be too large.

This is an adaptive block Nyström method. For prior draws ω, the readings J ω have covariance G.
Each round conditions on a block of linear combinations of the readings, and adds the covariance
that they explain to F. The residual of fresh draws gives an unbiased estimate of the error, and
also the next block. Where the unknowns are few, a solve for each is cheaper, and exact.
"""

from typing import Protocol

import numpy as np

from oedtoolkit.core.arrays import Floats, in_blocks
from oedtoolkit.core.model import Gaussian
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.design.criteria.triangular import pivoted_root
from oedtoolkit.parallel.collectives import owned_range, summed

# Above this many readings, factors stand for G. A single sample can hold more in full.
MOST_DENSE, MOST_DENSE_ALONE = 1_000, 4_000
BLOCK = 64
# A direction is left out of an exact factor if it moves the readings by this share of their noise.
UNSEEN = 1e-9


class Tangent(Protocol):
    """J and its transpose, applied to blocks as by a `Linearization`."""

    def jacobian(self, block: Floats, /) -> Floats: ...

    def transpose(self, block: Floats, /) -> Floats: ...


def held_in_full(readings: int, alone: bool) -> bool:
    """Whether G is small enough to need no factors."""
    return readings <= (MOST_DENSE_ALONE if alone else MOST_DENSE)


def low_rank_factor(
    point: Tangent, prior: Gaussian, noise: NoiseModel, tolerance: float, key: Key
) -> tuple[Floats, Floats]:
    """F (readings, rank), and W (readings, probes) with E[W Wᵀ] = G − F Fᵀ. Collective.

    The rank grows until no site would lose `tolerance` nats, alone or beside the readings most
    correlated with its own, at the lowest σ and nominal correlations.
    """
    sites, theta = noise.sites, noise.nominal.copy()
    theta[: len(sites)] = 0.0
    std = noise.reading_std(theta)
    mine, size = owned_range(prior.comm, len(prior.mean))
    if size <= min(2 * BLOCK, len(std) / 2):
        return _exact_factor(point, prior, np.eye(size)[:, mine], std), np.zeros((len(std), 1))
    pairings = [_nearest_in_space(noise, theta), _nearest_in_time(noise, theta)]
    factors, tests = np.empty((0, len(std))), np.empty((0, len(std)))
    probe_seed = int(key.generator("probes").integers(2**62))
    for first in range(0, len(std) + 2 * BLOCK, BLOCK):
        keys = [Key(probe_seed, Stream.PROBES, first + probe) for probe in range(BLOCK)]
        drawn = point.jacobian(prior.deviations(keys)) / std
        residual = drawn - (drawn @ tests.T) @ factors
        lost = (residual**2).mean(axis=0) / 2
        for partner, rho in pairings:
            contrast = (residual - rho * residual[:, partner]) / np.sqrt(1 - rho**2)
            lost = np.maximum(lost, (contrast**2).mean(axis=0) / 2)
        if np.add.reduceat(lost, sites.slots[:, 0]).max() <= tolerance:
            break
        # Take the next block from the residual, and make it uncorrelated with the earlier blocks.
        block = np.linalg.qr(residual.T)[0].T
        block -= (block @ factors.T) @ tests
        covariances = point.jacobian(prior.covariance(point.transpose(block / std))) / std
        variances, axes = np.linalg.eigh(block @ covariances.T)
        kept = variances > 1e-12 * variances[-1]
        normalise = (axes[:, kept] / np.sqrt(variances[kept])).T
        factors = np.vstack([factors, normalise @ covariances])
        tests = np.vstack([tests, normalise @ block])
    return (factors * std).T, (residual * std).T / np.sqrt(BLOCK)


def _exact_factor(point: Tangent, prior: Gaussian, units: Floats, std: Floats) -> Floats:
    """J C^½, less the directions that no reading sees. `units` are this rank's columns of I."""
    root = pivoted_root(summed(prior.comm, units @ prior.covariance(units).T))
    factor = in_blocks(point.jacobian, root.T @ units).T
    _, sizes, axes = np.linalg.svd(factor / std[:, None], full_matrices=False)
    return factor @ axes[sizes >= UNSEEN * min(1.0, sizes[0])].T


def _nearest_in_space(noise: NoiseModel, theta: Floats) -> tuple[np.ndarray, Floats]:
    """For each reading, the most correlated one of another site, and their ρ; else itself and 0."""
    sites = noise.sites
    own, nearest = np.arange(len(sites)), noise.nearest_neighbours(theta)
    rho = np.where(own == nearest, 0.0, noise.correlation(own, nearest, theta))
    return sites.slots[nearest][sites.slots >= 0], rho.repeat(sites.widths)


def _nearest_in_time(noise: NoiseModel, theta: Floats) -> tuple[np.ndarray, Floats]:
    """The same, for the reading before it in its own series."""
    schedule, site = noise.sites.schedule, noise.sites.site_of_reading
    series = np.array([schedule.component, schedule.experiment, site])
    order = np.lexsort([schedule.time, *series])
    partner, follows = np.arange(len(site)), ~np.diff(series[:, order]).any(axis=0)
    partner[order[1:][follows]] = order[:-1][follows]
    gaps = (schedule.time - schedule.time[partner]) / noise.correlation_times(theta)[site]
    return partner, np.where(gaps > 0, np.exp(-gaps), 0.0)
