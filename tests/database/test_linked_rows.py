"""Messages from a database's linked rows, tables that link to themselves, and the words of linked rows."""

import json

import numpy as np
import pytest
from fastapi.testclient import TestClient

import fedatlas
from fedatlas.data.graph import Place
from fedatlas.datasets.opening import read_folder
from fedatlas.datasets.sources import load_pooled, load_site
from fedatlas.features.inputs import input_names
from fedatlas.models.ensemble import Gnn
from fedatlas.serving.service import TableService
from fedatlas.serving.web import build_app
from fedatlas.settings.tables import TablesSettings
from tests.database_support import clinic, day, init_clinic, init_database, inputs_of, reviews, write_database
from tests.tables_support import read_csv, run_tables


def shop(customers=500):
    """A customer leaves if their one large order was the one that came late. No aggregate of one column shows that."""
    rng = np.random.default_rng(0)
    tables = {"customer": [["customer_id", "asked", "left"]], "orders": [["customer_id", "placed", "amount", "delay"]]}
    for number in range(customers):
        large, late = rng.integers(2, size=2)
        tables["customer"].append([f"c{number}", day(100 + number % 7), int(large == late)])
        for order in (0, 1):
            cells = rng.normal([10 + 5 * (order == large), 10 + 5 * (order == late)]).round(2)
            tables["orders"].append([f"c{number}", day(50), *cells])
    return tables


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return init_database(tmp_path_factory.mktemp("sites") / "site", shop(), "--label", "left", "--as-of", "asked")


def settings_of(site):
    return TablesSettings(sites=(str(site),))


@pytest.mark.parametrize("strategy", ["fedstar", "feddk", "flatland"])
def test_each_strategy_learns_what_only_single_rows_show(strategy, site, tmp_path):
    model = "model=lorentz" if strategy == "flatland" else "model=gcn"
    job = (f"strategy={strategy}", model, "sites=2", "rounds=60", "adapt=false", "compare_alone=false")
    run = run_tables(tmp_path, [site], *job, "dataset.metric=roc_auc")
    assert run.results.test.mean > 0.9
    scores = fedatlas.load(run.folder / "sites" / "site-1").predict(site)
    by_id, tested = (
        dict(zip(scores.ids, scores.scores, strict=True)),
        read_csv(run.folder / "sites/site-1/predictions.csv"),
    )
    assert [by_id[row["id"]] for row in tested] == pytest.approx([float(row["score"]) for row in tested], abs=1e-5)


def test_a_sampled_batch_and_a_pyg_model_read_the_rows_too(site, tmp_path):
    job = ("strategy=fedadam", "sites=1", "rounds=60", "adapt=false", "compare_alone=false", "dataset.metric=roc_auc")
    for overrides in (("model=sage", "batch_size=200"), ("model=graphsage",)):
        assert run_tables(tmp_path, [site], *job, *overrides).results.test.mean > 0.9


def test_a_node_has_its_rows_cells_and_messages_pass_only_towards_the_example(tmp_path):
    tables = clinic(patients=40)
    folder = init_clinic(tmp_path, tables, "--ignore", "diagnosis", "--ignore", "ward")
    schema, examples = read_folder(folder)[0], load_site(settings_of(folder), Place(0, 1, 0)).test.graph
    graph, column = examples.with_linked_rows(), next(one for one in schema.columns if one.name == "lab.value: mean")
    assert (graph.edges[0] > graph.edges[1]).all() and column.scale == "linear"
    inputs = graph.features.toarray()
    values = column.center + column.spread * inputs[:, input_names(schema).index(column.name)]
    is_lab = inputs[:, input_names(schema).index("lab rows: number")] == 1
    for visit, patient, today, *_ in tables["visit"][1:20]:
        heard = graph.edges[0, graph.edges[1] == list(examples.ids).index(visit)]
        earlier = [row[2] for row in tables["lab"][1:] if row[0] == patient and row[1] < today]
        expected = np.clip(earlier, column.center - 6 * column.spread, column.center + 6 * column.spread)
        assert sorted(values[heard[is_lab[heard]]]) == pytest.approx(sorted(expected), abs=1e-4)


def test_pooled_sites_keep_their_rows(site):
    own = [load_site(settings_of(site), Place(index, 2, 0)).train.graph.with_linked_rows() for index in (0, 1)]
    pooled = load_pooled(settings_of(site), Place(0, 2, 0)).train.graph.with_linked_rows()
    assert pooled.edges.shape[1] == sum(one.edges.shape[1] for one in own) == 1000


def test_no_message_passes_where_a_person_is_protected(site):
    assert load_site(settings_of(site), Place(0, 1, 0)).spec.linked_rows
    assert not load_site(settings_of(site).protecting("entity"), Place(0, 1, 0)).spec.linked_rows


def staff(count=200):
    rng, rows = np.random.default_rng(0), [["employee_id", "manager_id", "pay", "quit"]]
    for number in range(1, count + 1):
        rows.append([number, rng.integers(1, min(number, 40)) if number > 1 else "", rng.integers(30, 90), number % 2])
    return {"employee": rows}


