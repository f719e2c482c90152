"""Under privacy, one added line changes how no other line is read: the run takes it as one row, or refuses."""

import shlex

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from fedatlas.cli import main
from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.errors import DataError
from fedatlas.io.reading import read_table
from tests.client_app.private.test_sensitivity import armed
from tests.privacy_support import settings_for
from tests.tables_support import load_records

HEADER = "id,fraud,balance,opened,town"
SCHEMA = """
label: {name: fraud, classes: ['0', '1'], positive: '1'}
columns:
- {name: balance, type: number, spread: 500}
- {name: opened, type: date, center: 19900, spread: 100}
- {name: town, type: category, values: [Köln]}
"""


def site(folder, lines, pins="", header=HEADER):
    folder.mkdir(exist_ok=True)
    (folder / "nodes.csv").write_text("\n".join([header, *lines]), "utf-8", "surrogateescape")
    (folder / "schema.yaml").write_text(SCHEMA, "utf-8")
    (folder / "mapping.yaml").write_text(f"# Ask the owner.\nnodes: {{file: nodes.csv, id: id, label: fraud, {pins}}}")
    return folder


def clipped_sum(folder, *, protected=True):
    """In units of the clip norm."""
    settings = settings_for("dataset=tables", f"dataset.sites=[{folder}]", "strategy=fedadam", small=False)
    data = sources.load_site(dataset_to_load(settings) if protected else settings.dataset, Place(0, 1, 0, folder))
    trainer, client = armed(settings, data)
    return trainer.contributions(client).clipped_sum(settings.privacy.clip) / settings.privacy.clip


def many(balance="5", opened="2024-01-02", town="Bonn", count=2000):
    return [f'a{n},{n % 3 == 0:d},"{balance}",{opened},{town}' for n in range(count)]


