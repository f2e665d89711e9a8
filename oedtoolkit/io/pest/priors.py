"""The prior covariance of a PEST case, from a matrix file or an uncertainty file."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.io.pest.control import Control
from oedtoolkit.io.pest.matrices import NamedMatrix, read_matrix
from oedtoolkit.io.pest.text import beside, items, lines_of, number

_MATRIX_KEYS = ("file", "variance_multiplier", "first_parameter", "last_parameter")


def read_covariance(path: Path, control: Control) -> Any:
    """That of the adjustable parameters, in the control file's order."""
    matrix = _uncertainties(path, control) if path.suffix.lower() == ".unc" else read_matrix(path)
    names = list(control.adjustable)
    return matrix.of(names, names, "a prior must cover each adjustable parameter once")


def _uncertainties(path: Path, control: Control) -> NamedMatrix:
    """Independent blocks between the lines START and END, of deviations or of a matrix."""
    blocks, kind, settings = [], "", dict[str, str]()
    for where, line in lines_of(path).items():
        key, value = [*items(line), ""][:2]
        key = key.lower()
        if key == "start" and not kind:
            kind, settings = value.lower(), {}
            check_choice(kind, ("standard_deviation", "covariance_matrix"), f"{where}: a block")
        elif key == "end" and kind:
            is_matrix, kind = kind == "covariance_matrix", ""
            blocks.append(
                _matrix(path, settings, control) if is_matrix else _deviations(path, settings)
            )
        elif not kind or key in settings:
            raise InputError(f"{where}: {key!r} is repeated, or is not between START and END")
        else:
            settings[key] = value
    if kind or not blocks:
        raise InputError(f"{path} must hold blocks, each between the lines START and END")
    names = [name for block in blocks for name in block.rows]
    entries = sparse.block_diag([sparse.coo_array(x.entries) for x in blocks], format="csr")
    return NamedMatrix(path, entries, names, names)


def _deviations(path: Path, settings: dict[str, str]) -> NamedMatrix:
    factor = number(settings.pop("std_multiplier", "1"), path)
    deviations = factor * np.array([number(each, path) for each in settings.values()])
    return NamedMatrix(path, sparse.diags_array(deviations**2), list(settings), list(settings))


def _matrix(path: Path, settings: dict[str, str], control: Control) -> NamedMatrix:
    for key in settings:
        check_choice(key, _MATRIX_KEYS, f"{path}: a keyword of COVARIANCE_MATRIX")
    matrix = read_matrix(beside(path, settings.get("file", "")))
    ends = [settings.get(key, "").lower() for key in _MATRIX_KEYS[2:]]
    if any(ends):  # These replace the matrix's own names.
        every = list(control.parameters)
        names = (
            every[every.index(ends[0]) : every.index(ends[1]) + 1]
            if set(ends) <= set(every)
            else []
        )
        matrix = matrix._replace(rows=names, columns=names)
    if matrix.entries.shape != (len(matrix.rows),) * 2 or matrix.rows != matrix.columns:
        raise InputError(
            f"{matrix.source} must be square and name its parameters, or be as large as the range "
            f"from first_parameter to last_parameter in {path}"
        )
    factor = number(settings.get("variance_multiplier", "1"), path)
    return matrix._replace(entries=factor * matrix.entries)
