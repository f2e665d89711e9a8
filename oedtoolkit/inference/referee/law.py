"""What is known before a design is read."""

from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.randomness import Key
from oedtoolkit.inference.laplace.posterior import LaplacePosterior
from oedtoolkit.inference.posterior import ModelPosterior
from oedtoolkit.inference.sampling.posterior import SampledPosterior
from oedtoolkit.io.records import to_json
from oedtoolkit.parallel.sharing import solved_draw


class Law:
    """The prior, or in its place the posterior of readings in hand. Collective on the mesh.

    Attributes:
        gaussian: The law of the draws before they are weighted, if it is Gaussian.
        known: A sampler's own draws, which are solved already.
        name: Tells laws apart in a checkpoint.
    """

    def __init__(self, model: Model, posterior: ModelPosterior | None = None) -> None:
        self.model, self.posterior = posterior.model if posterior else model, posterior
        self.gaussian: Gaussian | None = None if posterior else model.prior
        if isinstance(posterior, LaplacePosterior):
            self.gaussian = posterior.law
        self.known = posterior.draws.solved if isinstance(posterior, SampledPosterior) else ()
        self.name = "prior"
        if posterior:
            read, found = posterior.observations, posterior.diagnostics
            made = [found.method, found.sampler, f"{found.effective_size:.3g}"]
            self.name = to_json([read.indices, read.values, read.sites.noise, made])

    def draw(self, key: Key) -> tuple[Linearization, float]:
        """An independent draw and the log of its weight. May raise FailedDraw."""
        if self.posterior:
            return self.posterior.fresh_draw(key)
        return solved_draw(self.model, key), 0.0
