"""Tensors and their settings in one safetensors file, which holds no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from oedtoolkit.core.errors import InputError
from oedtoolkit.io.files import FilePath, check_version, replacing
from oedtoolkit.io.records import to_json

# Version 2 added the coupling on POD modes, the error profile, and a choice of density.
FORMAT_VERSION = 2


def write_tensors(
    path: FilePath, kind: str, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]
) -> None:
    """Write a file that is marked as a `kind`, such as "surrogate"."""
    header = {"oedtoolkit": kind, "version": str(FORMAT_VERSION), "settings": to_json(settings)}
    on_host = {name: values.detach().cpu().contiguous() for name, values in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(on_host, header))


def read_tensors(path: FilePath, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """What `write_tensors` wrote, on the host. Damaged, foreign and newer files are refused."""
    if not Path(path).is_file():
        raise InputError(f"there is no file {path}")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a {kind}: {error}") from error
    if (found := header.get("oedtoolkit", "model of another program")) != kind:
        raise InputError(f"{path} holds a {found}, not a {kind}")
    check_version(path, kind, int(header["version"]), FORMAT_VERSION)
    return tensors, json.loads(header["settings"])


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): values
        for name, values in tensors.items()
        if name.startswith(prefix)
    }


def flattened(tree: Any) -> tuple[dict[str, Tensor], Any]:
    """The arrays in a tree of dicts, as tensors; and the tree, with their names in their places."""
    tensors: dict[str, Tensor] = {}

    def named(node: Any) -> Any:
        if isinstance(node, np.ndarray):
            tensors[name := f"array.{len(tensors)}"] = torch.from_numpy(node.copy())
            return [name]
        return {key: named(x) for key, x in node.items()} if isinstance(node, dict) else node

    return tensors, named(tree)


def nested(tree: Any, tensors: Mapping[str, Tensor]) -> Any:
    """The tree that was `flattened`."""
    if isinstance(tree, list):
        return tensors[tree[0]].cpu().numpy()
    return {key: nested(x, tensors) for key, x in tree.items()} if isinstance(tree, dict) else tree
