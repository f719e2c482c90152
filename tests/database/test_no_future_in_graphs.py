"""On random graphs, accounts, logs and events, nothing after an example's time changes what a model reads of it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml

import fedatlas
from fedatlas.data.arrays import dense
from fedatlas.data.graph import Place
from fedatlas.datasets import logs, source, sources
from fedatlas.datasets.generated import banks
from fedatlas.datasets.loading import read_unseen
from fedatlas.datasets.opening import read_folder
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.deploy import demo
from fedatlas.features.inputs import input_names
from fedatlas.settings.tables import BanksSettings, TablesSettings, TransactionsSettings
from fedatlas.settings.task_datasets import EventsSettings
from tests import tables_support
from tests.database_support import day, write_database
from tests.tables_support import command, run_tables

END, NOW = 120, 70
TYPED = "--node-type kind --entity person --edge-type relation --codes code"


def init(folder, tables, options):
    data = write_database(folder / "data", tables)
    nodes = ("--nodes", data / "nodes.csv", "--id", "id") if "nodes" in tables else ()
    edges = ("--edges", data / "edges.csv", "--source", "from", "--target", "to", "--label", "outcome")
    assert command("init", *nodes, *edges, *options.split(), "--out", folder) == 0
    return folder


def as_released(folder):
    """The releases wrote no guards into a schema."""
    schema = yaml.safe_load((folder / "schema.yaml").read_text())
    digest = read_folder(folder)[0].digest
    kept = {key: value for key, value in schema.items() if key not in ("examples_apart", "as_of_examples")}
    (folder / "schema.yaml").write_text(yaml.safe_dump(kept))
    assert read_folder(folder)[0].digest == digest
    return folder


def inputs_by_id(data, hops=0):
    """Each labelled example's inputs, plus those of every node within so many edges."""
    found = {}
    for split in (data.train, data.val, data.test):
        rows, (source, target) = dense(split.graph.features).astype(float), split.graph.edges
        for _ in range(hops):
            before = rows.copy()
            np.add.at(rows, target, before[source])
            if not split.graph.one_way:
                np.add.at(rows, source, before[target])
        found |= {split.graph.ids[node]: rows[node] for node in split.nodes}
    return found


def changed(before, after, names):
    names = [name for name in names if name in before]
    assert len(names) > 20
    return [name for name in names if not np.allclose(before[name], after[name], 0, 1e-5)]


def hospital(seed):
    """Patients and their visits link to codes at random times. Gives the tables, and each visit's time."""
    rng, times = np.random.default_rng(seed), {}
    nodes = [["id", "kind", "person", "age", "outcome", "at"], *([f"c{n}", "code", "", "", "", ""] for n in range(4))]
    edges = [["from", "to", "relation", "time"]]
    for patient in (f"p{number}" for number in range(60)):
        nodes.append([patient, "patient", patient, rng.integers(20, 90), "", ""])
        edges += [[patient, f"c{rng.integers(4)}", "takes", day(time)] for time in rng.integers(END, size=3)]
        for number, time in enumerate(rng.integers(END, size=rng.integers(1, 4))):
            times[visit := f"{patient}-{number}"] = time
            nodes.append([visit, "visit", patient, "", rng.integers(2), day(time)])
            edges += [[visit, patient, "of", ""], [visit, f"c{rng.integers(4)}", "has", day(time)]]
    return {"nodes": nodes, "edges": edges}, times


def without_the_future(tables, times):
    later = {name for name, time in times.items() if time > NOW}
    (nodes_header, *nodes), (edges_header, *edges) = tables["nodes"], tables["edges"]
    edges = [row for row in edges if row[0] not in later and row[3] <= day(NOW)]
    return {"nodes": [nodes_header, *(row for row in nodes if row[0] not in later)], "edges": [edges_header, *edges]}


def changed_visits(folder, seed, options):
    tables, times = hospital(seed)
    site = as_released(init(folder, tables, f"{TYPED} --edge-time time {options}"))
    if seed:
        (site / "schema.yaml").write_text(
            (site / "schema.yaml").read_text().replace("directed: true", "directed: false")
        )
    before = inputs_by_id(tables_support.site_data(site), hops=3)
    write_database(site / "data", without_the_future(tables, times))
    after = inputs_by_id(tables_support.site_data(site), hops=3)
    return changed(before, after, [f"visit:{name}" for name, time in times.items() if time <= NOW])


@pytest.mark.parametrize("options", ["--label-time at", "--ignore at"])
@pytest.mark.parametrize("seed", range(2))
def test_a_visit_reads_no_later_visit_or_code(seed, options, tmp_path):
    assert changed_visits(tmp_path, seed, options) == []


