"""A drafted schema is public, so it holds no value that fewer than 20 people have."""

import random
from datetime import date, timedelta

import numpy as np
import pytest

import fedatlas
from fedatlas.datasets.opening import read_folder
from fedatlas.schema.public import scale_of
from tests.hospital_support import CODES, hospital_rows, make_hospital, written
from tests.tables_support import command, load_records

PEOPLE = 120
NODES, ENDS = "--nodes nodes.csv --id id", "--edges edges.csv --source from --target to --edge-time time"
LOG = f"{ENDS} --predict edges --label-delay 1d --label flagged --ignore relation"
PLAIN = f"{NODES} {ENDS} --ignore kind --ignore relation"
TYPED = f"{NODES} {ENDS} --node-type kind --edge-type relation"
#: The options, and whether a person has several rows of the node table.
KINDS = {
    "accounts": (f"{PLAIN} --ignore person --label sick", False),
    "entities": (f"{PLAIN} --entity person --label sick", True),
    "an amount": (f"{PLAIN} --entity person --label cost --task regression", True),
    "several labels": (f"{PLAIN} --entity person --label needs --keep ward --label-separator ;", True),
    "a file of labels": (
        f"{PLAIN} --entity person --labels labels.csv --label tags --keep ward --label-separator ;",
        True,
    ),
    "whole graphs": (f"{NODES} --edges edges.csv --source from --target to --graph person --label sick", True),
    "typed": (f"{TYPED} --ignore person --label sick --codes drug", False),
    "typed entities": (f"{TYPED} --entity person --label sick --codes drug", True),
    "a log": (f"{LOG} --source-type customer --target-type shop", True),
    "a log with nodes": (f"{LOG} {NODES} --ignore person --ignore kind", False),
}


def tables(seed, several_rows, with_drugs):
    """Everything named `secret` belongs to under 20 people, who have many rows. Exactly 20 have what is `shared`."""
    rng = random.Random(seed)
    order = rng.sample(range(PEOPLE), PEOPLE)
    few, twenty = order[: rng.choice([1, 7, 19])], order[-20:]
    nodes = [["id", "person", "kind", "ward", "dose", "born", "fee", "cost", "needs", "sick"]]
    edges = [["from", "to", "relation", "time", "channel", "amount", "flagged"]]

    def edge(source, target, relation, person):
        word = "secret" if person in few else "shared" if person in twenty else rng.choice(["card", "wire"])
        day = date(2024, 1, 1) + timedelta(rng.randrange(200))
        if person == few[0]:
            day = rng.choice([date(2023, 12, 20), date(2024, 8, 8)])
        amount = 987_654 if person in few else round(rng.uniform(1, 99), 2)
        edges.append([source, target, relation, day, f"{word}-channel", amount, rng.randrange(2)])

    for person in range(PEOPLE):
        word = "secret" if person in few else "shared" if person in twenty else rng.choice(["east", "west"])
        is_one, first, sick = person == few[0], f"n{person}-0", rng.randrange(2)
        for turn in range(25 if is_one and several_rows else 1):
            needs = f"{word}-need;{rng.choice(['heart', 'lung'])}"
            values = [73_519 * (person in few), "1931-07-23" if is_one else "", 4_321 if person in few else ""]
            cost = 555_555 if person in few else rng.randrange(100, 900)
            nodes.append([f"n{person}-{turn}", f"p{person}", "visit", f"{word}-ward", *values, cost, needs, sick])
        for _ in range(25 if is_one else 3):
            edge(first, first, f"{word}-relation", person)
        if with_drugs:
            edge(first, f"{word}-drug", "takes", person)
        for turn in range(25 if is_one and several_rows else 1) if with_drugs and person in few else ():
            nodes.append([f"x{person}-{turn}", "", "secret-type", "secret-note", *[""] * 6])
            edge(f"x{person}-{turn}", first, "secret-link", person)
    if with_drugs:
        nodes += [[f"{word}-drug", "", "drug", *[""] * 7] for word in ("secret", "shared", "east", "west")]
    return {"nodes": nodes, "edges": edges, "labels": [["id", "tags"], *([row[0], row[8]] for row in nodes[:0:-1])]}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_a_draft_holds_nothing_of_a_few_people(kind, seed, tmp_path, monkeypatch):
    (options, several_rows), is_typed = KINDS[kind], kind.startswith("typed")
    monkeypatch.chdir(tmp_path)
    written(tmp_path, **tables(seed, several_rows, is_typed))
    assert command("init", *options.split(), "--out", "site") == 0
    text, schema = (tmp_path / "site" / "schema.yaml").read_text(), read_folder(tmp_path / "site")[0]

    assert "secret" not in text
    expected = ["channel", *(["ward"] if "--nodes" in options else []), *(["drug", "relation"] if is_typed else [])]
    assert all(f"shared-{name}" in text for name in [*expected, *(["need"] if ";" in options else [])])
    assert not any(day in text for day in ("2023-12-20", "2024-08-08", "2024-08-09"))
    scales = {column.plain_name: column for column in (*schema.columns, *schema.edges.columns)}
    scales[schema.label.name] = schema.label
    # What only the few have shows at most its order of magnitude, and their wild values move no scale far.
    for name, spread in {"dose": 1, "born": 10_000, "fee": 10_000}.items():
        assert name not in scales or (scales[name].center, scales[name].spread) == (0, spread)
    for name, most in {"amount": 400, "cost": 4000}.items():
        assert name not in scales or max(scales[name].center, scales[name].spread, scales[name].unit) < most


