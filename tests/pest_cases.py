"""A small PEST case, written in each of the forms that PEST and PEST++ use."""

import struct

import numpy as np

# Name, transform, value, bounds, group, scale and offset.
PARAMETERS = """\
HK1  log   factor   1.0D+00 1.0D-02 1.0d+2 hk  1.0   0.0 1
hk2  log   factor   5.0     0.5     50     hk  2.0  10.0 1  # scaled
hk3  tied  factor   5.0     0.5     50     hk  1.0   0.0 1
sy   fixed factor   0.1     0.1     0.1    sto 1.0   0.0 1
rch  none  relative 1.0     -1.0    .3E+01 rch -1e-3 0.0 1
"""
ADJUSTABLE, STD = ["hk1", "hk2", "rch"], np.array([1.0, 0.5, 1.0])
# Each one's weight and group.
OBSERVATIONS = {
    "h1": (10.0, "head"),
    "h2": (0.0, "head"),
    "h3": (0.0, "head"),
    "q1": (0.5, "flow"),
    "q2": (0.0, "flow"),
    "smooth": (3.0, "regul_hk"),
    "river": (0.0, "pred"),
}
# The Jacobian's own order differs, and it has a row of prior information and a fixed parameter.
ROWS, COLUMNS = ["pi1", *reversed(OBSERVATIONS)], ["rch", "sy", "hk2", "hk1"]
JACOBIAN = np.random.default_rng(0).normal(size=(8, 4)) * (np.arange(32).reshape(8, 4) % 5 > 0)

CLASSIC = """\
pcf
* control data
restart regularisation
5 7 3 1 4
1 1 single point
* parameter groups
hk relative 0.01 0.0 switch 2.0 parabolic
* parameter data
{parameters}hk3 hk1
* observation groups
head
flow
* observation data
{observations}
* model command line
python run.py ++fast
* prior information
pi1 1.0 * log(hk1)
& = 0.0 5.0 regul_hk
++# forecasts(h2)
++ lambdas(0.1, 1) forecasts( River )
"""
KEYWORDS = """\
pcf version=2
* control data keyword ~ a comment
noptmax   -2
forecasts river
* parameter data external
Tables\\PAR.csv sep=,
* observation data external
heads.csv
rest.dat sep w missing_values none
"""


def classic(folder, more=""):
    rows = (
        f"{name.upper()} 1.0 {weight} {group}" for name, (weight, group) in OBSERVATIONS.items()
    )
    text = CLASSIC.format(parameters=PARAMETERS, observations="\n".join(rows)) + more
    (folder / "case.pst").write_text(text, newline="\r\n")
    write_binary(folder / "case.jco", JACOBIAN, ROWS, COLUMNS)
    return folder / "case.pst"


def with_keywords(folder):
    (folder / "tables").mkdir()
    header = "name,transform,parchglim,value,lower_bound,upper_bound,group,scale,offset,dercom"
    rows = [",".join(line.split()[:10]) for line in PARAMETERS.splitlines()]
    (folder / "tables" / "par.csv").write_text("\n".join([header, *rows]))
    rows = [f"{name},1.0,{weight},{group}" for name, (weight, group) in OBSERVATIONS.items()]
    (folder / "heads.csv").write_text("\n".join(["obsnme,obsval,weight,obgnme", *rows[:3]]))
    rows = ["name value weight group standard_deviation", *(f"{row} none" for row in rows[3:])]
    (folder / "rest.dat").write_text("\n".join(rows).replace(",", "  "))
    (folder / "case.pst").write_text(KEYWORDS)
    write_binary(folder / "case.jco", JACOBIAN, ROWS, COLUMNS, extended=True)
    return folder / "case.pst"


def write_binary(path, matrix, rows, columns, extended=False):
    filled, sign = np.argwhere(matrix).tolist(), 1 if extended else -1
    parts = [struct.pack("<3i", sign * len(columns), sign * len(rows), len(filled))]
    for i, j in filled:
        place = (i, j) if extended else (j * len(rows) + i + 1,)
        parts.append(struct.pack(f"<{len(place)}id", *place, matrix[i, j]))
    for names, width in [(columns, 12), (rows, 20)]:
        parts += [name.upper().ljust(200 if extended else width).encode() for name in names]
    path.write_bytes(b"".join(parts))


def write_text(path, matrix, rows, columns=None):
    lines = [f"{len(matrix)} {len(columns or rows or matrix)} {2 if columns else 1}"]
    lines += [" ".join(f"{x:.15E}".replace("E", "D") for x in row) for row in matrix]
    if rows:
        lines += ["* row names" if columns else "* row and column names", *rows]
    path.write_text("\n".join(lines + (["* column names", *columns] if columns else [])))


def derivatives(names):
    return JACOBIAN[np.ix_(list(map(ROWS.index, names)), list(map(COLUMNS.index, ADJUSTABLE)))]


def posterior(std, prior=None):
    """The parameters' covariance, after the weighted observations and those whose σ is given."""
    std = {"h1": 0.1, "q1": 2.0} | std
    rows = derivatives(std) / np.array(list(std.values()))[:, None]
    precision = np.linalg.inv(np.diag(STD**2) if prior is None else prior)
    return np.linalg.inv(precision + rows.T @ rows)


def river(std, prior=None):
    """The forecast's standard deviation after the same."""
    (gradient,) = derivatives(["river"])
    return np.sqrt(gradient @ posterior(std, prior) @ gradient)
