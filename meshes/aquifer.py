"""Make aquifer.msh, an invented valley aquifer in metres at map coordinates. Needs gmsh.

Regions: town, recharge, farmland. Boundaries: river (south), upland (north), no_flow, lake.
"""

from itertools import pairwise
from pathlib import Path

import gmsh

ORIGIN = (512_000.0, 4_870_000.0)
CELL_SIZE = 112.0

# Outlines in km from the origin. The four outer edges run anticlockwise, end to end.
RIVER = [(0.3, 0.7), (1.1, 0.25), (2.0, 0.6), (2.9, 0.2), (3.9, 0.1), (4.7, 0.6), (5.6, 0.5)]
EAST = [RIVER[-1], (5.85, 1.3), (5.4, 2.2), (5.2, 3.0), (4.6, 3.7)]
UPLAND = [EAST[-1], (3.8, 3.75), (3.0, 4.2), (2.1, 4.1), (1.3, 3.7)]
WEST = [UPLAND[-1], (0.9, 2.9), (0.2, 2.3), (0.0, 1.4), RIVER[0]]
LAKE = [(1.5, 1.9), (1.9, 1.65), (2.35, 1.85), (2.3, 2.25), (1.9, 2.3), (1.6, 2.25)]
TOWN = [(3.4, 0.75), (4.3, 0.85), (4.6, 1.4), (4.1, 1.85), (3.3, 1.55)]
RECHARGE = [(2.3, 3.0), (3.1, 2.7), (4.0, 2.65), (4.2, 3.15), (3.3, 3.5), (2.5, 3.6)]

geo = gmsh.model.geo


def points(outline: list[tuple[float, float]]) -> list[int]:
    for x, y in outline:
        if (x, y) not in point_at:
            point_at[x, y] = geo.addPoint(ORIGIN[0] + 1e3 * x, ORIGIN[1] + 1e3 * y, 0, CELL_SIZE)
    return [point_at[place] for place in outline]


def closed(outline: list[tuple[float, float]]) -> list[int]:
    return points([*outline, outline[0]])


gmsh.initialize()
point_at: dict[tuple[float, float], int] = {}
river, east, upland, west = (geo.addSpline(points(edge)) for edge in (RIVER, EAST, UPLAND, WEST))
lake = geo.addSpline(closed(LAKE))
shore = geo.addCurveLoop([lake])
town = geo.addCurveLoop([geo.addLine(*ends) for ends in pairwise(closed(TOWN))])
recharge = geo.addCurveLoop([geo.addSpline(closed(RECHARGE))])
valley = geo.addCurveLoop([river, east, upland, west])

regions = {"farmland": [valley, shore, town, recharge], "town": [town], "recharge": [recharge]}
for name, loops in regions.items():
    geo.addPhysicalGroup(2, [geo.addPlaneSurface(loops)], name=name)
boundaries = {"river": [river], "upland": [upland], "no_flow": [east, west], "lake": [lake]}
for name, curves in boundaries.items():
    geo.addPhysicalGroup(1, curves, name=name)

geo.synchronize()
gmsh.model.mesh.generate(2)
gmsh.write(str(Path(__file__).with_suffix(".msh")))
gmsh.finalize()
