"""Random studies, and their values by a dense route that shares no code with the package."""

import numpy as np
from scipy.linalg import eigh

import oedtoolkit as oed


def random_study(seed, sites=10, samples=3, widths=1, noise=None, kinds="sensor"):
    rng = np.random.default_rng(seed)
    places = oed.Sites(rng.random((sites, 2)), widths=widths, kinds=kinds)
    owners = np.repeat(np.arange(sites), places.widths)
    waves = rng.normal(size=(samples, 2, 12)) * 3
    jacobians = np.cos(places.points[owners] @ waves + rng.random((samples, len(owners), 1)))
    jacobians *= rng.uniform(0.02, 0.12, (samples, len(owners), 1))
    noise = noise or oed.Noise(
        oed.Between(0.05, 0.15), [oed.Between(0.02, 4.0), oed.Between(0.1, 1.0)]
    )
    blocks = {"gram": jacobians @ jacobians.mT, "map_norm": rng.random(samples)}
    return oed.Study(places, noise, blocks)


def dense_covariance(sites, noise):
    """Γ of all readings under known noise, entry by entry from its definition."""
    readings = [(site, part) for site in range(len(sites)) for part in range(sites.widths[site])]
    covariance = np.zeros((len(readings), len(readings)))
    for row, (i, part) in enumerate(readings):
        kind = sites.kinds[i]
        own = noise[kind] if isinstance(noise, dict) else noise
        members = [site for site in range(len(sites)) if sites.kinds[site] == kind]
        std = np.asarray(own.std, dtype=float)
        std = np.broadcast_to(
            std[:, None] if std.ndim == 1 else std, (len(members), sites.widths[i])
        )
        for column, (j, other) in enumerate(readings):
            if other != part or sites.kinds[j] != kind:
                continue
            gap, length = sites.points[i] - sites.points[j], own.correlation_length
            if i == j or length is None:
                rho = float(i == j)
            elif np.ndim(length):
                rho = (1 - own.nugget) * np.exp(-np.sum(np.abs(gap) / length))
            else:
                rho = (1 - own.nugget) * np.exp(-np.linalg.norm(gap) / length)
            covariance[row, column] = (
                std[members.index(i), part] * std[members.index(j), part] * rho
            )
    return covariance


def spectra(study, design, noise):
    """Each sample's eigenvalues of the pencil (G, Γ), descending."""
    owners = np.repeat(np.arange(len(study.sites)), study.sites.widths)
    chosen = np.ix_(*[np.isin(owners, design)] * 2)
    covariance = dense_covariance(study.sites, noise)[chosen]
    return np.array([eigh(gram[chosen], covariance)[0][::-1] for gram in study.blocks["gram"]])


def dense_eig(study, design, noise):
    return np.log1p(spectra(study, design, noise)).sum(axis=1).mean() / 2
