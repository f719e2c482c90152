import csv
import shutil
import statistics
import subprocess
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

import fedatlas
from fedatlas.api import RunRequest
from fedatlas.api.sweeps import plan_sweep
from fedatlas.cli import main
from fedatlas.datasets.pyg import saved
from fedatlas.plugins import ClientStrategy, ServerStrategy, StrategySettings
from fedatlas.report import formats
from fedatlas.report.tables import Table
from fedatlas.server_app.compose import compose_settings
from fedatlas.tasks import metrics, score_histograms

TINY = ["dataset=families", "dataset.nodes=40", "sites=3", "rounds=2", "report=false", "compare_alone=false"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    listed = ["strategy=fedavg,feddk", "strategy.k=1,2", f"output={folder}"]
    assert main(["run", "-m", *TINY, *listed, "seed=0"]) == 0
    first = {file: file.stat().st_mtime_ns for file in folder.glob("*/results.json")}
    assert main(["run", "-m", *TINY, *listed, "seed=0,1"]) == 0
    return folder, first


def test_a_sweep_skips_a_key_that_a_strategy_lacks_and_takes_more_seeds(swept):
    folder, first = swept
    assert len(first) == 3 and len(list(folder.glob("*/results.json"))) == 6
    assert all(file.stat().st_mtime_ns == written for file, written in first.items())


def test_a_key_that_no_strategy_has_stops_a_sweep(tmp_path, capsys):
    assert main(["run", "-m", *TINY, "strategy=fedavg,feddk", "strategy.gruops=2", f"output={tmp_path}"]) == 2
    assert "unknown key 'gruops'" in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_the_table_has_means_deviations_and_paired_differences(swept, tmp_path):
    def runs(pattern):
        return [fedatlas.open_run(one).results for one in sorted(swept[0].glob(pattern))]

    path = fedatlas.compare(swept[0], out=tmp_path / "t.csv", baseline="fedavg")
    rows = {row["setting"]: row for row in csv.DictReader(path.read_text().splitlines())}
    assert list(rows) == ["fedavg", "feddk, strategy.k=1", "feddk, strategy.k=2"]
    own, base = ([one.test.mean for one in runs(pattern)] for pattern in ("*k=2*", "*fedavg*"))
    differences, row = np.subtract(own, base).tolist(), rows["feddk, strategy.k=2"]
    expected = [statistics.mean(own), statistics.stdev(own), np.mean(differences), statistics.stdev(differences), 2]
    names = ("test_mean", "test_sd", "difference_mean", "difference_sd", "seeds")
    assert [float(row[name]) for name in names] == pytest.approx(expected, abs=1e-6)
    assert rows["fedavg"]["difference_mean"] == ""
    best = max(rows.values(), key=lambda one: float(one["validation_mean"]))
    assert [one for one in rows.values() if one["best"] == "1"] == [best]


@pytest.mark.parametrize(("suffix", "start"), [("tex", "\\begin{table}"), ("md", "| Data |"), ("html", "<!doctype")])
def test_the_suffix_chooses_the_format(swept, tmp_path, suffix, start):
    assert main(["compare", str(swept[0]), "--out", str(path := tmp_path / f"t.{suffix}")]) == 0
    assert path.read_text().startswith(start) and "strategy.k=2" in path.read_text()


@pytest.mark.parametrize(("flag", "message"), [("--out=t.docx", ".csv, .md"), ("--baseline=fedav", "mean 'fedavg'")])
def test_a_bad_table_option_stops_a_sweep_before_it_runs(tmp_path, capsys, flag, message):
    assert main(["run", "-m", *TINY, "strategy=local,fedavg", f"output={tmp_path}", flag]) == 2
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_names_stay_text_in_latex_and_markdown(tmp_path):
    table = Table(["Data", "R²"], [["a_b & 5% \\input{x}", "-0.1 ± 0.2"], ["[c]|<d>", "ε 8, δ 1e-05"]])
    assert "| \\[c\\]\\|\\<d\\> |" in formats.markdown(table, "")
    text = formats.latex(table, "* marks #1")
    assert r"a\_b \& 5\% \textbackslash{}input\{x\} & $-$0.1 $\pm$ 0.2" in text and text.isascii()
    if shutil.which("pdflatex"):
        (tmp_path / "t.tex").write_text(f"\\documentclass{{article}}\\begin{{document}}{text}\\end{{document}}")
        subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True)


