"""Neither a row and its copy, nor two rows of one person, are on both sides of a split. All rows are generated."""

import numpy as np
import pytest

import fedatlas
from fedatlas.data.graph import Place
from fedatlas.datasets import source
from fedatlas.datasets.opening import read_folder
from fedatlas.errors import DataError
from fedatlas.features.inputs import input_names
from fedatlas.settings.tables import TablesSettings
from tests.database_support import init_database, write_database
from tests.tables_support import command, run_tables, site_data


def oversampled(with_ids=False):
    rng = np.random.default_rng(0)
    rows = [[*rng.normal(size=3).round(2), rng.choice(["a", "b", ""]), rng.integers(2)] for _ in range(400)]
    rows = [["x1", "x2", "x3", "kind", "y"], *(rows[at] for at in rng.integers(400, size=1500))]
    return {"rows": [[number or "id", *row] for number, row in enumerate(rows)] if with_ids else rows}


@pytest.mark.parametrize("unit", [None, "node"])
@pytest.mark.parametrize("with_ids", [False, True])
def test_no_two_splits_or_rehearsed_sites_share_a_row(tmp_path, with_ids, unit):
    settings = TablesSettings(sites=[init_database(tmp_path, oversampled(with_ids), "--label", "y")])
    sites = [source.load_site(settings.protecting(unit) if unit else settings, Place(at, 2, 0)) for at in range(2)]
    splits = [split for site in sites for split in (site.train, site.val, site.test)]
    held = [set(map(bytes, split.graph.features[split.nodes])) for split in splits]
    assert sum(map(len, splits)) == 1500 and sum(map(len, held)) == len(set().union(*held))


def test_the_score_is_at_chance_and_every_copy_gets_one(tmp_path):
    site = init_database(tmp_path, oversampled(), "--label", "y")
    run = run_tables(tmp_path, [site], "sites=2", "model=trees", "rounds=30", "dataset.metric=roc_auc")
    assert np.mean([one.test for one in run.results.sites]) < 0.62
    assert len(fedatlas.load(run.folder / "sites" / run.results.sites[0].name).predict(site).to_pandas()) == 1500


def test_rows_that_are_equal_by_chance_are_split_one_by_one(tmp_path):
    rows = [["x1", "x2", "x3", "y"], *np.random.default_rng(0).integers([9, 9, 9, 2], size=(1500, 4)).tolist()]
    assert not read_folder(init_database(tmp_path, {"rows": rows}, "--label", "y"))[1].database.copies_together


@pytest.mark.parametrize("key", ["--id visit_id", "--id patient_id --id number", "--id visit_id --ignore patient_id"])
def test_a_node_table_is_split_by_the_patient_that_it_repeats(tmp_path, key):
    def init(name, *options):
        files = ("--nodes", tmp_path / "visits.csv", "--label", "y", *key.split())
        assert command("init", *files, *options, "--out", tmp_path / name) == 0
        return read_folder(tmp_path / name)

    rng = np.random.default_rng(0)
    traits, labels = rng.normal(size=100).round(4), rng.integers(2, size=100)
    visits = [[f"v{n}", f"p{n % 100}", n // 100, traits[n % 100], labels[n % 100]] for n in range(400)]
    write_database(tmp_path, {"visits": [["visit_id", "patient_id", "number", "trait", "y"], *visits]})
    schema, mapping = init("first")
    assert schema.entity and mapping.nodes.entity == "patient_id" and "patient_id" not in schema.own_columns
    data, trait = site_data(tmp_path / "first"), input_names(schema).index("trait")
    train, test = (set(split.graph.features[split.nodes, trait]) for split in (data.train, data.test))
    assert test and not train & test
    assert init("second", "--schema", tmp_path / "first/schema.yaml")[1].nodes.entity == "patient_id"
    assert not init("by row", "--entity", "none")[0].entity and command("check", tmp_path / "by row") == 0
    init("unasked", "--schema", tmp_path / "by row/schema.yaml")
    with pytest.raises(DataError, match="tested on people that it has learnt"):
        run_tables(tmp_path, [tmp_path / "unasked"])


def test_a_blank_patient_is_an_error_and_does_not_hide_the_others(tmp_path, capsys):
    visits = [[f"v{n}", f"p{n % 50}" if n else "", n % 7, n // 3 % 2] for n in range(200)]
    write_database(tmp_path, {"visits": [["visit_id", "patient_id", "x", "y"], *visits]})
    command("init", "--nodes", tmp_path / "visits.csv", "--id", "visit_id", "--label", "y", "--out", tmp_path / "site")
    assert "The labelled row of 'v0' has no entity" in "".join(capsys.readouterr())
