"""The options for nodes and edges, on data whose examples have times, codes in parts, or a person's several visits."""

import numpy as np
import pytest

import fedatlas
from fedatlas.datasets.opening import read_folder
from tests.database_support import clinic, day, inputs_of, reviews, write_database
from tests.tables_support import command, run_tables, site_data


def init(folder, tables, options):
    data = write_database(folder / "data", tables)
    assert command("init", *options.replace("@", f"{data}/").split(), "--out", folder) == 0
    return folder


@pytest.mark.parametrize(
    "options",
    [
        "--nodes @people.csv --id customer --labels @labels.csv",
        "--nodes @labels.csv --id customer",
        "--nodes @labels.csv --id customer --id at",
    ],
)
def test_a_node_with_labels_at_several_times_is_an_example_at_each(options, tmp_path):
    rng = np.random.default_rng(0)
    payments = [[day(rng.integers(90)), f"c{rng.integers(60)}", f"c{rng.integers(60)}"] for _ in range(500)]
    labels = [[day(30 * time), f"c{number}", rng.integers(2)] for time in (1, 2, 3) for number in range(60)]
    tables = {
        "people": [["customer", "age"], *([f"c{number}", 20 + number] for number in range(60))],
        "labels": [["at", "customer", "churn"], *labels],
        "payments": [["time", "payer", "payee"], *payments],
    }
    edges = "--edges @payments.csv --source payer --target payee --edge-time time --label churn --label-time at"
    inputs = inputs_of(init(tmp_path, tables, f"{options} {edges}"))
    count = min((name for name in inputs[f"c7:{day(60)}"] if name.endswith("edges by payer): number")), key=len)
    assert len(inputs) == 180
    assert inputs[f"c7:{day(60)}"][count] == sum(row[1] == "c7" and row[0] < day(60) for row in payments)


@pytest.mark.parametrize("size", [40, 21_000])
def test_rare_codes_of_a_public_list_are_hashed_and_never_listed(size, tmp_path):
    tables = {
        "visits": [["visit", "age", "back"], *([f"v{n}", 20 + n % 50, n % 2] for n in range(120))],
        "codes": [["code", "version"], *([f"K{n}", 9] for n in range(size))],
        "dx": [["visit", "code", "version"], *([f"v{n}", f"K{n % 30}", 9] for n in range(120))],
    }
    ids = "--id dx=code --target has=code" + (" --id dx=version --target has=version" if size == 40 else "")
    nodes = "--nodes visit=@visits.csv --id visit=visit --nodes dx=@codes.csv --codes dx --label back"
    inputs = inputs_of(init(tmp_path, tables, f"{nodes} --edges has=@dx.csv --source visit {ids}"))
    held = {visit: [name for name in own if "#" in name and own[name] == 1] for visit, own in inputs.items()}
    assert held["v1"] == held["v31"] != held["v2"]
    assert len(held["v1"]) == 1
    assert "K1" not in (tmp_path / "schema.yaml").read_text()


@pytest.mark.parametrize(
    "ids",
    [
        "--id dx=code --source visit --target code",
        "--id dx=code --source code --target visit",
        "--id dx=code --id dx=version --source visit --target code",
        "--id dx=code --id dx=version --source visit --target has=code --target has=version",
    ],
)
def test_a_code_that_two_versions_of_a_list_share_is_two_codes(ids, tmp_path):
    tables = {
        "visits": [["visit", "age", "back"], *([f"v{n}", 20 + n % 50, n % 7 % 2] for n in range(120))],
        "codes": [["code", "version"], *([f"K{n}", version] for n in range(3) for version in (9, 10))],
        "dx": [["visit", "code", "version"], *([f"v{n}", f"K{n % 3}", 9 + n % 2] for n in range(120))],
    }
    nodes = "--nodes visit=@visits.csv --id visit=visit --nodes dx=@codes.csv --codes dx --label back"
    inputs = inputs_of(init(tmp_path, tables, f"{nodes} --edges has=@dx.csv {ids}"))
    shares = {name: share for name, share in inputs["v5"].items() if name.startswith("has.code+version =")}
    assert len(shares) == 6 and shares["has.code+version = 'K2:10': share"] == sum(shares.values()) == 1


