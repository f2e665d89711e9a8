from pathlib import Path

import meshio
import numpy as np
import pytest
from dolfinx import fem, io
from dolfinx import mesh as dmesh
from dolfinx.mesh import CellType
from mpi4py import MPI

import oedtoolkit as oed
from oedtoolkit.fem.mesh.simplices import gather_simplices
from oedtoolkit.parallel.collectives import on_root

pytestmark = pytest.mark.parallel
WORLD = MPI.COMM_WORLD
MESHES = Path(__file__).parents[2] / "meshes"

# Two unit squares at z = 7, as gmsh saves them with all elements. Groups overlap, one has no name,
# "west" names a region and a surface, the bottom edge has no group, and no element uses node 7.
STRIP = """$MeshFormat
4.1 0 8
$EndMeshFormat
$PhysicalNames
5
1 1 "west"
1 2 "both ends"
1 3 "seam"
2 1 "west"
2 2 "all"
$EndPhysicalNames
$Entities
0 4 2 0
1 0 0 7 0 1 7 2 1 2 0
2 2 0 7 2 1 7 2 2 9 0
3 1 0 7 1 1 7 1 3 0
4 0 0 7 1 0 7 0 0
1 0 0 7 1 1 7 2 1 2 0
2 1 0 7 2 1 7 1 2 0
$EndEntities
$Nodes
1 7 1 7
2 1 0 7
1 2 3 4 5 6 7
0 0 7  1 0 7  2 0 7  0 1 7  1 1 7  2 1 7  9 9 9
$EndNodes
$Elements
6 8 1 8
1 1 1 1
1 1 4
1 2 1 1
2 6 3
1 3 1 1
3 2 5
1 4 1 1
4 1 2
2 1 2 2
5 1 2 5
6 1 5 4
2 2 2 2
7 2 3 6
8 2 6 5
$EndElements
"""
POINTS = np.array([[x, y, 7.0] for y in (0, 1) for x in (0, 1, 2)])
TRIANGLES = [[0, 1, 4], [0, 4, 3], [1, 2, 5], [1, 5, 4]]


def size(measure):
    return WORLD.allreduce(fem.assemble_scalar(fem.form(1 * measure)))


def saved(path, content, **options):
    if isinstance(content, str):
        on_root(WORLD, lambda: path.write_text(content))
    else:
        on_root(WORLD, lambda: meshio.write(path, content, **options))
    return path


def strip_22(path, binary):
    """Format 2.2 repeats an element for each of its groups."""
    cells = [
        ("line", [[0, 3], [0, 3], [5, 2], [5, 2], [1, 4]]),
        ("triangle", TRIANGLES[:2] + TRIANGLES),
    ]
    groups = [[1, 2, 2, 9, 3], [1, 1, 2, 2, 2, 2]]
    mesh = meshio.Mesh(
        POINTS,
        cells,
        cell_data={"gmsh:physical": groups, "gmsh:geometrical": groups},
        field_data={"west": [1, 2], "all": [2, 2], "both ends": [2, 1], "seam": [3, 1]},
    )
    return saved(path, mesh, file_format="gmsh22", binary=binary)


@pytest.mark.parametrize("form", ["4.1", "2.2", "2.2 binary"])
def test_overlapping_groups_of_a_flat_gmsh_mesh(shared_path, form):
    path = shared_path / "strip.msh"
    path = saved(path, STRIP) if form == "4.1" else strip_22(path, "binary" in form)
    strip = oed.read_mesh(path, WORLD)
    assert strip.mesh.geometry.dim == 2
    assert size(strip.dx("west")) == pytest.approx(1)
    assert size(strip.dx("west", "all")) == pytest.approx(2)
    assert size(strip.ds("both ends")) == pytest.approx(2)
    assert size(strip.dS("seam")) == pytest.approx(1)
    assert gather_simplices(strip.mesh, 1, strip.facets(9)).vertices.tolist() == [[2, 0], [2, 1]]
    assert gather_simplices(strip.mesh).cells.tolist() == np.sort(TRIANGLES).tolist()


