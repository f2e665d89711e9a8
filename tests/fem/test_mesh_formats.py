"""Meshes in other formats, of mixed cells, and with sets, data and groups of points and edges."""

import warnings
from contextlib import suppress
from itertools import product

import meshio
import netCDF4
import numpy as np
import pytest
import ufl
from dolfinx import fem, io
from dolfinx import mesh as dmesh
from models import SELF, WORLD

import oedtoolkit as oed
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.fem.mesh.simplices import gather_simplices, split_cubes
from oedtoolkit.parallel.collectives import on_root

pytestmark = [pytest.mark.parallel, pytest.mark.filterwarnings("error::oedtoolkit.InputWarning")]

CUBE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]] * 2, dtype=float)
CUBE[4:, 2] = 1
STRIP = np.array([[x, y, 0.0] for y in (0, 1) for x in (0, 1, 3)])
TRIANGLES = np.array([[0, 1, 4], [0, 4, 3], [1, 2, 5], [1, 5, 4]])
HEAD = "$MeshFormat\n{} 0 8\n$EndMeshFormat\n"


@pytest.fixture
def read(shared_path):
    def written_and_read(name, content, form=None, comm=WORLD, **options):
        path = shared_path / name
        if isinstance(content, meshio.Mesh):
            on_root(WORLD, lambda: meshio.write(path, content, form))
        else:
            on_root(WORLD, lambda: content(path) if callable(content) else path.write_text(content))
        return oed.read_mesh(path, comm, **options)

    return written_and_read


def size(tagged, lower=0, *names):
    """Of the whole mesh, or of its boundary or of tags that are `lower` dimensions below it."""
    dim = tagged.mesh.topology.dim - lower
    chosen = [tagged.cells, tagged.facets, tagged.edges][lower](*names) if names else None
    part = gather_simplices(tagged.mesh, dim, chosen) if names else gather_simplices(tagged.mesh)
    return (part.outline() if lower and not names else part).sizes().sum() / [1, 1, 2, 6][dim]


def integral(form):
    return WORLD.allreduce(fem.assemble_scalar(fem.form(form)))


def edge_ends(tagged, *names):
    return gather_simplices(tagged.mesh, 1, tagged.edges(*names)).vertices


SOLID = "vtk vtu med exo inp bdf mesh meshb su2 msh xdmf avs vol tec f3grid cgns post lb8.ugrid"
LABELLED = {"vtk": "zone", "vtu": "zone", "med": "zone", "xdmf": "zone", "tec": "zone"}
LABELLED |= {"mesh": "medit:ref", "avs": "avsucd:material", "vol": "netgen:index"}


@pytest.mark.parametrize(
    ("suffix", "form"),
    [(suffix, None) for suffix in f"{SOLID} stl obj ply off wkt".split()]
    + [("inp", "avsucd"), ("dat", "nastran"), ("msh", "gmsh")],
)
def test_what_meshio_writes_is_read(read, suffix, form):
    box = gather_simplices(dmesh.create_box(SELF, [[0, 0, 0], [3, 1, 1]], [3, 1, 1]))
    solid = suffix in SOLID or form
    part = box if solid else box.outline()
    zone = 1 + (part.vertices[part.cells].mean(axis=1)[:, 0] > 1)
    data = {"zone": [zone]} if suffix in LABELLED else {}
    source = meshio.Mesh(part.vertices, [("tetra" if solid else "triangle", part.cells)], {}, data)
    tagged = read(f"box.{suffix}", source, form)
    assert (size(tagged), size(tagged, 1) if solid else 14) == pytest.approx(
        (3 if solid else 14, 14)
    )
    if data:
        assert size(tagged, 0, f"{LABELLED[suffix]}:2") == pytest.approx(2)