def test_control_a_typed_graph_with_no_guard_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "guarded", lambda schema, *_, **__: schema)
    assert changed_visits(tmp_path, 0, "--label-time at")


def test_a_visit_still_hears_from_its_codes(tmp_path, capsys):
    tables, _ = hospital(0)
    graph = tables_support.site_data(init(tmp_path, tables, f"{TYPED} --edge-time time --label-time at")).test.graph
    heard = {tuple(pair) for pair in graph.ids[graph.edges].T if pair[1].startswith("visit:")}
    assert heard == {(f"code:{row[1]}", f"visit:{row[0]}") for row in tables["edges"] if row[2] == "has"}
    assert command("check", tmp_path) == 0
    assert "The time is blank" not in capsys.readouterr().out


def test_a_relation_with_no_times_is_known_before_any_cutoff(tmp_path):
    options = "--node-type kind --edge-type relation --edge-time time --label-time at --no-as-of-examples"
    site = init(tmp_path, hospital(0)[0], options)
    train = tables_support.site_data(site).train
    links = {tuple(pair) for pair in train.graph.ids[train.graph.edges].T}
    assert {(visit, f"patient:{visit[6:].partition('-')[0]}") for visit in train.graph.ids[train.nodes]} <= links


def test_a_visit_has_its_own_codes_and_its_patients_earlier_ones(tmp_path):
    tables, times = hospital(0)
    site = init(tmp_path, tables, f"{TYPED} --edge-time time --label-time at")
    names, inputs = input_names(read_folder(site)[0]), inputs_by_id(tables_support.site_data(site))
    for visit, time in times.items():
        patient = visit.partition("-")[0]
        links = [row for row in tables["edges"] if row[0] == visit or (row[0] == patient and row[3] < day(time))]
        held = {name for name, value in zip(names, inputs[f"visit:{visit}"], strict=True) if value}
        assert {name for name in held if name.startswith("code:")} == {f"code:{row[1]}" for row in links if row[3]}


@pytest.mark.parametrize(
    ("times", "options"),
    [
        ("--ignore at --ignore time", ("strategy=fedstar", "model=gcn")),
        ("--edge-time time --label-time at", ("strategy=flatland",)),
    ],
)
def test_a_model_of_a_released_folder_scores_a_visit_without_the_later_ones(times, options, tmp_path):
    tables, visits = hospital(1)
    if "--edge-time" not in times:  # with no times, a patient's own codes are always known
        tables["edges"] = [row for row in tables["edges"] if row[2] != "takes"]
    site = as_released(init(tmp_path / "site", tables, f"{TYPED} {times}"))
    model = fedatlas.load(run_tables(tmp_path, [site], "sites=1", *options).folder / "sites/site")
    before = {use: model.predict(site, use=use) for use in model.names}
    write_database(site / "data", without_the_future(tables, visits))
    for use, then in before.items():
        now, then = model.predict(site, use=use), dict(zip(then.ids, then.scores, strict=True))
        assert now.scores == pytest.approx([then[name] for name in now.ids], abs=1e-6)


def bank(seed, *, closes):
    """Each label is a coin toss. With `closes`, an account makes no payment once it has been found positive."""
    rng = np.random.default_rng(seed)
    labels, times = rng.integers(2, size=400), rng.integers(20, END - 10, size=400)
    payments = zip(
        rng.integers(400, size=6000), rng.integers(400, size=6000), rng.integers(END, size=6000), strict=True
    )
    edges = [
        [f"a{payer}", f"a{payee}", round(rng.lognormal(3), 2), day(time)]
        for payer, payee, time in payments
        if not (closes and labels[payer] and time > times[payer])
    ]
    nodes = [[f"a{number}", rng.integers(90), labels[number], day(times[number])] for number in range(400)]
    return {"nodes": [["id", "age", "outcome", "at"], *nodes], "edges": [["from", "to", "amount", "time"], *edges]}


def dated_bank(seed):
    """Accounts and payments that each have a date beside their time, and some payments that have no time."""
    tables, rng = bank(seed, closes=False), np.random.default_rng([seed, 1])
    for table, name in (("nodes", "card_sent"), ("edges", "reversed")):
        header, *rows = tables[table]
        tables[table] = [[*header, name], *([*row, day(rng.integers(END))] for row in rows)]
    for row in tables["edges"][1::50]:
        row[3] = ""
    return tables


