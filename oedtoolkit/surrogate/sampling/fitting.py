"""How well a surrogate can fit some readings, and their refusal if it cannot."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import MisfitError
from oedtoolkit.core.misfit import (
    SUSPECT,
    Fitted,
    calibrated_limit,
    chi2_limit,
    discrepancy,
    explanation,
    noisiest_settings,
)
from oedtoolkit.core.noisier import at_higher_noise, at_likeliest_noise
from oedtoolkit.core.observations import Observations
from oedtoolkit.surrogate.couplings.base import Coupling
from oedtoolkit.surrogate.devices import seeded, tensor
from oedtoolkit.surrogate.sampling.likelihood import Likelihood

DRAWS, STARTS, MOST_STEPS, SYNTHETIC_FITS = 2048, 3, 40, 16


def judged(coupling: Coupling, read: Observations, allow_misfit: bool) -> Observations:
    """The readings, at a higher σ if they rule out the nominal one.

    Raises:
        MisfitError: If no allowed noise lets the surrogate explain them, unless that is allowed.
    """
    with seeded(coupling.device, "misfit"):
        draws, count = coupling.density.draw(DRAWS), len(read.values)

    def fit(read: Observations, factor: float) -> Fitted:
        residuals = Likelihood.of(coupling, read).residuals
        if np.isinf(factor):
            return Fitted(np.inf, _array(residuals(0 * draws[:1])[0]), lambda: np.zeros(0))
        with torch.no_grad():
            costs = (residuals(draws) / factor).double().square().sum(dim=1)
        starts = draws[costs.argsort()[:STARTS]]
        fits = [_descend(lambda w: residuals(w) / factor, start) for start in starts]
        return min(fits, key=lambda each: each.chi2)

    def limit(read: Observations) -> float:
        likelihood, rng, costs = Likelihood.of(coupling, read), np.random.default_rng(0), []
        for truth in draws[:SYNTHETIC_FITS]:
            noise = tensor(rng.standard_normal(count), coupling.device)
            costs.append(_descend(likelihood.synthetic(truth, noise), truth).chi2)
        return calibrated_limit(np.array(costs), count)

    def judge(read: Observations) -> tuple[float, float]:
        found, noise = fit(read, 1.0), Likelihood.of(coupling, read).log_determinant(draws)
        return found.chi2, noise + np.linalg.slogdet(np.eye(count) + found.gram())[1]

    if not allow_misfit:
        fits = ((fit(each, 1.0).chi2, each) for each in noisiest_settings(read))
        chi2, noisiest = min(fits, key=lambda pair: pair[0])
        if chi2 > chi2_limit(count, SUSPECT) and chi2 > (most := limit(noisiest)):
            raise MisfitError(
                f"{explanation(noisiest, fit, most, 'the surrogate')}. A surrogate also fails on a "
                "case that is more extreme than any of its runs, for which only real solves will do"
            )
    return at_likeliest_noise(read, judge, limit(read)) if at_higher_noise(read) else read


def _descend(residuals: Callable[[Tensor], Tensor], start: Tensor) -> Fitted:
    """The least ‖residuals‖² + ‖w‖² near `start`. A priori, w is nearly standard normal."""
    size = len(start)

    def value(w: Floats) -> Floats:
        return np.append(_array(residuals(tensor(w[None], start.device))), w)

    def jacobian(w: Floats) -> Floats:
        # One copy of w for each reading gives every row in one backward pass.
        copies = tensor(np.tile(w, (count, 1)), start.device).requires_grad_()
        with torch.enable_grad():
            (rows,) = torch.autograd.grad(residuals(copies).trace(), copies)
        return np.vstack([_array(rows), np.eye(size)])

    count = len(value(_array(start))) - size
    found = least_squares(value, _array(start), jacobian, ftol=1e-3, max_nfev=MOST_STEPS)
    rows, residual = found.jac[:count], found.fun[:count]
    return Fitted(discrepancy(2 * found.cost, residual), residual, lambda: rows @ rows.T)


def _array(values: Tensor) -> Floats:
    return values.detach().double().cpu().numpy()
