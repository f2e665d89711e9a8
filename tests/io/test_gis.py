import json
import sqlite3
import struct
from dataclasses import replace

import numpy as np
import pytest
from launching import launch
from studies import random_study

import oedtoolkit as oed

IDS = ["007", "=1+1", "Brønn", "3-4", "12", "f", "g", "h"]


def study_at(origin, size=1000.0):
    study = random_study(0, sites=8, noise=oed.Noise(0.1))
    points = origin + size * study.sites.points
    return replace(study, sites=study.sites.replace(points=points, ids=IDS))


def geopackage(path):
    """Its system's code, and each row with its point, read as the standard lays them out."""
    database = sqlite3.connect(path)
    database.row_factory = sqlite3.Row
    system = database.execute(
        "SELECT organization, organization_coordsys_id FROM gpkg_spatial_ref_sys "
        "JOIN gpkg_geometry_columns USING (srs_id)"
    ).fetchone()
    rows = [dict(row) for row in database.execute("SELECT * FROM sites")]
    database.close()
    return tuple(system), [row | {"at": struct.unpack("<2d", row["geom"][-16:])} for row in rows]


def test_a_geopackage_keeps_the_coordinates_and_the_plan(tmp_path):
    study = study_at([500_000, 4_100_000])
    plan = oed.plan(study, 2, installed=["007"], forbidden=["f"], costs=100)
    oed.write_gis(tmp_path / "a.gpkg", plan, "EPSG:32615")
    system, rows = geopackage(tmp_path / "a.gpkg")
    assert system == ("EPSG", 32615)
    assert [row["id"] for row in rows] == IDS
    np.testing.assert_array_equal([row["at"] for row in rows], study.sites.points)
    marked = {"007": "installed", "f": "forbidden"} | dict.fromkeys(plan.design.ids, "new")
    assert [row["status"] for row in rows] == [marked.get(name, "candidate") for name in IDS]
    worth = {x.id: x.worth for x in plan.assessment.sensors if not x.installed}
    assert [row["worth"] for row in rows] == [worth.get(name) for name in IDS]
    assert {row["cost"] for row in rows} == {100}

    oed.write_gis(tmp_path / "a.gpkg", plan.design, candidates=False)
    system, rows = geopackage(tmp_path / "a.gpkg")
    assert system[0] != "EPSG"
    assert {row["id"] for row in rows} == {"007", *plan.design.ids}


def test_the_other_layers_of_a_geopackage_stay(tmp_path):
    from pyogrio import list_layers, raw

    oed.write_gis(path := tmp_path / "a.gpkg", oed.Sites([[0.5, 0.5]], ["old"]))
    shapes = np.array([struct.pack("<BI2d", 1, 1, 0, 0)], object)
    raw.write(path, shapes, [], [], layer="rivers", geometry_type="Point", crs="EPSG:4326")
    oed.write_gis(path, oed.Sites([[1.5, 0.5]], ["new"]))
    assert sorted(list_layers(path)[:, 0]) == ["rivers", "sites"]
    assert [row["id"] for row in geopackage(path)[1]] == ["new"]


def test_a_site_with_readings_in_hand_is_marked(tmp_path):
    design = oed.evaluate(study_at([0, 0]), ["g"])
    oed.write_gis(tmp_path / "a.gpkg", replace(design, given=[4]))
    marked = {row["id"]: row["status"] for row in geopackage(tmp_path / "a.gpkg")[1]}
    assert (marked["12"], marked["g"], marked["h"]) == ("read", "new", "candidate")


@pytest.mark.parametrize(
    ("crs", "point", "degrees"),
    [
        # Each projection's own origin. EPSG lists the northing or latitude first in the last three.
        ("EPSG:32615", [500_000, 0], [-93, 0]),
        (3857, [6_378_137 * np.pi / 4, 0], [45, 0]),
        ("EPSG:3035", [4_321_000, 3_210_000], [10, 52]),
        ("EPSG:2193", [1_600_000, 10_000_000 - 4_427_757.2186], [173, -40]),
        ("EPSG:4326", [-93.5, 41.25], [-93.5, 41.25]),
    ],
)
def test_geojson_has_longitude_and_then_latitude(tmp_path, crs, point, degrees):
    oed.write_gis(tmp_path / "a.geojson", oed.Sites([[*point, -12.5]], ["007"]), crs)
    tree = json.loads((tmp_path / "a.geojson").read_text())
    [feature] = tree["features"]
    assert "crs" not in tree
    assert feature["geometry"]["coordinates"] == pytest.approx(degrees, abs=1e-6)
    assert (feature["properties"]["id"], feature["properties"]["z"]) == ("007", -12.5)


@pytest.mark.parametrize(
    ("name", "points", "crs", "cause"),
    [
        ("a.geojson", [[0.5, 0.5]], None, "name the sites' coordinate system"),
        ("a.geojson", [[500_000, 4_100_000]], 4326, "far outside"),
        ("a.gpkg", [[500_000, 4_100_000]], 4326, "far outside"),
        ("a.gpkg", [[41, -93]], 4326, "x is the easting or longitude"),
        ("a.gpkg", [[4_100_000, 500_000]], 32615, "x is the easting or longitude"),
        ("a.gpkg", [[-93.2, 45.1]], 32615, "far outside"),
        ("a.geojson", [[501.2, 4101]], 32615, "far outside"),
        ("a.gpkg", [[0, 0]], "EPSG:1", "not a known system"),
        ("a.gpkg", [[0, 0]], "EPSG:5703", "not a known system"),
        ("a.gpkg", [[0, 0]], "EPSG:4978", "not a known system"),
        ("a.shp", [[0, 0]], None, "must end in"),
        ("a.gpkg", [0.5], None, "only one coordinate"),
        ("a.gpkg", None, None, "no coordinates"),
    ],
)
def test_what_cannot_be_mapped_is_refused(tmp_path, name, points, crs, cause):
    with pytest.raises(oed.InputError, match=cause):
        oed.write_gis(tmp_path / name, oed.Sites(points, ["a"]), crs)
    assert not list(tmp_path.iterdir())


def test_the_command_writes_a_map_or_refuses_before_the_work(tmp_path):
    study_at([500_000, 4_100_000]).save(tmp_path / "study.h5")
    design = ["oed", "design", "study.h5", "--budget", "2", "--out", "plan", "--gis", "a.geojson"]
    assert "--crs 'EPSG:32615'" in launch(*design, cwd=tmp_path, status=1).stderr
    assert not (tmp_path / "plan").exists()
    assert "ERROR" not in launch(*design, "--crs", "32615", cwd=tmp_path).stderr
    found = [x["properties"] for x in json.loads((tmp_path / "a.geojson").read_text())["features"]]
    new = {each["id"] for each in found if each["status"] == "new"}
    assert new == set(oed.load(tmp_path / "plan").design.ids)
