"""What a user asks for: what to maximise, and under which limits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import finite, whole_number
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.indices import Selection
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.sites import repeated

METHODS = ("exchange", "policy", "exhaustive")
CRITERIA = ("eig", "frozen-kl")
COMBINATIONS = ("mean", "worst")

type Goals = str | Sequence[str] | Mapping[str, float]
"""One goal's name, several, or the weight of each by name."""


@dataclass(frozen=True, eq=False)
class Request:
    """The options of `plan`, `optimize` and `evaluate`, which take it whole or as keywords.

    Attributes:
        budget: How many new sensors to place; with `max_cost`, the most.
        layout: Sites of your own to value, in place of a budget and a search.
        experiments: The experiments in which the sensors are read: how many to choose, or a list
            of names. By default, all.
        times: Likewise, how many of the loggers' times to choose, or a list of them.
        goal: "eig" for the greatest expected information gain; the name of a forecast or an
            unknown, for its least variance; or "variance", for that of all the unknowns. Several
            forecasts and unknowns go in a list, or in a dict of their weights.
        combine: For several goals, whether to minimise the weighted "mean" of the shares of their
            variances that are left, or the "worst" of those.
        nuisance: Unknowns that blur the readings, but are of no interest themselves.
        criterion: "eig", the default, or "frozen-kl".
        noise: A `Noise` to use in place of the sensors' own, or a `NoiseChange` to theirs.
        robust: Whether to choose for the worst noise, and not the nominal. Either way, a design
            reports both.
        sensor_loss: Whether to take the worst case over the loss of any one sensor, new or old.
        rivals: Other studies or criteria on the same sites, over which to take the worst case.
        installed: Sensors that count in the value and the spacing, outside the budget. These and
            `forbidden` add to any that the sites' own terms mark.
        forbidden: Sites that no new sensor may take.
        min_spacing: The least distance from a new sensor to any other, in the mesh's units.
        costs: A sensor's price: one for all sites, one each, or a dict by site. By default, the
            sites' own.
        occasion_costs: The price of each experiment and time, or a dict of them by name or time.
        max_cost: The most that the new sensors and the occasions may cost together. A count of
            experiments or times is then the most, like the budget.
        method: The search: "exchange", "policy" or "exhaustive".
        seed: Fixes every random draw.
    """

    budget: int | None = None
    _: KW_ONLY
    layout: Selection | None = None
    experiments: int | Sequence[str] | None = None
    times: int | Sequence[float] | None = None
    goal: Goals = "eig"
    combine: str = "mean"
    nuisance: Sequence[str] = ()
    criterion: str | None = None
    noise: StatedNoise | None = None
    robust: bool = True
    sensor_loss: bool = False
    rivals: Sequence[Any] = ()
    installed: Selection = ()
    forbidden: Selection = ()
    min_spacing: float = 0.0
    costs: ArrayLike | Mapping[int | str, float] | None = None
    occasion_costs: float | Mapping[str | float, float] | None = None
    max_cost: float | None = None
    method: str = "exchange"
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("layout", "installed", "forbidden", "nuisance", "rivals"):
            if isinstance(listed := getattr(self, name), Iterator):  # It is read more than once.
                object.__setattr__(self, name, list(listed))
        for name, example in {"experiments": '["north"]', "times": "[0.5]"}.items():
            if isinstance(asked := getattr(self, name), Iterable) and not isinstance(asked, str):
                object.__setattr__(self, name, list(asked))
            elif isinstance(asked, str | float):
                raise InputError(
                    f"{name} takes a count, or a list such as {example}, not {asked!r}"
                )
            elif asked is not None:
                object.__setattr__(self, name, whole_number(asked, f"the number of {name}"))
        if not isinstance(self.rivals, Sequence):
            object.__setattr__(self, "rivals", [self.rivals])
        check_choice(self.method, METHODS, "method")
        check_choice(self.combine, COMBINATIONS, "combine")
        if not isinstance(self.goal, str):
            weights = _weights(self.goal, self.combine)
            object.__setattr__(self, "goal", weights if len(weights) > 1 else next(iter(weights)))
        whole_number(self.seed, "the seed", least=0)
        if isinstance(self.nuisance, str):
            raise InputError(f"nuisance takes a list of unknowns, such as [{self.nuisance!r}]")
        for what, limit in {"min_spacing": self.min_spacing, "max_cost": self.max_cost}.items():
            if limit is not None and (finite(limit, what).ndim or limit < 0):
                raise InputError(f"{what} must be a number that is not negative, but it is {limit}")
        if self.budget is not None:
            whole_number(self.budget, "the budget")
        searches = self.budget is not None or self.max_cost is not None
        if self.layout is None and not searches:
            raise InputError("give a budget, which is a number of sensors, or a max_cost, or both")
        # With a layout, money may still limit the occasions.
        counts = any(isinstance(each, int) for each in (self.experiments, self.times))
        searches = self.budget is not None or (self.max_cost is not None and not counts)
        if self.layout is not None and (searches or self.min_spacing or list(self.forbidden)):
            raise InputError(
                "a layout is valued as it is: leave out budget, max_cost, min_spacing and forbidden"
            )

    @classmethod
    def of(cls, budget: "int | Request | None", **options: Any) -> "Request":
        """From a budget and options, or from a request and changes to it."""
        return replace(budget, **options) if isinstance(budget, Request) else cls(budget, **options)

    @property
    def goals(self) -> dict[str, float]:
        """The weight of each goal by name; none for the information gain."""
        if isinstance(self.goal, Mapping):
            return dict(self.goal)
        return {} if self.goal == "eig" else {str(self.goal): 1.0}

    @property
    def needs_study(self) -> bool:
        """Whether it asks for more than the information gain about everything."""
        return self.goal != "eig" or bool(self.nuisance) or self.criterion not in (None, "eig")


def by_name[T](stated: Mapping[str, T] | None, what: str) -> Mapping[str, T]:
    """A user's forecasts or unknowns, if there are any, under names that goals can take."""
    if not isinstance(stated := {} if stated is None else stated, Mapping):
        raise InputError(f"{what} takes a dict by name, not a {type(stated).__name__}")
    check_goal_names(stated)
    return stated


def check_goal_names(names: Iterable[str]) -> None:
    """Refuse names of forecasts and unknowns that a goal could not tell apart."""
    names = list(names)
    if not all(name and isinstance(name, str) for name in names):
        raise InputError(
            f"forecasts and unknowns are named by text, not {listing(map(repr, names))}"
        )
    if twice := repeated(["eig", "variance", *names]):
        raise InputError(f"the name {twice[0]!r} would mean two goals: choose another")


def _weights(goals: Sequence[str] | Mapping[str, float], combine: str) -> dict[str, float]:
    names = list(goals) if isinstance(goals, Sequence | Mapping) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"goal takes a name, a list of names or a dict of weights, not {goals!r}")
    if twice := repeated(names):
        raise InputError(f"these goals are named more than once: {listing(twice)}")
    if len(names) > 1 and (whole := {"eig", "variance"}.intersection(names)):
        raise InputError(
            f"{min(whole)!r} cannot be one of several goals: name forecasts or unknowns"
        )
    stated = list(goals.values()) if isinstance(goals, Mapping) else [1.0] * len(names)
    weights = finite(stated, "the goals' weights")
    if weights.ndim != 1 or weights.min() <= 0:
        raise InputError(f"each goal's weight must be a positive number, but they are {stated}")
    if combine == "worst" and weights.min() < weights.max():
        raise InputError("the worst of several goals takes no weights: give only their names")
    return dict(zip(names, weights.tolist(), strict=True))