def mixed_box(seed, count=3):
    """Cubes that are each a hexahedron or six pyramids, under a layer of wedges; and the top."""
    rng = np.random.default_rng(seed)
    grid = np.arange((count + 1) ** 3).reshape((count + 1,) * 3)
    nodes, cells, top = [*np.argwhere(grid >= 0).astype(float)], [], []
    faces = [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
    for corner in product(range(count), repeat=3):
        cube = grid[tuple((corner + CUBE.astype(int)).T)]
        if corner[0] == 0:  # A column of wedges, whose triangles meet only each other.
            cells += [("wedge", cube[[0, 1, 2, 4, 5, 6]]), ("wedge", cube[[0, 2, 3, 4, 6, 7]])]
        elif rng.random() < 0.5:
            cells.append(("hexahedron", cube))
        else:
            cells += [("pyramid", [*cube[face], len(nodes)]) for face in faces]
            nodes.append(np.add(corner, 0.5))
        if corner[1] == count - 1:
            top.append(("quad", cube[faces[4]]))
    number = rng.permutation(len(nodes))
    blocks = [(kind, [number[own]]) for kind, own in cells + top]
    return np.array(nodes)[np.argsort(number)] / count, blocks


@pytest.mark.parametrize("seed", range(4))
def test_mixed_solids_are_split_to_fit_and_keep_their_tags_and_data(read, seed):
    nodes, blocks = mixed_box(seed)
    codes = {"wedge": 1, "hexahedron": 2, "pyramid": 2, "quad": 5}
    data = {"kind": [[codes[kind]] for kind, _ in blocks]}
    data["k"] = [[{"wedge": 0.5, "quad": 0}.get(kind, 2.5)] for kind, _ in blocks]
    tagged = read("a.xdmf" if seed % 2 else "a.vtu", meshio.Mesh(nodes, blocks, {}, data))
    # Faces that did not fit would count as boundary.
    assert (size(tagged), size(tagged, 1)) == pytest.approx((1, 6))
    assert (size(tagged, 0, "kind:1"), size(tagged, 1, 5)) == pytest.approx((1 / 3, 1))
    assert integral(tagged.cell_data("k") * tagged.dx()) == pytest.approx(0.5 / 3 + 2.5 * 2 / 3)
    assert "wedge elements into simplices" in repr(tagged)


def test_polygons_that_are_hollow_or_have_hanging_nodes_are_filled(read):
    nodes = [[0, 0], [1, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2], [2, 2], [4, 1], [3, 1]]
    blocks = [("polygon", [[0, 1, 2, 3, 4, 5, 6]]), ("quad", [[4, 3, 7, 5], [2, 8, 7, 9]])]
    blocks.append(("quad", [[2, 3, 9, 9]]))
    tagged = read("a.vtu", meshio.Mesh(np.pad(nodes, ((0, 0), (0, 1))).astype(float), blocks))
    assert size(tagged) == pytest.approx(3 + 1 + 1 + 0.5)
    assert gather_simplices(tagged.mesh).sizes().min() > 0.9


def quadtree(seed, dim):
    """A unit square or cube, of cells that differ in size up to eightfold."""
    rng, boxes = np.random.default_rng(seed), [(np.zeros(dim), 1.0)]
    for _ in range(3):
        corner, side = boxes.pop(-1 - rng.integers(min(len(boxes), 2**dim)))
        boxes += [(corner + step * side / 2, side / 2) for step in CUBE[: 2**dim, :dim]]
    corners = [corner + side * CUBE[: 2**dim, :dim] for corner, side in boxes]
    nodes, cells = np.unique(np.vstack(corners), axis=0, return_inverse=True)
    return nodes, cells.reshape(len(boxes), -1), np.array([side for _, side in boxes])


@pytest.mark.parametrize("seed", range(4))
def test_hanging_nodes_leave_no_walls(read, seed):
    nodes, cells, sides = quadtree(seed, 2)
    turned = nodes @ [[0.6, 0.8, 0], [-0.8, 0.6, 0]] + [5e5, 4e6, 0]
    source = meshio.Mesh(turned, [("quad", cells)], {}, {"side": [sides]})
    with pytest.warns(oed.InputWarning, match="hanging nodes"):
        tagged = read("a.vtu", source)
    assert (size(tagged), size(tagged, 1)) == pytest.approx((1, 4))
    assert integral(tagged.cell_data("side") * tagged.dx()) == pytest.approx((sides**3).sum())
    assert size(read("b.vtu", source, comm=SELF, merge=False), 1) > 4.9
    nodes, cells, _ = quadtree(seed, 3)
    with pytest.raises(oed.InputError, match="hanging nodes"):
        read("c.vtu", meshio.Mesh(nodes, [("hexahedron", cells)]))
    tetrahedra = split_cubes(cells[:, [0, 1, 3, 2, 4, 5, 7, 6]], 3)
    with pytest.raises(oed.InputError, match="hanging nodes"):
        read("d.vtu", meshio.Mesh(nodes, [("tetra", tetrahedra)]))


@pytest.mark.parametrize("seed", range(4))
def test_hanging_nodes_are_found_on_a_turned_grid_that_is_rounded_to_centimetres(read, seed):
    nodes, cells, _ = quadtree(seed, 2)
    along = 40 * np.exp(0.3j * (1 + seed)) * (nodes @ [1, 1j])
    turned = np.column_stack([5e5 + along.real, 4e6 + along.imag, 0 * along.real]).round(2)
    with pytest.warns(oed.InputWarning, match="hanging nodes"):
        tagged = read("a.vtu", meshio.Mesh(turned, [("quad", cells)]))
    assert (size(tagged), size(tagged, 1)) == pytest.approx((1600, 160), rel=1e-3)
    assert gather_simplices(tagged.mesh).sizes().min() > 20  # No triangle is a sliver.


def test_a_layer_that_pinches_out_has_no_hanging_node(read):
    nodes = [[0, 0, 0], [100, 0, 0], [50, 0.1, 0], [100, 0.2, 0]]
    tagged = read("a.vtu", meshio.Mesh(nodes, [("triangle", [[0, 1, 2], [1, 3, 2]])]), comm=SELF)
    assert size(tagged) == pytest.approx(10)


def test_points_are_found_in_and_around_a_quadrilateral_with_a_flat_corner(read):
    nodes = np.array([[0, 0], [1, 1], [2, 2], [0, 2], [1, 0], [2, 0], [2, 1.0]])
    cells = [("quad", [[0, 1, 2, 3], [0, 4, 5, 1], [1, 5, 6, 2]])]
    mesh = read("a.vtu", meshio.Mesh(np.pad(nodes, ((0, 0), (0, 1))), cells), comm=SELF).mesh
    points = 1 + np.random.default_rng(0).uniform(-1, 1, (400, 2)) ** 3
    x, y = points.T
    expected = np.where(y > x, 0, np.where(x + y < 2, 1, 2))
    assert Locator(mesh).locate_exactly(points).hosts.tolist() == expected.tolist()
    assert Locator(mesh).locate_exactly(nodes).hosts.tolist() == [0, 0, 0, 0, 1, 1, 2]


def test_a_dart_is_split_and_a_bow_tie_is_refused(read):
    dart = meshio.Mesh([[0, 0, 0], [2, 0, 0], [0.5, 0.5, 0], [0, 2, 0]], [("quad", [range(4)])])
    assert integral(1 * read("a.vtu", dart).dx()) == pytest.approx(1)
    rows = [("quad", [[0, 1, 3, 4], [1, 2, 4, 5]])], [("hexahedron", [[0, 1, 3, 2, 4, 5, 7, 6]])]
    for nodes, blocks in zip((STRIP, CUBE), rows, strict=True):
        with pytest.raises(oed.InputError, match="twisted"):
            read("b.vtu", meshio.Mesh(nodes, blocks))


def test_a_middle_node_may_be_another_cells_corner(read):
    nodes = np.outer(np.arange(4), [1, 0, 0])
    tagged = read("a.vtu", meshio.Mesh(nodes, [("line3", [[0, 2, 1], [1, 3, 2]])]), comm=SELF)
    assert fem.assemble_scalar(fem.form(1 * tagged.dx())) == pytest.approx(4)


def test_tags_go_by_themselves_and_by_the_users_names(read):
    blocks = [("triangle", TRIANGLES), ("line", [[2, 5]])]
    data = {"zone": [[1, 1, 2, 2], [8]], "layer": [[2, 2, 1, 1], [9]]}
    tagged = read("a.vtu", meshio.Mesh(STRIP, blocks, {}, data), names={"clay": "zone:2", "b": 1})
    sizes = {tag.name: size(tagged, 0, tag) for tag in tagged.regions}
    assert sizes == pytest.approx({"zone:1": 1, "clay": 2, "layer:1": 2, "layer:2": 1})
    assert (oed.candidates(tagged, 3, surface=next(iter(tagged.surfaces))).points[:, 0] == 3).all()
    with pytest.raises(oed.InputError, match="region 1 could be any of"):
        tagged.cells("b")
    with pytest.raises(oed.InputError, match=r"on the boundary: use ds\(8\)"):
        tagged.dS(8)


def test_a_tag_answers_to_every_name_that_it_is_given(read):
    source = meshio.Mesh(STRIP, [("triangle", TRIANGLES)], {}, {"zone": [[1, 1, 2, 2]]})
    tagged = read("a.vtu", source, names={"clay": "zone:2", "till": "zone:2", "lower": 2})
    assert [size(tagged, 0, x) for x in ("clay", "till", "lower")] == pytest.approx([2, 2, 2])


def test_a_name_of_the_users_cannot_hide_a_set(read):
    deck = "*NODE\n1,0,0\n2,1,0\n3,1,1\n4,0,1\n*ELEMENT,TYPE=CPS3,ELSET=a\n1,1,2,3\n"
    deck += "*ELEMENT,TYPE=CPS3,ELSET=b\n2,1,3,4\n"
    with pytest.raises(oed.InputError, match="already has a set called 'b'"):
        read("a.inp", deck, names={"b": "a"})


def test_a_zone_holds_every_group_of_its_name(read):
    data = {"zone": [[1, 2, 3, 3]]}
    source = meshio.Mesh(STRIP, [("triangle", TRIANGLES)], {}, data)
    tagged = read("a.vtu", source, names={"zone:1": 3})

    def areas(prior):
        zones = oed.Zones(tagged, prior, elsewhere=0.0)
        fields = (zones.field(tagged.mesh, each) for each in np.eye(zones.size))
        return dict(zip(zones.names, (integral(x * ufl.dx) for x in fields), strict=True))

    assert areas(oed.Normal()) == pytest.approx({"zone:1": 2.5, "zone:2": 0.5})
    apart = areas(dict.fromkeys([1, 2, 3], oed.Normal()))
    assert apart == pytest.approx({"1": 0.5, "zone:2": 0.5, "3": 2})


def test_a_closed_shell_has_no_boundary_for_candidates(read):
    faces = [("triangle", [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]])]
    with pytest.raises(oed.InputError, match="has no boundary"):
        oed.candidates(read("a.vtu", meshio.Mesh(np.eye(4, 3), faces)), 3, surface=True)


