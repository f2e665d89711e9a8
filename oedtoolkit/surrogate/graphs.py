"""Steps that a GPU can replay as CUDA graphs."""

import gc
import os
from collections.abc import Callable
from functools import cache

import torch

WARM_UP_STEPS = 2


class Repeated:
    """A step that is called many times. On a GPU it can be replayed as one CUDA graph.

    These networks are so small that launching their kernels one by one takes longer than
    running them. The step must update its tensors in place, and never read one on the host.
    OED_CUDA_GRAPHS=1 in the environment turns graphs on.

    Keep it out of reference cycles, so that its graph's memory is freed as soon as it is dropped.
    """

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step, self._device, self._calls = step, device, 0
        self._captures = device.type == "cuda" and os.environ.get("OED_CUDA_GRAPHS") == "1"
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        self._calls += 1
        if not self._captures:
            self._step()
            return
        with torch.cuda.device(self._device):
            if self._calls <= WARM_UP_STEPS:
                self._warm_up()
            else:
                self._graph = self._graph or self._captured()
                self._graph.replay()

    def _warm_up(self) -> None:
        """Libraries allocate on a stream's first use, which is forbidden during capture."""
        side, main = _side_stream(self._device), torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            self._step()
        main.wait_stream(side)

    def _captured(self) -> torch.cuda.CUDAGraph:
        # A user's own cycle may hold an older graph, and destroying that would spoil this capture.
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=_side_stream(self._device)):
                self._step()
        finally:
            if collecting:
                gc.enable()
        return graph


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each card, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)
