import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD, distorted
from scipy import sparse, stats
from scipy.special import gamma, kv

import oedtoolkit as oed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.marginal import Marginal
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.priors.variances.diagonal import selected_inverses


def keys(count, stream=Stream.CHECK):
    return [Key(0, stream, sample) for sample in range(count)]


def lagrange(mesh, degree=1, *shape):
    return fem.functionspace(mesh, ("Lagrange", degree, shape))


SPACES = {
    "interval": lambda: lagrange(meshes.create_unit_interval(SELF, 70), 2),
    "vector": lambda: lagrange(meshes.create_unit_square(SELF, 7, 5), 1, 2),
    "quadrilateral": lambda: lagrange(
        distorted(meshes.create_unit_square(SELF, 6, 5, meshes.CellType.quadrilateral)), 2
    ),
    "cells": lambda: fem.functionspace(distorted(meshes.create_unit_square(SELF, 6, 5)), ("DG", 0)),
    "vectors on cells": lambda: fem.functionspace(
        meshes.create_unit_cube(SELF, 4, 3, 3, meshes.CellType.hexahedron), ("DG", 0, (2,))
    ),
    "tetrahedron": lambda: lagrange(meshes.create_unit_cube(SELF, 5, 4, 6)),
}


@pytest.mark.parametrize("kind", SPACES)
def test_variance_is_what_was_asked_for_and_draws_have_that_covariance(kind):
    space = SPACES[kind]()
    prior = oed.MaternPrior(space, std=1.5, range=0.3, allow_coarse=True)
    dense = prior.covariance(np.eye(len(prior.mean)))
    assert dense.diagonal() == pytest.approx(2.25, rel=1e-8)
    assert prior.variance() == pytest.approx(2.25)
    assert prior.precision(dense) == pytest.approx(np.eye(len(dense)), abs=1e-5)
    whitened = np.linalg.solve(np.linalg.cholesky(dense), prior.deviations(keys(3000)).T)
    assert whitened.var() == pytest.approx(1, abs=0.01)
    assert np.abs(np.cov(whitened) - np.eye(len(dense))).max() < 0.11


def correlations_at_the_range(dim, n):
    """Along each axis, for ranges of 0.25, 0.5 and 0.25."""
    create = [meshes.create_unit_interval, meshes.create_unit_square, meshes.create_unit_cube]
    space, ranges = lagrange(create[dim - 1](SELF, *[n] * dim)), [0.25, 0.5, 0.25][:dim]
    nodes = space.tabulate_dof_coordinates()[:, :dim]

    def node(point):
        return np.linalg.norm(nodes - point, axis=1).argmin()

    start = np.array([0.5, 0.25, 0.5][:dim])
    unit = 1.0 * (np.arange(len(nodes)) == node(start))
    column = oed.MaternPrior(space, std=1.0, range=ranges).covariance(unit)
    return column[[node(start + step) for step in np.diag(ranges)]]


@pytest.mark.parametrize(("dim", "n"), [(1, 200), (2, 64)])
def test_correlation_at_the_range_is_the_matern_function_s(dim, n):
    nu = 2 - dim / 2
    exact = 2 ** (1 - nu) / gamma(nu) * np.sqrt(8 * nu) ** nu * kv(nu, np.sqrt(8 * nu))
    assert correlations_at_the_range(dim, n) == pytest.approx(exact, abs=0.01)


def test_correlation_in_three_dimensions_converges_to_the_exponential():
    # With ν = ½, a mesh misses a share of the variance that is proportional to its cell size.
    coarse, fine = (correlations_at_the_range(3, n) for n in (12, 24))
    assert 2 * fine - coarse == pytest.approx(np.exp(-2), abs=0.01)


def test_rounding_does_not_make_a_turned_anisotropy_unsymmetric():
    space = fem.functionspace(meshes.create_unit_cube(SELF, 2, 2, 2), ("Lagrange", 1))
    layered = np.diag([3, 3, 0.5])
    rounded = layered + 1e-16 * np.eye(3, k=1)
    plain, turned = (oed.MaternPrior(space, 1.0, 2.0, each) for each in (layered, rounded))
    assert turned.covariance(np.eye(27)) == pytest.approx(plain.covariance(np.eye(27)))