def test_a_hexahedron_that_stands_for_a_wedge_is_split(read):
    cells = [[0, 1, 2, 2, 4, 5, 6, 6], [0, 2, 3, 3, 4, 6, 7, 7]]
    tagged = read("a.inp", meshio.Mesh(CUBE, [("hexahedron", cells)]))
    assert (size(tagged), size(tagged, 1)) == pytest.approx((1, 6))


@pytest.mark.parametrize("mixed", [False, True])
def test_incomplete_second_order_cells_stay_curved_whatever_the_order_of_their_nodes(read, mixed):
    edges = [[0, 1], [1, 2], [2, 3], [3, 0], [4, 5], [5, 6], [6, 7], [7, 4]]
    edges += [[0, 4], [1, 5], [2, 6], [3, 7]]
    one = np.vstack([CUBE, np.random.default_rng(0).permutation(CUBE[edges].mean(axis=1))])
    nodes, cells = np.unique(np.vstack([one, one - [1, 0, 0]]), axis=0, return_inverse=True)
    # The face x = 1 bulges as a parabola, by 0.3, which adds 2/3 of that.
    nodes[(nodes[:, 0] == 1) & (nodes[:, 1] == 0.5), 0] += 0.3
    blocks = [("hexahedron20", cells.reshape(2, 20))]
    if mixed:
        apex = len(nodes)
        nodes, base = np.vstack([nodes, [-0.5, 0.5, 2]]), cells[24:28]
        blocks.append(("pyramid", [[*base, apex]]))
    tagged = read("a.vtu", meshio.Mesh(nodes, blocks))
    assert tagged.mesh.topology.cell_name() == ("tetrahedron" if mixed else "hexahedron")
    assert integral(1 * tagged.dx()) == pytest.approx(2.2 + mixed / 3)


