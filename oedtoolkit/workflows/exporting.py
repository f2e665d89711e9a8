"""Results in the forms that other programs take: a design for GIS, and draws for ArviZ."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.findings import Findings
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.gis import write_points


def write_gis(
    path: FilePath,
    source: Findings | Design | Sites,
    crs: str | int | None = None,
    *,
    candidates: bool = True,
) -> None:
    """Write the sites as one layer of points, with a `status` and the design's columns.

    Args:
        path: A GeoPackage, .gpkg, keeps the coordinates. GeoJSON, .geojson, is always in WGS 84
            longitude and latitude, so it needs `crs`.
        source: A plan, a design, or bare sites.
        crs: The coordinate system, such as "EPSG:32615", or its WKT. Whatever order it gives its
            axes, x is the easting or longitude, as in GIS programs.
        candidates: Whether to include the sites that have no sensor.
    """
    design = source.design if isinstance(source, Findings) else source
    sites = design if isinstance(design, Sites) else design.sites
    status = np.where(sites.terms.forbidden, "forbidden", "candidate").astype(object)
    status[sites.terms.installed] = "installed"
    columns = {"id": np.array(sites.ids, object), "status": status}
    columns |= {
        "kind": np.array(sites.kinds, object),
        **dict(zip("xyz", sites.points.T, strict=False)),
    }
    if not np.isnan(sites.terms.cost).all():
        columns["cost"] = sites.terms.cost
    if not isinstance(source, Sites) and not isinstance(design, Sites):
        new = list(design.indices)
        status[list(design.given)] = "read"
        status[list(design.installed)], status[new] = "installed", "new"
        for name, values in (source.columns() | design.occasion_columns()).items():
            if name not in (*columns, "index") and values:
                columns[name] = np.full(len(sites), None if isinstance(values[0], str) else np.nan)
                columns[name][new] = values
    kept = candidates | np.isin(status, ("new", "installed"))
    write_points(path, sites, crs, columns, kept)


def to_arviz(
    posterior: Posterior, points: ArrayLike | None = None, *, draws: int = 1000, seed: int = 0
) -> Any:
    """An xarray DataTree of the vector unknowns, the forecasts and the readings. Collective.

    It needs the package arviz-base, which comes with ArviZ.

    Args:
        posterior: From `infer` or `laplace`.
        points: Places (n, dim) at which to add each field, and the state.
        draws: The most to make, unless the posterior has chains: those are given whole.
        seed: Fixes the random draws.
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
        coords={"reading": fit.labels} | {f"{n}_zone": [*x] for n, x in posterior.zones.items()},
        dims={"readings": ["reading"]} | {name: [f"{name}_zone"] for name in posterior.zones},
    )
