"""Today's code reads a release's site folders, runs, ledgers and models, and finds in them what the release did."""

import csv
import json
import re

import numpy as np
import pytest

import fedatlas
from fedatlas.cli import main
from fedatlas.datasets.opening import read_folder
from fedatlas.privacy import accounting
from fedatlas.privacy.ledger import Ledger, charges_of
from tests.release import uses
from tests.release.pinned import assert_holds, each, each_recorded, each_release, ledger_lines
from tests.release.uses import command, read_json


def server_runs(release):
    return release.folders_with("metrics.jsonl")


def epsilon_of(charges, plan):
    return accounting.epsilon([charge.gaussian for charge in charges], plan.delta)


def without_version(record):
    return {key: value for key, value in record.items() if key != "format_version"}


@each_recorded("check")
def test_a_site_folder_reads_the_same(release, case, stored):
    assert uses.facts(stored / case) == release.recorded["check"][case]


@each_recorded("schema")
def test_a_site_folder_has_the_same_schema_and_passes_its_check(release, case, stored):
    assert read_folder(stored / case)[0].digest == release.recorded["schema"][case]
    command("check", stored / case)


@each(lambda release: release.folders_with("results.json"))
def test_a_finished_run_opens_with_every_field(release, case, stored):
    run, metrics = fedatlas.open_run(stored / case), stored / case / "metrics.jsonl"
    assert_holds(run.results, without_version(read_json(stored / case / "results.json")))
    lines = metrics.read_text().splitlines() if metrics.exists() else []
    assert_holds(run.rounds, [without_version(json.loads(line)) for line in lines])


@each_release
def test_finished_runs_compare(release, place):
    runs = [place / folder for folder in server_runs(release) if (place / folder / "results.json").exists()]
    table, page = command("compare", *runs, "--out", place / "all.html"), (place / "all.html").read_text("utf-8")
    for run in runs:
        assert read_json(run / "results.json")["strategy"] in table
        assert str(run.relative_to(place)) in page


@each(server_runs)
def test_status_gives_the_job_and_its_round(release, case, stored):
    status, text = read_json(stored / case / "status.json"), command("status", stored / case)
    state = "finished" if (stored / case / "results.json").exists() else "stopped"
    assert re.search(rf"{status['job']}.*\b{state}\b", text)
    assert f"{status['round']} of {status['rounds']}" in text


@each(lambda release: release.folders_with("audit.json"))
def test_an_audit_holds_until_a_file_changes(release, case, stored, capsys):
    record, text = read_json(stored / case / "audit.json"), command("audit", stored / case)
    for digest in (record["code_hash"], record["config_hash"], *record["file_hashes"].values()):
        assert digest in text
    written = (results := stored / case / "results.json").read_bytes()
    try:
        results.write_bytes(written + b" ")
        assert main(["audit", str(stored / case)]) == 2
    finally:
        results.write_bytes(written)
    assert "results.json" in capsys.readouterr().err


@each_recorded("ledger")
def test_a_ledger_has_the_same_entries_and_they_cost_no_less(release, case, stored):
    """The release's ε was for adding or removing a unit. Today's also covers changing one."""
    entries = Ledger(stored / case / "ledger.jsonl").read()
    lines = [json.loads(line) for line in ledger_lines(release.folder / case)]
    assert_holds([entry.model_dump(mode="json") for entry in entries.all], lines)
    plans = {job: opening.plan for job, opening in entries.openings.items() if opening.plan}
    # None was printed for seeded noise.
    for (job, plan), printed in zip(plans.items(), release.recorded["ledger"][case]["jobs"], strict=False):
        as_written = charges_of(one.model_copy(update={"covers_changes": True}) for one in entries.releases(job))
        if all(charge.gaussian.rate == 1 for charge in as_written):  # sampling has another accountant today
            assert epsilon_of(as_written, plan) == pytest.approx(printed, abs=0.011)
        assert epsilon_of(entries.charges(job), plan) > printed - 0.011
    command("privacy", "ledger", stored / case)


@each_recorded("serve")
def test_a_service_goes_on_from_its_journal(release, case, place):
    recorded = release.recorded["serve"][case]
    figures, now = uses.serve(place, **recorded["arguments"])
    assert figures == recorded["figures"]
    np.testing.assert_allclose(now["score"], release.arrays("serve", case)["score"], rtol=0, atol=1e-5)


@each_recorded("score")
def test_a_model_gives_the_same_scores(release, case, stored):
    recorded, then = release.recorded["score"][case], release.arrays("score", case)
    figures, now = uses.score(stored, **recorded["arguments"])
    assert_holds(figures, recorded["figures"])
    assert then
    for name, scores in then.items():
        np.testing.assert_allclose(now[name], scores, rtol=0, atol=1e-5, err_msg=name)


@each(
    lambda release: sorted(
        {"tables", "export-south", "graphs", "images", "triples", "cards"} & {*release.recorded["score"]}
    )
)
def test_predict_writes_the_same_file(release, case, place):
    arguments, figures = (release.recorded["score"][case][part] for part in ("arguments", "figures"))
    given = [place / path if key == "data" else f"--{key}={place / path}" for key, path in arguments["given"].items()]
    top = ["--top=2"] if "column rank" in figures else []
    command("predict", place / arguments["model"], *given, *top, "--out", place / "scores.csv")
    rows = list(csv.DictReader((place / "scores.csv").read_text("utf-8").splitlines()))
    written = {f"column {name}": "|".join(row[name] for row in rows) for name in rows[0]}
    assert_holds(written, {key: value for key, value in figures.items() if key.startswith("column ")})
    scores = release.arrays("score", case)[f"{figures['chosen']}:score"]
    assert [float(row["score"]) for row in rows] == pytest.approx(scores.tolist(), abs=1e-5)