ABAQUS = """*Heading
** Two instances of one part, the second turned and moved.
*Part, name=Brick
*Node
{nodes}
*Element, type=DC3D8, elset=Steel
 7, 11, 12, 13, 14,
    15, 16, 17, 18
*Element, type=MASS
 9, 11
*Nset, nset=Base, generate
 11, 14, 1
*End Part
*Assembly, name=Assembly
*Instance, name=A, part=brick
*End Instance
*Instance, name=B, part=Brick
 3., 0., 0.
 3., 0., 0., 3., 0., 1., 90.
*End Instance
*Elset, elset=Both
 A.steel, B.STEEL
*Nset, nset=Tip, instance=B
 17,
*Nset, nset=Seam,
 instance=A
 11, 15
*Elset, elset=_Hot_S4, internal, instance=B
 7,
*Surface, type=ELEMENT, name=Hot
_Hot_S4, S4
A.7, S2
*End Assembly
*Node Output
U
""".format(nodes="\n".join(f"{11 + n}, {x}, {y}, {z}D0" for n, (x, y, z) in enumerate(CUBE)))


def test_an_abaqus_assembly_with_its_sets_and_surfaces(read):
    with pytest.warns(oed.InputWarning, match="left out of .*: the elements of type MASS$"):
        tagged = read("a.inp", ABAQUS, comm=SELF)
    if WORLD.size == 2:
        with pytest.raises(oed.InputError, match="no two cells"):
            read("b.inp", ABAQUS)
    assert [tag.name for tag in tagged.regions] == ["A.Steel", "B.Steel", "Both"]
    assert (size(tagged, 0, "Both"), size(tagged, 1, "B.Base")) == pytest.approx((2, 1))
    np.testing.assert_allclose(tagged.points("Tip"), [[2, 1, 1]], atol=1e-14)
    hot = gather_simplices(tagged.mesh, 2, tagged.facets("Hot"))
    centres = hot.vertices[hot.cells].reshape(2, 6, 3)
    centres = sorted(((centres.min(axis=1) + centres.max(axis=1)) / 2).round(9).tolist())
    assert centres == [[0.5, 0.5, 1], [2.5, 1, 0.5]]
    assert edge_ends(tagged, "Seam").tolist() == [[0, 0, 0], [0, 0, 1]]


