"""The law of a code, for runs that have regimes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from oedtoolkit.surrogate.density.curves import KNOTS, along_curves, fitted_curves
from oedtoolkit.surrogate.density.density import Density
from oedtoolkit.surrogate.density.gate import Gate
from oedtoolkit.surrogate.density.transport import STEPS
from oedtoolkit.surrogate.tensor_files import under
from oedtoolkit.surrogate.trainer import Trainer


class Switched(Density):
    """The unknowns' entries, then a regime's flags given those, then the others given both.

    What varies in one regime, such as the size of a leak, may be fixed in another. So the map of
    the others reads the flags, and each regime has its own quantile curves: curves that all shared
    would have the commonest one's shape and width. One latent entry stands for all the flags.
    There is never an energy.

    Attributes:
        unknowns, gate, others: The three laws.
        curves, reach: Those of the other entries, regime after regime.
    """

    curves: Tensor
    reach: Tensor

    def __init__(self, sizes: tuple[int, int], exact: bool, gate: Gate) -> None:
        super().__init__(sizes, exact)
        self.size += 1
        self.unknowns, self.gate = Density((sizes[0], 0), exact), gate
        self.others = Density((sizes[0] + gate.size, sizes[1]), True, " within regimes")
        self.register_buffer("curves", torch.empty(0, KNOTS))
        self.register_buffer("reach", torch.empty(0))

    def restore(self, tensors: dict[str, Tensor], alone: bool) -> None:
        self.unknowns.restore(under("unknowns.", tensors), alone)
        self.others.restore(under("others.", tensors), alone)
        self.curves, self.reach = tensors["curves"], tensors["reach"]

    @property
    def parts(self) -> list[str]:
        networks = dict.fromkeys(self.unknowns.parts + self.others.parts)
        return [*networks, f"{self.gate.size + 1} regimes"]

    def forward(self, latent: Tensor) -> Tensor:
        own, normal, others = latent.split([self.sizes[0], 1, self.sizes[1]], dim=1)
        code, regimes = self.unknowns(own), self.gate.size + 1
        labels = self.gate(code, normal)
        each = along_curves(others.repeat(1, regimes), self.curves, self.reach)
        each = each.unflatten(1, (regimes, self.sizes[1]))
        others = each.gather(1, labels[:, None, None].expand(-1, 1, self.sizes[1]))[:, 0]
        return self.others(torch.cat([code, self.gate.flags(labels), others], dim=1))

    def leading(self, codes: Tensor) -> Tensor:
        return pad(self.unknowns.leading(codes), (0, 1 + self.sizes[1]), value=math.nan)

    def learn(
        self,
        codes: Tensor,
        trained: int,
        parts: str,
        loss: str,
        trainer: Trainer,
        steps: int = STEPS,
    ) -> float:
        """The codes hold the flags, and the gate is fitted already."""
        own, flags, _ = codes.split([self.sizes[0], self.gate.size, self.sizes[1]], dim=1)
        if self.sizes[0]:
            self.unknowns.learn(own, trained, parts, loss, trainer, steps)
        if self.sizes[1]:
            self.others.learn(codes, trained, parts, loss, trainer, steps)
            if self.others.transport:
                self.others.transport.straighten()
            residuals = self.others.inverse(codes)[:, -self.sizes[1] :]
            labels = self.gate.labels(flags)
            curves, reach = zip(
                *(fitted_curves(residuals[labels == x]) for x in labels.unique()), strict=True
            )
            self.curves = torch.cat(curves)
            self.reach = torch.stack(reach).repeat_interleave(self.sizes[1])
        return 0.0


def density_of(sizes: tuple[int, int], exact: bool, gate: Gate | None) -> Density:
    """One that is yet to be learned or restored, with regimes if there is a gate."""
    return Switched(sizes, exact, gate) if gate else Density(sizes, exact)
