"""Bounds are numbers, codes are not, stored types stay as they are, and no row of data passes for a title."""

import json
import random
import shlex
import sqlite3
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from fedatlas.datasets.opening import open_tables, read_folder
from fedatlas.errors import DataError
from fedatlas.io import table as raw
from fedatlas.io.limits import MAX_CELL_CHARACTERS
from fedatlas.io.reading import ReadOptions, read_table
from fedatlas.io.sql import read_sql
from fedatlas.server_app.compose import compose_settings

FORMS = ["--nodes n.csv --id id --label y", "--tables n.csv --label n.y"]
MCC = [5411, 5812, 4829, 6011, 7995, 742]


def types(desk):
    return {one.name.removeprefix("n."): one.type for one in read_folder(desk.folder / "site")[0].columns}


def drawn(values, count=240):
    return random.Random(0).choices(values, k=count)


@pytest.mark.parametrize("keys", FORMS)
@pytest.mark.parametrize(
    ("plain", "bounds"),
    [
        (range(20, 60), {"> 89": 89, "≥90": 90, "90+": 90, "90 or older": 90}),
        ([0.02, 0.5, 1.25, 3.5, 0.07], {"<0.01": 0.01, "<= 0.005": 0.005}),
    ],
)
def test_a_bound_is_its_number(keys, plain, bounds, desk):
    cells = drawn([*plain, *list(bounds) * 5])
    desk.column(cells)
    desk.init(keys=keys)
    (values,) = desk.read().values.values()
    assert values.tolist() == [bounds.get(cell, cell) for cell in cells]


@pytest.mark.parametrize("keys", FORMS)
@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("admitted_from_concept_code", [0, 7103, 8870, 39000011], "category"),
        ("mcc", MCC, "category"),
        ("zip", [10115, 80331, 20095, 50667], "category"),
        ("icd9", ["250.01", "428", "401.9", "V45.81"], "category"),
        ("x", [38004207, 8717, 8756, 581379, 8940], "category"),
        ("x", ["<30", ">30", "NO"], "category"),
        ("x", ["<=50", ">50"], "category"),
        ("x", [2018, 2019, 2021, 2023], "number"),
        ("x", [1000, 2500, 5000, 12000, 4999], "number"),
        ("number_diagnoses", range(1, 9), "number"),
        ("distance_to_store", range(1, 9), "number"),
        ("pulse", range(50, 120), "number"),
    ],
)
def test_digits_are_codes_or_quantities(keys, name, values, kind, desk):
    desk.column(drawn(values), name=name)
    desk.init(keys=keys)
    assert types(desk) == {name: kind}


def test_an_id_of_a_concept_is_a_category_and_a_stated_type_wins(desk):
    desk.column(drawn(MCC), name="visit_concept_id")
    desk.init()
    assert types(desk) == {"visit_concept_id": "category"}
    desk.init("--type visit_concept_id=number")
    assert types(desk) == {"visit_concept_id": "number"}


def test_stored_types_are_read_without_becoming_text(desk, monkeypatch):
    numbers, count = np.linspace(0.5, 9.5, 40), 40
    columns = {
        "id": range(count),
        "y": [0, 1] * 20,
        "x": numbers,
        "on": [date(2024, 1, 1 + at % 28) for at in range(count)],
    }
    columns |= {"flag": [True, True, False, None] * 10, "v": [[one, -one] for one in numbers.tolist()]}
    parquet.write_table(pa.table(columns), desk.folder / "n.parquet")
    desk.init(keys="--nodes n.parquet --id id --label y")
    written, text_of = [], raw.text_of
    monkeypatch.setattr(raw, "text_of", lambda cells: written.append(str(cells.type)) or text_of(cells))
    read, rows = desk.examples().records()
    assert set(written) == {"int64"}
    np.testing.assert_array_equal(
        [read.values[name] for name in ("x", "v[0]", "v[1]")], [numbers[rows]] * 2 + [-numbers[rows]]
    )
    np.testing.assert_array_equal(read.values["flag"], np.array(columns["flag"], float)[rows])
    np.testing.assert_array_equal(read.values["on"], 19723 + rows % 28)


