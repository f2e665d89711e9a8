"""Words for what differs between two jobs, each of which is known by digests of its parts."""

from collections.abc import Mapping

# Where the name that a digest is stored under would not tell a user what to change.
WORDS = {
    "at": "kind of point to linearise at",
    "goal or reading": "set of unknowns, forecasts or readings in hand",
    "posterior": "posterior of the readings in hand",
    "quantity": "set of recorded quantities",
    "sensor": "choice of sensors",
    "setting": "seed, surrogate or choice to allow a misfit",
    "solution": "solution at the prior's median",
    "solver setting": "choice of solver options",
    "tolerance": "tolerance for low-rank factors",
    "variance_samples": "number of variance samples",
}
# A change to one part also changes the digests of these, which are then not worth naming.
ON_THE_MESH = ("PDE", "solver setting", "prior", "sensor", "solution", "forecast", "quantity")
FOLLOWING = {
    "mesh": (*ON_THE_MESH, "goal or reading", "posterior", "number of points"),
    "PDE": ("solution", "posterior"),
    "prior": ("solution", "posterior"),
    "solver setting": ("solution",),
    "set of sites": ("sensor", "goal or reading"),
    "noise": ("goal or reading", "reading", "posterior"),
}


def differences(one: Mapping[str, str], other: Mapping[str, str]) -> str:
    """Such as "prior and seed", or nothing if they are the same."""
    names = [name for name in {**one, **other} if one.get(name) != other.get(name)]
    implied = {each for name in names for each in FOLLOWING.get(name, ())}
    *first, last = [WORDS.get(name, name) for name in names if name not in implied] or [""]
    return f"{', '.join(first)} and {last}" if first else last
