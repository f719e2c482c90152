"""What would train a wrong model is left out, or stops `check` and a run until a flag settles it."""

import numpy as np
import pytest

from fedatlas.datasets.opening import read_folder
from fedatlas.errors import DataError
from tests.database_support import clinic, init_clinic, write_database
from tests.tables_support import KEYS, bank_rows, changed, command, make_site, run_tables, write_tables

NODES, EDGES = bank_rows(150)


@pytest.fixture(scope="module")
def agreed(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("first"), NODES, EDGES) / "schema.yaml"


def with_cell(rows, column, cell):
    return [rows[0], [cell if name == column else own for name, own in zip(*rows[:2], strict=True)], *rows[2:]]


@pytest.mark.parametrize(
    ("nodes", "edges", "column", "problem"),
    [
        (changed(NODES, "country", {"DE": "276", "NA": "516", "中国": "156"}.get), EDGES, "country", "schema lacks"),
        (changed(NODES, "balance", lambda cell: cell.replace(".", "")), EDGES, "balance", "far outside"),
        (NODES, with_cell(EDGES, "time", "1990-01-01 00:00:00"), "time", "Far from the other times"),
        (NODES, with_cell(EDGES, "payee", "0007"), "payee", "but for its case, leading zeros"),
    ],
    ids=["other codes", "cents", "a placeholder time", "a padded id"],
)
def test_it_stops_until_the_column_is_said_to_be_meant(nodes, edges, column, problem, agreed, tmp_path, capsys):
    site = make_site(tmp_path, nodes, edges, "--schema", agreed)
    assert "The files have 1 error" in capsys.readouterr().out
    assert command("check", site) == 1
    with pytest.raises(DataError, match=f"{problem}.*--as-written {column}"):
        run_tables(tmp_path, [site])
    assert (
        command("check", make_site(tmp_path, nodes, edges, "--schema", agreed, "--as-written", column, "--force")) == 0
    )


def test_a_linked_table_in_another_unit_stops_too(tmp_path, capsys):
    first, tables = init_clinic(tmp_path / "first", clinic()), clinic(seed=1)
    tables["lab"] = changed(tables["lab"], "value", lambda value: 1e9 * (value + 1e3))
    assert command("check", init_clinic(tmp_path / "other", tables, "--schema", first / "schema.yaml")) == 1
    assert "--ignore lab.value, or --as-written lab.value" in capsys.readouterr().out


def test_links_that_lost_their_zeros_stop_until_that_is_settled(tmp_path, capsys):
    tables = clinic()
    for name, rows in tables.items():
        if "patient_id" in rows[0]:
            tables[name] = changed(rows, "patient_id", lambda cell: f"{int(cell[1:]):02d}")
    tables["lab"] = changed(tables["lab"], "patient_id", lambda cell: str(int(cell)))
    assert command("check", init_clinic(tmp_path / "a", tables)) == 1
    assert "--as-written lab.patient_id" in capsys.readouterr().out
    for option in (["--ignore-leading-zeros"], ["--as-written", "lab.patient_id"]):
        assert command("check", init_clinic(tmp_path / option[0][2:], tables, *option)) == 0
        assert ("has no row" in capsys.readouterr().out) == (option[0] == "--as-written")


@pytest.mark.parametrize("lost", [0, 0.1])
@pytest.mark.parametrize(("blocked", "active"), [("blocked", "active"), ("2024-12-01", ""), ("", "2026-01-31")])
def test_a_logs_node_table_that_shows_who_was_defrauded_is_left_out(lost, blocked, active, tmp_path, capsys):
    """Cards are blocked after a fraud, and some because they were lost."""
    rng = np.random.default_rng(0)
    log = [[time, f"c{rng.integers(600)}", f"s{rng.integers(30)}", int(rng.random() < 0.03)] for time in range(1500)]
    closed = {row[1] for row in log if row[3]} | {f"c{card}" for card in range(600) if rng.random() < lost}
    cards = [[f"c{card}", blocked if f"c{card}" in closed else active, rng.integers(90)] for card in range(600)]
    tables = {"log": [["step", "card", "shop", "fraud"], *log], "cards": [["card", "status", "age"], *cards]}
    data = write_database(tmp_path / "data", tables)
    options = "--id card --source card --target shop --source-type card --target-type shop --edge-time step"
    options += f" --label fraud --predict edges --label-delay 9 --nodes {data}/cards.csv --edges {data}/log.csv"
    assert command("init", *options.split(), "--out", tmp_path) == 0
    assert "Left out 'status': it gives the label away" in capsys.readouterr().out
    assert [column.name for column in read_folder(tmp_path)[0].columns] == ["age"]


