"""A file as people save it gives the tensors of the clean one, or a message that names the cause."""

import csv
import gzip
import io
import random
from datetime import datetime

import chardet
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from fedatlas.io import limits
from fedatlas.io.cells import cells_of
from fedatlas.io.dates import parse_dates
from fedatlas.io.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS
from fedatlas.io.numbers import parse_numbers
from tests.tables_support import (
    KEYS,
    ODD_IDS,
    as_text,
    bank_rows,
    changed,
    command,
    make_site,
    refusal,
    site_data,
    write_tables,
)

NODES, EDGES = bank_rows()
TIMED = ("--label-time", "reviewed")


def respelled(rows, columns, change):
    for column in columns:
        rows = changed(rows, column, change)
    return rows


def with_dates(rows, form):
    def change(cell):
        return datetime.fromisoformat(cell[:10]).strftime(form) + cell[10:]

    return respelled(rows, ("opened", "reviewed", "time"), change)


def with_numbers(rows, change):
    return respelled(rows, ("balance", "amount"), change)


def as_parquet(rows):
    types = {"balance": pa.float64(), "amount": pa.float64(), "is_fraud": pa.float64(), "online": pa.bool_()}
    types |= {"opened": pa.date32(), "time": pa.timestamp("ns"), "country": pa.dictionary(pa.int32(), pa.string())}
    columns = {name: pa.array(cells).cast(types.get(name, pa.string())) for name, *cells in zip(*rows, strict=True)}
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file)
    return file.getvalue()


def shuffled(rows):
    return [row[::-1] for row in [rows[0], *random.Random(0).sample(rows[1:], len(rows) - 1)]]


def german(cell):
    return f"{float(cell):,.2f}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "tabs": lambda rows: as_text(rows, "\t").encode(),
    "bars": lambda rows: as_text(rows, "|").encode(),
    "decimal comma": lambda rows: as_text(with_numbers(rows, german), ";").encode(),
    "currency": lambda rows: with_numbers(rows, lambda cell: f"${float(cell):,.2f}"),
    "gzip": lambda rows: gzip.compress(as_text(rows).encode()),
    "parquet": as_parquet,
    "bom and crlf": lambda rows: as_text(rows).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda rows: as_text(rows, "\t").encode("utf-16"),
    "utf-16 without a mark": lambda rows: as_text(rows).encode("utf-16-be"),
    "gb18030": lambda rows: as_text(rows).encode("gb18030"),
    "title": lambda rows: [["Export, all accounts"], [], *rows],
    "empty rows": lambda rows: [*rows[:5], [], [""] * len(rows[0]), *rows[5:], []],
    "totals": lambda rows: [*rows, ["Total", *[""] * (len(rows[0]) - 1)]],
    "header in capitals": lambda rows: [[name.upper() for name in rows[0]], *rows[1:]],
    "values in capitals": lambda rows: respelled(rows, ("online", "type", "note"), str.upper),
    "padded quotes": lambda rows: "".join(" , ".join(f'"{cell}"' for cell in row) + "\n" for row in rows).encode(),
    "padding": lambda rows: [[f" {cell} " for cell in row] for row in rows],
    "day first": lambda rows: with_dates(rows, "%d/%m/%Y"),
    "month first": lambda rows: with_dates(rows, "%m/%d/%Y"),
    "month names": lambda rows: with_dates(rows, "%d %b %Y"),
    "chinese dates": lambda rows: with_dates(rows, "%Y年%m月%d日"),
    "labels in words": lambda rows: changed(rows, "is_fraud", {"0": "No", "1": "Yes"}.get),
    "other order": shuffled,
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return site_data(make_site(tmp_path_factory.mktemp("clean"), NODES, EDGES, *TIMED))


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_tensors(form, clean, tmp_path):
    data = site_data(make_site(tmp_path, FORMS[form](NODES), FORMS[form](EDGES), *TIMED))
    for found, expected in ((data.train, clean.train), (data.val, clean.val), (data.test, clean.test)):
        np.testing.assert_allclose(found.graph.features, expected.graph.features, atol=1e-6)
        np.testing.assert_array_equal(found.graph.edges, expected.graph.edges)
        np.testing.assert_array_equal(found.graph.ids[found.nodes], expected.graph.ids[expected.nodes])
        np.testing.assert_array_equal(found.labels, expected.labels)


def test_ids_stay_text(clean):
    assert set(ODD_IDS) <= set(clean.test.graph.ids)


def test_a_blank_label_is_unlabelled(tmp_path):
    nodes = [NODES[0], *changed(NODES[:11], "is_fraud", lambda _: "")[1:], *NODES[11:]]
    data = site_data(make_site(tmp_path, nodes, EDGES))
    labelled = {name for split in (data.train, data.val, data.test) for name in split.graph.ids[split.nodes]}
    assert labelled == {row[0] for row in NODES[11:]}