def test_abaqus_sets_span_blocks_and_node_sets_cover_only_outer_facets(read, shared_path):
    nodes = "\n".join(f"{n + 1}, {x}, {y}" for n, (x, y, _) in enumerate(STRIP))
    on_root(WORLD, lambda: (shared_path / "nodes.txt").write_text(f"*NODE\n{nodes}\n"))
    text = """*INCLUDE, INPUT=nodes.txt
*ELEMENT, TYPE=CPE3
1, 1, 2, 5
2, 1, 5, 4
*ELEMENT, TYPE=DC2D4, ELSET=RUBBER
3, 2, 3, 6, 5
*ELSET, ELSET=MOST
2
*ELSET, ELSET=MOST
RUBBER
*NSET, NSET=EAST
2, 3, 6, 5
*NSET, NSET=SEAM
2, 5
"""
    tagged = read("a.inp", text)
    sizes = [size(tagged, 0, "RUBBER"), size(tagged, 0, "MOST"), size(tagged, 1, "EAST")]
    assert sizes == pytest.approx([2, 2.5, 5])
    assert [tag.name for tag in tagged.surfaces] == ["EAST"]
    assert tagged.points("SEAM").tolist() == [[1, 0], [1, 1]]


def deck(nodes, kind, cells, rest=""):
    lines = ["*NODE, NSET=ALL", *(f"{n}, {x}, {y}, {z}" for n, (x, y, z) in enumerate(nodes, 1))]
    lines.append(f"*ELEMENT, TYPE={kind}")
    lines += [", ".join(map(str, [n, *cell])) for n, cell in enumerate(np.add(cells, 1), 1)]
    return "\n".join(lines) + "\n" + rest


@pytest.mark.parametrize(
    ("kind", "corners", "faces"),
    [
        ("C3D4", [0, 1, 3, 4], "S1:123 S2:142 S3:243 S4:341"),
        ("C3D6", [0, 1, 3, 4, 5, 7], "S1:123 S2:456 S3:1254 S4:2365 S5:3146"),
        ("C3D8R", range(8), "S1:1234 S2:5876 S3:1562 S4:2673 S5:3784 S6:4851"),
        ("R3D3", range(3), "SPOS:123 E2:23"),
        ("CPS4", range(4), "S1:12 S2:23 S3:34 S4:41"),
        ("S4R", range(4), "E1:12 E4:41 SPOS:1234 S1:1234 S2:1234 S3:12 S4:23 S6:41"),
        ("S3", range(3), "E3:31 SNEG:123 S2:123 S3:12 S5:31"),
    ],
)
def test_faces_are_numbered_as_in_abaqus_and_calculix(read, kind, corners, faces):
    nodes, faces = CUBE[list(corners)], dict(each.split(":") for each in faces.split())
    rest = "".join(f"*SURFACE, NAME={face}\nONE, {face}\n" for face in faces)
    text = deck(nodes, kind, [range(len(nodes))], rest + "*ELSET, ELSET=ONE\n1\n")
    tagged = read("a.inp", text, comm=SELF)
    for face, own in faces.items():
        dim = min(len(own) - 1, 2)
        chosen = tagged.cells(face) if dim == tagged.mesh.topology.dim else tagged.facets(face)
        found = np.pad(gather_simplices(tagged.mesh, dim, chosen).vertices, ((0, 0), (0, 1)))
        assert found[:, :3].tolist() == nodes[sorted(int(n) - 1 for n in own)].tolist()


def test_abaqus_ties_and_calculix_fluid_bricks_are_named(read):
    rest = "*TIE, NAME=T\nA, B\n*ELEMENT, TYPE=F3D8\n9, 1, 2, 3, 4, 5, 6, 7, 8\n"
    with pytest.warns(oed.InputWarning, match=r"its \*TIE cards; the elements of type F3D8$"):
        read("a.inp", deck(CUBE, "C3D8", [range(8)], rest), comm=SELF)


@pytest.mark.parametrize("suffix", ["inp", "obj", "off", "ply", "su2", "post", "f3grid", "ele"])
def test_a_file_that_is_cut_short_never_passes_for_whole(tmp_path, suffix):
    box = gather_simplices(dmesh.create_box(SELF, [[0, 0, 0], [3, 1, 1]], [3, 1, 1]))
    kind, part = ("triangle", box.outline()) if suffix in "obj off ply" else ("tetra", box)
    meshio.write(path := tmp_path / f"a.{suffix}", meshio.Mesh(part.vertices, [(kind, part.cells)]))
    content, whole = path.read_bytes(), gather_simplices(oed.read_mesh(path).mesh).fingerprint()
    for length in [30, *range(len(content) - 2, len(content) - 200, -3)]:
        path.write_bytes(content[:length])
        with suppress(oed.InputError, oed.InputWarning):
            left = gather_simplices(oed.read_mesh(path).mesh)
            # These formats cannot show the loss of whole lines, if all the nodes are still used.
            hidden = suffix in "inp obj f3grid" and content[length - 1 : length] == b"\n"
            assert left.fingerprint() == whole or (hidden and len(left.vertices) == 16)