def test_a_typed_graph_keeps_the_types_of_its_files(desk):
    parquet.write_table(
        pa.table({"id": ["a", "b", "c"], "y": [0, 1, 0], "x": [0.5, 1.5, None]}), desk.folder / "p.parquet"
    )
    desk.write("d.csv", "id,dose\nd1,2.5\nd2,3.5\n")
    desk.init(keys="--nodes patient=p.parquet --nodes drug=d.csv --id id --label y")
    schema, mapping = read_folder(desk.folder / "site")
    assert open_tables(desk.folder / "site", mapping).nodes.table.stored["x"].type == pa.float64()
    found = {one.plain_name: desk.values(one.name) for one in schema.columns if one.type == "number"}
    assert found == {"dose": [2.5, 3.5, None, None, None], "x": [None, None, 0.5, 1.5, None]}


def test_a_database_keeps_its_types_and_a_mixed_column_is_text(tmp_path):
    with sqlite3.connect(tmp_path / "a.db") as connection:
        connection.executescript("create table t (n, x, mixed); insert into t values (1, 0.5, 7), (2, null, '007');")
    table = read_sql(tmp_path / "a.db", "t")
    assert [str(cells.type) for cells in table.stored.values()] == ["int64", "double", "string"]
    assert [cells.to_pylist() for cells in table.columns.values()] == [["1", "2"], ["0.5", ""], ["7", "007"]]


