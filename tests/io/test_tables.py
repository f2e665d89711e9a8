import csv

import numpy as np
import pytest

import oedtoolkit as oed

CLEAN = "id,x,y\n007,1250.5,-2.125\nB 2,3,0.04\n"
SITES = oed.Sites([0, 1, 2, 3], ["007", "b", "c", "d"], widths=[1, 3, 1, 2])


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "line ends": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": '# id  x y\n007  1250.5 -2.125\n"B 2" 3 0.04\n',
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'id,x,y\n007,"1250,5","-2,125"\nB 2,3,"0,04"\n',
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "thousands points": "id;x;y\n007;1.250,5;-2,125\nB 2;3;0,04\n",
    "titles": "Wells, north field\nYear,2020\n\n" + CLEAN,
    "title over semicolons": "Wells, north\nid;x;y\n007;1250,5;-2,125\nB 2;3;0,04\n",
    "empty rows and columns": ",,,,\n,id,x,y,\n\n,007,1250.5,-2.125,\n,,,,\n,B 2,3,4E-2,\n",
    "case and units": CLEAN.replace("id,x,y", " ID , X (m), Y [m]"),
    "other names": CLEAN.replace("id,x,y", "Site_No,Easting,Northing"),
    "unusual id column": CLEAN.replace("id,", "piezometer,"),
    "order": "normal_z,y_utm,x_utm,TargetName\n1,-2.125,1250.5,007\n1,0.04,3,B 2\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_of_a_table_gives_the_same_sites(saved, text):
    sites = oed.read_sites(saved(text))
    assert sites.ids == ("007", "B 2")
    assert sites.points.tolist() == [[1250.5, -2.125], [3, 0.04]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("id,x,y\n", "no rows"),
        ("1,2\n3,4\n", "header row"),
        ("id,lon,lat\na,1,2\n", "coordinates=.*'lon', 'lat'"),
        ("x_utm,x_local\n1,2\n", "'x_utm' or 'x_local'"),
        ("name,well,x\na,b,2\n", "'name' or 'well'"),
        ("x,y,y\n1,2,3\n", "2 columns named 'y'"),
        ("id,x\na,1\n\nb,NaN\n", "line 4, column 'x': 'NaN'"),
        ("id,x\na,1e999\n", "'1e999' is not a number"),
        ("id,x,y\na,1,\n", "line 2, column 'y': an empty cell"),
        ("id,x\na,1\na,2\n", "line 3.*also on line 2"),
        ("id,x\n,1\n", "id is empty"),
        ("id,x\na,1\nTotal,1\n", "line 3.*delete the row"),
        ("id,x,y\na,1,5,2,5\n", "line 2: the header has 3 cells and this row has 5"),
        ("id,x,y,depth\na,1,2,3\nb,1,3\n", "line 3: the header has 4"),
        ("id;x\na;1.234\n", "1.234 with decimal='.' and 1234 with"),
        ("id;x\na;1,234\n", "1234 with decimal='.' and 1.234 with"),
        ('id,x\na,"1,234"\nb,2.5\n', "line 2.*'1,234'"),
        ("id;x;y\na;1.234;2,5\n", "line 2.*'1.234'"),
        ("id;x\na;1.5\nb;2,5\n", "line 3.*decimal mark"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(saved, text, cause):
    with pytest.raises(oed.InputError, match=cause):
        oed.read_sites(saved(text))


def test_options_settle_what_a_file_leaves_open(saved):
    path = saved("Ort;Nr;Name;Hoch;Rechts\nHöhe;1;a;1.234;5,678\n", "cp1252")
    table = oed.read_table(path, decimal=",", encoding="cp1252")
    sites = oed.read_sites(table, id="ort", coordinates=["rechts", "hoch"])
    assert (sites.ids, sites.points.tolist()) == (("Höhe",), [[5.678, 1234]])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(oed.InputError, match=r"cannot read .*absent"):
        oed.read_table(tmp_path / "absent.csv")


def test_sites_without_ids_are_numbered(saved):
    sites = oed.read_sites(saved("x\n0.5\n1.234\n"))
    assert (sites.ids, sites.points.tolist()) == (("0", "1"), [[0.5], [1.234]])


def test_other_columns_come_as_numbers_text_or_flags(saved):
    table = oed.read_table(saved("Screen top (m),cost,Installed,kind\n1,,YES,a\n2,30,,b\n"))
    assert table.numbers(["screen_top", "cost"], empty=0).tolist() == [[1, 0], [2, 30]]
    assert table.flags("installed").tolist() == [True, False]
    assert table.text("KIND") == ["a", "b"]
    assert "screen top (M)" in table
    assert "screen top (ft)" not in table
    with pytest.raises(oed.InputError, match="line 2, column 'kind': write yes or no"):
        table.flags("kind")


def test_readings_are_sensor_major_in_the_order_of_the_file(saved):
    path = saved(
        "id,x,value_1,value_2,value_3,value_std\nd,3,1,2,,9\nc,2,,,,\nb,1,3,4,5,9\n007,0,6,,,9"
    )
    indices, values = oed.read_readings(path, SITES)
    assert (indices.tolist(), values.tolist()) == ([3, 1, 0], [1, 2, 3, 4, 5, 6])


def test_the_column_of_readings_is_the_only_one_or_is_named(saved):
    assert oed.read_readings(saved("well,head\nc,2.5\n"), SITES)[1].tolist() == [2.5]
    path = saved("well,head,depth\nc,2.5,7\n")
    assert oed.read_readings(path, SITES, values="depth")[1].tolist() == [7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,value\n7,1\n", "line 2.*'007'.*leading zeros"),
        ("id,value\ne,1\n", "no site has the id 'e'; the ids are 007"),
        ("id,value\nc,1\nc,2\n", "also on line 2"),
        ("id,value\nc,\n", "no readings"),
        ("value\n1\n", "id="),
        ("id,head,depth\nc,1,2\n", "values=.*'head', 'depth'"),
        ("id,u,v\nd,1,\n", "line 2: sensor 'd' gives 2"),
        ("id,u,v\nd,1,2\nc,,3\n", "line 3: sensor 'c' gives 1"),
    ],
)
def test_readings_that_do_not_fit_the_sites_are_refused(saved, text, cause):
    with pytest.raises(oed.InputError, match=cause):
        oed.read_readings(saved(text), SITES)


def test_written_ids_stay_text_and_read_back(tmp_path):
    at_risk = [
        "007",
        "=1+1",
        "+a",
        "-2",
        "@A1",
        "1E5",
        "3-4",
        "1.10",
        "MAR1",
        "true",
        "1" * 16,
        "'=a",
    ]
    plain = ["0", "12", "W-01", "12b", 'a,"b";c', "'quoted", "Brønn"]
    ids = at_risk + plain
    x = np.random.default_rng(0).normal(size=len(ids)) * 1e6
    path = tmp_path / "sites.csv"
    oed.write_csv(path, {"id": ids, "x": x})
    with path.open(encoding="utf-8-sig", newline="") as file:
        written = [row["id"] for row in csv.DictReader(file)]
    assert written == [f"'{name}" for name in at_risk] + plain
    sites = oed.read_sites(path)
    assert list(sites.ids) == ids
    np.testing.assert_array_equal(sites.points[:, 0], x)
