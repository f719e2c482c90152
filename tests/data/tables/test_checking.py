"""`fedatlas check` names each planted fault with its file, line, column and remedy."""

from collections import Counter

import numpy as np
import pytest

from fedatlas.datasets.opening import read_folder
from fedatlas.drafting.leak_search import leak_in_categories, leak_in_numbers
from fedatlas.schema.definition import Schema
from tests.hospital_support import hospital_rows, make_hospital
from tests.tables_support import bank_rows, command, make_site

NODES, EDGES = bank_rows(600)


def checked(folder, capsys, *options):
    capsys.readouterr()
    status = command("check", folder, *options)
    return status, [line for line in capsys.readouterr().out.splitlines() if line.startswith(("error", "warning"))]


def inputs_of(folder):
    return [column.name for column in read_folder(folder)[0].columns]


def planted(rows, line, column, cell):
    rows = [list(row) for row in rows]
    rows[line - 1][rows[0].index(column)] = cell
    return rows


@pytest.mark.parametrize(
    ("file", "column", "cell", "status", "words"),
    [
        ("accounts", "account", "007", 1, ["Duplicate id", "also on line 3", "Keep one row"]),
        ("accounts", "opened", "2021-02-30", 1, ["Not a date", "Write it like"]),
        ("accounts", "balance", "lots", 1, ["Not a number", "Correct it"]),
        ("accounts", "is_fraud", "maybe", 1, ["Not a class", "`codes`"]),
        ("accounts", "is_fraud", "NA", 0, ["counts as unlabelled", "`label.classes`"]),
        ("transactions", "time", "yesterday", 1, ["Not a date", "Write it like"]),
        ("transactions", "payer", "NOBODY", 0, ["Unknown endpoint", "add it to the node table"]),
        ("transactions", "payer", "a0001", 1, ["but for its case", "ids as text", "--as-written payer"]),
    ],
)
def test_a_planted_fault_is_named(file, column, cell, status, words, tmp_path, capsys):
    tables = {"accounts": NODES, "transactions": EDGES}
    # Under a title, so that a line is not simply a row's number.
    tables[file] = [["Export"], *planted(tables[file], 40, column, cell)]
    found, faults = checked(make_site(tmp_path, *tables.values()), capsys)
    [fault] = [fault for fault in faults if f"{file}.csv, line 41, column '{column}'" in fault]
    assert all(word in fault for word in [repr(cell), *words])
    assert found == status


def test_sound_files_pass_and_strict_fails_on_warnings(tmp_path, capsys):
    status, faults = checked(make_site(tmp_path, NODES, EDGES), capsys)
    assert status == 0
    assert len(faults) == 1 and "'EXT" in faults[0]
    assert checked(tmp_path, capsys, "--strict")[0] == 1


def test_too_few_positives_are_named(tmp_path, capsys):
    _, faults = checked(make_site(tmp_path, *bank_rows(300, fraud_share=0.03)), capsys)
    assert any("column 'is_fraud': Too few positives" in fault for fault in faults)


@pytest.mark.parametrize(
    "leak",
    [
        lambda number, fraud: str(number % 140 + 5) if fraud and number % 2 else "-1",
        lambda number, fraud: f"{(50 + number / 1000) if fraud and number % 2 else number % 97 + 0.7:.3f}",
        lambda number, fraud: "frozen" if fraud and number % 3 == 0 else ["open", "dormant"][number % 2],
        lambda number, fraud: f"2024-05-{number % 28 + 1:02d}" if fraud else "",
        lambda number, fraud: f"seen by clerk {number} " + ("escalated" if fraud and number % 2 else "today"),
    ],
    ids=["half of the positives", "a narrow range", "a category", "filled in or not", "a word"],
)
def test_a_column_that_gives_the_label_away_is_left_out_until_it_is_kept(leak, tmp_path, capsys):
    nodes = [[*NODES[0], "extra"], *([*row, leak(number, row[6] == "1")] for number, row in enumerate(NODES[1:]))]
    assert "extra" not in inputs_of(make_site(tmp_path / "plain", nodes, EDGES))
    assert "Left out 'extra': it gives the label away" in capsys.readouterr().out
    assert checked(tmp_path / "plain", capsys)[0] == 0

    kept = make_site(tmp_path / "kept", nodes, EDGES, "--keep", "extra")
    assert "extra" in inputs_of(kept) and checked(kept, capsys)[0] == 0
    joined = make_site(tmp_path / "joined", nodes, EDGES, "--schema", kept / "schema.yaml")
    assert read_folder(joined)[1].nodes.absent == ("extra",) and checked(joined, capsys)[0] == 0

    # As in a folder whose column began to leak after it was made.
    mapping = kept / "mapping.yaml"
    mapping.write_text(mapping.read_text().replace("- extra", "- country"))
    status, faults = checked(kept, capsys)
    [fault] = [fault for fault in faults if "label away" in fault]
    assert status == 1 and "column 'extra'" in fault and "--keep extra" in fault
    assert command("run", "dataset=tables", f"dataset.sites=[{kept}]", f"output={tmp_path / 'run'}") == 2
    assert "--keep extra" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_certain_mark_on_part_of_the_positives_is_a_leak_where_those_are_the_commoner():
    """Whoever died is dead or dependent. A kind of payment that is never fraud is no leak."""
    labels, marked = np.repeat([1, 1, 0], [420, 790, 720]), np.repeat([1, 0], [420, 1510])
    assert leak_in_categories(marked, labels).inside.sum() == 420
    assert leak_in_categories(marked, 1 - labels) is None


