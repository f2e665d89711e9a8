import csv
import datetime
import io
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from launching import launch
from studies import random_study

import oedtoolkit as oed
from oedtoolkit.cli.options import with_flags
from oedtoolkit.core.errors import InputWarning
from oedtoolkit.core.schedule import Schedule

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
    "no header": CLEAN.partition("\n")[2],
    "a comment and no header": CLEAN.replace("id,x,y", "# Surveyed in the spring of 2020"),
    "comments": '# Wells\n# id, x (m), y (m)\n007 1250.5 -2.125\n# C 1 2\n"B 2" 3 .04',
    "a comment as wide as the header": "# well name list\n" + CLEAN + "# C,1,2\n",
    "a tight comment header": "#" + CLEAN,
    "a comment header in another order": "# y (m) x (m) id\n-2.125,1250.5,007\n.04,3,B 2\n",
    "a row of units": CLEAN.replace("y\n", "y\n,m,[metres]\n"),
    "groups above units": "Well,Place,\n" + CLEAN.replace("y\n", "y\n-,m,m\n"),
    "no units": CLEAN.replace("y\n", "y\n-,,-\n"),
    "a header of two rows": CLEAN.replace("id,x,y", "Well,Place,\n,x,y"),
    "an index": ",piezometer,x,y\n0,007,1250.5,-2.125\n1,B 2,3,0.04\n",
    "an unnamed column of notes": "id,x,y,\n007,1250.5,-2.125,dry\nB 2,3,0.04,\n",
    "no-break spaces": "id;x;y\n007;1\u202f250,5;−2,125\nB\xa02;3;0,04\n",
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
        ("1 0.5 0.5\n2 0.1 0.2\n", "no header row: give id='column 1'"),
        ("0,1\n0.5,0.25\n", "header row"),
        ("x,y,piezometer\n0.5,0.5,1\n0.1,0.2,2\n", "id='piezometer' if that holds ids"),
        ('"",x,y\n"1",0.5,0.5\n"2",0.1,0.2\n', "id='column 1' if that holds ids"),
        ("piezometer,x\n1,0.5\n2,0.1\n2,0.2\n", "line 4.*also on line 3"),
        ("id,x (km),y (m)\na,1,2\n", r"mixes units in 'x \(km\)' and 'y \(m\)'"),
        ("id,x,y\n,km,m\na,1,2\n", "mixes units"),
        ("# x y\n# km m\n0.5 2\n", "mixes units"),
        ("id,x_km,y_m\na,1,2\n", "mixes units"),
        ("id,x in m,y in m,z [ft amsl]\na,1,2,3\n", "mixes units"),
        ("id,x,y\na,tbd,tbd\nb,1,2\n", "line 2.*'tbd'"),
        ('id,x,note\na,1,"6 inch\nb,2,\n', "quote"),
        ("id,x,cost\na,1,$5\nb,2,€5\n", "one currency"),
        ("id,x,cost,currency\na,1,5,USD\nb,2,5,EUR\n", "one currency"),
        ("id,x,drilling cost,sensor cost\na,1,90,5\n", "'drilling cost' or 'sensor cost'"),
        ("id,x (ft),y (ft),z (mAOD)\na,1,2,3\n", "mixes units"),
        ("id,x_m,y_m,z_ft_amsl\na,1,2,3\n", "mixes units"),
        ("id,x,cost\na,1,12k\n", "'12k' is not a number"),
        ("id;x;cost\na;1;12,000\n", "12000 with decimal='.'"),
        ('id,x,cost\na,"1,5","1,250"\n', "1250 with decimal='.'"),
        ("id,lon,lat\na,1,2\n", "coordinates=.*'lon', 'lat'"),
        ("x_utm,x_local\n1,2\n", "'x_utm' or 'x_local'"),
        ("name,well,x\na,b,2\n", "'name' or 'well'"),
        ("x,y,y\n1,2,3\n", r"coordinate y in 'y \[column 2\]' or 'y \[column 3\]'"),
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
        ("id,value\n7,1\n", "line 2.*'7'; the ids are 007.*leading zeros"),
        ("id,value\ne,1\n", "no site has the id 'e'; the ids are 007"),
        ("id,value\nc,1\nc,2\n", "also on line 2"),
        ("id,value\nc,\n", "no readings"),
        ("value\n1\n", "id="),
        ("id,date\nc,20200102\n", "besides any dates"),
        ("id,Sample date\nc,43832\n", "besides any dates"),
        ("id,sampled\nc,20200102\n", "besides any dates"),
        ("id,level above datum,salinity\nc,1,2\n", "values="),
        ("id,measured\nc,20200102\n", "besides any dates"),
        ("id,Well No\nc,1\n", "besides any dates"),
        ("id,value,uom\nc,1,mg/L\n007,500,ug/L\n", "mixes units in 'mg/L' and 'ug/L'"),
        ("id,cost\nc,5\n", "besides any dates"),
        ("c,dry\n007,2\n", "starts with the site 'c'"),
        ("id,value\nc,dry\n007,2\n", "line 2.*'dry'"),
        ("id,value\nc,#DIV/0!\n", "line 2.*'#DIV/0!'"),
        ("id,value,unit\nc,1,m\n007,120,cm\n", "mixes units in 'm' and 'cm'"),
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
        "# 1",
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


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("0.5 2\n0.25 4\n", "01"),
        ("  0.5\t2\r  0.25\t4\r", "01"),
        ("0,5;2\n0,25;4\n", "01"),
        ("piezometer,x,y\n1,0.5,2\n2,0.25,4\n", "12"),
        ("piezometer,x,y\n1.0,0.5,2\n2.0,0.25,4\n", ("1.0", "2.0")),
        ("x,y,tag\n0.5,2,P1\n0.25,4,P2\n", ("P1", "P2")),
        ("x,y,aquifer,tag\n0.5,2,Q1,#1\n0.25,4,Q2,1a\n", ("#1", "1a")),
        ("x,y,kind,screen\n0.5,2,old,10\n0.25,4,new,20\n", "01"),
        (",x,y\n0,0.5,2\n1,0.25,4\n", "01"),
        ("depth,x,y,layer\n1,0.5,2,1\n2,0.25,4,2\n", "01"),
        ("date,x,y\n2020-01-02,0.5,2\n2020-01-03,0.25,4\n", "01"),
    ],
)
def test_no_row_is_lost_and_no_id_is_shifted(saved, text, ids):
    sites = oed.read_sites(saved(text))
    assert (sites.ids, sites.points.tolist()) == (tuple(ids), [[0.5, 2], [0.25, 4]])


