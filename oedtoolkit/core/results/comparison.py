"""The engines and some simple layouts, judged by one referee."""

import math
from dataclasses import dataclass

from oedtoolkit.core.indices import Index
from oedtoolkit.core.results.printing import Printable, Sections, TextTable
from oedtoolkit.core.results.verification import Range

# A range is too wide to judge by beyond so many nats, plus this share of its value.
WIDEST_NATS, WIDEST_SHARE = 0.3, 0.25


def truth_in(found: Range) -> float:
    """The middle of the referee's range, or NaN if that is too wide."""
    narrow = found.upper - found.lower <= WIDEST_NATS + WIDEST_SHARE * found.lower
    return found.middle if narrow else math.nan


@dataclass(frozen=True)
class Contender:
    """One way of choosing sensors, and how its design fared.

    Attributes:
        indices, ids: The chosen sites.
        estimates: Each engine's EIG for them at their worst noise; None where it gave none.
        worst, nominal: The referee's ranges at the worst and at nominal noise.
        solves: The PDE solves behind the choice: right-hand sides for the adjoint engine, and
            forward solves otherwise.
        seconds: The wall time behind it, simulation and training included.
    """

    indices: list[Index]
    ids: list[str]
    estimates: dict[str, float | None]
    worst: Range
    nominal: Range
    solves: int
    seconds: float


@dataclass(frozen=True)
class Agreement:
    """An engine against the referee, over random designs, each at its worst noise.

    Designs whose ranges are too wide to judge by are left out. Under three give NaN.

    Attributes:
        estimates: The engine's EIG for each; None where it gave none.
        bias: The mean error, in nats.
        relative_error: The mean absolute error, as a share of the referee's value.
        rank_correlation: Spearman's.
    """

    estimates: list[float | None]
    bias: float
    relative_error: float
    rank_correlation: float


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """What `compare` returns.

    Attributes:
        contenders: By name.
        agreement: By engine.
        verified: The referee's ranges for the random designs.
        referee_solves: The solves behind those ranges.
    """

    contenders: dict[str, Contender]
    agreement: dict[str, Agreement]
    verified: list[Range]
    referee_solves: int

    def share_of_best(self, name: str) -> float:
        """A contender's verified worst-case EIG, as a share of the best's; NaN if not known."""
        best = max(contender.worst.middle for contender in self.contenders.values())
        return truth_in(self.contenders[name].worst) / best

    def sections(self) -> Sections:
        engines = list(self.agreement)
        header = ["design", "verified, worst noise", "of the best", "verified, nominal"]
        header += [*(f"{engine} says" for engine in engines), "PDE solves", "seconds"]
        designs = [
            [
                name,
                f"{row.worst.lower:.2f} to {row.worst.upper:.2f}",
                _shown(self.share_of_best(name), ".1%"),
                f"{row.nominal.lower:.2f} to {row.nominal.upper:.2f}",
                *(_shown(row.estimates[engine], ".2f") for engine in engines),
                f"{row.solves:,}",
                f"{row.seconds:.1f}",
            ]
            for name, row in self.contenders.items()
        ]
        agreement = [
            [
                name,
                _shown(row.bias, "+.3f"),
                _shown(row.relative_error, ".1%"),
                _shown(row.rank_correlation, ".3f"),
            ]
            for name, row in self.agreement.items()
        ]
        return [
            TextTable(header, designs),
            TextTable(["engine", "bias (nats)", "mean error", "rank correlation"], agreement),
        ]


def _shown(value: float | None, form: str) -> str:
    return "–" if value is None or math.isnan(value) else format(value, form)