def write_each_format(folder, rows):
    parquet.write_table(pa.Table.from_pylist(rows), folder / "n.parquet")
    (folder / "n.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return [folder / "n.parquet", folder / "n.jsonl"]


def test_an_empty_list_is_no_label_and_a_null_is_unknown(desk):
    lists = [["a"], [], ["a", "b"], None]
    for file in write_each_format(desk.folder, [{"id": f"n{at}", "y": one, "x": at} for at, one in enumerate(lists)]):
        desk.init("--label-separator , --public y", keys=f"--nodes {file} --id id --label y")
        np.testing.assert_array_equal(desk.read().labels, [[1, 0], [0, 0], [1, 1], [np.nan] * 2])


def test_the_limit_on_a_cell_holds_in_every_format(desk):
    rows = [
        {"id": "a", "y": 0, "x": "é" * MAX_CELL_CHARACTERS},
        {"id": "b", "y": 1, "x": "e" * (MAX_CELL_CHARACTERS + 1)},
    ]
    with sqlite3.connect(desk.folder / "n.db") as connection:
        connection.execute("create table n (id, y, x)").executemany("insert into n values (:id, :y, :x)", rows)
    for file in (*write_each_format(desk.folder, rows), "n.db"):
        assert "2, column 'x': A cell is over 131,072" in desk.init(keys=f"--tables {file} --label n.y", status=2)


def test_floats_that_have_rounded_an_id_stop_init_until_they_are_meant(desk):
    write_each_format(desk.folder, [{"id": 2.0**60 + 1024 * at, "y": at % 2} for at in range(4)])
    keys = "--nodes n.parquet --id id --label y"
    assert "A column of floats has rounded the id" in desk.init(keys=keys, status=2)
    desk.init("--as-written id", keys=keys)
    assert len(desk.read().ids) == 4


def test_rounded_links_of_a_database_stop_init(desk):
    desk.write("n.csv", [["account", "y"], *([123000000000 + at, at % 2] for at in range(30))])
    desk.write("e.csv", [["account", "x"], ["1.23E+11", 1.5], *([123000000000 + at % 30, at / 7] for at in range(90))])
    said = desk.init("--link e.account=n", 2, keys="--tables n.csv --tables e.csv --label n.y")
    assert "line 2, column 'account': A spreadsheet has rounded the id" in said


@pytest.mark.parametrize(
    "rows",
    ["3,4\n5,6\n1,2\n7,3\n", "1,2\n3,4\n5,6\n7,3\n", "3,x\n1,2\n5,y\n7,z\n", "1,2,3\n3,4,1\n5,6,2\n7,3,1\n"],
    ids=["later", "first", "among words", "with a weight"],
)
def test_a_row_that_equals_the_column_numbers_is_no_header(rows, desk):
    desk.write("n.csv", [["id", "y"], *([at, at % 2] for at in range(1, 8))])
    desk.write("e.csv", rows)
    ends = "--edges e.csv --source 1 --target 2"
    assert "--no-header" in desk.init(ends, 2)
    desk.init(f"{ends} --no-header")
    assert desk.read().edges.shape == (2, 4)


def test_figures_are_names_only_if_that_is_said(desk):
    desk.write("n.csv", [["id", "y"], *([at, at % 2] for at in range(1, 8))])
    desk.write("e.csv", "0,1\n3,4\n5,6\n")
    ends = "--edges e.csv --source 0 --target 1"
    assert "--header" in desk.init(ends, 2)
    desk.init(f"{ends} --header")
    assert desk.read().edges.tolist() == [[2, 4], [3, 5]]
    desk.write("e.csv", [[at, datetime(2024, 1, at), at / 4] for at in range(1, 8)])
    assert "look like a row of data" in desk.init(keys="--tables n.csv --tables e.csv --label n.y", status=2)


def test_data_above_the_header_is_data_and_a_title_is_not(tmp_path):
    (file := tmp_path / "t.csv").write_text("Account:,DE12,EUR\n17,0,2.5\n9,1,3\nid,y,x\n3,0,1.5\n4,1,7\n")
    table = read_table(file, ["id"])
    assert (table.columns["id"].to_pylist(), table.lines.tolist()) == (["17", "9", "3", "4"], [2, 3, 5, 6])
    with pytest.raises(DataError, match="lines 2, 3: only the other rows show that this is data"):
        read_table(file, ["id"], row_by_row=True)
    file.write_text("Edges\n7,\n1,2\n2,3\n")
    assert read_table(file, ["1", "2"], ReadOptions(header=False)).columns["1"].to_pylist() == ["7", "1", "2"]


@pytest.mark.parametrize(("choice", "count"), [("skip", 3), ("keep", 4)])
def test_a_flag_settles_a_row_that_may_be_totals(choice, count, desk):
    desk.write("n.csv", "id,y,x\nann,0,10\nbob,1,20\ncyd,0,30\nsumma,,60")
    desk.init(f"--totals {choice}")
    assert len(desk.read().ids) == count


def test_a_spreadsheets_days_are_dates_under_such_a_name(desk):
    desk.column([45292, 45293, 45300], name="admitted")
    desk.init()
    assert desk.values("admitted") == [19723, 19724, 19731]


def test_a_row_of_units_is_passed_over(desk):
    desk.write("n.csv", "id,y,x\n,,kg\na,0,1.5\nb,1,2.5\n")
    assert "as units: line 2" in desk.init()
    assert desk.values() == [1.5, 2.5]


def test_an_odd_time_is_read_if_it_is_meant(desk):
    desk.edges(["2024-01-02", "2204-01-03", "2024-01-04"])
    desk.init("--edges e.csv --source s --target t --edge-time x --as-written x")
    assert desk.read().edge_times.tolist() == [19724, 85468, 19726]


@pytest.mark.parametrize("name", ["Köln", "St. Mary's", "北京 (east)", "A&E"])
def test_a_site_folder_may_have_any_name(name, desk):
    desk.column(drawn(range(50), 40))
    desk.says(f"init --nodes n.csv --id id --label y --out {shlex.quote(name)}")
    dataset = compose_settings(["dataset=tables", f"dataset.sites=[{name}, 'a, b',{name}2]"]).dataset
    assert dataset.sites == (name, "a, b", f"{name}2")
    assert compose_settings(["dataset=tables", "dataset.sites=[a]", "dataset.owner=Größe"]).dataset.owner == ("Größe",)
    if name == "St. Mary's":
        settings = "sites=2 rounds=1 strategy=fedavg compare_alone=false report=false output=out"
        assert "Mary" in desk.says(f"run dataset=tables {shlex.quote(f'dataset.sites=[{name}]')} {settings}")