def test_a_deck_without_its_last_elements_or_its_last_card(read):
    with pytest.warns(oed.InputWarning, match="2 nodes that no element uses .* cut short"):
        read("a.inp", deck(STRIP, "CPS3", TRIANGLES[:2]))
    with pytest.raises(oed.InputError, match="cut short"):
        read("b.inp", ABAQUS.partition("*Instance, name=B")[0])


@pytest.mark.parametrize("second", ["        7       8", ",7,8"])
def test_a_nastran_card_continues_on_a_line_with_no_mark(read, second):
    text = "".join(f"GRID,{n},,{x},{y},{z}\n" for n, (x, y, z) in enumerate(CUBE, 1))
    text += f"CHEXA,1,1,1,2,3,4,5,6\n{second}\n"
    assert size(read("a.bdf", text, comm=SELF)) == pytest.approx(1)


def exodus(nodes, kind, arrays):
    def write(path):
        arrays.update(zip(("coordx", "coordy", "coordz"), nodes.T, strict=True))
        with netCDF4.Dataset(path, "w") as file:
            for key, values in ((key, np.array(values)) for key, values in arrays.items()):
                axes = [file.createDimension(f"{key}.{k}", n) for k, n in enumerate(values.shape)]
                file.createVariable(key, values.dtype, axes)[:] = values
                if key.startswith("connect"):
                    file[key].elem_type = kind

    return write


@pytest.mark.parametrize(
    ("kind", "cells", "sides"),
    [
        ("QUAD4", [[0, 1, 4, 3], [1, 2, 5, 4]], {1: 4, 2: 2}),
        ("SHELL4", [[0, 1, 4, 3], [1, 2, 5, 4]], {1: 6, 2: 4}),
        ("TRI3", TRIANGLES, {2: 3, 3: 2}),
        ("TRI3", TRIANGLES, {2: 5, 3: 4}),
        ("TRISHELL3", TRIANGLES, {2: 5, 3: 4}),
    ],
)
def test_the_sides_of_a_flat_exodus_mesh_with_three_coordinates(read, kind, cells, sides):
    arrays = {"connect1": np.add(cells, 1), "elem_ss1": [*sides], "side_ss1": [*sides.values()]}
    tagged = read("a.e", exodus(STRIP, kind, arrays))
    assert edge_ends(tagged, 1).tolist() == [[0, 0], [3, 0], [0, 1], [3, 1]]


def test_exodus_blocks_side_sets_and_node_sets(read):
    arrays = {"connect1": [[1, 2, 3, 5, 6, 7]], "connect2": [[1, 3, 4, 5, 7, 8]]}
    arrays |= {"eb_prop1": [10, 20], "ss_prop1": [3], "elem_ss1": [1, 2], "side_ss1": [2, 5]}
    arrays |= {"ns_prop1": [3], "node_ns1": [1, 2, 3, 4], "vals_elem_var1eb2": [[0.25]]}
    arrays |= {"els_prop1": [10], "elem_els1": [1, 2]}
    for key, names in {"eb_names": ["sand", ""], "name_elem_var": ["k"]}.items():
        arrays[key] = np.array(names, "S8").view("S1").reshape(-1, 8)
    tagged = read("a.e", exodus(CUBE, "WEDGE6", arrays))
    assert size(tagged, 0, "elemset:10") == pytest.approx(1)
    assert [str(tag) for tag in tagged.regions] == ["'sand' (10)", "20", "'elemset:10'"]
    assert (size(tagged, 1, 3), size(tagged, 1, "nodeset:3")) == pytest.approx((1.5, 1))
    sides = gather_simplices(tagged.mesh, 2, tagged.facets(3)).vertices
    assert ((sides[:, 0] == 1) | (sides[:, 2] == 1)).all()
    with pytest.raises(oed.InputError, match="no value on 3 cells: give one, as fill="):
        tagged.cell_data("k")
    assert integral(tagged.cell_data("k", fill=1) * tagged.dx()) == pytest.approx(0.625)


def test_med_families_are_named_groups(read):
    blocks = [("triangle", TRIANGLES), ("line", [[2, 5]])]
    families = {"point_tags": [1, 0, 0, 1, 0, 0]}, {"cell_tags": [[-1, -1, -2, -2], [-3]]}
    source = meshio.Mesh(STRIP, blocks, *families)
    source.cell_tags = {-1: ["sand", "soil"], -2: ["soil"], -3: ["east"]}
    source.point_tags = {1: ["west"]}
    tagged = read("a.med", source)
    assert (size(tagged, 0, "sand"), size(tagged, 0, "soil")) == pytest.approx((1, 3))
    assert [edge_ends(tagged, name)[0, 0] for name in ("west", "east")] == [0, 3]


