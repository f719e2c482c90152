"""Workbooks, Parquet parts, JSON Lines and unusual text read as the clean CSV does. Other formats are named."""

import gzip
import io
import json
import pickle
import tarfile
import zipfile
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
import xlsxwriter
import yaml
from pyarrow import feather, parquet

from fedatlas.io.reading import ReadOptions, read_table
from fedatlas.storage.audit import file_hash
from tests.tables_support import KEYS, as_text, bank_rows, command, make_site, refusal, site_data, without

NODES, EDGES = bank_rows()


def typed(rows):
    kinds = {"balance": float, "amount": float, "is_fraud": int}
    kinds |= dict.fromkeys(("opened", "reviewed", "time"), datetime.fromisoformat)
    return [rows[0], *([kinds.get(name, str)(cell) for name, cell in zip(rows[0], row)] for row in rows[1:])]  # noqa: B905


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in typed(rows)[1:]]


def as_workbook(path, rows):
    return write_workbook(path, Notes=[["Made by the core system"]], Data=[["Export"], [], *typed(rows)])


def as_parts(path, rows):
    table = pa.Table.from_pylist(records(rows))
    parquet.write_to_dataset(table, path, partition_cols=["country" if "country" in rows[0] else "type"])
    (path / "_SUCCESS").touch()
    return path


def as_json_lines(path, rows):
    path.write_bytes(gzip.compress("".join(json.dumps(one, default=str) + "\n" for one in records(rows)).encode()))
    return path


def as_double_colons(path, rows):
    path.write_text(as_text(rows, "\x1f").replace("\x1f", "::"))
    return path


def read(path, *keys, **options):
    return {name: cells.to_pylist() for name, cells in read_table(path, keys, ReadOptions(**options)).columns.items()}


def assert_same_graph(site, clean):
    found, expected = site_data(site).test, site_data(clean).test
    np.testing.assert_allclose(*(np.sort(one.graph.features, axis=1) for one in (found, expected)), atol=1e-6)
    np.testing.assert_array_equal(found.graph.edges, expected.graph.edges)
    np.testing.assert_array_equal(found.graph.ids[found.nodes], expected.graph.ids[expected.nodes])
    np.testing.assert_array_equal(found.labels, expected.labels)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("clean"), NODES, EDGES)


@pytest.mark.parametrize(
    ("write", "options"),
    [(as_workbook, ()), (as_parts, ()), (as_json_lines, ()), (as_double_colons, ("--separator", "::"))],
)
def test_a_format_gives_the_clean_tensors(write, options, clean, tmp_path):
    files = ("--nodes", write(tmp_path / "n", NODES), "--edges", write(tmp_path / "e", EDGES))
    assert command("init", *files, *KEYS, *options, "--out", tmp_path / "site") == 0
    assert_same_graph(tmp_path / "site", clean)


def test_one_workbook_holds_both_tables_and_a_doubt_is_asked_about(clean, tmp_path, capsys):
    book = write_workbook(tmp_path / "bank.xlsx", Old=typed(NODES[:9]), Payments=typed(EDGES), Now=typed(NODES))
    words = ("init", "--nodes", book, "--edges", book, *KEYS, "--out", tmp_path / "site")
    assert command(*words) == 2
    assert "'Old', 'Now' could be meant. Name one with --sheet" in capsys.readouterr().err
    assert command(*words, "--sheet", "Now") == 0
    assert "Read the sheet 'Payments'" in capsys.readouterr().out
    assert_same_graph(tmp_path / "site", clean)


def test_a_sheets_cells_are_read_as_they_show(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["id", "y"], [7, 1], ["007"], [4111111111111111, True], [0.1 + 0.2]], 1):
            sheet.write_row(number, 1, row)
        sheet.merge_range("C3:C4", "a")
    assert read(tmp_path / "t.xlsx", "id") == {
        "id": ["7", "007", "4.11111111111111E+15", "0.3"],
        "y": ["a", "a", "true", ""],
    }
    assert read_table(tmp_path / "t.xlsx", ["id"]).place([0]) == "row 3"
    assert read(tmp_path / "t.xlsx", "2", header=False)["3"] == ["y", "a", "a", "true", ""]


def test_columns_go_by_number_in_a_file_with_no_header(tmp_path, capsys):
    nodes = without(NODES, "reviewed")
    numbers = {name: str(number) for number, name in enumerate(nodes[0], 1)}
    site = make_site(tmp_path / "bare", nodes[1:], EDGES, "--no-header", keys=[numbers.get(key, key) for key in KEYS])
    assert_same_graph(site, make_site(tmp_path / "named", nodes, EDGES))
    assert "header" not in yaml.safe_load((site / "mapping.yaml").read_text())["edges"]
    (site / "accounts.csv").write_text(as_text(without(nodes, "balance")[1:]))
    assert command("check", site) != 0
    assert f"mapping.yaml numbers {len(numbers)}" in "".join(capsys.readouterr())