def test_anisotropy_stretches_along_its_eigenvectors():
    space = lagrange(meshes.create_unit_square(SELF, 8, 8))
    by_matrix = oed.MaternPrior(space, 1.0, 0.2, anisotropy=np.diag([4.0, 1.0]))
    by_ranges = oed.MaternPrior(space, 1.0, (0.4, 0.2))
    assert by_matrix.covariance(np.eye(81)) == pytest.approx(by_ranges.covariance(np.eye(81)))


def test_mean_and_std_may_vary_in_space():
    space = lagrange(meshes.create_unit_square(SELF, 8, 8))
    prior = oed.MaternPrior(space, std=lambda x: 1 + x[1], range=0.3, mean=lambda x: x[0])
    x, y, _ = space.tabulate_dof_coordinates().T
    assert prior.mean == pytest.approx(x)
    assert prior.covariance(np.eye(81)).diagonal() == pytest.approx((1 + y) ** 2)


@pytest.mark.parametrize("seed", range(3))
def test_selected_inversion_of_any_sparse_pair(seed):
    rng = np.random.default_rng(seed)
    links = sparse.random_array((300, 300), density=0.004, rng=rng)
    outer = sparse.csr_array(links @ links.T + sparse.eye_array(300))
    inner = sparse.csr_array(links.T @ links + 2 * sparse.eye_array(300))
    inverse = np.linalg.inv(outer.toarray())
    found = selected_inverses(outer, inner, np.full(300, True))[1].diagonal()
    assert found == pytest.approx((inverse @ inner @ inverse).diagonal(), rel=1e-10)


@pytest.mark.parallel
def test_white_noise_integrates_to_the_stated_variance():
    mesh = distorted(meshes.create_unit_square(WORLD, 4, 3))
    unknowns = Unknowns(mesh, oed.WhiteNoise(mesh, std=3.0))
    total = fem.form(unknowns.symbols["m"] * ufl.dx)
    integrals = []
    for draw in unknowns.deviations(keys(2000)):
        unknowns.load(draw)
        integrals.append(WORLD.allreduce(fem.assemble_scalar(total)))
    assert np.std(integrals) == pytest.approx(3.0, rel=0.05)


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (oed.Normal(2.0, 3.0), stats.norm(2, 3)),
        (oed.Uniform(-1.0, 3.0), stats.uniform(-1, 4)),
        (oed.LogNormal(2.0, 0.5), stats.lognorm(0.5, scale=2)),
    ],
)
@pytest.mark.parametrize("stream", [Stream.LINEARIZE, Stream.CHECK])
def test_vector_priors_have_their_laws_in_numpy_and_in_ufl(prior, law, stream):
    unknowns = Unknowns(meshes.create_unit_interval(SELF, 2), prior)
    draws = unknowns.deviations(keys(600, stream))
    assert stats.kstest([unknowns.values(z) for z in draws], law.cdf).pvalue > 0.01
    unknowns.load(unknowns.parameter({"m": 2.5}))
    assert fem.assemble_scalar(fem.form(unknowns.symbols["m"] * ufl.dx)) == pytest.approx(2.5)
    moments = Marginal.normal(np.zeros(1), np.ones(1)).transformed(prior.value)
    assert np.ravel(moments) == pytest.approx([law.mean(), law.std()])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda space: oed.MaternPrior(space, -1.0, 0.3), "std must be positive"),
        (lambda space: oed.MaternPrior(space, 1.0, 0.0), "range must be positive"),
        (lambda space: oed.MaternPrior(space, 1.0, (1, 2, 3)), "one value or 2"),
        (lambda space: oed.MaternPrior(space, 1.0, 1.0, [[1, 2], [2, 1]]), "positive definite"),
        (lambda space: oed.MaternPrior(space, 1.0, 1.0, mean=np.nan), "mean must be finite"),
        (
            lambda space: oed.MaternPrior(fem.functionspace(space.mesh, ("DG", 1)), 1, 1),
            "continuous",
        ),
        (lambda space: oed.WhiteNoise(space.mesh, [1.0, 2.0]), "std must be one number"),
        (lambda space: oed.Uniform(2, 1), "must be positive"),
        (lambda space: oed.Normal([0, 0], [1, 1, 1]), "one length"),
        (lambda space: Unknowns(space.mesh, {"a b": oed.Normal()}), "attribute"),
    ],
)
def test_bad_priors(make, message):
    with pytest.raises(oed.InputError, match=message):
        make(lagrange(meshes.create_unit_square(SELF, 2, 2)))