def test_a_near_certain_mark_on_part_of_the_positives_is_a_leak():
    labels = np.repeat([1, 0, 1, 0], [121, 5, 90, 2300])
    assert leak_in_categories(np.repeat([1, 0], [126, 2390]), labels).inside.sum() == 126


@pytest.mark.parametrize(("share", "shift"), [(0.5, 1.5), (0.5, 2.5), (0.75, 1.5), (0.75, 2.5), (0.1, 2), (0.02, 2.5)])
def test_a_strong_honest_signal_is_not_called_a_leak(share, shift):
    rng = np.random.default_rng(0)
    for size in (300, 600, 3000, 30_000) * 5:
        labels = (rng.random(size) < share).astype(int)
        assert leak_in_numbers(rng.normal(shift * labels), labels) is None


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_an_honest_measure_that_the_outcome_overwrites_is_a_leak(share):
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < share).astype(int)
    overwritten = (labels == 1) & (rng.random(3000) < 0.4)
    mark = leak_in_numbers(np.where(overwritten, 9, rng.normal(0.7 * labels)), labels)
    assert mark.inside[overwritten].all()


def test_a_leak_in_a_linked_table_is_left_out(tmp_path):
    nodes, edges = hospital_rows(120)
    died = {row[2]: row[6] for row in nodes[1:] if row[1] == "visit"}
    nodes = [[*row[:6], died[row[2]] if row[1] == "visit" else row[6], *row[7:]] for row in nodes]
    dates = ["2024-03-01" if row[1] == "patient" and died[row[2]] else "" for row in nodes[1:]]
    nodes = [[*row, date] for row, date in zip(nodes, ["death_date", *dates], strict=True)]
    inputs = inputs_of(make_hospital(tmp_path, nodes, edges))
    assert "patient.age" in inputs and "patient.death_date" not in inputs


@pytest.mark.parametrize(
    "figure",
    [str, lambda count: "yes" if count > 5 else "no", lambda count: ["low", "middle", "high"][min(count // 3, 2)]],
    ids=["a count", "a flag", "a band"],
)
def test_a_private_run_stops_on_an_own_column_that_follows_from_the_edges(figure, tmp_path, capsys):
    sent = Counter(row[1] for row in EDGES[1:])
    nodes = [[*NODES[0], "x"], *([*row, figure(sent[row[0]])] for row in NODES[1:])]
    path = make_site(tmp_path, nodes, EDGES) / "schema.yaml"
    schema = Schema.read(path)
    assert "x" in inputs_of(tmp_path) and "x" not in schema.own_columns
    columns = tuple(column.model_copy(update={"role": "own"}) for column in schema.columns)
    path.write_text(schema.model_copy(update={"columns": columns}).as_yaml(""))
    assert checked(tmp_path, capsys)[0] == 1
    assert (
        command("run", "dataset=tables", f"dataset.sites=[{tmp_path}]", "privacy=dp", f"output={tmp_path / 'o'}") == 2
    )
    assert "column 'x': Its role is `own`" in capsys.readouterr().err


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
def test_noise_is_not_called_a_leak(share):
    rng = np.random.default_rng(0)
    for size in (100, 3000) * 10:
        labels = (rng.random(size) < share).astype(int)
        assert leak_in_numbers(rng.normal(size=size), labels) is None
        assert leak_in_categories(rng.integers(40, size=size), labels) is None


def test_the_leak_in_amlsim_is_found(data_root, tmp_path, capsys):
    files = ("--nodes", data_root / "AMLSim" / "nodes.csv", "--id", "nodeid", "--label", "isFraud")
    edges = (
        "--edges",
        data_root / "AMLSim" / "transactions.csv",
        "--source",
        "sourceNodeId",
        "--target",
        "targetNodeId",
    )
    assert command("init", *files, *edges, "--edge-time", "time", "--out", tmp_path) == 0
    assert "Left out 'fraudStep': it gives the label away" in capsys.readouterr().out
    assert [column.name for column in read_folder(tmp_path)[0].edges.columns] == ["value"]
