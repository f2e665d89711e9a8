"""A posterior's draws in the form that ArviZ plots and summarises."""

from typing import Any

from numpy.typing import ArrayLike

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.results.posterior import Posterior


def to_arviz(
    posterior: Posterior, points: ArrayLike | None = None, *, draws: int = 1000, seed: int = 0
) -> Any:
    """An xarray DataTree of the vector unknowns, the forecasts and the readings. Collective.

    It needs the package arviz-base, which comes with ArviZ.

    Args:
        points: Places (n, dim) at which to add each field, and the state.
        draws: The most to make, unless the posterior has chains: those are given whole.
        seed: Keys them.
    """
    from arviz_base import from_dict

    drawn, chains = posterior.chains(draws, seed)
    values = {name: drawn.forecast(name) for name in posterior.forecasts}
    for name, shape in posterior.shapes.items():
        if shape is not None:
            values[name] = drawn.parameter(name).reshape(-1, *shape)
        elif points is not None:
            values[name] = drawn.parameter(name, points)
    if points is not None:
        values["state" if "state" not in values else "PDE state"] = drawn.state(points)
    if not values:
        raise InputError("the unknowns are fields: give the points at which to export them")
    fit = posterior.fit
    return from_dict(
        {
            "posterior": {name: x.reshape(chains, -1, *x.shape[1:]) for name, x in values.items()},
            "observed_data": {"readings": fit.observed},
        },
        coords={"reading": fit.labels},
        dims={"readings": ["reading"]},
    )
