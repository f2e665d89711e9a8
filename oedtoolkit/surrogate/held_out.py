"""What training measured on runs that it did not learn from."""

from dataclasses import dataclass

from oedtoolkit.surrogate.encoding.meta_learning import Reconstruction


@dataclass(frozen=True, repr=False)
class HeldOutReport:
    """How far a surrogate can be trusted. It prints as a table.

    Attributes:
        trained, held_out: How many runs were learned from, and how many kept back.
        fields: The errors of the state and of each unknown field.
        energy_gain: How far the energy network lowered the energy discrepancy.
        coverage: The fraction of held-out state values within the central 90% of generated ones.
        seconds: The wall time of training, in the run that finished it.
    """

    trained: int
    held_out: int
    fields: dict[str, Reconstruction]
    energy_gain: float
    coverage: float
    seconds: float

    def __repr__(self) -> str:
        lines = [
            f"Trained on {self.trained:,} runs in {self.seconds:.0f} s. On {self.held_out:,} "
            "held-out runs:",
            f"{'':12}  code size  squared relative error (median, mean)  rms error",
        ]
        for name, errors in self.fields.items():
            relative = f"{errors.median:.1e}, {errors.mean:.1e}"
            lines.append(f"{name:12}  {errors.code_size:9}  {relative:>37}  {errors.rms:9.2g}")
        lines.append(
            f"90% intervals of the generated state hold {self.coverage:.0%} of its values."
        )
        lines.append("Posteriors allow for the state's error. Gains need noise well above it.")
        return "\n".join(lines)
