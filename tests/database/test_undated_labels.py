"""Where only some labels have a time, a coin-toss label still scores at chance."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import cross_val_score

import fedatlas
from fedatlas.data.graph import Place
from fedatlas.datasets import source
from fedatlas.settings.tables import TablesSettings
from tests.database.test_no_future_in_graphs import changed, init, inputs_by_id
from tests.database_support import day, write_database
from tests.tables_support import command, run_tables, site_data

END, TIMED = 200, "--edge-time time --label-time at"
#: When an account that opened on some day is reviewed.
REVIEWS = {
    "in one period": lambda rng, opened: rng.integers(130, 170, len(opened)),
    "at any age": lambda rng, opened: rng.integers(opened + 1, END),
    "a month after opening": lambda _, opened: opened + 30,
}


def bank(size, reviews="at any age", undated=(1, 0), seed=0):
    """A positive account is closed when it is found. `undated` is that share of the negatives, and of the positives."""
    rng = np.random.default_rng(seed)
    labels, opened = rng.integers(2, size=size), rng.integers(120, size=size)
    times = REVIEWS[reviews](rng, opened)
    payers, days = rng.integers(size, size=20 * size), rng.integers(END, size=20 * size)
    is_open = (days >= opened[payers]) & ~((labels[payers] == 1) & (days >= times[payers]))
    payments = [*enumerate(opened), *zip(payers[is_open], days[is_open], strict=True)]
    edges = [[f"a{payer}", f"shop{rng.integers(30)}", rng.integers(1, 99), day(time)] for payer, time in payments]
    is_dated = rng.random(size) >= np.take(undated, labels)
    nodes = [[f"a{n}", rng.integers(90), labels[n], day(times[n]) if is_dated[n] else ""] for n in range(size)]
    return {"nodes": [["id", "age", "outcome", "at"], *nodes], "edges": [["from", "to", "amount", "time"], *edges]}


def roc_auc(data):
    """Of trees, by cross-validation over all labelled accounts."""
    splits = (data.train, data.val, data.test)
    inputs = np.vstack([split.graph.features[split.nodes] for split in splits])
    labels = np.concatenate([split.labels for split in splits])
    order, trees = np.random.default_rng(0).permutation(len(labels)), ExtraTreesClassifier(20, min_samples_leaf=10)
    return cross_val_score(trees.set_params(random_state=0), inputs[order], labels[order], scoring="roc_auc").mean()


@pytest.mark.parametrize("reviews", REVIEWS)
def test_if_only_positives_have_a_time_no_history_tells_the_class(reviews, tmp_path):
    data = site_data(init(tmp_path, bank(2000, reviews), TIMED))
    assert len(data.train) + len(data.val) + len(data.test) == 2000
    assert abs(data.train.labels.mean() - data.test.labels.mean()) < 0.1
    assert roc_auc(data) < 0.55


def test_control_with_no_guard_the_history_tells_it(tmp_path):
    assert roc_auc(site_data(init(tmp_path, bank(500), f"{TIMED} --no-as-of-examples"))) > 0.8


def test_a_positive_with_no_time_is_left_out_since_any_time_may_be_after_it_was_found(tmp_path, capsys):
    tables = bank(2000, undated=(0.5, 0.5))
    data = site_data(init(tmp_path, tables, TIMED))
    usable = {name for name, _, label, time in tables["nodes"][1:] if time or not label}
    assert inputs_by_id(data).keys() == usable
    assert roc_auc(data) < 0.55
    assert command("check", tmp_path) == 0
    assert f"{2000 - len(usable)} labels with no time cannot be used" in capsys.readouterr().out


def test_evaluate_reads_new_files_by_the_same_rule(tmp_path):
    site = init(tmp_path / "site", bank(300), f"{TIMED} --no-as-of-examples")
    run = run_tables(tmp_path, [site], "sites=1", "model=linear")
    # A model that has learnt the leak, so that its score shows whether the new files still have it.
    saved = fedatlas.load(run.folder / "sites/site").saved
    write_database(site / "data", bank(2000, seed=1))
    assert fedatlas.evaluate(fedatlas.Model(saved), site).model["roc_auc"].value > 0.8
    agreed = saved.preprocessing["agreed"] | {"as_of_examples": True}
    saved = replace(saved, preprocessing=saved.preprocessing | {"agreed": agreed})
    assert fedatlas.evaluate(fedatlas.Model(saved), site).model["roc_auc"].value == pytest.approx(0.5, abs=0.05)


def test_under_privacy_no_label_lends_its_time(tmp_path):
    def inputs(settings):
        return inputs_by_id(source.load_site(settings, Place(0, 1, 0, Path())))

    tables = bank(200, undated=(0.5, 0))
    plain = TablesSettings(sites=(str(init(tmp_path, tables, TIMED)),))
    before, privately = inputs(plain), inputs(plain.protecting("node"))
    lenders = [row for row in tables["nodes"][1:] if row[2]]
    for row in lenders:
        row[3] = day(END - 1 - int(row[0][1:]) % 3)
    write_database(tmp_path / "data", tables)
    negatives = [row[0] for row in tables["nodes"][1:] if not row[2]]
    assert changed(privately, inputs(plain.protecting("node")), negatives) == []
    assert privately.keys() == {row[0] for row in tables["nodes"][1:] if row[3]}
    assert changed(before, inputs(plain), negatives)


def test_a_run_stops_if_a_class_would_be_lost(tmp_path, capsys):
    site = init(tmp_path / "site", bank(200), TIMED)
    assert command("check", site) == 0
    assert "privacy=dp would refuse this" in capsys.readouterr().out
    with pytest.raises(fedatlas.FedAtlasError, match="too few of some class"):
        run_tables(tmp_path, [site], "sites=1", "privacy=dp")
    write_database(site / "data", bank(200, undated=(0, 1)))
    with pytest.raises(fedatlas.FedAtlasError, match="too few of some class"):
        run_tables(tmp_path, [site], "sites=1")


def test_labels_that_all_lack_a_time_describe_the_whole_export(tmp_path):
    site = init(tmp_path, bank(200), TIMED)
    write_database(site / "data", bank(200, undated=(1, 1)))
    assert len(inputs_by_id(site_data(site))) == 200