def test_a_mostly_blank_last_column_counts_without_a_header(tmp_path):
    (tmp_path / "t").write_text("a,1,\nb,2,\nc,3,x\n")
    assert read(tmp_path / "t", "1", header=False)["3"] == ["", "", "x"]


def test_lists_and_records_become_text_and_columns(tmp_path):
    rows = [{"id": 2**62 + 1, "v": [1.0, 2.5, None], "at": {"town": "Köln"}}, {"id": 2, "v": None, "at": {}}]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    expected = {"id": [str(2**62 + 1), "2"], "v": ["[1, 2.5, nan]", ""], "at.town": ["Köln", ""]}
    assert read(tmp_path / "t.parquet", "id") == read(tmp_path / "t.jsonl", "id") == expected
    assert read_table(tmp_path / "t.jsonl", ["id"]).place([1]) == "line 3"


def test_a_stated_separator_may_stand_inside_quotes(tmp_path):
    (tmp_path / "t").write_text('id::name\n1::"a::b"\n2::c, d: e\n')
    assert read(tmp_path / "t", "id", separator="::")["name"] == ["a::b", "c, d: e"]
    assert "give --separator ::" in refusal(tmp_path / "t")


def test_a_quote_in_unquoted_tsv_is_text(tmp_path):
    (tmp_path / "t").write_text('id\tname\n1\t"Weird Al\n2\t"b"\n3\t12" single\n4\t"two\nlines"\n')
    assert read(tmp_path / "t", "id")["name"] == ['"Weird Al', "b", '12" single', "two\nlines"]
    (tmp_path / "t").write_text('id\tname\n1\t"Weird" Al\n')
    assert read(tmp_path / "t", "id")["name"] == ['"Weird" Al']
    (tmp_path / "t").write_text("id\tname\n" + '1\t"a\tb"\n' * 3)
    assert read(tmp_path / "t", "id")["name"] == ["a\tb"] * 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.parquet", pa.table({"id": [2], "extra": [3]}), "differ in the columns 'extra'"),
        ("b.csv", b"id\n2\n", "b.csv is not Parquet"),
        ("_delta_log/0.json", b"{}", "a Delta Lake table"),
    ],
)
def test_a_folder_must_hold_parts_of_one_table(name, content, cause, tmp_path):
    parquet.write_table(pa.table({"id": [1]}), tmp_path / "a.parquet")
    before, file = file_hash(tmp_path), tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content) if isinstance(content, bytes) else parquet.write_table(content, file)
    assert file_hash(tmp_path) != before
    assert cause in refusal(tmp_path)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("t.csv", "id\n1\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (written(zipped), "a zip archive"),
        (written(zipped)[:20], "damaged or cut short"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "as a workbook"),
        (written(lambda file: np.savez(file, x=[1])), "a zip archive"),
        (written(lambda file: feather.write_feather(pa.table({"id": [1]}), file)), "arrow.file"),
        (gzip.compress(tarfile.TarInfo("t.csv").tobuf()), "x-tar"),
        (pickle.dumps({"id": [1]}), "a binary file"),
        (bytes(range(1, 200)), "a binary file"),
        (b'<?xml version="1.0"?>\n<graphml>', "<graphml>', and not a table"),
        ("<html><table>".encode("utf-16"), "starts with '<html>"),
        (b"*Vertices 2\n1 a\n", "starts with '*Vertices"),
        (b'[{"id": 1}, {"id": 2}]', "a document"),
        (b'{\n "id": 1\n}', "a document"),
        (b'{"id": [1, 2], "y": [0, 1]}', "a JSON document"),
        (b'["id", "y"]\n[1, 0]\n', "a document"),
        (b"%PDF-1.4\n", "starts with '%PDF"),
        (b"@prefix e: <e> .\ne:a e:r e:b .\n", "starts with '@prefix"),
        (b"% made\n@relation r\n@data\n1,2\n", "a document"),
        (b'{"id": 1}\n{"id": 2', "line 2: this is not JSON Lines"),
        (b'{"id": 1}\n{"id": 2, "id": 3}', "the key 'id' comes twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_format_is_refused_with_the_cause(content, cause, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    assert cause in refusal(tmp_path / "t.csv")