def test_su2_markers_and_obj_groups_keep_their_names(read):
    text = "NDIME= 2\nNELEM= 4\n" + "".join(f"5 {a} {b} {c}\n" for a, b, c in TRIANGLES)
    text += "NPOIN= 6\n" + "".join(f"{x} {y}\n" for x, y, _ in STRIP) + "NMARK= 2\n"
    text += "MARKER_TAG= inlet\nMARKER_ELEMS= 1\n3 0 3\nMARKER_TAG= 1\nMARKER_ELEMS= 1\n3 1 2\n"
    tagged = read("a.su2", text)
    assert (size(tagged, 1, "inlet"), size(tagged, 1, "1")) == pytest.approx((1, 2))
    # The second group has its own copies of the nodes on the seam.
    text = "".join(f"v {x} {y} {z}\n" for x, y, z in [*STRIP, *STRIP[[1, 4]]]) + "vn 0 0 1\n"
    tagged = read("a.obj", text + "o wall\nf 1//1 2//1 5//1 4//1\ng roof\nf 7 3 6 8\n")
    assert (size(tagged, 0, "roof"), size(tagged, 1)) == pytest.approx((2, 8))


def test_coincident_nodes_may_be_a_crack(read):
    nodes, cells = np.vstack([STRIP, STRIP[[1, 4]]]), [*TRIANGLES[:2], [6, 2, 5], [6, 5, 7]]
    source = meshio.Mesh(nodes, [("triangle", cells)])
    with pytest.warns(oed.InputWarning, match="2 nodes that coincide .*merge=True"):
        assert size(read("a.vtu", source), 1) == pytest.approx(10)
    assert size(read("b.vtu", source, merge=False), 1) == pytest.approx(10)
    assert size(read("c.vtu", source, merge=True), 1) == pytest.approx(8)
    apart = meshio.Mesh(STRIP[TRIANGLES.ravel()], [("triangle", np.arange(12).reshape(4, 3))])
    assert size(read("d.vtu", apart), 1) == pytest.approx(8)


def element_data(name, rows):
    lines = "".join(f"{element} {value}\n" for element, value in rows.items())
    return f'$ElementData\n1\n"{name}"\n1\n0.0\n3\n0\n1\n{len(rows)}\n{lines}$EndElementData\n'


NAMES = '$PhysicalNames\n2\n0 2 "pump"\n2 1 "field"\n$EndPhysicalNames\n'
PARAMETRIC = {
    "4.1": """$Entities
2 1 1 0
1 2 1 0 1 2
2 0.5 0.25 0 1 2
1 0 0 0 2 0 0 0 0
1 0 0 0 2 1 0 1 1 0
$EndEntities
$Nodes
3 5 10 50
0 1 0 2
30 50
2 1 0  0.5 0.25 0
1 1 1 1
20
2 0 0 0.7
2 1 1 2
40 10
0 1 0 0.1 0.2  0 0 0 0.3 0.4
$EndNodes
$Elements
3 4 1 9
0 1 15 1
1 30
0 2 15 1
2 50
2 1 2 2
9 10 20 30
5 10 30 40
$EndElements
""",
    "2.2": """$ParametricNodes
5
30 2 1 0 0 1
50 0.5 0.25 0 0 2
20 2 0 0 1 1 0.7
40 0 1 0 2 1 0.1 0.2
10 0 0 0 2 1 0.3 0.4
$EndParametricNodes
$Elements
4
1 15 2 2 1 30
2 15 2 2 2 50
9 2 2 1 1 10 20 30
5 2 2 1 1 10 30 40
$EndElements
""",
}


@pytest.mark.parametrize("version", PARAMETRIC)
def test_gmsh_with_parametric_nodes_points_and_data_in_another_order(read, version):
    text = HEAD.format(version) + NAMES + PARAMETRIC[version]
    text += element_data("k", {5: 0.5, 9: 4.25}) + element_data("rock", {5: 1, 9: -1})
    text += element_data("skfem:s:silt", {5: 1, 9: 0}) + element_data("skfem:b:south", {9: 1})
    tagged = read("a.msh", text)
    assert tagged.points("pump").tolist() == [[2, 1], [0.5, 0.25]]
    with pytest.raises(oed.InputError, match=r"'pump' .* not all on vertices"):
        tagged.vertices("pump")
    x = ufl.SpatialCoordinate(tagged.mesh)[0]
    assert integral(tagged.cell_data("k") * x * tagged.dx()) == pytest.approx(6)
    assert integral(x * tagged.dx("rock:-1")) == pytest.approx(4 / 3)
    assert integral(x * tagged.dx("silt")) == pytest.approx(2 / 3)
    assert (size(tagged, 0, 1), size(tagged, 0, "rock:1")) == pytest.approx((2, 1))
    assert edge_ends(tagged, "south").tolist() == [[2, 0], [0, 0]]
    # The data cut across the physical group, which keeps its number all the same.
    assert integral(x * ufl.dx(1, subdomain_data=tagged.cell_tags)) == pytest.approx(2)