def with_another_future(tables):
    """From NOW on, payments go elsewhere, dates move on, and labels change."""
    for row in tables["edges"][1:]:
        row[1:3] = row[1:3] if "" < row[3] < day(NOW) else [f"a{row[0][-1]}", 1e9]
    for row in tables["nodes"][1:]:
        row[2] = row[2] if row[3] <= day(NOW) else 1 - row[2]
    for row in (*tables["nodes"][1:], *tables["edges"][1:]):
        row[4] = row[4] if row[4] <= day(NOW) else day(END + 30)
    return tables


def moved_accounts(site, tables, load):
    """Those up to NOW whose inputs move with the future. Later ones must."""
    before = inputs_by_id(load(site), hops=3)
    write_database(site / "data", with_another_future(tables))
    after, dated = inputs_by_id(load(site), hops=3), [row for row in tables["nodes"][1:] if row[3]]
    assert changed(before, after, [row[0] for row in dated if row[3] > day(NOW)])
    return changed(before, after, [row[0] for row in dated if row[3] <= day(NOW)])


@pytest.mark.parametrize("option", ["", "--no-directed", "--no-as-of-examples"])
@pytest.mark.parametrize("seed", range(3))
def test_an_account_reads_nothing_from_its_labels_time_on_unless_the_site_opts_out(seed, option, tmp_path):
    tables = dated_bank(seed)
    site = init(tmp_path, tables, f"--edge-time time --label-time at {option}")
    assert "card_sent" in input_names(read_folder(site)[0])
    assert bool(moved_accounts(site, tables, tables_support.site_data)) == (option == "--no-as-of-examples")


def test_no_member_of_a_saved_model_scores_an_account_by_its_future(tmp_path):
    tables = dated_bank(0)
    site = init(tmp_path / "site", tables, "--edge-time time --label-time at")
    model = fedatlas.load(run_tables(tmp_path, [site], "sites=1", "strategy=fedstar").folder / "sites/site")
    is_past = np.array([row[3] <= day(NOW) for row in tables["nodes"][1:]])
    before = {use: model.predict(site, use=use).scores for use in model.names}
    write_database(site / "data", with_another_future(tables))
    for use, then in before.items():
        now = model.predict(site, use=use, allow_damage=True).scores
        assert now[is_past] == pytest.approx(then[is_past], abs=1e-6)
    assert model.predict(site, use="shared", allow_damage=True).scores != pytest.approx(before["shared"])


@pytest.mark.parametrize("unit", [None, "transaction", "node"])
@pytest.mark.parametrize("undated", ["none", "some", "negatives"])
def test_an_account_of_a_released_folder_reads_nothing_from_its_labels_time_on(undated, unit, tmp_path):
    tables = dated_bank(len(undated))
    for number, row in enumerate(tables["nodes"][1:]):
        row[3] = "" if {"none": False, "some": number % 4 == 0, "negatives": not row[2]}[undated] else row[3]

    def load(site):
        settings = TablesSettings(sites=(str(site),))
        data = source.load_site(settings.protecting(unit) if unit else settings, Place(0, 1, 0, Path()))
        return data.account_rows or data

    site = as_released(init(tmp_path, tables, "--edge-time time --label-time at"))
    assert moved_accounts(site, tables, load) == []


def test_control_a_resumed_run_of_a_release_reads_as_it_did(tmp_path):
    site = as_released(init(tmp_path, tables := dated_bank(0), "--edge-time time --label-time at"))
    assert moved_accounts(site, tables, partial(tables_support.site_data, legacy_reading=True))


def test_a_server_cannot_undo_a_schema_that_says_as_of(tmp_path):
    site = init(tmp_path, tables := dated_bank(0), "--edge-time time --label-time at")
    assert moved_accounts(site, tables, partial(tables_support.site_data, legacy_reading=True)) == []


def with_later_payments_changed(bank, now):
    later, (payers, payees) = bank.edge_times > now, bank.edges
    amounts = np.where(later, 1e6, bank.edge_values["amount"])
    edges = np.stack([payers, np.where(later, payees[::-1], payees)])
    return replace(bank, edges=edges, edge_values={**bank.edge_values, "amount": amounts})


@pytest.mark.parametrize("seed", range(2))
def test_a_generated_banks_account_reads_nothing_after_its_labels_time(seed, monkeypatch):
    settings, place = BanksSettings(accounts=300), Place(0, 1, seed, Path())
    bank, data = banks.generate_bank(settings, seed, 0), banks.load_site(settings, place)
    before = inputs_by_id(data, hops=3)
    assert bank.edge_times.max() <= data.test.times.min()
    for split, later in ((data.train, data.val), (data.val, data.test)):
        other = with_later_payments_changed(bank, split.times.min())
        monkeypatch.setattr(banks, "generate_bank", lambda *_, other=other: other)
        after = inputs_by_id(banks.load_site(settings, place), hops=3)
        assert changed(before, after, split.graph.ids[split.nodes]) == []
        assert changed(before, after, later.graph.ids[later.nodes])


