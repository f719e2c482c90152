import gzip

import numpy as np
import pytest
import torch

import fedatlas
from fedatlas.cli import main
from fedatlas.data.episodes import episodes
from fedatlas.data.graph import Place
from fedatlas.data.link_graph import LinkGraph, Links, LinkSplit, Terms
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError, DataError
from fedatlas.models.links import ranking
from fedatlas.models.links.context import LinkInputs
from fedatlas.protocol.messages import RequestType
from fedatlas.report.tables import mean_measure
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing.runs import QUICK, WatchedGrid
from tests.deploy_support import launch
from tests.support import server_weights
from tests.task_support import facts, listed, messages, read_rows, run, tastes, write_rows, write_vocabulary

FILES = {"interactions": lambda: [("user", "item", "time"), *tastes()], "triples": facts, "events": messages}


def site_of(kind, path, *overrides, count=1):
    settings = compose_settings([f"dataset={kind}", f"dataset.path={path}", *overrides])
    return sources.load_site(settings.dataset, Place(0, count, 0, None))


def named(split):
    terms = split.graph.terms
    return [(terms.names[h], terms.relations[r], terms.names[t]) for h, r, t in split.links.stacked().T]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("strategy", ["fedstar", "feddk", "flatland"])
@pytest.mark.parametrize("kind", FILES)
def test_every_strategy_beats_popularity_on_every_kind(tmp_path, kind, strategy, device):
    file = write_rows(tmp_path / "links.csv", FILES[kind]())
    job = (f"dataset={kind}", f"dataset.path={file}", f"strategy={strategy}", f"device={device}")
    results = run(tmp_path, *job, "sites=2", "rounds=30").results
    assert results.test.mean > mean_measure(results, "popularity", results.metric) + 0.1


def test_the_metrics_of_known_ranks():
    """User a's answers rank 1 and 12 among wrong ones. User b's ties with four others, below a known item."""
    terms = Terms("interactions", (*map(str, range(20)), "a", "b"), agreed=(20, 1), first_user=20)
    graph = LinkGraph.of(terms, Links(*np.array([[21], [0], [0]])))
    split = LinkSplit.of(graph, Links(*np.array([[20, 20, 21], [0, 0, 0], [0, 12, 3]])), graph.links)
    scores = torch.stack([-torch.arange(20.0), torch.tensor([9.0] + [5] * 5 + [0] * 14)])
    context = LinkInputs(graph, scaling="none", directed=False, centre=None, device=torch.device("cpu"))
    assert ranking.means(ranking.query_sums(lambda asked: scores.clone(), context, split)) == pytest.approx(
        {
            "mrr": (1 + 1 / 12 + 1 / 3) / 3,
            "hits_at_10": 2 / 3,
            "hit_at_10": 1,
            "recall_at_10": (1 / 2 + 1) / 2,
            "ndcg_at_10": (1 / (1 + 1 / np.log2(3)) + 1 / np.log2(4)) / 2,
        }
    )


def test_a_large_vocabulary_trains_on_sampled_candidates(tmp_path, monkeypatch):
    monkeypatch.setattr("fedatlas.tasks.links.SAMPLED_CANDIDATES", 8)
    file = write_rows(tmp_path / "links.csv", facts())
    results = run(tmp_path, "dataset=triples", f"dataset.path={file}", "sites=1", "rounds=60", "batch_size=16").results
    assert results.test.mean > mean_measure(results, "popularity", "mrr") + 0.2


@pytest.mark.parametrize("kind", ["interactions", "triples"])
def test_no_link_or_its_reverse_is_in_the_graph_that_it_is_predicted_from(tmp_path, kind):
    rows = FILES[kind]()
    if kind == "triples":
        write_rows(tmp_path / "train.txt", rows + [row[::-1] for row in rows[50:]], "\t")
        write_rows(tmp_path / "test.txt", [row[::-1] for row in rows[:50]], "\t")
    else:
        write_rows(tmp_path / "ratings.csv", rows)
    data = site_of(kind, tmp_path)
    for split in (*episodes(data.train, 0), data.test):
        assert len(split) and not split.links.among(split.graph.links).any()
        assert not split.links.mirrored().among(split.graph.links).any()


def test_each_users_latest_items_are_the_test(tmp_path):
    rows = tastes()
    data = site_of("interactions", write_rows(tmp_path / "a.csv", [("user", "item", "time"), *rows[::-1], rows[0]]))
    assert {(user, item) for user, _, item in named(data.test)} == {row[:2] for row in rows if row[2] % 100 >= 8}
    assert len(data.train) == 60 * 7


def test_events_after_the_cut_change_no_weight(tmp_path):
    rows, weights = messages(), []
    for late in (rows[1081:], [("p1", f"new{time}", time) for time in range(1080, 1200)]):
        file = write_rows(tmp_path / "events.csv", [*rows[:1081], *late])
        weights.append(server_weights(run(tmp_path, "dataset=events", f"dataset.path={file}", "sites=1", "rounds=3")))
    np.testing.assert_array_equal(*weights)


