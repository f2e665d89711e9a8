"""The engines compared on every built-in problem. The options are those of `oed compare`.

mpirun -n 2 python drivers/compare.py results/compare
"""

import sys
from pathlib import Path

from oedtoolkit.cli import app
from oedtoolkit.cli.problems import BUILT_IN
from oedtoolkit.cli.terminal import show

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    folder, *options = sys.argv[1:]
    for name in BUILT_IN:
        show(name)
        app(["compare", name, "--out", str(Path(folder) / name), *options], standalone_mode=False)
