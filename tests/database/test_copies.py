"""A row and its copy are never on both sides of a split. The rows are generated, and the labels are coin tosses."""

import numpy as np
import pytest

import fedatlas
from fedatlas.data.graph import Place
from fedatlas.datasets import source
from fedatlas.datasets.opening import read_folder
from fedatlas.settings.tables import TablesSettings
from tests.database_support import init_database
from tests.tables_support import run_tables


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