def test_an_option_may_name_one_tables_column_or_a_pattern(tmp_path):
    nodes = [[{"balance": "amount"}.get(name, name) for name in NODES[0]], *NODES[1:]]
    schema = read_folder(make_site(tmp_path, nodes, EDGES, "--ignore", "edges.amount", "--ignore", "o*"))[0]
    assert [column.name for column in schema.columns] == ["amount", "country", "note", "reviewed"]
    assert [column.name for column in schema.edges.columns] == ["type"]


def test_a_column_with_nearly_the_schemas_name_is_asked_about(agreed, tmp_path, capsys):
    nodes = [[{"balance": "Balance EUR"}.get(name, name) for name in NODES[0]], *NODES[1:]]
    assert command("init", *write_tables(tmp_path, nodes, EDGES), *KEYS, "--schema", agreed, "--out", tmp_path) == 2
    assert "--rename 'Balance EUR=balance'. If not, add --ignore 'Balance EUR'" in capsys.readouterr().err
    for answer, absent in ((("--rename", "Balance EUR=balance"), ()), (("--ignore", "Balance EUR"), ("balance",))):
        site = make_site(tmp_path, nodes, EDGES, "--schema", agreed, *answer, "--force")
        assert read_folder(site)[1].nodes.absent == absent


@pytest.mark.parametrize(("written", "status"), [("{:03d}", 0), ("{}", 1)])
def test_a_list_of_cases_labels_only_its_own_type_and_must_spell_the_ids_alike(written, status, tmp_path, capsys):
    tables = {
        "patients": [["id", "age"], *([f"{n:03d}", 20 + n * 7 % 50] for n in range(150))],
        "drugs": [["id", "dose"], *([f"d{n}", n % 3] for n in range(30))],
        "takes": [["patient", "drug"], *([f"{n:03d}", f"d{n % 29}"] for n in range(150))],
        "cases": [["id", "ill"], *([written.format(n), 1] for n in range(0, 150, 5))],
    }
    options = "--nodes patient=@patients.csv --nodes drug=@drugs.csv --id id --edges takes=@takes.csv --source patient"
    options += " --target drug --labels @cases.csv --label ill --unlisted 0"
    words = options.replace("@", f"{write_database(tmp_path / 'data', tables)}/").split()
    assert command("init", *words, "--out", tmp_path) == 0
    assert read_folder(tmp_path)[0].scored_types == ("patient",)
    assert command("check", tmp_path) == status
    expected = "--as-written id" if status else "30 positive ('1'), 120 negative ('0'); 0 unknown"
    assert expected in capsys.readouterr().out


def test_two_spellings_of_a_party_stop_a_site_with_no_node_table(tmp_path, capsys):
    edges = write_database(tmp_path, {"e": [["s", "t", "y"], *([f"{n % 9}", f"0{n % 7}", n % 2] for n in range(40))]})
    options = ["--edges", edges / "e.csv", "--source", "s", "--target", "t", "--label", "y", "--force"]
    for answer, errors in (([], 1), (["--ignore-leading-zeros"], 0), (["--as-written", "t"], 0)):
        assert command("init", *options, *answer, "--out", tmp_path) == 0
        assert command("check", tmp_path) == errors
    assert "--as-written t" in capsys.readouterr().out