def test_measures_of_one_mesh_mix_in_a_form(shared_path):
    strip = oed.read_mesh(saved(shared_path / "strip.msh", STRIP), WORLD)
    form = fem.form(
        1 * strip.dx() + 10 * strip.dx("west") + 100 * strip.dx("all") + 1000 * strip.ds("west")
    )
    assert WORLD.allreduce(fem.assemble_scalar(form)) == pytest.approx(1212)
    with pytest.raises(oed.InputError, match="inside the mesh: use dS"):
        strip.ds("seam")
    with pytest.raises(oed.InputError, match=r"no region 'seam'.*'all' \(2\).*'seam' \(3\), 9"):
        strip.cells("seam")


def test_binary_41_keeps_the_files_cell_order_and_tags_ghosts(shared_path):
    source = meshio.gmsh.read(MESHES / "aquifer.msh")
    aquifer = oed.read_mesh(saved(shared_path / "a.msh", source, file_format="gmsh"), WORLD)
    mesh = aquifer.mesh
    original = mesh.topology.original_cell_index
    triangles = source.get_cells_type("triangle")[original]
    np.testing.assert_array_equal(
        mesh.geometry.x[mesh.geometry.dofmaps[0], :2], source.points[triangles, :2]
    )
    groups = source.get_cell_data("gmsh:physical", "triangle")[original]
    np.testing.assert_array_equal(aquifer.cell_tags.values, groups)
    in_town = groups == source.field_data["town"][0]
    np.testing.assert_array_equal(aquifer.cells("town"), np.flatnonzero(in_town))
    local_facets = mesh.topology.index_map(1)
    boundary = aquifer.facets("river", "upland", "no_flow", "lake")
    owned = boundary[boundary < local_facets.size_local]
    np.testing.assert_array_equal(owned, dmesh.exterior_facet_indices(mesh.topology))


def test_the_brackets_named_faces_have_their_areas():
    bracket = oed.read_mesh(MESHES / "bracket.msh", WORLD)
    assert size(bracket.ds("load")) == pytest.approx(0.06 * 0.012)
    assert size(bracket.ds("arm_top")) == pytest.approx(0.06 * 0.132)


@pytest.mark.parametrize("encoding", ["HDF5", "ASCII"])
@pytest.mark.parametrize("shape", ["interval", "quadrilateral", "tetrahedron", "hexahedron"])
def test_xdmf_from_dolfinx(shared_path, shape, encoding):
    comm, path = MPI.COMM_SELF, shared_path / "box.xdmf"
    if shape == "interval":
        box = dmesh.create_unit_interval(comm, 8)
    elif shape == "quadrilateral":
        box = dmesh.create_unit_square(comm, 4, 3, CellType[shape])
    else:
        box = dmesh.create_unit_cube(comm, 4, 2, 2, CellType[shape])
    dim = box.topology.dim
    box.topology.create_connectivity(dim - 1, dim)
    half = dmesh.locate_entities(box, dim, lambda x: x[0] < 0.6)
    end = dmesh.locate_entities(box, dim - 1, lambda x: x[0] > 0.99)

    def write():
        with io.XDMFFile(comm, path, "w", io.XDMFFile.Encoding[encoding]) as file:
            file.write_mesh(box)
            for name, tags in {
                "zone": dmesh.meshtags(box, dim, half, 0),
                "edge": dmesh.meshtags(box, dim - 1, end, 4),
            }.items():
                tags.name = name
                file.write_meshtags(tags, box.geometry)

    on_root(WORLD, write)
    read = oed.read_mesh(path, WORLD, names={"outlet": 4})
    assert read.mesh.geometry.dim == dim
    for part, found, expected in [
        (dim, read.cells("zone:0"), half),
        (dim - 1, read.facets("outlet"), end),
    ]:
        places = gather_simplices(read.mesh, part, found).vertices
        wanted = gather_simplices(box, part, expected).vertices
        np.testing.assert_allclose(np.unique(places, axis=0), np.unique(wanted, axis=0))


@pytest.mark.parametrize("files", [1, 2])
def test_xdmf_from_meshio(shared_path, files):
    blocks = [("triangle", TRIANGLES, [1, 1, 2, 2]), ("line", [[5, 2]], [9])]

    def write(name, blocks):
        cells, tags = [block[:2] for block in blocks], [block[2] for block in blocks]
        return saved(shared_path / name, meshio.Mesh(POINTS, cells, cell_data={"tag": tags}))

    facets = write("facets.xdmf", blocks[1:]) if files == 2 else None
    strip = oed.read_mesh(write("mesh.xdmf", blocks[: 3 - files]), WORLD, facets=facets)
    assert gather_simplices(strip.mesh, 2, strip.cells(2)).vertices[:, 0].min() == 1
    assert gather_simplices(strip.mesh, 1, strip.facets(9)).vertices.tolist() == [[2, 0], [2, 1]]