SAVED_FORMS = {
    "other names and order": lambda rows: (
        "Rating;Timestamp;Movie ID;customer_id\n" + "".join(f"4,5;{time};{item};{user}\n" for user, item, time in rows)
    ),
    "no header, spaces, comments": lambda rows: "# ratings\n" + "".join(f"{u} {i} 3 {t}\n" for u, i, t in rows),
    "no header, decimal commas": lambda rows: "".join(f"{u};{i};3,5;{t}\n" for u, i, t in rows),
    "title, dates, reversed": lambda rows: (
        "My export\r\n\r\nuser\titem\tdate\r\n"
        + "".join(f"{u}\t{i}\t{np.datetime64(t, 's')}\r\n" for u, i, t in rows[::-1])
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_gives_the_same_links(tmp_path, form, encoding):
    rows = tastes(8)
    clean = site_of("interactions", write_rows(tmp_path / "clean.csv", [("user", "item", "time"), *rows]))
    (tmp_path / "saved.gz").write_bytes(gzip.compress(SAVED_FORMS[form](rows).encode(encoding)))
    saved = site_of("interactions", tmp_path / "saved.gz")
    assert (named(saved.train), named(saved.test)) == (named(clean.train), named(clean.test))


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("interactions", "who,what\nu1,i1\n", r"cannot tell.*dataset\.columns"),
        ("interactions", "user,item\nu1,i1\nu2,\n", "line 3.*The item is blank"),
        ("interactions", "user,item,time\nu1,i1,2024-01-01\nu1,i2,2024-01-02\nu2,i1,soon\n", "line 4.*Not a date"),
        ("interactions", "user,item,time\nu1,i1,01/02/2024\n", "is open in"),
        ("interactions", "user,item\n", "no rows"),
        ("events", "1,2,5\n2,3,4\n", "no column of times"),
        ("triples", "a1,b\nb,a1\n", "no column '3'"),
    ],
)
def test_a_fault_is_named(tmp_path, kind, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(DataError, match=cause):
        site_of(kind, tmp_path / "a.csv")


def test_a_catalogue_that_matches_no_item_is_refused(tmp_path):
    write_rows(tmp_path / "catalogue.csv", [("movieId", "title"), (12, "A, B"), (13, "C")])
    with pytest.raises(DataError, match=r"such as '12.0', '13.0', is among the agreed ones, such as '12', '13'"):
        site_of("interactions", write_rows(tmp_path / "a.csv", [("u1", 12.0), ("u2", 13.0)]))


def test_a_relation_in_another_case_is_the_same_relation(tmp_path):
    file = write_rows(tmp_path / "a.csv", [*facts(), ("drug0", "Treats.", "drug1")])
    assert site_of("triples", file, count=2).train.graph.terms.relations == ("causes", "treats")


def test_columns_can_be_named_or_numbered(tmp_path):
    rows = [(item, user) for user, item, _ in tastes(4)]
    by_name = site_of("interactions", write_rows(tmp_path / "a.csv", [("b", "a"), *rows]), "dataset.columns=[a,b]")
    by_number = site_of("interactions", write_rows(tmp_path / "b.csv", rows), "dataset.columns=[2,1]")
    assert named(by_name.train) == named(by_number.train) and named(by_name.train)[0][0].startswith("user")


def test_platforms_send_nothing_that_grows_with_their_users_or_items(tmp_path):
    sites = [write_rows(tmp_path / f"{one}.csv", tastes(users, prefix=one)) for one, users in (("a", 3), ("b", 60))]
    grid = WatchedGrid(2)
    launch(["dataset=interactions", listed(sites), "rounds=2", *QUICK, f"output={tmp_path / 'run'}"], grid)
    infos = [one.reply.header.info for one in grid.exchanges if one.reply.header.info]
    assert infos[0].spec == infos[1].spec and infos[0].spec.vocabulary == (0, 1)
    assert len({sum(array.size for array in one.reply.arrays.values()) for one in grid.training()}) == 1


def test_predict_gives_each_user_new_items_of_their_taste(tmp_path):
    rows = tastes()
    file = write_rows(tmp_path / "ratings.csv", rows)
    done = run(tmp_path, "dataset=interactions", f"dataset.path={file}", "sites=2", "rounds=20")
    site, out = str(done.folder / "sites" / "ratings-1"), tmp_path / "top.csv"
    assert main(["predict", site, "--out", str(out), "--top", "3"]) == 0
    top = read_rows(out)
    assert len(top) == 30 * 3 and not {(row["user"], row["item"]) for row in top} & {row[:2] for row in rows}
    assert np.mean([int(row["item"][4:]) // 15 == int(row["user"][4:]) % 4 for row in top]) > 0.9

    new = write_rows(tmp_path / "new.csv", [*rows, *(("=new", item, 1.7e9) for item in ("item16", "item17", "fresh"))])
    assert main(["predict", site, str(new), "--out", str(out), "--top", "3"]) == 0
    assert [int(row["item"][4:]) // 15 for row in read_rows(out) if row["user"] == "'=new"] == [1, 1, 1]
    assert main(["predict", site, str(new), "--out", str(new)]) != 0
    with pytest.raises(ConfigError, match="call `suggest`"):
        fedatlas.load(site).predict(new)


@pytest.fixture
def hospitals(tmp_path):
    """East calls drug1 by two mapped names and drug2 by an unmapped one, and has a relation of its own."""
    every, folders = facts(), [tmp_path / "east", tmp_path / "west"]
    east = [
        ({"drug1": ("AMI", "急性心肌梗死")[number % 2], "drug2": "SECRET"}.get(head, head.upper()), *rest)
        for number, (head, *rest) in enumerate(every[:250])
    ]
    for folder, rows in zip(folders, ([*east, ("SECRET", "HUSH", "drug3")], every[130:]), strict=True):
        write_rows(folder / "triples.tsv", [("subject", "predicate", "object"), *rows], "\t")
        write_vocabulary(folder, every)
    write_rows(folders[0] / "synonyms.csv", [("ami", "drug1"), ("急性心肌梗死", "Drug1")])
    return folders


def test_synonyms_meet_in_one_term_and_a_local_term_never_leaves_but_is_matched(tmp_path, hospitals):
    terms = site_of("triples", hospitals[0]).train.graph.terms
    assert (terms.names[terms.agreed[0] :], terms.relations[terms.agreed[1] :]) == (("SECRET",), ("HUSH",))
    grid = WatchedGrid(2)
    done = launch(
        ["dataset=triples", listed(hospitals), "rounds=60", "adapt=false", *QUICK, f"output={tmp_path / 'run'}"], grid
    )
    for exchange in grid.exchanges:
        sent = exchange.reply.header.model_dump_json().encode() + b"".join(map(bytes, exchange.reply.arrays.values()))
        assert (b"SECRET" in sent) == (exchange.request.header.type is RequestType.EXPORT and exchange.site == 0)
    assert len({one.reply.arrays["update"].size for one in grid.training()}) == 1
    best = read_rows(done.folder / "sites" / "east" / "matches.csv")[0]
    assert (best["local"], best["agreed"], best["rank"]) == ("SECRET", "drug2", "1")

    found = fedatlas.load(done.folder / "sites" / "west").suggest(top=1).columns()
    suggested = set(zip(found["head"], found["relation"], found["tail"], strict=True))
    assert not suggested & set(facts()[130:])
    assert len(suggested & set(facts()[:130])) > 0.6 * len(suggested)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("synonyms.csv", "AMI,drug1\nMI,drug99\n", "line 2.*Not in the vocabulary: 'drug99'"),
        ("synonyms.csv", "AMI,drug1\nami,drug2\n", "two meanings"),
        ("vocabulary.csv", "term\ndrug1\n", "both terms and relations"),
        ("vocabulary.csv", "term,kind\ndrug1,term\ntreats,relation\n", "same vocabulary"),
        ("vocabulary.csv", None, "no vocabulary.csv"),
    ],
)
def test_a_fault_in_the_terms_stops_the_run(tmp_path, hospitals, file, text, cause):
    (hospitals[0] / file).write_text(text) if text else (hospitals[0] / file).unlink()
    with pytest.raises(DataError, match=cause):
        run(tmp_path, "dataset=triples", listed(hospitals))


def test_a_sites_page_gives_its_gain_its_baselines_and_what_was_not_scored(tmp_path):
    file = write_rows(tmp_path / "a.csv", [*messages(), ("p1", "newcomer", 5000)])
    job = ("dataset=events", f"dataset.path={file}", "sites=1", "rounds=3", "compare_alone=true", "report=true")
    done = run(tmp_path, *job)
    page = (done.folder / "sites" / "a" / "report.html").read_text()
    assert f"test MRR by {round(done.results.sites[0].gain, 3) + 0:+.3f}" in page and "Repeating earlier links" in page
    assert "1 of the 121 test events involve a new node" in page
    assert "Repeats" in (done.folder / "report.html").read_text()


@pytest.mark.parametrize(("dataset", "unit"), [("umls", "record"), ("movielens", "entity"), ("networks", "site")])
def test_each_kind_of_link_has_its_usual_privacy_unit(dataset, unit):
    assert compose_settings([f"dataset={dataset}", "privacy=dp"]).unit == unit


def test_joining_pays_on_umls(tmp_path, data_root):
    results = run(tmp_path, "dataset=umls", f"data_root={data_root}", "rounds=50", "compare_alone=true").results
    assert results.test.mean > results.alone.mean + 0.05
