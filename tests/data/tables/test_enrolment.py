"""`fedatlas init`: the drafted schema, and other sites' mappings to it."""

import numpy as np
import pytest
import yaml

from fedatlas.errors import DataError
from fedatlas.features.inputs import input_names
from fedatlas.schema.definition import Schema
from tests.tables_support import KEYS, bank_rows, changed, command, make_site, site_data, without, write_tables

NODES, EDGES = bank_rows(100)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("first"), NODES, EDGES, "--label-time", "reviewed")


def test_the_draft_types_each_column_and_says_where_its_values_come_from(tmp_path):
    nodes = [[*row, "" if number % 9 == 1 else str(number % 7 * 3)] for number, row in enumerate(NODES)]
    nodes[0][-1] = "total_sent"
    schema = Schema.read(make_site(tmp_path, nodes, EDGES, "--ignore", "reviewed") / "schema.yaml")
    assert {column.name: (column.type, column.role, column.missing_flag) for column in schema.columns} == {
        "balance": ("number", "own", False),
        "country": ("category", "own", False),
        "note": ("text", "own", False),
        "online": ("boolean", "own", False),
        "opened": ("date", "own", False),
        "total_sent": ("number", "relational", True),
    }
    assert schema.columns[1].values == ("DE", "NA", "中国")
    assert [(column.name, column.scale) for column in schema.edges.columns] == [("amount", "log"), ("type", "linear")]
    assert "at least 20 people have" in (tmp_path / "schema.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize(("options", "positive"), [((), "bad"), (("--positive", "good"), "good")])
def test_the_rarer_class_is_positive_unless_another_is_named(options, positive, tmp_path):
    nodes = changed(NODES, "is_fraud", {"0": "good", "1": "bad"}.get)
    data = site_data(make_site(tmp_path, nodes, EDGES, *options))
    written = {row[0]: row[6] for row in nodes}
    assert data.train.labels.tolist() == [written[name] == positive for name in data.train.graph.ids[data.train.nodes]]


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1.0", "0.0"), ("Yes", "No"), ("TRUE", "FALSE"), ("1", "-1")])
def test_yes_is_positive_even_where_it_is_the_commoner(yes, no, tmp_path):
    nodes = changed(NODES, "is_fraud", {"0": yes, "1": no}.get)
    assert Schema.read(make_site(tmp_path, nodes, EDGES) / "schema.yaml").label.positive == yes


def test_a_site_with_its_own_names_and_codes_gets_the_same_tensors(first, tmp_path):
    nodes = changed(changed(NODES, "country", {"DE": "276", "NA": "516", "中国": "156"}.get), "is_fraud", "NF{}".format)
    nodes[0] = [{"country": "Land", "balance": "Saldo"}.get(name, name) for name in nodes[0]]
    options = ["--schema", first / "schema.yaml", "--rename", "Land=country", "--rename", "Saldo=balance"]
    make_site(tmp_path, [row[::-1] for row in nodes], EDGES, *options, "--positive", "NF1", "--label-time", "reviewed")
    mapping = yaml.safe_load((tmp_path / "mapping.yaml").read_bytes())
    mapping["nodes"]["codes"]["country"] = {276: "DE", 516: "NA", 156: "中国"}
    (tmp_path / "mapping.yaml").write_text(yaml.safe_dump(mapping))

    mine, theirs = site_data(tmp_path), site_data(first)
    assert mine.spec == theirs.spec
    np.testing.assert_array_equal(mine.test.graph.features, theirs.test.graph.features)
    np.testing.assert_array_equal(mine.train.labels, theirs.train.labels)


def test_a_new_category_and_an_absent_column_keep_the_layout(first, tmp_path):
    nodes = changed(without(NODES, "balance"), "country", lambda _: "FR")
    data = site_data(make_site(tmp_path, nodes, EDGES, "--schema", first / "schema.yaml"))
    assert data.spec == site_data(first).spec
    inputs = dict(zip(input_names(Schema.read(first / "schema.yaml")), data.test.graph.features[:100].T, strict=True))
    assert inputs["country=(other)"].all() and not inputs["country=DE"].any() and not inputs["balance"].any()


def test_a_graph_with_no_feature_columns_gets_inputs_from_its_edges(tmp_path):
    nodes, edges = [[row[0], row[6]] for row in NODES], [row[1:3] for row in EDGES]
    data = site_data(make_site(tmp_path, nodes, edges, keys=KEYS[:-2]))
    assert data.spec.num_own_features == 0
    assert data.train.graph.features.std(axis=0).max() > 0.5


def test_a_label_on_the_edges_marks_both_ends(tmp_path):
    edges = [[*EDGES[0], "is_fraud"], *([*row, str(int(number < 5))] for number, row in enumerate(EDGES[1:]))]
    data = site_data(make_site(tmp_path, without(NODES, "is_fraud"), edges))
    splits = (data.train, data.val, data.test)
    positives = {name for split in splits for name in split.graph.ids[split.nodes[split.labels == 1]]}
    assert positives == {name for row in EDGES[1:6] for name in row[1:3]} - {"EXT1", "EXT2"}


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        (NODES, ("--ignore", "balanse"), "Did you mean 'balance'"),
        (NODES, ("--positive", "2"), "not a value of the label"),
        (changed(NODES, "is_fraud", lambda cell: cell.strip("0")), (), "A blank means unlabelled"),
        ([["account", "is_fraud"], *([f"A{n}", f"class {n}"] for n in range(1001))], (), "the limit is 1,000"),
    ],
    ids=["misspelt column", "unknown class", "one class", "too many classes"],
)
def test_a_mistake_writes_nothing(nodes, options, message, tmp_path, capsys):
    assert command("init", *write_tables(tmp_path, nodes, EDGES), *KEYS, *options, "--out", tmp_path / "site") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "site").exists()


def test_only_its_owner_can_read_a_new_site_folder(tmp_path):
    assert command("init", *write_tables(tmp_path, NODES, EDGES), *KEYS, "--out", tmp_path / "site") == 0
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "site", *(tmp_path / "site").iterdir())] == [0, 0, 0]


def test_a_reviewed_schema_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "schema.yaml").write_text("reviewed")
    assert command("init", *write_tables(tmp_path, NODES, EDGES), *KEYS, "--out", tmp_path) == 2
    assert "--force" in capsys.readouterr().err
    assert (tmp_path / "schema.yaml").read_text() == "reviewed"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("format_version: 1", "format_version: 2", "upgrade"), ("buckets:", "bucket:", "Did you mean 'buckets'")],
)
def test_a_schema_with_a_fault_is_refused(old, new, message, first, tmp_path):
    text = (first / "schema.yaml").read_text(encoding="utf-8")
    (tmp_path / "schema.yaml").write_text(text.replace(old, new), encoding="utf-8")
    with pytest.raises(DataError, match=message):
        Schema.read(tmp_path / "schema.yaml")


def test_a_site_and_the_data_beside_it_can_move_together(tmp_path):
    files = write_tables(tmp_path / "here" / "data", NODES, EDGES)
    assert command("init", *files, *KEYS, "--out", tmp_path / "here" / "site") == 0
    (tmp_path / "here").rename(tmp_path / "there")
    assert site_data(tmp_path / "there" / "site").test.graph.edges.shape[1] == len(EDGES) - 1
