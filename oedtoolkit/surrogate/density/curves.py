"""Quantile curves, which give each entry of a standard normal vector the spread of a sample."""

from statistics import NormalDist

import torch
from torch import Tensor
from torch.nn.functional import interpolate

KNOTS = 33


def along_curves(latent: Tensor, curves: Tensor, reach: Tensor) -> Tensor:
    """Entries (n, size), each through its own curve, (size, KNOTS).

    The knots are evenly spaced from −reach to reach, and a curve is straight beyond them.
    """
    position = (latent / reach + 1) * ((KNOTS - 1) / 2)
    knot = position.detach().nan_to_num().clamp(0, KNOTS - 2).long()
    below, above = curves.T.gather(0, knot), curves.T.gather(0, knot + 1)
    return below + (above - below) * (position - knot)


def fitted_curves(sample: Tensor, draws: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The curves and their reach, for a sample (n, size).

    `draws` are those of the latent vector, if it is not standard normal.
    """
    count, size = sample.shape
    reach = sample.new_tensor(-NormalDist().inv_cdf(3 / count))
    # With few runs, only some of the knots can be estimated reliably.
    coarseness = 1 if count > 8000 else 2 if count > 1000 else 4 if count > 80 else 16
    knots = torch.linspace(-1, 1, KNOTS)[::coarseness].to(sample) * reach
    levels = torch.special.ndtr(knots)[:, None].expand(-1, size)
    if draws is not None:
        levels = torch.stack([(draws < knot).float().mean(dim=0) for knot in knots])
    # The k-th least of n values lies at the level k/(n + 1), on average.
    # Equal ranks would make a curve flat at its end, and leave no mass beyond it.
    place = torch.arange(len(knots), device=sample.device)[:, None]
    ranks = (levels * (count + 1)).round().long().clamp(1 + place, count - place.flip(0))
    ranked = sample.sort(dim=0).values.gather(0, ranks - 1).T
    curves = interpolate(ranked[None], KNOTS, mode="linear", align_corners=True)[0]
    return (curves + 1e-5 * torch.arange(KNOTS).to(curves)).contiguous(), reach