TYPED = (
    "--nodes patient=@patient.csv --id patient=patient_id --nodes visit=@visit.csv --id visit=visit_id "
    "--entity patient_id --label worse --edges of=@visit.csv --source visit_id --target patient_id "
    "--ignore cost --ignore needs"
)


@pytest.mark.parametrize("times", ["", " --label-time day"])
def test_a_visits_score_does_not_depend_on_its_patients_later_visits(times, tmp_path):
    tables = {name: rows for name, rows in clinic().items() if name in ("patient", "visit")}
    site = init(tmp_path / "site", tables, TYPED + times)
    assert bool(read_folder(site)[0].database) == bool(times)
    assert len(site_data(site).train) > 100
    model = fedatlas.load(
        run_tables(tmp_path, [site], "sites=1", "strategy=fedavg", "model=gcn").folder / "sites" / "site"
    )
    tables["visit"][1:] = tables["visit"][1::3]
    files = {name: write_database(tmp_path / "first", tables) / f"{name}.csv" for name in tables}
    for use in model.names:
        before = dict(zip((scores := model.predict(site, use=use)).ids, scores.scores, strict=True))
        after = model.predict(nodes=files, edges={"of": files["visit"]}, use=use)
        assert after.scores == pytest.approx([before[name] for name in after.ids], abs=1e-6)


REVIEWS = "--edges @reviews.csv --source user --target product --predict edges"


@pytest.mark.parametrize(
    ("options", "tables"),
    [
        ("", {"user", "product"}),
        ("--nodes @users.csv --id user", {"nodes", "product"}),
        ("--nodes buyer=@users.csv --id user --nodes item=@products.csv --id item=product", {"buyer", "item"}),
    ],
)
def test_an_edge_with_no_time_reads_the_other_edges_at_its_ends(options, tables, tmp_path):
    rows = reviews()
    files = {"users": [["user", "age"], *([n, 20 + n % 50] for n in range(150))], "reviews": rows}
    files["products"] = [["product", "price"], *([n, n * n] for n in range(60))]
    inputs = inputs_of(init(tmp_path, files, f"{REVIEWS} --label fake {options}"))
    assert read_folder(tmp_path)[0].database.tables.keys() == {"edges", *tables}
    for end in (0, 1):
        mean = np.mean([row[2] for row in rows if row[end] == rows[1][end]])
        assert any(value == pytest.approx(mean) for name, value in inputs["1"].items() if name.endswith(": mean"))


def test_edges_with_no_times_are_learned_from_and_scored(tmp_path):
    site = init(tmp_path / "site", {"reviews": reviews()}, f"{REVIEWS} --label fake")
    other = init(tmp_path / "other", {"reviews": reviews(1000)}, f"{REVIEWS} --label fake --schema {site}/schema.yaml")
    run = run_tables(tmp_path, [site, other], "rounds=20", "model.learning_rate=0.3", "dataset.metric=roc_auc")
    assert run.results.test.mean > 0.85
    model = fedatlas.load(run.folder / "sites" / "site")
    assert (model.predict(edges=site / "data" / "reviews.csv").scores == model.predict(site).scores).all()
    stars = init(tmp_path / "stars", {"reviews": reviews()}, f"{REVIEWS} --label stars --task regression")
    assert read_folder(stars)[0].label.task == "regression"


def test_edges_whose_time_is_not_named_are_refused(tmp_path, capsys):
    rows = [[*row, place or "step"] for place, row in enumerate(reviews())]
    options = f"{REVIEWS} --label fake".replace("@", f"{write_database(tmp_path, {'reviews': rows})}/").split()
    assert command("init", *options, "--out", tmp_path / "site") != 0
    assert "--edge-time" in capsys.readouterr().err
