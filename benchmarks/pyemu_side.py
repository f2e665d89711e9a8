"""Writes a PEST case with pyEMU, and times its worth of data. Run in pyEMU's environment."""

import json
import sys
import time

import numpy as np
import pyemu

SIDE, INSTALLED, CANDIDATES, NOISE = 25, 40, 700, 0.1
FORECASTS = ["flux", "level"]


def write_case() -> None:
    """Heads that feel the log-conductivity at pilot points nearby, and two forecasts."""
    rng = np.random.default_rng(0)
    pilots = np.indices((SIDE, SIDE)).reshape(2, -1).T / (SIDE - 1)
    wells = rng.random((INSTALLED + CANDIDATES + len(FORECASTS), 2))
    offsets = pilots - wells[:, None]
    jacobian = offsets[..., 0] / (0.01 + (offsets**2).sum(axis=2)) / SIDE
    parameters = [f"k{n}" for n in range(len(pilots))]
    observations = [f"h{n}" for n in range(INSTALLED + CANDIDATES)] + FORECASTS
    case = pyemu.Pst.from_par_obs_names(parameters, observations)
    case.parameter_data[["parlbnd", "parubnd"]] = [0.1, 10.0]
    case.observation_data["weight"] = 0.0
    case.observation_data.loc[observations[:INSTALLED], "weight"] = 20.0
    case.pestpp_options["forecasts"] = ",".join(FORECASTS)
    case.write("case.pst", version=2)
    pyemu.Jco(jacobian, observations, parameters).to_coo("case.jcb")


def main() -> None:
    write_case()
    start = time.process_time()
    schur = pyemu.Schur(jco="case.jcb", verbose=False)
    candidates = [name for name in schur.pst.zero_weight_obs_names if name not in FORECASTS]
    loaded = time.process_time()
    variances = schur.get_added_obs_importance(
        {name: [name] for name in candidates}, schur.pst.nnz_obs_names, reset_zero_weight=1 / NOISE
    )
    result = {"reading": loaded - start, "ranking": time.process_time() - loaded, "noise": NOISE}
    json.dump(result | {"variances": variances.loc[candidates].to_dict()}, sys.stdout)


if __name__ == "__main__":
    main()
