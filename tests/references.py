"""Answers computed outside the package. Each file says how, under "source"."""

import json
from pathlib import Path


def reference(name):
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())