def test_one_wild_value_cannot_be_read_off_a_scale():
    usual, people = np.random.default_rng(0).normal(50, 10, 199), np.arange(200)
    assert len({scale_of(np.append(usual, wild), people).model_dump_json() for wild in (700, 7e4, 7e9)}) == 1


def labelled(folder, labels, *options):
    (file,) = written(folder, nodes=[["id", "y"], *enumerate(labels)])
    return command("init", "--nodes", file, "--id", "id", "--label", "y", *options, "--out", folder, "--force")


def test_a_rare_class_stops_the_draft_until_it_is_public_or_unlabelled(tmp_path, capsys):
    labels = ["flu"] * 30 + ["cold"] * 20 + ["Huntington"] * 19
    assert labelled(tmp_path, labels) == 2
    assert "people have 'Huntington'" in (error := capsys.readouterr().err) and "--public y" in error
    assert not (tmp_path / "schema.yaml").exists()
    assert labelled(tmp_path, labels, "--unlabelled", "Huntington") == 0
    assert "Huntington" not in (tmp_path / "schema.yaml").read_text()
    assert labelled(tmp_path, labels, "--public", "y") == 0
    assert np.bincount(load_records(tmp_path).labels).tolist() == [19, 20, 30]


def test_few_positives_need_no_option_in_a_yes_or_no_label_and_only_their_name_in_another(tmp_path, capsys):
    assert labelled(tmp_path, [0] * 50 + [1] * 3) == 0
    assert labelled(tmp_path, ["ok"] * 50 + ["fraud"] * 3) == 2
    assert "--positive fraud" in capsys.readouterr().err
    assert labelled(tmp_path, ["ok"] * 50 + ["fraud"] * 3, "--positive", "fraud") == 0


def test_public_columns_keep_their_rare_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, **tables(0, True, True))
    public = [word for name in ("kind", "relation", "ward") for word in ("--public", name)]
    assert command("init", *KINDS["typed entities"][0].split(), *public, "--out", "site") == 0
    text = (tmp_path / "site" / "schema.yaml").read_text()
    assert all(f"secret-{name}" in text for name in ("type", "relation", "ward")) and "secret-channel" not in text


@pytest.mark.parametrize("header", [[], [["code", "name"]], [["id", "name"]]])
def test_codes_come_from_the_public_list_whatever_the_site_has(header, tmp_path):
    public = [*CODES[1:], "D98", "D99"]
    (file,) = written(tmp_path, public=[*header, *([code, "a name"] for code in public)])
    site = make_hospital(tmp_path / "site", *hospital_rows(), "--codes", f"diagnosis={file}")
    assert read_folder(site)[0].types[0].codes == tuple(public)
    assert command("check", site) == 0


def test_a_code_list_must_be_one(tmp_path):
    nodes, edges, other = written(tmp_path, **dict(zip(("nodes", "edges"), hospital_rows(10), strict=True)), c=[["Z1"]])
    typed = {"id": "id", "node_type": "kind", "source": "source", "target": "target", "label": "readmitted"}
    for codes, message in (
        ({"diagnosis": nodes}, "this site's own node table"),
        ({"diagnosis": other}, "none of this site's ids"),
        ("diagnosis", "Give the public list"),
    ):
        with pytest.raises(fedatlas.errors.FedAtlasError, match=message):
            fedatlas.Site(nodes, edges, **typed, codes=codes)