def test_a_first_column_of_whole_numbers_is_what_the_user_says(saved):
    path = saved("1 0.5\n2 0.25\n")
    assert oed.read_sites(path, id="column 1").points.tolist() == [[0.5], [0.25]]
    assert oed.read_sites(path, id="none").points.tolist() == [[1, 0.5], [2, 0.25]]


@pytest.mark.parametrize(
    "text",
    [
        "2 5.5\n1 4.25\n",
        "3 NA\n2 5.5\n1 4.25\n",
        "id,value,unit\n2,5.5,m\n1,4.25,Metres\n3,,\n",
        "piezometer,head\n2,5.5\n3,NA\n1,4.25\n4,#N/A\n",
        "date,piezometer,head,head_std,remarks\n20200102,2,5.5,1,\n20200103,1,4.25,1,ice\n",
        ",piezometer,head\n0,2,5.5\n1,1,4.25\n",
        "# piezometer, head (m)\n2 5.5\n1 4.25\n",
        "piezometer,head\n-,m\n2,5.5\n1,4.25\n3,NA\n",
    ],
)
def test_every_form_of_readings_keeps_each_with_its_piezometer(saved, text):
    sites = oed.read_sites(saved("piezometer,x\n1,0.1\n2,0.2\n3,0.3\n4,0.4\n"))
    indices, values = oed.read_readings(saved(text), sites)
    assert (indices.tolist(), values.tolist()) == ([1, 0], [5.5, 4.25])


