"""Make bracket.msh, a filleted L-bracket in metres. Needs gmsh.

The upright is bolted to a wall at x = 0, and the arm reaches along x, resting on z = 0.
Region: bracket. Surfaces: support, bolt_holes, load, arm_top, arm_bottom, upright_front, sides,
fillet.
"""

from pathlib import Path

import gmsh

LENGTH, WIDTH, HEIGHT, THICKNESS = 0.16, 0.06, 0.10, 0.012
FILLET, BOLT_RADIUS = 0.016, 0.005
BOLTS = [(0.015, 0.078), (0.045, 0.078)]  # y and z
CELL_SIZE = 0.0068

gmsh.initialize()
occ = gmsh.model.occ
bend = THICKNESS + FILLET
upright = occ.addBox(0, 0, 0, THICKNESS, WIDTH, HEIGHT)
arm = occ.addBox(0, 0, 0, LENGTH, WIDTH, THICKNESS)
corner = occ.addBox(0, 0, 0, bend, WIDTH, bend)
body, _ = occ.fuse([(3, upright)], [(3, arm), (3, corner)])
drills = [occ.addCylinder(0, y, z, THICKNESS, 0, 0, BOLT_RADIUS) for y, z in BOLTS]
drills.append(occ.addCylinder(bend, 0, bend, 0, WIDTH, 0, FILLET))
body, _ = occ.cut(body, [(3, drill) for drill in drills])
occ.synchronize()


def faces(
    x: tuple[float, float] = (0, LENGTH),
    y: tuple[float, float] = (0, WIDTH),
    z: tuple[float, float] = (0, HEIGHT),
) -> list[int]:
    """The faces that lie wholly within these ranges."""
    low = [start - 1e-5 for start, _ in (x, y, z)]
    high = [end + 1e-5 for _, end in (x, y, z)]
    return [face for _, face in gmsh.model.getEntitiesInBoundingBox(*low, *high, dim=2)]


bolt_height = BOLTS[0][1]
surfaces = {
    "support": faces(x=(0, 0)),
    "bolt_holes": faces(z=(bolt_height - BOLT_RADIUS, bolt_height + BOLT_RADIUS)),
    "load": faces(x=(LENGTH, LENGTH)),
    "arm_top": faces(z=(THICKNESS, THICKNESS)),
    "arm_bottom": faces(z=(0, 0)),
    "upright_front": faces(x=(THICKNESS, THICKNESS)),
    "sides": faces(y=(0, 0)) + faces(y=(WIDTH, WIDTH)),
    "fillet": faces(x=(THICKNESS, bend), z=(THICKNESS, bend)),
}
gmsh.model.addPhysicalGroup(3, [volume for _, volume in body], name="bracket")
for name, tags in surfaces.items():
    gmsh.model.addPhysicalGroup(2, tags, name=name)

gmsh.option.setNumber("Mesh.MeshSizeMax", CELL_SIZE)
gmsh.option.setNumber("Mesh.MeshSizeFromCurvature", 10)  # edges around a circle
gmsh.model.mesh.generate(3)
gmsh.write(str(Path(__file__).with_suffix(".msh")))
gmsh.finalize()
