"""The engines and some simple layouts, judged by one referee."""

from dataclasses import dataclass

from oedtoolkit.core.indices import Index
from oedtoolkit.core.results.printing import Printable, Sections, TextTable
from oedtoolkit.core.results.verification import Range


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
        """A contender's verified worst-case EIG, as a share of the best contender's."""
        best = max(contender.worst.middle for contender in self.contenders.values())
        return self.contenders[name].worst.middle / best

    def sections(self) -> Sections:
        engines = list(self.agreement)
        header = ["design", "verified, worst noise", "of the best", "verified, nominal"]
        header += [*(f"{engine} says" for engine in engines), "PDE solves", "seconds"]
        designs = [
            [
                name,
                f"{row.worst.lower:.2f} to {row.worst.upper:.2f}",
                f"{self.share_of_best(name):.1%}",
                f"{row.nominal.lower:.2f} to {row.nominal.upper:.2f}",
                *(
                    "–" if (x := row.estimates[engine]) is None else f"{x:.2f}"
                    for engine in engines
                ),
                f"{row.solves:,}",
                f"{row.seconds:.1f}",
            ]
            for name, row in self.contenders.items()
        ]
        agreement = [
            [name, f"{row.bias:+.3f}", f"{row.relative_error:.1%}", f"{row.rank_correlation:.3f}"]
            for name, row in self.agreement.items()
        ]
        return [
            TextTable(header, designs),
            TextTable(["engine", "bias (nats)", "mean error", "rank correlation"], agreement),
        ]