class Median(ServerStrategy):
    def combine(self, updates, weights):
        return torch.stack(updates).median(dim=0).values


class Frozen(ClientStrategy):
    def adjust_gradient(self, gradient):
        gradient.mul_(self.settings.share)


class FrozenSettings(StrategySettings):
    client_class = Frozen
    share: float = 0.0


def test_python_sweeps_a_class_beside_a_name(tmp_path):
    runs = fedatlas.sweep(*TINY, strategy=["fedadam", Median], seed=range(2), output=tmp_path, quiet=True)
    assert list(zip(runs["strategy"], runs["seed"], strict=True)) == [
        (s, n) for s in ("fedadam", "Median") for n in (0, 1)
    ]
    assert runs["test"][2] == fedatlas.open_run(tmp_path / runs["run"][2]).results.test.mean
    plain, median = ((tmp_path / runs["run"][row] / "shared-model.safetensors").read_bytes() for row in (0, 2))
    assert plain[-400:] != median[-400:]
    assert fedatlas.load(next((tmp_path / runs["run"][2] / "sites").iterdir()))


def test_own_settings_bring_their_keys_and_a_client_class(tmp_path):
    def curve(share):
        given = [*TINY, "rounds=6", "weight_decay=0", "eval_every=1", f"strategy.share={share}"]
        run = fedatlas.run(*given, strategy=FrozenSettings, output=tmp_path / str(share), quiet=True)
        return {record.val.mean for record in run.rounds}

    assert len(curve(0)) == 1 < len(curve(1))


@pytest.mark.parametrize(
    ("base", "hooks", "message"),
    [
        (ServerStrategy, {"agregate": lambda self, updates: None}, "Did you mean 'aggregate'"),
        (ServerStrategy, {"weight": lambda self, site: 1}, r"Mine.weight must take \(self, site, examples\)"),
        (ServerStrategy, {"weight": lambda self, site, examples: None}, "Mine.weight must return a finite number"),
        (ServerStrategy, {"combine": lambda self, updates, weights: updates[0][:1]}, r"tensor of shape \(1,\)"),
        (ServerStrategy, {"__init__": lambda self, settings, factory: None}, "must call super"),
        (ClientStrategy, {"extra_loss": lambda self, output, batch: 1 / 0}, "Mine.extra_loss raised ZeroDivisionError"),
        (object, {}, "subclass of ServerStrategy"),
    ],
)
def test_a_mistake_in_a_hook_is_named(tmp_path, base, hooks, message):
    with pytest.raises(fedatlas.FedAtlasError, match=message):
        fedatlas.run(*TINY, strategy=type("Mine", (base,), hooks), output=tmp_path, quiet=True)


def test_macro_f1_is_scikit_learns_in_every_form():
    rng = np.random.default_rng(0)
    probabilities, labels, weights = rng.random((60, 5)), rng.integers(0, 3, 60), rng.integers(1, 4, (60, 1))
    probabilities[:, 4] = 0
    predicted = probabilities.argmax(axis=1)
    expected = f1_score(labels, predicted, average="macro")
    assert metrics.score("macro_f1", probabilities, labels) == pytest.approx(expected)
    counts = score_histograms.example_rows("macro_f1", probabilities, labels).sum(axis=0)
    assert score_histograms.score_of(
        "macro_f1", counts.reshape(score_histograms.histogram_shape("macro_f1", 5))
    ) == pytest.approx(expected)
    weighted = f1_score(labels, predicted, average="macro", sample_weight=weights[:, 0])
    assert metrics.weighted_score("macro_f1", probabilities, labels)(weights) == pytest.approx(weighted)


def test_a_run_can_be_scored_by_macro_f1(tmp_path):
    given = ["dataset.metric=macro_f1", "compare_alone=true", "report=true"]
    results = fedatlas.run(*TINY, *given, output=tmp_path, quiet=True).results
    assert (
        results.metric == "macro_f1"
        and 0 < results.test.mean < 1
        and "macro-F1" in (tmp_path / "report.html").read_text()
    )