def test_loggers_may_have_numbers_for_ids_and_one_unit(saved):
    times = Schedule((), np.full(4, -1), np.tile([1.0, 2.0], 2), np.zeros(4, int))
    sites = oed.Sites([0, 1], [7, 12], widths=2, schedule=times)
    text = "Pumping test\ntime,7,12\nh,m,m\n1,0.5,NA\n2,1.5,2.5\n"
    found = oed.read_readings(saved(text), sites).with_gaps
    np.testing.assert_array_equal(found, [0.5, 1.5, np.nan, 2.5])
    with pytest.raises(oed.InputError, match="mixes units"):
        oed.read_readings(saved(text.replace("m,m", "m,cm")), sites)


@pytest.mark.parametrize(
    "text",
    [
        'id,cost\nb,"12,000"\nc,1200\nd,NA\n',
        'id,cost\nb,"$12,000.00"\nc,$1200\nd,\n',
        "id\tcost\nb\t$ 12,000\nc\t$ 1,200\n",
        "id;cost\nb;12.000 €\nc;1.200,00 €\n",
        "id;x;Drilling cost\nb;0,5;12.000\nc;1;1.200\n",
        "id,price\nb,12 000 USD\nc,1200.000\n",
    ],
)
def test_costs_are_read_as_accounts_show_them(saved, text):
    costs = oed.read_constraints(saved(text), SITES).terms.cost
    np.testing.assert_array_equal(costs, [np.nan, 12_000, 1200, np.nan])


@pytest.mark.parametrize("name", ["Brønn 2", "Forêt", "Ñ3", "São João", "Süd", "Éze", "Å1", "Côte"])
def test_a_short_file_keeps_its_accents_in_every_usual_encoding(saved, name):
    text = f"id,x,T (°C)\r\n{name},1,4\r\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert oed.read_sites(saved(text, encoding)).ids == (name,)
    with pytest.warns(InputWarning, match="not Unicode"):
        assert oed.read_sites(saved(text, "cp1252")).ids == (name,)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Скважина", "cp1251"),
        ("Łódź", "cp1250"),
        ("井戸1", "cp932"),
        ("井1", "gbk"),
    ],
)
def test_another_encoding_is_pointed_out_and_can_be_named(saved, name, encoding):
    path = saved(f"id,x\n{name},1\n", encoding)
    with pytest.warns(InputWarning, match="misspelt, give its encoding"):
        assert oed.read_sites(path).points.tolist() == [[1]]
    assert oed.read_sites(oed.read_table(path, encoding=encoding)).ids == (name,)


def test_a_file_that_is_not_text_is_refused(saved):
    with pytest.raises(oed.InputError, match=r"not text.*encoding="):
        oed.read_sites(saved("id,x\na,1\n", "utf-16-le"))


@pytest.mark.parametrize("header", ["", "piezometer,level\n"])
def test_an_id_that_could_name_a_column_is_no_header(saved, header):
    sites = oed.Sites([0, 1, 2, 3], ["A", "T", "X", "Z"])
    found = oed.read_readings(saved(f"{header}A,1\nT,2\nX,3\nZ,4\n"), sites)
    assert found.values.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["forbidden", "Exclude", "forbidden area"])
def test_a_row_of_flags_is_no_header(saved, name):
    sites = oed.read_constraints(saved(f"obsnme,{name}\nb,no\nc,yes\nd,x\n007,-\n"), SITES)
    assert sites.terms.forbidden.tolist() == [False, False, True, True]


def test_a_rate_or_an_account_is_no_cost(saved):
    sites = oed.read_sites(saved("id,x,cost per m,cost centre,cost per site\na,1,120,4711,900\n"))
    assert sites.terms.cost.tolist() == [900]


def test_columns_with_one_name_can_each_be_read(saved):
    table = oed.read_table(saved("id,depth,depth\na,1,2\n"))
    assert table.numbers("depth [column 3]").tolist() == [2]
    with pytest.raises(oed.InputError, match="2 columns named 'depth'"):
        table.numbers("depth")
    with pytest.raises(oed.InputError, match="a different name for each column"):
        oed.read_ensemble(table, 0.1)