def test_a_table_that_links_to_itself_is_read_both_ways_and_is_no_ones_own(tmp_path, capsys):
    tables = staff()
    inputs = inputs_of(init_database(tmp_path, tables, "--label", "quit"))
    assert "employee.manager_id -> employee" in capsys.readouterr().out
    pay = {row[0]: row[2] for row in tables["employee"][1:]}
    for number, manager, *_ in tables["employee"][2:]:
        own, team = inputs[str(number)], [row[2] for row in tables["employee"][1:] if row[1] == number]
        assert own["employee.pay (via manager_id)"] == pay[manager]
        assert own["employee rows (via employee by manager_id): number"] == len(team)
    assert read_folder(tmp_path)[0].own_columns == ("employee.pay",)


def test_small_numbers_that_name_something_else_are_no_link(tmp_path):
    tables = staff()
    tables["employee"][0][1] = "office_id"
    assert not read_folder(init_database(tmp_path, tables, "--label", "quit"))[0].database.links


def test_without_times_a_review_reads_its_products_reviews_by_other_people(tmp_path):
    rows = reviews()
    inputs = inputs_of(init_database(tmp_path, {"review": rows}, "--label", "fake"))
    for place, (user, product, *_) in list(enumerate(rows))[1:60]:
        others = [row[2] for row in rows if row[1] == product and row[0] != user]
        assert inputs[str(place)]["review.stars (via product): mean"] == pytest.approx(np.mean(others))

    def heard():
        graph = load_site(settings_of(tmp_path), Place(0, 1, 0)).test.graph.with_linked_rows()
        return graph.features[graph.edges[0, graph.edges[1] == 0]].sum(axis=0)

    before = heard()
    write_database(tmp_path / "data", {"review": rows + [[*rows[1][:2], 5, 0]] * 3})
    assert before.any() and heard() == pytest.approx(before)


def test_a_shops_amounts_are_totalled_by_kind_and_set_against_the_customers_usual(tmp_path):
    rng, orders = np.random.default_rng(0), [["OrderID", "CustomerID", "OrderDate", "Kind", "Amount", "Late"]]
    for number in range(600):
        kind = rng.choice(["sale", "return"])
        orders.append([number, f"c{rng.integers(60)}", day(100 + number), kind, rng.integers(5, 90), number % 2])
    customers = [["CustomerID", "SignupDate"], *([f"c{number}", day(number)] for number in range(60))]
    tables = {"Customers": customers, "Orders": orders}
    inputs = inputs_of(init_database(tmp_path / "late", tables, "--label", "Late"))
    for number, customer, _, _, amount, _ in orders[-20:]:
        own, earlier = inputs[str(number)], [row for row in orders[1 : number + 1] if row[1] == customer]
        mean, returned = np.mean([row[4] for row in earlier]), sum(row[4] for row in earlier if row[3] == "return")
        assert own["Orders.Amount (via Customers): own excess over the mean"] == pytest.approx(
            (amount - mean) / (amount + mean)
        )
        assert own["Orders.Amount where Kind = 'return' (via Customers): total"] == returned

    tables["Churn"] = [["CustomerID", "Date", "Left"], *([f"c{number}", day(500), number % 2] for number in range(60))]
    layout = read_folder(init_database(tmp_path / "churn", tables, "--label", "Left"))[0].database
    assert (layout.end_of(layout.person), layout.tables["Customers"].time) == ("Customers", "SignupDate")


def test_the_words_of_linked_rows_are_learned_explained_and_served(tmp_path):
    rng, notes = np.random.default_rng(0), [["patient_id", "text"]]
    for number in [*range(200)] * 2:
        words = [f"word{one}" for one in rng.integers(50, size=14)]
        notes.append([f"p{number}", " ".join([*words, f"hint{number % 2 if rng.random() < 0.8 else 1 - number % 2}"])])
    patients = [["patient_id", "age", "ill"], *([f"p{n}", rng.integers(20, 90), n % 2] for n in range(200))]
    site = init_database(tmp_path / "site", {"patient": patients, "note": notes}, "--label", "ill")
    run = run_tables(tmp_path, [site], "sites=2", "rounds=30", "dataset.metric=roc_auc")
    model = fedatlas.load(run.folder / "sites" / "site-1")
    assert isinstance(model.saved.ensemble.members["shared"], Gnn) and run.results.test.mean > 0.7
    assert model.predict(site, use="shared", top=1, reasons=1).columns()["reason_1"][0].startswith("note.text")

    body = {
        "tables": {
            name: {"columns": rows[0], "rows": rows[1:]} for name, rows in (("patient", patients), ("note", notes))
        }
    }
    client = TestClient(build_app(TableService(model, use="shared"), "token", 2**20))
    headers = {"Authorization": "Bearer token", "Content-Type": "application/json"}
    served = client.post("/scores", content=json.dumps(body, default=int), headers=headers).json()["scores"]
    batch = model.predict(site, use="shared")
    assert {one["id"]: one["score"] for one in served} == pytest.approx(dict(zip(batch.ids, batch.scores, strict=True)))
