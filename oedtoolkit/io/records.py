"""Records as trees of dicts, lists, numbers and arrays, and back. cattrs walks the dataclasses."""

import json
import math
from typing import Any

import numpy as np
from cattrs import Converter
from cattrs.cols import is_namedtuple, namedtuple_dict_structure_factory

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.indices import Index
from oedtoolkit.core.noise import Between, Noise, NoiseByKind
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.core.sites import Sites, SiteTerms
from oedtoolkit.io.files import FilePath, replacing

_converter = Converter()


def to_tree(record: Any) -> Any:
    """A record, or a dict of them, as a tree."""
    return _converter.unstructure(record)


def from_tree(tree: Any, kind: Any) -> Any:
    """The record of type `kind` that `to_tree` made this tree from."""
    return _converter.structure(tree, kind)


def to_json(record: Any) -> str:
    """A record as JSON text, in which NaN is allowed."""
    return json.dumps(to_tree(record), default=lambda array: array.tolist())


def write_json(path: FilePath, record: Any) -> None:
    """Write a record for people and other programs, with null in place of NaN."""
    strict = json.loads(to_json(record), parse_constant=lambda name: None)
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(strict, indent=2) + "\n")


def stored_noise(noise: NoiseByKind | None) -> Any:
    """Noise as datasets and surrogates store it, which puts several kinds under "kinds"."""
    return noise if noise is None or isinstance(noise, Noise) else {"kinds": dict(noise)}


def _noise_tree(noise: Noise) -> dict[str, Any]:
    def setting(bounds: Floats) -> Any:
        low, high = bounds.tolist()
        return low if low == high else {"low": low, "high": high}

    lengths = [setting(pair) for pair in noise.length_bounds().T]
    in_time = (
        {"correlation_time": setting(times[:, 0])} if (times := noise.time_bounds()).size else {}
    )
    return {
        "std": setting(noise.std_bounds()),
        "correlation_length": lengths[0] if len(lengths) == 1 else lengths or None,
        "nugget": float(noise.nugget),
    } | in_time


def _noise(tree: Any, kind: Any = None) -> Any:
    def setting(value: Any) -> Any:
        if isinstance(value, list):
            return [setting(item) for item in value]
        return Between(**value) if isinstance(value, dict) else value

    if isinstance(tree.get("nugget"), float):
        return Noise(**{name: setting(value) for name, value in tree.items()})
    by_kind = {name: _noise(each) for name, each in tree.items()}
    return by_kind["kinds"] if isinstance(by_kind.get("kinds"), dict) else by_kind


def _sites_tree(sites: Sites) -> dict[str, Any]:
    """Every format keeps the noise apart from the sites."""
    names = ("points", "widths", "ids", "kinds")
    tree = {name: getattr(sites, name) for name in names} | {"terms": vars(sites.terms)}
    tree |= {name: x for name in ("moved", "weighted") if (x := getattr(sites, name)).any()}
    return tree if sites.schedule.is_plain else tree | {"schedule": to_tree(sites.schedule)}


def _schedule_tree(schedule: Schedule) -> dict[str, Any]:
    columns = {name: getattr(schedule, name) for name in ("experiment", "time", "component")}
    return columns | {"experiments": json.dumps(schedule.experiments)}


def _schedule(tree: Any, kind: Any) -> Schedule:
    columns = (np.asarray(tree[name]) for name in ("experiment", "time", "component"))
    return Schedule(tuple(json.loads(tree["experiments"])), *columns)


def _sites(tree: Any, kind: Any) -> Sites:
    terms = SiteTerms(**{name: np.asarray(column) for name, column in tree["terms"].items()})
    schedule = from_tree(tree.get("schedule"), Schedule | None)
    return Sites(**tree | {"terms": terms, "schedule": schedule})


_converter.detailed_validation = False  # So that a record's own InputError comes through.
_converter.register_unstructure_hook(Noise, _noise_tree)
_converter.register_unstructure_hook(Sites, _sites_tree)
_converter.register_unstructure_hook(Schedule, _schedule_tree)
_converter.register_unstructure_hook_func(lambda kind: kind is NoiseByKind, to_tree)
_converter.register_unstructure_hook_func(is_namedtuple, lambda named: to_tree(named._asdict()))
_converter.register_structure_hook(Sites, _sites)
_converter.register_structure_hook(Schedule, _schedule)
_converter.register_structure_hook(Index, lambda value, kind: Index(value))
_converter.register_structure_hook(float, lambda x, kind: math.nan if x is None else float(x))
_converter.register_structure_hook_func(lambda kind: kind is NoiseByKind, _noise)
_converter.register_structure_hook_func(
    lambda kind: kind is Floats, lambda x, _: np.asarray(x, float)
)
_converter.register_structure_hook_func(lambda kind: kind is Indices, lambda x, _: np.asarray(x))
_converter.register_structure_hook_factory(is_namedtuple, namedtuple_dict_structure_factory)
