"""What a run shows: ε as it is spent, intervals for links, and legends that cover nothing."""

import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.console import Console

from fedatlas.api import launch
from fedatlas.client_app.link_metrics import link_intervals
from fedatlas.privacy import accounting
from fedatlas.privacy.plan import epsilon_after, plan_for, planned_guarantee
from fedatlas.privacy.wording import epsilon_text
from fedatlas.report import html, plots
from fedatlas.report.tables import gain_text
from fedatlas.report.watchers import ConsoleWatcher
from fedatlas.server_app.compose import compose_settings
from fedatlas.storage.results import Means, Results, RoundRecord, SiteResult
from tests.task_support import run, tastes, write_rows

TINY = ["dataset=families", "dataset.nodes=40", "sites=3", "report=false", "compare_alone=false", "device=cpu"]
PRIVATE = [*TINY, "privacy=dp", "privacy.metrics=false"]


@pytest.mark.parametrize(
    "overrides",
    [["strategy=fedstar"], ["strategy=fedavg", "fraction=0.4"], ["strategy=fedavg", "privacy.aggregation=secure"]],
)
def test_the_last_rounds_epsilon_is_that_of_the_ledgers(overrides, tmp_path):
    console = Console(file=io.StringIO(), width=200)
    done = launch(compose_settings([*PRIVATE, "rounds=4", *overrides, f"output={tmp_path}"]), ConsoleWatcher(console))
    spent = [record.epsilon for record in done.rounds]
    assert spent == sorted(spent) and 0 < spent[0] < spent[-1]
    assert spent[-1] == pytest.approx(done.results.privacy["epsilon"], rel=1e-6)
    assert re.findall(r"ε (?:= )?(\d[\d.]*)", console.file.getvalue()) == [
        epsilon_text(done.results.privacy["epsilon"])
    ]


def test_with_sampling_every_rounds_epsilon_is_a_close_upper_bound():
    sampled = ["strategy=fedavg", "strategy.local_steps=1", "rounds=20", "privacy.sample_rate=0.2", "privacy.epsilon=2"]
    settings = compose_settings([*PRIVATE, *sampled])
    (update,) = plan_for(settings).releases
    exact = accounting.epsilon([update._replace(steps=update.steps // 20 * 7)], settings.privacy.delta)
    assert exact <= epsilon_after(settings, 7) <= epsilon_after(settings, 8) < 1.1 * exact
    assert epsilon_after(settings, 20) == planned_guarantee(settings).epsilon


@pytest.mark.parametrize("privacy", ["privacy=off", "privacy=blog-noise"])
def test_a_run_without_a_guarantee_states_no_epsilon(privacy):
    assert epsilon_after(compose_settings([*TINY, privacy]), 3) is None


def test_a_links_interval_is_over_queries_and_a_gains_is_paired():
    hits, ones = np.random.default_rng(0).random(400) < 0.5, np.ones(400)
    sums = {"shared": {"mrr": (5 * (0.8 * hits + 0.01), 5 * ones)}, "alone": {"mrr": (5 * 0.8 * hits, 5 * ones)}}
    intervals = link_intervals(sums, "mrr", seed=0, compared=("shared", "alone"))
    half = 1.96 * 0.8 * hits.std() / 20  # five answers of one query are no more evidence than one
    assert intervals.scores["alone"]["mrr"] == pytest.approx(0.8 * hits.mean() + np.array([-half, half]), abs=0.006)
    assert intervals.gain == pytest.approx((0.01, 0.01))
    assert link_intervals({"shared": {}, "alone": {}}, "mrr", 0, ("shared", "alone")) == (
        0,
        {"shared": {}, "alone": {}},
        None,
    )


def test_a_link_sites_report_has_intervals(tmp_path):
    file = write_rows(tmp_path / "a.csv", [("user", "item", "time"), *tastes()])
    links = ("dataset=interactions", f"dataset.path={file}", "sites=2", "strategy=fedavg")
    done = run(tmp_path, *links, "rounds=2", "report=true", "compare_alone=true")
    page = (done.folder / "sites" / "a-1" / "report.html").read_text()
    cells = re.findall(r"<td>([\d.]+) \(([\d.]+) to ([\d.]+)\)</td>", page)
    assert len(cells) == 21 and all(low <= score <= high for score, low, high in cells)
    site = done.results.sites[0]
    assert f"by {gain_text(site.chosen - site.alone)} (95% interval" in page


def svg_of(chart):
    return ElementTree.fromstring(base64.b64decode(chart.source.partition(",")[2]))


def test_a_chart_has_no_script_or_address_and_is_the_same_each_time():
    rounds = [RoundRecord(round=at, val=Means(mean=1 / at), sites={"a": 1 / at, "b": 0.5}) for at in (1, 2, 3)]
    results = Results(strategy="s", metric="mrr", best_round=1, sites=[SiteResult(name="a"), SiteResult(name="b")])
    chart = plots.learning_curves(results, rounds)
    assert chart == plots.learning_curves(results, rounds)
    assert [name for name, _ in chart.legend] == ["each site", "mean", "best round"]
    drawn = base64.b64decode(chart.source.partition(",")[2]).decode()
    assert "script" not in drawn and re.findall(r"https?://[\w.]+", drawn) == ["http://www.w3.org"]


@pytest.mark.parametrize("values", [{}, {"a": 0.0}, {"a": float("nan")}, {str(at): 1.0 for at in range(40)}])
def test_bars_are_drawn_of_few_or_equal_values(values):
    assert "a score" in "".join(svg_of(plots.bars("Scores", "a score", values)).itertext())


@pytest.mark.parametrize("pair", [(0.1 + 0.2, 0.3), (0, 5e-324), (-1e300, 1e300), (1e15, 1e15 + 2), (-3e38, -3e38)])
def test_charts_are_drawn_of_extreme_values_and_long_names(pair):
    name = f"start{'-' * 5000}end"
    curve = plots.Line(name, [pair, pair[::-1]])
    few, many = ({f"{name}{at}": pair[at % 2] for at in range(count)} for count in (2, 40))
    for chart in (plots.lines("", name, name, [curve]), plots.bars("", name, few), plots.bars("", name, many)):
        assert re.search("start-+…-+end", "".join(svg_of(chart).itertext()))


def test_a_name_stays_text_in_a_chart_and_its_legend():
    assert "<b>$a$ & b" in "".join(svg_of(plots.bars("Scores", "score", {"<b>$a$\x01& b": 1})).itertext())
    chart = plots.compared_curves({"<b>run": [RoundRecord(round=1, val=Means(mean=1))]})
    assert "&lt;b&gt;run" in html.page("Runs", "", [html.Section("Curves", charts=[chart])])