def test_a_number_that_two_sets_of_tags_use_needs_its_name(shared_path):
    labels = {"rock": [[1, 1, 2, 2]], "owner": [[2, 1, 1, 1]]}
    mesh = meshio.Mesh(POINTS, [("triangle", TRIANGLES)], cell_data=labels)
    strip = oed.read_mesh(saved(shared_path / "mesh.xdmf", mesh), WORLD)
    assert len(gather_simplices(strip.mesh, 2, strip.cells("owner:1")).cells) == 3
    with pytest.raises(oed.InputError, match="any of 'rock:1'"):
        strip.cells(1)


@pytest.mark.parametrize(("name", "form"), [("a.msh", "gmsh22"), ("a.xdmf", "xdmf")])
def test_second_order_cells_are_curved(shared_path, name, form):
    # Two squares, the second with a parabolic side that bulges by 0.3 and so adds 2/3 of that.
    points = np.array([[x, y, 0] for y in (0, 0.5, 1) for x in (0, 0.5, 1, 1.5, 2)])
    points[9, 0] += 0.3
    first = np.array([0, 2, 12, 10, 1, 7, 11, 5, 6])
    mesh = meshio.Mesh(points, [("quad9", [first, first + 2]), ("line3", [[4, 14, 9]])])
    path = saved(shared_path / name, mesh, file_format=form)
    assert size(oed.read_mesh(path, WORLD).dx()) == pytest.approx(2.2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.msh", None, "there is no file"),
        ("a.step", "ISO-10303-21;", r"no mesh format's suffix: use .* \.inp"),
        ("a.stl", "solid", "holds no cells"),
        ("a.vtu", " ", "is empty"),
        ("a.vtu", "<VTKFile", "damaged"),
        ("a.vtu", "<Piece/><Piece/>", "holds 2 pieces"),
        ("a.ply", "ply\nformat ascii 1.0\n", "cut short"),
        ("a.off", "OFF\n", "cut short"),
        ("a.bdf", "BEGIN BULK\nGRID,1,,0.,0.,0.\n", "cut short"),
        ("a.inp", "*NODE\n1,0,0\n*NGEN\n1,5\n", r"generates .* at \*NGEN"),
        ("a.inp", "*INCLUDE, INPUT=b.inp\n", r"b\.inp, which is missing"),
        ("a.msh", "(0 Fluent)", "not a gmsh mesh"),
        ("a.msh", STRIP[:-40], "truncated"),
        ("a.msh", STRIP.replace("4.1 0", "4 0"), "format 4.1 or 2.2"),
        ("a.msh", STRIP.replace("8 2 6 5\n", ""), "damaged"),
        ("a.msh", STRIP.replace("2 6 3\n", "2 6 1\n"), "1 tagged facets .* not facets of any cell"),
        ("a.xdmf", "<Xdmf><Domain>", "damaged"),
        ("a.xdmf", "<html/>", "must hold one mesh"),
        ("a.xdmf", meshio.Mesh(POINTS, [("wedge", [range(6)])]), "wedge elements .* are all flat"),
        ("a.xdmf", meshio.Mesh(POINTS, [("triangle", [[0, 1, 6]])]), "nodes that it does not hold"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_file_is_refused_on_every_rank(shared_path, name, content, cause):
    path = shared_path / name if content is None else saved(shared_path / name, content)
    with pytest.raises(oed.InputError, match=cause):
        oed.read_mesh(path, WORLD)


def test_xdmf_without_its_arrays_names_the_missing_file(shared_path):
    path = saved(shared_path / "a.xdmf", meshio.Mesh(POINTS, [("triangle", TRIANGLES)]))
    on_root(WORLD, path.with_suffix(".h5").unlink)
    with pytest.raises(oed.InputError, match=r"a\.h5, which is missing"):
        oed.read_mesh(path, WORLD)