CASES = {
    "a decimal comma": (many(balance="1,234"), 'x,1,"12,50",,', "decimal: '.'"),
    "a month-first date": (many(opened="01/11/2024"), "x,1,,12/25/2024,", "date_order: day-first"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_pin_holds_against_one_cell(tmp_path, case):
    lines, stray, pin = CASES[case]
    alone = clipped_sum(site(tmp_path / "a", lines, pin))
    for protected in (True, False):
        with pytest.raises(DataError, match=r"line 2002, column .*: Not a"):
            clipped_sum(site(tmp_path / "b", [*lines, stray], pin), protected=protected)
    assert (clipped_sum(site(tmp_path / "c", [*lines, "x,1,7,2024-03-04,"], pin)) - alone).norm() <= 1.0001

    # The control: with nothing pinned and no protection, the cell rereads every row.
    assert (clipped_sum(site(tmp_path / "d", [*lines, stray]), protected=False) - alone).norm() > 50


@pytest.mark.parametrize(
    ("lines", "pins"),
    [
        ([*many(balance="1,234", count=40), 'x,1,"1,234.50",,'], ""),
        ([*many(opened="01/11/2024", count=40), "x,1,,25/12/2024,"], ""),
        (many(balance="12,5", count=40), "decimal: '.'"),
        (many(town="Köln", count=40), "encoding: cp1252"),
        ([*many(town="Köln", count=40), "x,1,,,K\udcf6ln"], ""),
        (many(opened="20240102", count=40), "label_time: opened"),
    ],
)
def test_the_refusal_gives_the_command_that_ends_it(tmp_path, lines, pins, capsys):
    folder = site(tmp_path / "my site", lines, pins)
    before = load_records(folder)
    with pytest.raises(DataError, match="Privacy needs that pinned") as refusal:
        load_records(folder, row_by_row=True)
    main(["check", str(folder)])
    assert "privacy=dp would refuse" in capsys.readouterr().out

    main(shlex.split(str(refusal.value).rpartition(": fedatlas ")[2]))
    after = load_records(folder, row_by_row=True)
    assert all(np.array_equal(values, after.values[name], equal_nan=True) for name, values in before.values.items())
    assert (folder / "mapping.yaml").read_text().startswith("# Ask the owner.\n")


def test_init_pins_each_columns_format(tmp_path):
    rows = [
        f"a{n};{n % 2};1.{n:03d},5;{n}.25;{n % 28 + 1}/03/2024;03/{n % 28 + 1}/2024;2024010{n % 9 + 1}"
        for n in range(40)
    ]
    (tmp_path / "nodes.csv").write_text("\n".join(["id;fraud;balance;rate;opened;closed;seen", *rows]))
    options = ["--nodes", str(tmp_path / "nodes.csv"), "--id", "id", "--label", "fraud", "--label-time", "seen"]
    main(["init", *options, "--out", str(tmp_path / "site")])
    records = load_records(tmp_path / "site", row_by_row=True)
    assert {name: values[1] for name, values in records.values.items()} == {
        "balance": 1001.5,
        "rate": 1.25,
        "opened": 19784,
        "closed": 19784,
    }


def test_a_row_of_data_cannot_become_the_header(tmp_path):
    lines = ["0,a,1,5,,", "x,id,fraud,opened,balance,town", "1,b,1,,2024-01-02,"]
    folder = site(tmp_path, lines, header="," + HEADER)
    with pytest.raises(DataError, match="Both this line and line 3 could be the header"):
        load_records(folder, row_by_row=True)


def test_a_row_cannot_become_the_header_of_the_edges(tmp_path):
    edges = tmp_path / "edges.csv"
    edges.write_text("payer,payee,fraud\na,b,0\nb,c,1\n")
    options = ["--edges", str(edges), "--source", "payer", "--target", "payee", "--label", "fraud"]
    assert main(["init", *options, "--out", str(tmp_path / "site")]) == 0
    edges.write_text("payer,payee,fraud\na,b,0\npayee,payer,fraud,x\nb,c,1,\n")
    with pytest.raises(DataError, match="Both this line and line 3 could be the header"):
        load_records(tmp_path / "site", row_by_row=True)


def test_a_row_cannot_become_the_header_under_a_pinned_separator(tmp_path):
    lines = ["a;1;5;;", "id,fraud,balance,opened,town", "b,1,,2024-01-02,"]
    folder = site(tmp_path, lines, "separator: ','", header=HEADER.replace(",", ";"))
    with pytest.raises(DataError, match="Both this line and line 3 could be the header"):
        load_records(folder, row_by_row=True)


def test_one_parquet_cell_rewrites_no_other(tmp_path):
    def ids(values):
        parquet.write_table(pa.table({"id": values}), tmp_path / "nodes.parquet")
        return read_table(tmp_path / "nodes.parquet", ["id"]).columns["id"].to_pylist()

    assert ids([1.2e10, 0.5]) == [*ids([1.2e10]), "0.5"] == ["12000000000", "0.5"]
    assert ids([b"abc", b"\xff"]) == [*ids([b"abc"]), "ff"]


BALANCES = [
    "5",
    "1,234",
    "1.234",
    "12,5",
    "12.5",
    "1,234.5",
    "1.234,5",
    "1 234",
    "(7)",
    "5%",
    "1e3",
    "１，２３４",
    "",
    "NA",
]
DATES = ["2024-01-02", "01/02/2024", "25/12/2024", "12/25/2024", "01.02.2024", "2 Jan 2024", "20240102", "45300", ""]
DATES += ["1706707800", "1706707800000", "2024-01-02 10:00:00+02:00", "2024-01-02 10:00"]
TOWNS = ["Bonn", "Köln", "KÖLN", "K\udcf6ln", "北京", ""]
PINS = ["", "", "decimal: '.',", "decimal: ',',"], ["", "date_order: day-first,", "date_order: month-first,"]
PINS += (["", "", "encoding: utf-8,", "encoding: cp1252,"],)


def test_any_added_line_leaves_the_others_as_they_were(tmp_path):
    rng = np.random.default_rng(0)

    def read(lines, pins, separator, row_by_row):
        rows = [separator.join(f'"{cell}"' for cell in line) for line in lines]
        folder = site(tmp_path, rows, pins, HEADER.replace(",", separator))
        try:
            records = load_records(folder, row_by_row=row_by_row)
        except DataError:
            return None
        cells = np.column_stack([records.labels, *records.values.values()])
        return {name: row.tobytes() for name, row in zip(records.ids, cells, strict=True) if name != "new"}

    def cells():
        return [str(rng.choice(choices)) for choices in (["0", "1", "yes", ""], BALANCES, DATES, TOWNS)]

    compared, reread = {True: 0, False: 0}, {True: 0, False: 0}
    for _ in range(80):
        usual, pins, separator = cells(), "".join(rng.choice(one) for one in PINS), str(rng.choice([",", ";", "\t"]))
        lines = [[name, *usual] for name in ("a", "b", "Total" if rng.random() < 0.1 else "c")]
        for row_by_row in (True, False):
            if (before := read(lines, pins, separator, row_by_row)) is None:
                continue
            for column in rng.integers(4, size=2):
                added = ["new", *usual[:column], cells()[column], *usual[column + 1 :]]
                if (after := read([*lines, added], pins, separator, row_by_row)) is not None:
                    compared[row_by_row] += 1
                    reread[row_by_row] += after != before
    assert compared[True] > 50 and reread[True] == 0
    assert reread[False] > 1  # the control
