"""Random linear problems and requests, whose best design is found by trying every one.

Values come from posterior covariances of the parameters, and share no code with the package.
"""

from dataclasses import replace
from itertools import combinations, product

import numpy as np

import oedtoolkit as oed
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.design.study.contents import Contents

# The columns of each unknown among a model's standard normal parameters.
UNKNOWNS = {"m": slice(0, 9), "v": slice(9, 11)}
SITES = 7


class Linear:
    """A random linear problem and a request, with every design's value from the definitions."""

    def __init__(self, seed, signal=None):
        self.rng = rng = np.random.default_rng(seed)
        self.times = np.arange(1.0, rng.choice([1, 1, 3, 4]))
        widths = np.full(SITES, len(self.times)) if self.times.size else np.ones(SITES, int)
        if not self.times.size and self.chance(0.4):
            widths = rng.integers(1, 3, SITES)
        schedule = Schedule.plain(widths)
        if self.times.size:
            schedule = replace(
                schedule, time=np.tile(self.times, SITES), component=0 * schedule.component
            )
        self.sites = oed.Sites(rng.random((SITES, 2)), widths=widths, schedule=schedule)
        self.owner, self.signal = self.sites.site_of_reading, signal or 10 ** rng.uniform(-1, 2)
        self.std = rng.uniform(0.5, 1.5, SITES)
        self.length = self.pick(None, None, (0.3, 0.3), (0.05, 1.0))
        self.memory = self.pick(None, (1.0, 1.0), (0.3, 5.0)) if self.times.size else None
        self.by_axis, self.nugget = self.chance(0.5), self.pick(0.02, 0.3)
        self.given, self.held = [], np.zeros(len(self.owner), bool)
        if self.chance(0.35):
            self.given, self.held = [0], self.owner == 0
            self.held[1] &= not self.times.size  # A logger's record has a gap.
        self.options = self._options()
        self.models = [self._model() for _ in range(self.pick(1, 1, 2))]
        self.study, *rivals = (self._study(*model) for model in self.models)
        self.request = oed.Request(rivals=rivals, **self.options)

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def _options(self):
        options = {"budget": self.pick(2, 3), "robust": self.chance(0.7)}
        options |= self.pick(
            *[{}] * 2,
            *[{"nuisance": [name]} for name in UNKNOWNS],
            *[{"goal": name} for name in ("m", "q")],
            *[{"goal": ["m", "q"], "combine": how} for how in ("mean", "worst")],
        )
        maybe = [{"installed": [1]}, {"forbidden": [2]}, {"sensor_loss": True}]
        maybe += [{"min_spacing": 0.1}, {"costs": self.rng.uniform(0.5, 3, SITES), "max_cost": 4.5}]
        maybe += [{"times": len(self.times) - 1, "occasion_costs": 0.5}] * bool(self.times.size)
        for each in maybe:
            options |= each if self.chance(0.3) else {}
        return options

    def _model(self):
        """Jacobians (samples, readings, parameters), and a forecast's gradients."""
        waves = self.rng.normal(size=(3, 2, 11)) * self.pick(1, 4)
        phases = self.rng.random((3, len(self.owner), 1)) * self.pick(0.3, 3)
        jacobians = np.cos(self.sites.points[self.owner] @ waves + phases) * self.signal / 3
        return jacobians * self.rng.uniform(0.2, 1, phases.shape), self.rng.normal(size=(3, 11, 1))

    def _study(self, jacobians, gradients):
        field, vector = (jacobians[..., columns] for columns in UNKNOWNS.values())
        blocks = {"factor.v": vector, "variance.m": np.full(3, 9.0)}
        if self.chance(0.5):
            blocks |= {"gram": jacobians @ jacobians.mT, "cross_gram.m": field @ field.mT}
        else:
            blocks |= {"factor": jacobians, "remainder": 0 * vector, "cross_factor.m": field}
        blocks["forecast_covariance"] = jacobians @ gradients
        blocks["forecast_value"] = blocks["forecast_variance"] = (gradients**2).sum(axis=1)
        values = np.where(self.held, 0.0, np.nan)[np.isin(self.owner, self.given)].tolist()
        forecasts = {"q": ForecastScale("", False)}
        contents = Contents({"m": "field", "v": "vector"}, forecasts, self.given, values)
        length, memory = (x and oed.Between(*x) for x in (self.length, self.memory))
        lengths = [length] * 2 if length and self.by_axis else length
        low = np.where(np.isin(range(SITES), self.given), self.std, self.std / 4)
        noise = oed.Noise(oed.Between(low, self.std), lengths, self.nugget, memory)
        return oed.Study(self.sites, noise, blocks, contents=contents)

    def covariance(self, std, length, memory):
        """Γ, where each setting is a place from 0 to 1 within its bounds."""

        def within(bounds, place):
            return bounds[0] * (bounds[1] / bounds[0]) ** place

        schedule, gaps = self.sites.schedule, self.sites.points[:, None] - self.sites.points
        rho = np.eye(SITES)
        if self.length:
            distances = np.linalg.norm(gaps, 1 if self.by_axis else 2, axis=2)
            rho = np.maximum(
                rho, (1 - self.nugget) * np.exp(-distances / within(self.length, length))
            )
        lags = np.nan_to_num(abs(schedule.time[:, None] - schedule.time))
        linked = np.exp(-lags / within(self.memory, memory)) if self.memory else lags == 0
        linked = linked * (schedule.component[:, None] == schedule.component)
        sigma = (self.std * np.where(np.isin(range(SITES), self.given), 1, 4 ** (std - 1.0)))[
            self.owner
        ]
        return rho[np.ix_(self.owner, self.owner)] * linked * np.outer(sigma, sigma)

    def values(self, taken, noises, model):
        """(designs, noises), for masks of readings (designs, readings) and a stack of Γ."""
        jacobians, gradients = model

        def left(masks, covariances, columns=slice(None)):
            """The posterior covariance of some parameters, when the others are known."""
            both = masks[:, None, :, None] & masks[:, None, None, :]
            weights = both * np.linalg.inv(np.where(both, covariances, np.eye(len(self.owner))))
            rows = jacobians[..., columns]
            return np.linalg.inv(np.eye(rows.shape[2]) + rows.mT @ weights[:, :, None] @ rows)

        after, before = left(taken | self.held, noises), left(self.held[None], noises)
        if goals := list(self.request.goals):

            def variances(posterior):
                field = posterior[..., :9, :9].trace(axis1=-2, axis2=-1)
                both = {"m": field, "q": (gradients.mT @ posterior @ gradients)[..., 0, 0]}
                return np.array([both[name].mean(axis=2) for name in goals])

            if len(goals) == 1:
                return -variances(after)[0]
            start = left(self.held[None], self.covariance(0.5, 0.5, 0.5))
            combine = np.max if self.request.combine == "worst" else np.mean
            return -combine(variances(after) / variances(start), axis=0)
        kept = np.ones(11, bool)
        for name in self.request.nuisance:
            kept[UNKNOWNS[name]] = False
        logs = [np.linalg.slogdet(x[..., kept, :][..., kept])[1] for x in (before, after)]
        return (logs[0] - logs[1]).mean(axis=2) / 2

    def designs(self):
        """Each allowed one, as its new sites and its times."""
        request, points = self.request, self.sites.points
        there, sizes = [*request.installed, *self.given], [request.budget]
        counts = [request.times or len(self.times)]
        if request.max_cost:
            sizes = range(1, request.budget + 1)
            counts = range(1, request.times + 1) if request.times else counts
        finished = [site for site in self.given if self.held[self.owner == site].all()]
        free = set(range(SITES)) - {*request.installed, *request.forbidden, *finished}
        for size, count in product(sizes, counts):
            for new, times in product(combinations(free, size), combinations(self.times, count)):
                pairs = [*combinations(new, 2), *product(set(new) - set(self.given), there)]
                gaps = (np.linalg.norm(points[i] - points[j]) for i, j in pairs)
                overhead = count * (request.occasion_costs or 0)
                dear = (
                    request.max_cost and request.costs[[*new]].sum() + overhead > request.max_cost
                )
                if not dear and all(gap >= request.min_spacing for gap in gaps):
                    yield new, times

    def best(self):
        """The optimum. Its worst noise is sought on a grid, so it errs on the high side."""
        places = [(0.5, 0.5, 0.5)]
        if self.request.robust:
            uncertain = (x and x[0] < x[1] for x in (self.length, self.memory))
            places = product([1], *([0, 0.25, 0.5, 1] if x else [0] for x in uncertain))
        noises, masks, owners = np.array([self.covariance(*place) for place in places]), [], []
        for number, (new, times) in enumerate(self.designs()):
            sensors = {*new, *self.request.installed}
            read = np.isin(self.sites.schedule.time, times) | (not times)
            for lost in sensors if self.request.sensor_loss else [None]:
                masks.append(np.isin(self.owner, [*sensors - {lost}]) & read)
                owners.append(number)
        values = np.hstack([self.values(np.array(masks), noises, x) for x in self.models])
        starts = np.unique(owners, return_index=True)[1]
        return np.minimum.reduceat(values.min(axis=1), starts).max()
