"""How much memory a rank may use, and an early check that a request fits in it."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from oedtoolkit.core.errors import InputError

PROCESS = Path("/proc/self")
# The file that holds a control group's limit, by the type of its file system: version 2, and 1.
LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}
# The ranks on this machine, as MPICH, Open MPI and Slurm tell them. Slurm's is like "4(x2),3".
LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")
ALWAYS_FREE = 0.05


class Allowance(NamedTuple):
    """The bytes that one rank may use, and what sets that limit, in words."""

    size: float
    reason: str

    def __str__(self) -> str:
        return f"{self.reason} {gibibytes(self.size)}"

    def admits(self, needed: float, held: float = 0) -> bool:
        """Whether so many bytes fit beside those that are `held`."""
        # One rank may hold more than its share while others hold less, so a little always fits.
        return needed <= max(self.size - held, ALWAYS_FREE * self.size)


def allowance(ranks: int = 1) -> Allowance:
    """This rank's share of its job's limit or of the machine, within its own. Not collective.

    Args:
        ranks: How many are known to be on this machine. Their launcher may tell of more.
    """
    told = next(filter(None, map(os.environ.get, LOCAL_RANKS)), "1")
    ranks = max(ranks, *map(int, re.findall(r"(?:^|,)(\d+)", told)), 1)
    machine = psutil.virtual_memory().total
    limit = min([machine, *_control_group_limits()])
    owner = "this machine" if limit == machine else "this job"
    reason = f"{owner} has" if ranks == 1 else f"{owner} gives each of {ranks} ranks"
    return min([Allowance(limit / ranks, reason), *_process_limits()])


def in_use() -> int:
    """The bytes that this process holds now."""
    return psutil.Process().memory_info().rss


def peak() -> int:
    """The most bytes that this process has held."""
    import resource  # Windows lacks it.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def require_memory(needed: float, what: str, remedy: str, ranks: int = 1, held: float = 0) -> None:
    """Refuse more bytes than this rank may use beside those `held`. `ranks` is for `allowance`."""
    if not (allowed := allowance(ranks)).admits(needed, held):
        raise InputError(
            f"{what} would need about {gibibytes(needed + held)} of memory, and {allowed}: {remedy}"
        )


def describe_exhaustion(error: MemoryError) -> str:
    """A message for an allocation that failed."""
    detail = f" ({error})" if str(error) else ""
    return (
        f"memory ran out{detail}, and {allowance()}. Ask for more memory, or use fewer samples, "
        "fewer candidates, a coarser mesh or fewer ranks on each machine"
    )


def gibibytes(size: float) -> str:
    """Such as "0.25 GiB" or "1,200 GiB"."""
    return f"{size / 2**30:,.0f} GiB" if size >= 10 * 2**30 else f"{size / 2**30:.2g} GiB"


def _process_limits() -> Iterator[Allowance]:
    """Those of `ulimit`, as some schedulers set them. Only Linux enforces them."""
    if sys.platform != "linux":
        return
    process = psutil.Process()
    used = process.memory_info()
    kinds = {"-v": (psutil.RLIMIT_AS, used.vms), "-d": (psutil.RLIMIT_DATA, used.data)}
    for flag, (kind, counted) in kinds.items():
        # They count addresses that are only reserved too, such as those of libraries and threads.
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            reason = f"the limit of `ulimit {flag}`, {gibibytes(limit)}, leaves"
            yield Allowance(used.rss + limit - counted, reason)


def _control_group_limits() -> Iterator[int]:
    """Those of this process's groups and of all above them, as Slurm and containers set them."""
    if not (PROCESS / "cgroup").exists():
        return
    groups = {}
    for line in (PROCESS / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in (PROCESS / "mountinfo").read_text().splitlines():
        mount, _, system = line.partition(" - ")
        if (kind := system.split()[0]) in groups:
            # A container sees only its own part of the tree, whose top is `root`.
            root, place = mount.split()[3:5]
            inner = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
            for folder in (inner, *inner.parents):
                with suppress(OSError, ValueError):  # With no limit, it is missing or says "max".
                    yield int(Path(place, folder, LIMIT_FILES[kind]).read_text())
