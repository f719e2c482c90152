"""Under privacy, no example changes the numbers of columns and classes that a site sends."""

import numpy as np
import pytest
from PIL import Image

from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError, DataError
from fedatlas.server_app.compose import compose_settings
from tests.task_support import bars, rings_and_chains, write_image_folder, write_tu

STRANGER = (np.array([0, 52]), [(0, 1)], 1)


def load(kind, *overrides, root=None):
    settings = compose_settings([f"dataset={kind}", "strategy=fedavg", "dataset.split=[1,0,0]", *overrides])
    return sources.load_site(dataset_to_load(settings), Place(0, 1, 0, root))


@pytest.mark.parametrize("unit", ["record", "site"])
def test_one_graph_changes_no_count(tmp_path, unit):
    usual = write_tu(tmp_path / "A", rings_and_chains(10))
    odd = write_tu(tmp_path / "B", [STRANGER, STRANGER, *rings_and_chains(10)])
    (odd / "B_graph_labels.txt").write_text("7" + (odd / "B_graph_labels.txt").read_text()[1:])
    plain = [load("tu", f"dataset.path={path}").spec for path in (usual, odd)]
    assert [(spec.num_features, spec.num_classes) for spec in plain] == [(5, 2), (55, 3)]

    private = ("privacy=dp", f"privacy.unit={unit}")
    with pytest.raises(ConfigError, match=r"dataset\.classes .* and dataset\.node_labels .*layout\.yaml"):
        load("tu", f"dataset.path={usual}", *private)
    (odd / "layout.yaml").write_text("classes: [-1, 1]\nnode_labels: [3]")
    one = load("tu", f"dataset.path={usual}", *private, "dataset.classes=[-1,1]", "dataset.node_labels=[3]")
    other = load("tu", f"dataset.path={odd}", *private, "dataset.classes=9")
    assert one.spec == other.spec == plain[0]
    assert np.array_equal(other.train.graph.features[2:], one.train.graph.features)
    assert np.array_equal(other.train.labels[1:], one.train.labels)
    assert [note.split(" lie")[0] for note in other.site_notes] == ["1 graphs", "2 node labels"]


def test_a_comma_in_a_tu_number_is_refused(tmp_path):
    folder = write_tu(tmp_path / "A", rings_and_chains(4))
    count = len((folder / "A_node_labels.txt").read_text().split())
    (folder / "A_node_attributes.txt").write_text("1.234\t1\n" * (count - 1) + "12,5\t1\n")
    declared = ("dataset.classes=[-1,1]", "dataset.node_labels=3", "dataset.attributes=true")
    with pytest.raises(DataError, match="could change how other rows are read"):
        load("tu", f"dataset.path={folder}", "privacy=dp", *declared)


def test_one_image_changes_no_count(tmp_path):
    job = (f"dataset.path={write_image_folder(tmp_path, 9)}", "privacy=dp")
    with pytest.raises(ConfigError, match=r"dataset\.classes"):
        load("images", *job)
    before = load("images", *job, "dataset.classes=[bottom,middle,top]")
    assert before.spec == load("images", job[0]).spec
    (tmp_path / "another").mkdir()
    Image.new("L", (8, 8)).save(tmp_path / "another" / "one.png")
    after = load("images", *job, "dataset.classes=[bottom,middle,top]")
    assert after.spec == before.spec != load("images", job[0]).spec
    assert np.array_equal(after.train.labels, before.train.labels) and after.site_notes


def test_an_archive_declares_its_classes_by_listing_them(tmp_path):
    images, labels = bars(9)
    np.savez(tmp_path / "listed.npz", x=images, y=labels, classes=["a", "b", "c", "d"])
    np.savez(tmp_path / "bare.npz", x=images, y=[8, *labels[1:]])
    assert load("images", f"dataset.path={tmp_path / 'listed.npz'}", "privacy=dp").spec.num_classes == 4
    with pytest.raises(ConfigError, match=r"dataset\.classes"):
        load("images", f"dataset.path={tmp_path / 'bare.npz'}", "privacy=dp")
    bare = load("images", f"dataset.path={tmp_path / 'bare.npz'}", "privacy=dp", "dataset.classes=3")
    assert (bare.spec.num_classes, len(bare.train)) == (3, 8)


@pytest.mark.parametrize("classes", ["[a]", "[a,a]", "1", "5000"])
def test_bad_classes_are_refused(classes):
    with pytest.raises(ConfigError, match=r"dataset\.classes"):
        compose_settings(["dataset=images", "strategy=fedavg", f"dataset.classes={classes}"])


@pytest.mark.parametrize("name", ["MUTAG", "BZR", "ENZYMES"])
def test_public_layouts_match_their_files(data_root, name):
    if not (data_root / name).exists():
        pytest.skip(f"{name} is not under data_root")
    plain, private = (load("tu", f"dataset.name={name}", *one, root=data_root) for one in ((), ("privacy=dp",)))
    assert private.spec == plain.spec and not private.site_notes
