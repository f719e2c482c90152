"""Hospitals' data at sites that are not simulated, under the policy that a kit comes with."""

import pytest

import fedatlas
from fedatlas.errors import ConfigError
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import Policy
from fedatlas.privacy.units import unit_of_folder
from fedatlas.testing.runs import QUICK
from tests.database_support import clinic, init_clinic, init_database
from tests.deploy_support import RealGrid, launch, pin_all
from tests.hospital_support import facts, hospitals, ratings, written
from tests.tables_support import few_trees

PRIVATE = ("privacy=dp", "privacy.aggregation=secure", "privacy.tuning_steps=2", "rounds=2", *QUICK)


def private_run(tmp_path, sites, *job):
    for site in sites:
        (site / "policy.yaml").write_text(Policy.default(site.name, 40, unit_of_folder(site), colluders="half").text())
        Ledger(site / "ledger.jsonl").create(site.name)
    with few_trees():
        results = launch([*job, *PRIVATE, f"output={tmp_path / 'run'}"], RealGrid(pin_all(sites))).results
    assert (results.scores_from, results.privacy["colluders"], results.failures) == ("withheld", "half", [])
    assert all(list(Ledger(site / "ledger.jsonl").read().releases()) for site in sites)
    return results.privacy["unit"], fedatlas.load(sites[0] / "runs" / "latest")


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_patients(tmp_path, task):
    """The coordinator has no schema and names no unit."""
    sites = hospitals(tmp_path, patients=40, task=task)
    unit, model = private_run(tmp_path, sites, "dataset=tables", f"task={task}")
    assert unit == "entity" and all(name.startswith("v") for name in model.predict(sites[0]).ids)


def test_databases(tmp_path):
    first = init_clinic(tmp_path / "west", clinic(40))
    sites = [
        first,
        *(
            init_database(tmp_path / name, clinic(40, seed), "--schema", first / "schema.yaml")
            for seed, name in ((1, "east"), (2, "north"))
        ),
    ]
    unit, model = private_run(tmp_path, sites, "dataset=tables")
    assert unit == "entity" and len(model.predict(first)) == 120


@pytest.mark.parametrize(("kind", "protected"), [("interactions", "entity"), ("triples", "record")])
def test_links(tmp_path, kind, protected):
    sites = [tmp_path / name for name in ("west", "east", "north")]
    for seed, site in enumerate(sites):
        rows, public = ratings(seed) if kind == "interactions" else facts(seed)
        written(site, **{kind: rows, "catalogue" if kind == "interactions" else "vocabulary": public})
        (site / "site.yaml").write_text(f"kind: {kind}\n")
    unit, model = private_run(tmp_path, sites, f"dataset={kind}")
    assert unit == protected and len(model.suggest(top=2))


def test_delta_follows_the_largest_declared_size_and_an_older_kits_policy_still_gets_entity(tmp_path):
    sites = hospitals(tmp_path, 2, patients=40)
    for site, size in zip(sites, (40, 2_000_000), strict=True):
        (site / "policy.yaml").write_text(Policy.default(site.name, size, "account", delta=1e-5).text())
        Ledger(site / "ledger.jsonl").create(site.name)
    job = ("dataset=tables", "privacy=dp", "privacy.tuning_steps=1", "rounds=1", *QUICK)
    spent = launch([*job, f"output={tmp_path / 'run'}"], RealGrid(sites)).results.privacy
    assert (spent["unit"], spent["delta"]) == ("entity", 5e-8)
    with pytest.raises(ConfigError, match="less privacy"):
        launch([*job, "privacy.delta=1e-5", f"output={tmp_path / 'stated'}"], RealGrid(sites))
