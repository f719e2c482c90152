"""Alerts as a work queue: which rows they are, and what they say of each."""

import subprocess
import sys

import pytest

import fedatlas
from tests.across_support import does
from tests.inference.exports import OPTIONS, TRAINED, exported, stamp, written
from tests.tables_support import read_csv, run_tables


def examples_of(clinic, tables):
    """By the id that `predict` gives: each example's label and latest time."""
    if clinic.kind in ("log", "database"):
        rows = tables["edges" if clinic.kind == "log" else "visit"]
        ids = range(1, len(rows) + 1) if clinic.kind == "log" else rows.visit_id
        return dict(zip(map(str, ids), zip(rows.bad, rows.time, strict=True), strict=True))
    latest = tables["edges"].melt("time", ["who", "other"]).groupby("value").time.max()
    people = tables["nodes"][tables["nodes"].age != ""]
    return {name: (bad, latest.get(name, "")) for name, bad in zip(people.person, people.bad, strict=True)}


def test_since_and_unlabelled_only_choose_rows_and_change_no_score(clinic):
    tables, since = clinic.next_month(), stamp(TRAINED + 15)
    examples, whole = examples_of(clinic, tables), clinic.predict(tables)
    by_id = dict(zip(map(str, whole.ids), whole.scores, strict=True))
    for options, wanted in (
        ({"since": since}, lambda _, time: time >= since),
        ({"unlabelled_only": True}, lambda label, _: not label),
        ({"since": since, "unlabelled_only": True}, lambda label, time: time >= since and not label),
    ):
        scores, expected = clinic.predict(tables, **options), {name for name in examples if wanted(*examples[name])}
        assert 0 < len(expected) < len(examples)
        assert dict(zip(map(str, scores.ids), scores.scores, strict=True)) == {name: by_id[name] for name in expected}


def test_an_alert_says_if_its_label_is_known(clinic, tmp_path):
    tables, out, page = clinic.next_month(), tmp_path / "alerts.csv", tmp_path / "alerts.html"
    files, examples = written(tmp_path / "next", clinic.kind, tables), examples_of(clinic, tables)
    does("predict", clinic.folder, *files, "--top", 60, "--out", out)
    known = {row["id"]: row["known_label"] for row in read_csv(out)}
    assert known == {name: examples[name][0] for name in known} and {"0", "1"} & set(known.values())
    does("predict", clinic.folder, *files, "--top", 5, "--unlabelled-only", "--out", out, "--page", page)
    assert [(row["known_label"], examples[row["id"]][0]) for row in read_csv(out)] == [("", "")] * 5
    assert page.read_text(encoding="utf-8").count("no label yet") == 5


def test_the_reasons_of_chosen_rows_are_their_own(clinic):
    tables = clinic.next_month()
    chosen = clinic.predict(tables, since=stamp(TRAINED + 20), top=3, reasons=1)
    every = clinic.predict(tables, top=3000, reasons=1) if clinic.kind in ("log", "database") else None
    for name, case in zip(chosen.ids, chosen.cases, strict=True):
        assert every is None or case.reasons == every.cases[every.ids.tolist().index(name)].reasons
        assert every is not None or name in case.neighbourhood.parties[0].name


def test_a_logs_scores_carry_the_banks_own_id(clinic_as):
    clinic = clinic_as("log")
    rows = clinic.next_month()["edges"].iloc[::-1]
    for options in ({}, {"top": 5, "reasons": 1}):
        columns = clinic.predict({"edges": rows}, **options).columns()
        assert columns["transaction_id"].tolist() == rows.tx_id.iloc[columns["id"] - 1].tolist()


def test_a_choice_that_cannot_be_made_is_named(clinic_as):
    clinic = clinic_as("log")
    with pytest.raises(fedatlas.ConfigError, match="--since needs a date"):
        clinic.model.predict(clinic.site, since="03/04/2024")
    late = clinic.model.predict(clinic.site, since="2030-01-01", top=5, reasons=1)
    assert not len(late) and "No row is as late" in late.warnings[0]


def test_trees_score_and_give_reasons_without_torch(accounts, tmp_path):
    options = [accounts.folder, accounts.site, "--use", "trees", "--top", 5, "--reasons", 2]
    program = "import sys; from fedatlas.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", program, "predict", *map(str, options), "--out", tmp_path / "a.csv"], check=True
    )
    expected = accounts.model.predict(accounts.site, use="trees", top=5).scores.tolist()
    assert [float(row["score"]) for row in read_csv(tmp_path / "a.csv")] == expected


def test_labels_in_a_file_of_their_own_count_for_the_folder(tmp_path):
    rows = exported("log", TRAINED)["edges"]
    rows[["tx_id", "bad"]][rows.bad != ""].to_csv(labels := tmp_path / "labels.csv", index=False)
    files = written(tmp_path, "log", {"edges": rows.drop(columns="bad")})
    does("init", *files, *OPTIONS["log"], "--labels", labels, "--labels-id", "tx_id", "--out", tmp_path / "site")
    run = run_tables(tmp_path, [tmp_path / "site"], "sites=1", "model=trees", "compare_alone=false")
    model = fedatlas.load(run.folder / "sites/site")
    waiting = model.predict(tmp_path / "site", unlabelled_only=True).columns()
    assert waiting["transaction_id"].tolist() == rows.tx_id[rows.bad == ""].tolist()
    assert model.predict(edges=files[1]).columns()["transaction_id"].tolist() == rows.tx_id.tolist()
    with pytest.raises(fedatlas.ConfigError, match="needs its folder"):
        model.predict(edges=files[1], unlabelled_only=True)
