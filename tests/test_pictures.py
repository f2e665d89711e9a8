"""A design's picture names its sensors and the mesh's parts, and no text overprints."""

from itertools import combinations

import meshio
import numpy as np
import pytest
import ufl
from dolfinx import fem
from matplotlib.backends.backend_agg import RendererAgg
from models import SELF, WORLD

import oedtoolkit as oed
from oedtoolkit.fem.mesh.domain import gather_domain, gather_shell
from oedtoolkit.parallel.collectives import on_root
from oedtoolkit.report.layout import layout_figure
from oedtoolkit.report.style import png

NAMES = {"$a_$ / b": 1, "Überlauf": 2, "inlet/Ω": 1001}


def written(figure):
    """The texts that are drawn, once it is seen that all are in the figure and none overlap."""
    boxes, draw = [], RendererAgg.draw_text

    def record(renderer, gc, x, y, text, font, angle, ismath=False, mtext=None):
        assert not ismath
        if not angle:
            width, height, descent = renderer.get_text_width_height_descent(text, font, False)
            boxes.append((text, np.array([[x, y - height + descent], [x + width, y + descent]])))
        draw(renderer, gc, x, y, text, font, angle, ismath, mtext)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RendererAgg, "draw_text", record)
        png(figure)
    for (one, first), (other, second) in combinations(boxes, 2):
        assert (first[0] >= second[1]).any() or (second[0] >= first[1]).any(), (one, other)
    assert all((box >= 0).all() and (box <= figure.bbox.size).all() for _, box in boxes)
    return [text for text, _ in boxes]


def design_of(points, ids, kinds="sensor"):
    """All the sites, of which the first is installed."""
    sites = oed.Sites(points, ids, kinds)
    study = oed.Study(sites, oed.Noise(0.1), {"gram": np.eye(len(sites))[None]})
    return oed.evaluate(study, ids[1:], installed=ids[:1])


def crowded(dim):
    """Three kinds at each of four places, of which three nearly coincide."""
    places = np.array([[0.0, 0.0, 0.0], [0.7, 0.6, 0.5], [0.71, 0.6, 0.5], [0.72, 0.61, 0.5]])
    ids = [f"$north_field$-{number:02}" for number in range(12)]
    kinds = np.repeat(["head", "_$flow_$", "salinity"], 4).tolist()
    return design_of(np.tile(places[:, :dim], (3, 1)), ids, kinds)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_crowded_sensors_all_have_their_ids_and_kinds(dim):
    design = crowded(dim)
    figure = layout_figure(design, None)
    assert {*design.sites.ids, *design.sites.kinds} <= set(written(figure))
    marks = [each for each in figure.axes[0].collections[1:] if len(each.get_offsets())]
    assert len({each.get_paths()[0].vertices.tobytes() for each in marks}) == 3


def test_labels_with_no_room_are_counted():
    ids = [f"{'long ' * 20}#{number}" for number in range(50)]
    texts = written(layout_figure(design_of(np.linspace(0, 1, 50), ids), None))
    shown = sum("#" in text for text in texts)
    assert 5 < shown < 50
    assert f"no room for {50 - shown} of 50 labels" in texts


def strips(path, dim, regions, comm=SELF):
    """Cubes of side 1, 20 along x. Regions are runs of them, with a surface at each end of x."""
    shape = (20, 10, 2)[:dim]
    number = np.arange(np.prod(np.add(shape, 1))).reshape(np.add(shape, 1))
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]
    orders = [[()], [(0,), (1,)], square, [(*xy, z) for z in (0, 1) for xy in square]]

    def cubes(grid):
        corners = [tuple(slice(c, c - 1 or None) for c in at) for at in orders[np.ndim(grid)]]
        return np.column_stack([grid[corner].ravel() for corner in corners])

    cells, far, near = cubes(number), cubes(number[-1]), cubes(number[0])
    tags = [1 + np.arange(len(cells)) * regions // len(cells), np.repeat([1002, 1001], len(far))]
    types = ["vertex", "line", "quad", "hexahedron"]
    mesh = meshio.Mesh(
        np.pad(np.argwhere(number >= 0), [(0, 0), (0, 3 - dim)]).astype(float),
        [(types[dim], cells), (types[dim - 1], np.vstack([far, near]))],
        cell_data={"gmsh:physical": tags, "gmsh:geometrical": tags},
    )
    on_root(comm, lambda: mesh.write(path, "gmsh22", binary=False))
    return oed.read_mesh(path, comm, names=NAMES).mesh


@pytest.mark.parallel
@pytest.mark.parametrize(
    ("dim", "gather"),
    [(1, gather_domain), (2, gather_domain), (3, gather_domain), (3, gather_shell)],
)
def test_tags_lie_where_the_file_put_them_on_any_rank_count(dim, gather, tmp_path):
    domain = gather(strips(tmp_path / "shared.msh", dim, 2, WORLD))
    alone = gather(strips(tmp_path / "alone.msh", dim, 2))
    spans = {}
    for parts, serial in [(domain.regions, alone.regions), (domain.surfaces, alone.surfaces)]:
        assert np.array_equal(parts.vertices[parts.cells], serial.vertices[serial.cells])
        for name, part in parts.items():
            x = part.vertices[part.cells, 0]
            spans[name] = x.min(), x.max()
    regions = {"$a_$ / b": (0, 10), "Überlauf": (10, 20)}
    assert spans == regions | {"inlet/Ω": (0, 0), "surface 1002": (20, 20)}


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_tags_are_drawn_for_a_saved_study_and_a_loaded_plan(dim, tmp_path):
    domain = gather_domain(strips(tmp_path / "mesh.msh", dim, 2))
    sites = oed.Sites(np.array([[5.0, 5, 1], [15, 5, 1]])[:, :dim])
    oed.Study(sites, oed.Noise(0.1), {"gram": np.eye(2)[None]}, domain).save(tmp_path / "study.h5")
    plan = oed.plan(oed.load(tmp_path / "study.h5"), 1)
    if dim == 2:
        plan.save(tmp_path / "plan")
        plan = oed.load(tmp_path / "plan")
    assert {*NAMES, "surface 1002"} <= set(written(plan.plot()))


def test_a_problem_s_200_regions_leave_room_for_its_sensors(tmp_path):
    space = fem.functionspace(strips(tmp_path / "mesh.msh", 2, 200), ("Lagrange", 1))
    problem = oed.Problem(
        oed.PDE(space, lambda u, m, p: (u - m) * p * ufl.dx),
        oed.Normal(0.0, 1.0),
        oed.PointSensors([[5.0, 5.0]]),
        oed.Noise(0.1),
    )
    design = crowded(2)
    texts = written(layout_figure(design, problem.model().domain))
    shown = sum(text.startswith(("region", "surface")) or text in NAMES for text in texts)
    assert set(design.sites.ids) <= set(texts)
    assert f"no room for {202 - shown} of 214 labels" in texts