def test_a_random_table_gives_its_numbers_however_it_is_saved(saved):
    rng, header = np.random.default_rng(0), ["piezometer", "east", "north"]
    tops = [[], [["id", "x", "y"]], [header], [["The north field"], header, ["-", "m", "m"]]]
    for _ in range(300):
        count, mark, top = rng.integers(1, 60), rng.choice([*",;\t| "]), tops[rng.integers(4)]
        points = (rng.normal(size=(count, 2)) * 10.0 ** rng.integers(6)).round(4).tolist()
        starts = ["W", "North well ", "0" if top else "P-"]
        ids = [f"{rng.choice(starts)}{n}" for n in range(count)]
        decimal = rng.choice([".", ","]) if top or mark != " " else "."
        rows = [[f"{x:.4f}".replace(".", decimal) for x in point] for point in points]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=mark)
        writer.writerows([*top, *([name, *row] for name, row in zip(ids, rows, strict=True))])
        sites = oed.read_sites(saved(text.getvalue(), rng.choice(["utf-8", "utf-16"])))
        assert (list(sites.ids), sites.points.tolist()) == (ids, points), text.getvalue()


@pytest.mark.parametrize("header", ["member,0,1", ",0,1", "0,1,2", "0,1,flux", "draw,7,12"])
def test_columns_may_be_named_by_numbers(saved, header):
    table = oed.read_table(saved(f"{header}\n0,0.5,2.5\n1,1.5,3.5\n"))
    assert table.numbers(header.split(",")[1:]).tolist() == [[0.5, 2.5], [1.5, 3.5]]


def workbook(path, **sheets):
    book = openpyxl.Workbook()  # Its first sheet stays empty.
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        sheet["A3"].number_format = "000"
    book.save(path)
    return path


def test_a_workbook_gives_what_excel_shows(tmp_path):
    rows = [["Wells"], ["id", "x", "y", "date", "installed"]]
    rows += [[7, 1.234, 1 / 3, datetime.date(2020, 1, 2), True], [12.0, 1e6, "2.5"]]
    table = oed.read_table(workbook(tmp_path / "a.xlsx", wells=rows))
    sites = oed.read_sites(table)
    assert (sites.ids, sites.points.tolist()) == (("007", "12"), [[1.234, 1 / 3], [1e6, 2.5]])
    assert sites.terms.installed.tolist() == [True, False]
    with pytest.raises(oed.InputError, match="line 3, column 'date': '2020-01-02"):
        table.numbers("date")


@pytest.mark.parametrize(
    ("form", "shown"),
    [('"MW-"00', "MW-07"), (r"\M\W\-0", "MW-7"), ('"P"-General', "P-7"), ('0" m"', "7")],
)
def test_an_id_keeps_the_prefix_of_its_format(tmp_path, form, shown):
    book = openpyxl.Workbook()
    for row in [["id", "x", "cost"], [7, 0.5, 1200]]:
        book.active.append(row)
    book.active["A2"].number_format, book.active["C2"].number_format = form, '"$"0'
    book.save(tmp_path / "a.xlsx")
    sites = oed.read_sites(tmp_path / "a.xlsx")
    assert (sites.ids, sites.terms.cost.tolist()) == ((shown,), [1200])


def test_a_workbook_s_numbers_say_nothing_of_the_mark_in_its_text(tmp_path):
    rows = [["id", "x", "cost"], ["a", 0.5, "1.200"], ["b", 1.234, 2.125]]
    path = workbook(tmp_path / "a.xlsx", wells=rows)
    with pytest.raises(oed.InputError, match=r"line 2.*1\.200 with decimal='\.' and 1200 with"):
        oed.read_sites(path)
    rows[1][2] = "1.200 €"
    signed = workbook(tmp_path / "b.xlsx", wells=rows)
    for source, decimal, cost in [(path, ".", 1.2), (path, ",", 1200), (signed, None, 1200)]:
        sites = oed.read_sites(oed.read_table(source, decimal=decimal))
        assert sites.points.tolist() == [[0.5], [1.234]]
        assert sites.terms.cost.tolist() == [cost, 2.125]


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "x", "forbidden"], [None, "m"], ["a", 1, "yes"], ["b", 2], ["c", 3]]:
        book.active.append(row)
    for cells in ("A1:A2", "C1:C2", "C3:C4"):
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "a.xlsx")
    assert oed.read_sites(path).terms.forbidden.tolist() == [True, True, False]
    book.active["XFD99999"].number_format = "0"
    book.save(path)
    with pytest.raises(oed.InputError, match="too many cells"):
        oed.read_sites(path)