def test_an_account_of_the_deployed_demo_reads_nothing_after_its_review(tmp_path, monkeypatch):
    settings, now = BanksSettings(accounts=300), banks.FIRST_DAY + 300
    bank, inputs = banks.generate_bank(settings, 0, 0), []
    for kit, records in ((tmp_path / "one", bank), (tmp_path / "other", with_later_payments_changed(bank, now))):
        monkeypatch.setattr(demo, "generate_bank", lambda *_, records=records: records)
        demo.fill_with_generated_bank(kit, 0, settings, tmp_path / "one/site/schema.yaml" if inputs else None)
        inputs.append(inputs_by_id(tables_support.site_data(kit / "site"), hops=3))
    accounts = bank.ids[: bank.num_accounts]
    assert changed(*inputs, accounts[bank.label_times <= now]) == []
    assert changed(*inputs, accounts[bank.label_times > now])


@pytest.mark.parametrize("seed", range(3))
def test_a_transaction_reads_no_later_row_and_no_label_that_is_not_yet_known(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows = [
        [f"a{rng.integers(30)}", f"a{rng.integers(30)}", round(rng.lognormal(3), 2), day(time), int(rng.random() < 0.2)]
        for time in rng.integers(END, size=1500)
    ]
    tables = {"edges": [["from", "to", "amount", "time", "outcome"], *rows]}
    site = init(tmp_path, tables, "--predict edges --edge-time time --label-delay 5d")
    settings = TransactionsSettings(sites=(str(site),), start=day(0))
    before = inputs_by_id(logs.load_site(settings, Place(0, 1, 0, Path())))
    for row in rows:
        row[:3] = row[:3] if row[3] <= day(NOW) else [f"a{rng.integers(40)}", "a0", 1e9]
        row[4] = row[4] if row[3] <= day(NOW - 5) else 1 - row[4]
    write_database(site / "data", tables)
    after = inputs_by_id(logs.load_site(settings, Place(0, 1, 0, Path())))
    assert changed(before, after, [line for line, row in enumerate(rows, 1) if row[3] <= day(NOW)]) == []
    assert changed(before, after, [line for line, row in enumerate(rows, 1) if row[3] > day(NOW)])


def test_new_files_may_lack_labels_and_times_but_not_have_a_bad_time(tmp_path):
    tables = bank(0, closes=True)
    site = init(tmp_path, tables, "--edge-time time --label-time at")
    preprocessor = Preprocessor.checked(tables_support.site_data(site).preprocessing)

    def unseen(nodes):
        write_database(site / "data", tables | {"nodes": nodes})
        return read_unseen(preprocessor, site, preprocessor.mapping)

    header, first, *others = tables["nodes"]
    odd = unseen([header, [*first[:2], "perhaps", first[3]], *others]).records
    assert dict(zip(odd.ids, odd.labels, strict=True)) == {first[0]: -1} | {row[0]: row[2] for row in others}
    bare = unseen([row[:2] for row in tables["nodes"]])
    assert bare.warnings == ("These files have no 'at', so every node is scored as of now.",)
    assert next(bare.graphs())[1].features.tolist() != next(unseen(tables["nodes"]).graphs())[1].features.tolist()
    with pytest.raises(fedatlas.FedAtlasError, match="Not a date"):
        unseen([header, [*first[:3], "soon"], *others])


@pytest.mark.parametrize("seed", range(3))
def test_the_events_to_predict_change_nothing_that_they_are_predicted_from(seed, tmp_path):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.integers(END, size=600))

    def known(folder, rows):
        write_database(folder, {"events": [["source", "target", "time"], *rows]})
        data = sources.load_site(
            EventsSettings(kind="events", name="events", sites=(str(folder),)), Place(0, 1, 0, Path())
        )
        graphs = [split.graph for split in (data.train, data.val, data.test)]
        return [(one.terms.names[: one.num_nodes], one.edges.tolist(), one.features.tolist()) for one in graphs], data

    rows = [[f"a{rng.integers(20)}", f"b{rng.integers(20)}", time] for time in times]
    before, data = known(tmp_path / "before", rows)
    first = times[len(data.test.graph.links)]
    assert times[len(data.test.graph.links) - 1] < first
    later = [row if row[2] < first else [f"a{rng.integers(40)}", "b0", row[2]] for row in rows]
    after, other = known(tmp_path / "after", later)
    assert after == before
    assert other.test.labels.tolist() != data.test.labels.tolist()