def two_rings(size=60):
    from torch_geometric.data import Data

    nodes = torch.arange(2 * size)
    following = nodes // size * size + (nodes + 1) % size
    edges = torch.stack([torch.cat([nodes, following]), torch.cat([following, nodes])])
    x, masks = (
        torch.eye(2)[nodes % 2],
        {f"{part}_mask": nodes % 3 == at for at, part in enumerate(("train", "val", "test"))},
    )
    return Data(x=x, y=nodes % 2, edge_index=edges, edge_weight=torch.ones(4 * size), **masks)


@pytest.mark.parametrize("partition", ["metis", "louvain", "random", "label_skew"])
def test_one_graph_is_cut_into_sites(tmp_path, partition):
    given = {"sites": 2, "dataset": {"partition": partition}, "output": tmp_path, "quiet": True}
    sites = fedatlas.run(two_rings(), *TINY[3:], **given).results.sites
    assert len(sites) == 2 and sum(site.test_count for site in sites) == 40 == sum(site.examples for site in sites)
    assert partition != "metis" or [site.test_count for site in sites] == [20, 20]


def test_runs_on_one_graph_are_grouped_and_those_on_another_are_not(tmp_path):
    given = {"sites": 2, "output": tmp_path, "quiet": True}
    fedatlas.sweep(two_rings(), *TINY[3:], strategy=["pooled", "fedavg"], seed=[0, 1], **given)
    assert len(fedatlas.sweep(two_rings(30), *TINY[3:], strategy="fedavg", out=tmp_path / "t.csv", **given)) == 5
    assert [row["seeds"] for row in csv.DictReader((tmp_path / "t.csv").read_text().splitlines())] == ["2", "2", "1"]


def test_the_callers_data_is_written_once_to_check_all_its_seeds():
    with mock.patch.object(saved, "save_sites", wraps=saved.save_sites) as saving:
        planned = plan_sweep(RunRequest.of(["seed=3,4,5"], [two_rings()], {"strategy": ["fedavg", "local"]}))
    assert saving.call_count == 2
    assert [(run.settings.seed, run.settings.strategy.name) for run in planned[3:5]] == [(4, "local"), (5, "fedavg")]
    with pytest.raises(fedatlas.ConfigError, match="seed"):
        plan_sweep(RunRequest.of([], [two_rings()], {"seed": [0, "one"]}))


@pytest.mark.parametrize("job", ["model.centre=true", "model.scaling=none privacy=dp privacy.tuning_steps=1"])
def test_runs_in_this_process_read_the_callers_graph_in_place_and_leave_it_as_it_was(tmp_path, job):
    graph = two_rings()
    before = graph.clone()
    with mock.patch.object(saved, "save_file") as writing:
        fedatlas.sweep([graph], *TINY[3:], *job.split(), strategy="fedavg", seed=[0, 1], output=tmp_path, quiet=True)
    assert not writing.called and not saved._held
    assert all(graph[key].equal(values) for key, values in before)


def test_a_flat_list_is_one_value_of_a_key_that_holds_several():
    def planned(**values):
        return [
            run.settings for run in plan_sweep(RunRequest.of(["dataset=synthetic", "strategy=fedavg"], None, values))
        ]

    assert [one.dataset.split for one in planned(dataset={"split": [0.6, 0.2, 0.2]})] == [(0.6, 0.2, 0.2)]
    assert len(planned(dataset={"split": [[0.6, 0.2, 0.2], [0.8, 0.1, 0.1]]})) == 2
    assert [one.companions for one in planned(companions=[], adapt=[True, False])] == [(), ()]


def test_a_sweep_shows_each_of_its_runs_notes_once(tmp_path, capsys):
    given = ["dataset.accounts=200", "sites=2", "rounds=1", "strategy=fedavg", "compare_alone=false", "seed=0,1"]
    with mock.patch("fedatlas.api.compose_settings", wraps=compose_settings) as composing:
        assert main(["run", "-m", *given, f"output={tmp_path}"]) == 0
    shown = capsys.readouterr().out
    assert composing.call_count == 2
    assert shown.count("(generated data): 2 sites") == 1 and "round 1/1" not in shown and "Report:" not in shown