def test_a_formula_gives_its_saved_result_and_is_refused_without_one(tmp_path):
    path = workbook(tmp_path / "a.xlsx", heads=[["id", "head"], ["c", "=1+2"], ["007", '=""']])
    with pytest.raises(oed.InputError, match=r"line 2.*no saved result"):
        oed.read_readings(path, SITES)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():  # The results, as Excel stores them.
            part = old.read(name).replace(b"1+2</f><v />", b"1+2</f><v>3</v>")
            new.writestr(name, part.replace(b'r="B3"', b'r="B3" t="str"'))
    assert oed.read_readings(tmp_path / "b.xlsx", SITES).values.tolist() == [3]


def test_every_command_takes_the_same_tables_and_names_flags(tmp_path):
    study = random_study(0, sites=4, noise=oed.Noise(0.1))
    ids = ["B 1", "B 2", "B 3", "B 4"]
    replace(study, sites=study.sites.replace(ids=ids)).save(tmp_path / "study.h5")
    terms = [["piezometer", "forbidden"], *([name, name != "B 3"] for name in ids)]
    workbook(tmp_path / "a.xlsx", terms=terms, layout=[["Site_No"], ["B 2"]])
    (tmp_path / "list.dat").write_text("well\nB 4\nB 1\n")
    (tmp_path / "two.csv").write_text("name,well\nB 1,B 2\n")

    def run(*arguments, **options):
        return launch("oed", arguments[0], "study.h5", *arguments[1:], cwd=tmp_path, **options)

    assert "B 3" in run("design", "--budget", "1", "--constraints", "a.xlsx:terms").stdout
    assert "B 2" in run("evaluate", "--sites", "a.xlsx:layout").stdout
    assert "B 4" in run("evaluate", "--sites", "list.dat").stdout
    assert "'layout') with FILE.xlsx:SHEET" in run("evaluate", "--sites", "a.xlsx", status=1).stderr
    assert "choose with --id;" in run("evaluate", "--sites", "two.csv", status=1).stderr

    # A table that the user's own file reads is beyond the reach of flags.
    code = "import oedtoolkit as oed\ndef build(comm): oed.read_sites('two.csv')"
    (tmp_path / "mine.py").write_text(code)
    assert "choose with id=" in launch("oed", "check", "mine.py", cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        (
            "name it with time= or experiment=.",
            "name it with --time-column or --experiment-column.",
        ),
        (
            "1 with decimal='.' and 2 with decimal=','",
            "1 with --decimal '.' and 2 with --decimal ','",
        ),
        ("the mesh's id 'my id= 3' is bad: give id=", "the mesh's id 'my id= 3' is bad: give --id"),
        ("times= needs loggers", "--times needs loggers"),
        ("give max_solves= (--max-solves)", "give max_solves= (--max-solves)"),
    ],
)
def test_advice_is_put_in_flags_and_the_users_text_is_left(python, shell):
    assert with_flags(python) == shell


def test_ids_that_head_columns_lose_their_apostrophe(tmp_path):
    ids, values = ("007", "3-4", "W1"), np.random.default_rng(0).standard_normal((3, 400))
    oed.write_csv(tmp_path / "runs.csv", dict(zip(ids, values, strict=True)))
    assert oed.read_ensemble(tmp_path / "runs.csv", noise=0.1).sites.ids == ids


def test_components_that_are_named_by_axis_or_number_are_put_in_order(tmp_path):
    def values(headings):
        (tmp_path / "data.csv").write_text(f"id,{headings}\na,2.5,1.5\nb,4.5,3.5\n")
        sites = oed.Sites([0, 1], ["a", "b"], widths=2)
        return oed.read_readings(tmp_path / "data.csv", sites).values.tolist()

    for headings in (
        "value_y,value_x",
        "uy,ux",
        "Shift Z (mm),Shift X (mm)",
        "u_2,u_1",
        "u_y (m/s),u_x",
        "u (y),u (x)",
    ):
        assert values(headings) == [1.5, 2.5, 3.5, 4.5]
    for headings in ("velocity,flux", "T_20,T_10", "T_2m,T_1m", "T_0.2,T_0.1", "z=-2,z=-1"):
        assert values(headings) == [2.5, 1.5, 4.5, 3.5]
