"""Readings so near a point source that they follow the size of the cells."""

from collections.abc import Iterator, Mapping

import numpy as np
import ufl
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import listing
from oedtoolkit.fem.forms.hosts import Hosts
from oedtoolkit.fem.models.experiment import Experiment
from oedtoolkit.fem.models.layout import Layout
from oedtoolkit.parallel.collectives import summed

# Nearer to a point source than this share of its cell's diameter, the state is not resolved.
UNRESOLVED = 0.5


def describe_unresolved(experiments: Mapping[str, Experiment], layout: Layout) -> str:
    """The sensors and forecasts that read the state at a point source, if any do. Collective."""
    found = [label for name, own in experiments.items() for label in _near(own, layout, name)]
    if not found:
        return ""
    readers = listing(dict.fromkeys(found))
    return (
        f"The state is read within half a cell of a point source, by {readers}. "
        "There it grows without bound as the mesh is refined. Read it at the well's radius or "
        "beyond, and make the cells there smaller than that distance."
    )


def _near(experiment: Experiment, layout: Layout, name: str) -> Iterator[str]:
    sites, sources = layout.sites, _hosts(experiment.form)
    if not sources or experiment.pde.space.mesh.topology.dim == 1:
        return
    places = {
        f"the forecast {label!r}": hosts.points
        for label, each in experiment.functionals.items()
        for hosts in _hosts(each.form) * each.reads_state
    }
    for kind, (reader, _) in layout.logged[name].items():
        own = sites.of_kind(kind).tolist() * reader.reads_state
        places |= {f"the site {sites.ids[site]!r}": sites.points[[site]] for site in own}
    if places:
        labels = np.repeat([*places], [len(each) for each in places.values()])
        tree = KDTree(np.vstack([*places.values()]))
        for hosts in sources:
            for near in tree.query_ball_point(hosts.points, UNRESOLVED * _diameters(hosts)):
                yield from labels[near].tolist()


def _hosts(form: ufl.Form) -> list[Hosts]:
    """One for each call of `at_points`."""
    tags = [integral.subdomain_data() for integral in form.integrals()]
    return [*{id(each.located): each for each in tags if isinstance(each, Hosts)}.values()]


def _diameters(hosts: Hosts) -> Floats:
    located, sizes = hosts.located, np.zeros(len(hosts.points))
    sizes[located.mine] = located.mesh.h(located.mesh.topology.dim, located.cells.astype(np.int32))
    return summed(located.mesh.comm, sizes)
