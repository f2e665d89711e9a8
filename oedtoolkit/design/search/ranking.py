"""Every candidate by what it would add on its own: the worth of data."""

from typing import Any

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.groups import NONE
from oedtoolkit.core.progress import Meter
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.ranking import Ranking
from oedtoolkit.design.criteria.worst_case import noisiest
from oedtoolkit.design.search.additions import Additions
from oedtoolkit.design.search.robust import Source, constraints_of, objective_of


def rank(source: Source, **options: Any) -> Ranking:
    """Value each allowed site as the one new sensor, beside the installed ones. Not collective.

    The best few may say the same thing, so use `optimize` to choose several. An uncertain noise
    is taken at its largest σ, or with `robust=False` at its nominal one.

    Args:
        source: As for `optimize`.
        options: The fields of a `Request`, such as `goal` and `installed`.
    """
    request = Request(1, **options)
    objective = objective_of(source, request).for_report()
    constraints, criterion = constraints_of(objective, request), objective.criterion
    if constraints.choice.free:
        raise InputError("a ranking does not choose experiments or times: list them")
    theta = noisiest(criterion.noise) if request.robust else criterion.noise.nominal
    additions = Additions(objective, constraints.installed, theta, Meter())
    choice = additions.best(NONE, None, constraints.additions(NONE), len(constraints.sites))
    (values,), ids = additions.values([choice]), constraints.sites.ids
    figures = {
        ids[site]: criterion.reported(x) for site, x in zip(choice.sites, values, strict=True)
    }
    return Ranking(criterion.label, criterion.reported(additions.true.value(NONE)), figures)
