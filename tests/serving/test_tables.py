"""Tables that are sent whole, and a history for a model of an amount."""

import pytest

import fedatlas
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.inputs import input_names
from fedatlas.serving.messages import Tables
from fedatlas.serving.service import TableService
from tests.serving_support import send, serving
from tests.tables_support import KEYS, bank_rows, changed, make_site, run_tables, without

NODES, EDGES = bank_rows(120)
NODES = changed(without(NODES, "note", "reviewed"), "balance", lambda cell: cell.replace(".", ","))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    keys = (*KEYS[:3], "cost", *KEYS[4:], "--task", "regression")
    nodes = [[*row, float(row[2].replace(",", ".")) // 1000 + n % 5 if n else "cost"] for n, row in enumerate(NODES)]
    return make_site(tmp_path_factory.mktemp("site"), nodes, EDGES, keys=keys)


@pytest.fixture(scope="module")
def model(site):
    run = run_tables(site, [site], "sites=1", "model=trees", "rounds=12", "compare_alone=false")
    return fedatlas.load(next(run.folder.glob("sites/*")))


def table(rows):
    return {"columns": rows[0], "rows": rows[1:]}


def test_a_json_number_is_not_read_with_the_sites_decimal_comma(model, site):
    numbers = changed(NODES, "balance", lambda cell: float(cell.replace(",", ".")))
    for nodes in (NODES, numbers):
        answer = TableService(model).score(Tables(nodes=table(nodes), edges=table(EDGES), reasons=0))
        assert [one.prediction for one in answer.scores] == model.predict(site).predictions.tolist()


def test_a_request_does_not_check_the_models_schema_again(model, monkeypatch):
    service, sent = TableService(model), Tables(nodes=table(NODES[:9]), edges=table(EDGES[:1]))
    first = service.score(sent)
    monkeypatch.setattr(Preprocessor, "checked", lambda *_: pytest.fail("It was checked again."))
    assert service.score(sent) == first


def test_a_changed_copy_of_a_schema_has_its_own_inputs(model):
    schema = model.saved.preprocessor.agreed
    assert len(input_names(schema)) > len(input_names(schema.model_copy(update={"columns": schema.columns[1:]})))


def test_one_row_with_no_edges_is_scored(model):
    (one,) = TableService(model).score(Tables(nodes=table(NODES[:2]), edges=table(EDGES[:1]))).scores
    assert one.id == "007" and one.columns["low"] < one.prediction < one.columns["high"]


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({}, "Name what to score"),
        ({"nodes": {}}, "Name what to score"),
        ({"nodes": table(NODES)}, "with an edge table, so it needs one"),
        ({"nodes": table([*NODES, ["short"]]), "edges": table(EDGES)}, "row 121: 1 values for 6 columns"),
        ({"nodes": table(changed(NODES, "balance", lambda _: "much")), "edges": table(EDGES)}, "'balance'"),
        ({"nodes": table(changed(NODES[:3], "country", lambda _: "x" * 140_000)), "edges": table(EDGES)}, "131,072"),
        ({"tables": {"other": table(NODES)}}, "reads no table 'other'"),
    ],
)
def test_what_cannot_be_scored_is_named(model, sent, message):
    with pytest.raises((ConfigError, DataError), match=message):
        TableService(model).score(Tables(**sent))


def test_a_new_transaction_gives_the_amounts_of_its_accounts(model, site, tmp_path):
    row = ["2024-12-30 10:30:00", "007", "A0003", "9000.00", "wire"]
    with serving(model, site) as service:
        (answer,) = send(service, [[*row, "tx"]], EDGES[0], reasons=1).transactions
    sent = Tables(nodes=table(NODES), edges=table([*EDGES, row]), reasons=0)
    whole = {one.id: (one.prediction, one.columns) for one in TableService(model).score(sent).scores}
    assert [(one.prediction, one.columns) for one in answer.accounts] == [whole["007"], whole["A0003"]]