def test_points_and_edges_of_a_solid_serve_conditions_and_candidates(read):
    box = gather_simplices(dmesh.create_unit_cube(SELF, 2, 2, 2))
    axis = np.flatnonzero((box.vertices[:, :2] == 0.5).all(axis=1))
    axis = axis[np.argsort(box.vertices[axis, 2])]
    blocks = [("tetra", box.cells), ("line", [axis[:2], axis[1:]]), ("vertex", [axis[2:]])]
    groups = [np.ones(len(box.cells), int), [2, 2], [3]]
    data = {"gmsh:physical": groups, "gmsh:geometrical": groups}
    source = meshio.Mesh(box.vertices, blocks, {}, data, {"bore": [2, 1], "head": [3, 0]})
    tagged = read("a.msh", source, "gmsh22")
    space = fem.functionspace(tagged.mesh, ("Lagrange", 2))
    for dim, entities, heights in [
        (1, tagged.edges("bore"), [0, 0.25, 0.5, 0.75, 1]),
        (0, tagged.vertices("head"), [1]),
    ]:
        held = space.tabulate_dof_coordinates()[fem.locate_dofs_topological(space, dim, entities)]
        held = np.unique(np.vstack(WORLD.allgather(held)).round(9), axis=0)
        assert held.tolist() == [[0.5, 0.5, z] for z in heights]
    sites = oed.candidates(tagged, 4, edge="bore")
    np.testing.assert_allclose(np.sort(sites.points[:, 2]), [0.125, 0.375, 0.625, 0.875], atol=0.02)
    assert sites.normals is None


def test_whatever_is_left_out_is_named_and_nothing_is_printed(read, capsys):
    blocks = [("triangle", [*TRIANGLES, [0, 1, 1]]), ("line", [[0, 5], [0, 1]])]
    data = {"bar": [[0] * 5, [7, 8]], "area": [[0.0] * 5, [0.5, 0.5]]}
    source = meshio.Mesh(STRIP, blocks, {"T": np.arange(6.0)}, data)
    with pytest.warns(oed.InputWarning) as caught:
        tagged = read("a.vtu", source)
    for part in ("'T' at nodes", "1 element of no size", "(in 'bar:7' (7))", "'area' on elements"):
        assert part in str(caught[0].message)
        assert part in repr(tagged)
    assert size(tagged, 1, "bar:8") == pytest.approx(1)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", ["xdmf", "vtu"])
def test_a_function_that_dolfinx_wrote_comes_back_as_cell_data(read, suffix):
    def write(path):
        square = dmesh.create_unit_square(SELF, 4, 3)
        flow = fem.Function(fem.functionspace(square, ("DG", 0, (2,))), name="flow")
        flow.interpolate(lambda x: x[:2] * [[1], [4]])
        if suffix == "xdmf":
            with io.XDMFFile(SELF, path, "w") as file:
                file.write_mesh(square)
                file.write_function(flow)
        else:
            with io.VTKFile(SELF, path.with_suffix(".pvd"), "w") as file:
                file.write_function(flow)
            next(path.parent.glob("*_p0_*.vtu")).rename(path)

    with warnings.catch_warnings(action="ignore"):
        tagged = read(f"a.{suffix}", write)
    flow = tagged.cell_data("flow")
    assert integral((flow[0] + flow[1]) * tagged.dx()) == pytest.approx(2.5)


def test_an_id_for_each_cell_is_only_data(read):
    square = gather_simplices(dmesh.create_unit_square(SELF, 40, 30))
    data = {"zone": [np.arange(2400) % 2], "id": [np.arange(2400)]}
    tagged = read("a.xdmf", meshio.Mesh(square.vertices, [("triangle", square.cells)], {}, data))
    assert tagged.regions == {(0, "zone:0"): (0,), (1, "zone:1"): (1,)}
    assert integral(tagged.cell_data("id") * tagged.dx()) == pytest.approx(2399 / 2)


def test_a_thousand_zones_each_find_their_own_cells(read):
    square = gather_simplices(dmesh.create_unit_square(SELF, 40, 25))
    zones = np.random.default_rng(0).permutation(2000) // 2
    source = meshio.Mesh(square.vertices, [("triangle", square.cells)], {}, {"zone": [zones]})
    tagged = read("a.xdmf", source)
    own = zones[tagged.mesh.topology.original_cell_index]
    for zone in range(1000):
        assert tagged.cells(f"zone:{zone}").tolist() == np.flatnonzero(own == zone).tolist()
