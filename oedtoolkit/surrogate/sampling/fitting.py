"""How well a surrogate can fit some readings, and their refusal if it cannot."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.misfit import (
    SUSPECT,
    Fitted,
    calibrated_limit,
    chi2_limit,
    discrepancy,
    explanation,
    noisiest_settings,
)
from oedtoolkit.core.observations import Observations
from oedtoolkit.surrogate.density.coupling import Coupling
from oedtoolkit.surrogate.devices import seeded, tensor

DRAWS, STARTS, MOST_STEPS, SYNTHETIC_FITS = 2048, 3, 40, 16


class Residuals:
    """The predicted readings less the observed, whitened, at latent vectors (n, size).

    Their covariance is the noise's plus the surrogate's own error, which is taken as independent
    between readings. Without it, precise readings would force the codes to fit what they cannot.
    """

    def __init__(self, coupling: Coupling, read: Observations) -> None:
        self._coupling, sensors = coupling, read.sites
        scaling, device = coupling.state.scaling, coupling.device
        units = np.tile(scaling.amplitude, len(sensors))
        values = read.values.reshape(len(sensors), -1)
        scaled = (values - scaling.offset) / scaling.amplitude
        self._points = scaling.points(coupling.domain.places(sensors)[None], device)
        self._readings = tensor(scaled.ravel(), device)
        errors = read.whitening.whitened(np.diag(coupling.state_error.at(values).ravel()))
        # The symmetric root of the whitened covariance keeps each residual with its own reading.
        _, sizes, axes = np.linalg.svd(errors)
        shrinking = (axes.T / np.hypot(1, sizes)) @ axes
        whitening = read.whitening.whitened(np.diag(units)) @ shrinking
        self._whitening = tensor(whitening, device)

    def __call__(self, latent: Tensor) -> Tensor:
        return (self._predicted(latent) - self._readings) @ self._whitening

    def synthetic(self, truth: Tensor, noise: Tensor) -> Callable[[Tensor], Tensor]:
        """The residuals for the readings of a latent vector (size,), plus whitened noise."""
        readings = self._predicted(truth[None]).detach()
        return lambda latent: (self._predicted(latent) - readings) @ self._whitening - noise

    def _predicted(self, latent: Tensor) -> Tensor:
        """The readings in the state's standard units."""
        coupling = self._coupling
        codes = coupling.transport(latent)[:, coupling.parameter_size :]
        return coupling.state(self._points, codes).flatten(1)


def refuse_misfit(coupling: Coupling, read: Observations) -> None:
    """Raise MisfitError if no allowed noise lets the surrogate explain the readings."""
    with seeded(coupling.device, "misfit"):
        draws, count = coupling.energy.draw(DRAWS), len(read.values)

    def fit(read: Observations, factor: float) -> Fitted:
        residuals = Residuals(coupling, read)
        if np.isinf(factor):
            return Fitted(np.inf, _array(residuals(0 * draws[:1])[0]), lambda: np.zeros(0))
        with torch.no_grad():
            costs = (residuals(draws) / factor).double().square().sum(dim=1)
        starts = draws[costs.argsort()[:STARTS]]
        fits = [_descend(lambda w: residuals(w) / factor, start) for start in starts]
        return min(fits, key=lambda each: each.chi2)

    chi2, noisiest = min(
        ((fit(each, 1.0).chi2, each) for each in noisiest_settings(read)), key=lambda pair: pair[0]
    )
    if chi2 <= chi2_limit(count, SUSPECT):
        return
    residuals, rng, costs = Residuals(coupling, noisiest), np.random.default_rng(0), []
    for truth in draws[:SYNTHETIC_FITS]:
        noise = tensor(rng.standard_normal(count), coupling.device)
        costs.append(_descend(residuals.synthetic(truth, noise), truth).chi2)
    if chi2 > (limit := calibrated_limit(np.array(costs), count)):
        raise explanation(noisiest, fit, limit, "the surrogate")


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