@pytest.mark.parametrize(
    ("column", "cells", "option", "value"),
    [
        ("opened", ["01/02/2020", "03/04/2021"], "--date-order", "day-first"),
        ("balance", ["1,234", "5,678"], "--decimal", ","),
    ],
)
def test_an_ambiguous_column_asks_for_an_option(column, cells, option, value, tmp_path, capsys):
    rng = random.Random(0)
    files = write_tables(tmp_path, changed(NODES, column, lambda _: rng.choice(cells)), EDGES)
    assert command("init", *files, *KEYS, "--out", tmp_path / "site") == 2
    message = capsys.readouterr().err
    assert option in message and f"column '{column}'" in message and "lines 2," in message
    assert not (tmp_path / "site").exists()
    assert command("init", *files, *KEYS, option, value, "--out", tmp_path / "site") == 0


@pytest.mark.parametrize("form", ["tabs", "bars", "utf-16", "title", "gzip", "parquet"])
def test_a_later_export_in_another_form_gives_the_clean_tensors(form, clean, tmp_path):
    make_site(tmp_path, NODES, EDGES, *TIMED)
    write_tables(tmp_path, FORMS[form](NODES), FORMS[form](EDGES))
    np.testing.assert_allclose(site_data(tmp_path).test.graph.features, clean.test.graph.features, atol=1e-6)


def test_a_pinned_file_is_not_detected_again(tmp_path, monkeypatch):
    make_site(tmp_path, FORMS["bars"](NODES), FORMS["bars"](EDGES))
    separators, reader = set(), csv.reader
    monkeypatch.delattr(chardet, "detect")
    monkeypatch.setattr(csv, "reader", lambda lines, **way: separators.add(way["delimiter"]) or reader(lines, **way))
    assert command("check", tmp_path) == 0 and separators == {"|"}


def test_a_repeated_column_name_is_numbered(tmp_path):
    edges = [["time", "party", "party", *EDGES[0][3:]], *EDGES[1:]]
    keys = [{"payer": "party", "payee": "party (2)"}.get(key, key) for key in KEYS]
    found, expected = make_site(tmp_path / "a", NODES, edges, keys=keys), make_site(tmp_path / "b", NODES, EDGES)
    np.testing.assert_array_equal(site_data(found).test.graph.edges, site_data(expected).test.graph.edges)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"id,a\n1,2\n3,4,5\n", "line 3: 3 cells"),
        (b'id,a\n1,"open\n2,3\n', "line 2: a quote is not closed"),
        (b'id,a\r\n1,"b\r\nc"\r\n\r\n' + b"2,3\r\n" * 2000 + b"4,5,6", "line 2005: 3 cells"),
        (b'id,a\n1,"b\nc"\n2,"d"e\n', "line 4: a quote is not closed, or text follows"),
        (b"key,a\n1,2\n", "no column is named 'id'"),
        (gzip.compress(b"id,a\n" + b"1,2\n" * 100)[:-12], "cut short"),
        (b"id,a\n1,2\n3,\x81\x8d\x8f\n", "--encoding"),
        (b"id," + b"a," * MAX_COLUMNS + b"\n", "5,000 columns"),
        (b"id,a\n1," + b"x" * (MAX_CELL_CHARACTERS + 1) + b"\n", "131,072 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(content, cause, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    assert cause in refusal(tmp_path / "t.csv")


@pytest.mark.parametrize("options", [(), ("--encoding", "utf-8")])
def test_the_size_limit_holds_after_unpacking(options, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**21)
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"id,a\n" + (b"1," + b"2" * 1000 + b"\n") * 3000))
    assert "unpacks to over" in refusal(tmp_path / "t.gz", *options)


def test_the_row_limit_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 59)
    (tmp_path / "t.parquet").write_bytes(as_parquet(NODES))
    assert "60 rows, and the limit is 59" in refusal(tmp_path / "t.parquet")


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5))
def test_amounts_read_the_same_with_either_mark(cents):
    for spell in (str, german, lambda amount: f"{amount:,.2f}"):
        parsed = parse_numbers(cells_of([spell(amount / 100) for amount in cents]), None)
        assert parsed.values.tolist() == [amount / 100 for amount in cents]


@pytest.mark.parametrize(
    "moment",
    [
        "2024-01-31T13:30:00Z",
        "2024-01-31 14:30+01:00",
        "31.01.2024 13:30",
        "Jan 31, 2024 1:30 PM",
        "1706707800",
        "Wed, Jan 31 14:30:00 CET 2024",
    ],
)
def test_a_moment_reads_the_same_in_any_spelling(moment):
    assert parse_dates(cells_of([moment]), None).values[0] * 86_400 == pytest.approx(1_706_707_800, abs=1e-3)


def test_what_is_nearly_a_number_or_a_date_is_neither():
    assert parse_numbers(cells_of(["10²", "4%$", "1$2", "1.5 200", "12 34", "5 M€"]), ".", pinned=True).bad.all()
    near = ["1706707800 10:30", "0000602024", "1999² 10:30", "2024-01-31 10:30+99:00"]
    assert parse_dates(cells_of(near), "day-first", pinned=True).bad.all()
