"""The pages of a run, of runs side by side, and of a site after a link run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from fedatlas.privacy.fine_print import limits_of
from fedatlas.protocol.messages import FinalMetrics
from fedatlas.report import plots, tables
from fedatlas.report.html import Section, cell, page
from fedatlas.report.site_verdict import ENOUGH_TO_JUDGE
from fedatlas.report.summary import Group
from fedatlas.settings.dataset import RankMetric
from fedatlas.settings.privacy import Guarantee
from fedatlas.storage.results import Results, RoundRecord

Interval = tuple[float, float]

_MODELS = {"shared": "test", "fine-tuned": "finetuned", "alone": "alone", "trees alone": "trees", "chosen": "chosen"}
_RANKERS: Mapping[str, str] = {
    "shared": "Shared model",
    "finetuned": "The shared model, fine-tuned",
    "alone": "The same model, trained alone",
    "item_to_item": "Item-to-item, alone",
    "local_blend": "The model trained alone, plus item-to-item",
    "blend": "The fine-tuned model, plus item-to-item",
    "popularity": "Popularity",
    "repeats": "Repeating earlier links",
}


def run_page(results: Results, rounds: Sequence[RoundRecord]) -> str:
    charts = [plots.learning_curves(results, rounds)] if any(record.sites for record in rounds) else []
    means = {label: tables.mean_score(results, name) for label, name in _MODELS.items()}
    metric = tables.metric_name(results.metric)
    if means["fine-tuned"] is not None:
        known = {label: mean for label, mean in means.items() if mean is not None}
        charts.append(plots.bars("Models side by side", f"test {metric}, mean over sites", known))
    if gains := tables.gains(results):
        charts.append(plots.bars("Gain per site", f"test {metric} over training alone", gains, signed=True))
    if curvatures := {site.name: site.details["curvature"] for site in results.sites if "curvature" in site.details}:
        charts.append(plots.bars("Curvatures", "learned curvature, -1/K", curvatures))
    charts.append(plots.traffic(rounds))
    if any(record.epsilon is not None for record in rounds):
        charts.append(plots.privacy_spent(rounds))

    members: dict[int, list[str]] = {}
    for site in results.sites:
        if site.group is not None:
            members.setdefault(site.group, []).append(site.name)
    groups = [f"Group {group}: {', '.join(names)}" for group, names in sorted(members.items())]
    limits = limits_of(Guarantee(**results.privacy)) if results.privacy else []
    sections = [
        Section("Sites", tables.site_table(results), [*tables.facts(results), *limits]),
        Section("Charts", charts=charts),
        Section("Groups", sentences=groups),
    ]
    return page(tables.title(results), _lead(results), sections)


def run_cell(results: Results, rounds: Sequence[RoundRecord]) -> str:
    """The top of the run's page, to stand in a notebook."""
    charts = [plots.learning_curves(results, rounds)] if any(record.sites for record in rounds) else []
    return cell(tables.title(results), _lead(results), tables.site_table(results), tables.facts(results), charts)


def _lead(results: Results) -> str:
    lead = f"Mean over sites: {tables.score_text(results.test.mean)}."
    if (finetuned := tables.mean_score(results, "finetuned")) is not None:
        lead = f"{lead[:-1]} for the shared model, and {tables.score_text(finetuned)} after fine-tuning."
    if gains := tables.gains(results).values():
        better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        if any(site.baseline for site in results.sites):
            lead += f" The models that the sites kept: {tables.score_text(tables.mean_score(results, 'chosen'))}."
        lead += (
            f" Training alone: {tables.score_text(results.alone.mean)}. "
            f"Of {len(gains)} sites, {better} scored higher for joining and {worse} lower. "
            "This is one seed, so a small difference may be chance."
        )
    return lead


def comparison_page(
    summary: tables.Table, note: str, groups: Sequence[Group], rounds: Mapping[str, Sequence[RoundRecord]]
) -> str:
    runs = {label: results for group in groups for label, results in group.runs.items()}
    charts = [plots.compared_curves({group.full_name: rounds[next(iter(group.runs))] for group in groups})]
    if scores := {group.full_name: spread.mean for group in groups if (spread := group.spread("test"))}:
        charts.append(plots.bars("Test score", "mean over sites and seeds", scores))
    sections = [
        Section("Settings", summary),
        Section("Charts", sentences=["Each learning curve is that of a setting's first run."], charts=charts),
        Section("Runs", tables.comparison_table(runs)),
        Section("Test score at each site", tables.sites_by_run_table(runs)),
    ]
    return page("Runs side by side", note, sections)


class LinkIntervals(NamedTuple):
    """The middle 95% over resampled test queries."""

    queries: int
    #: By model, then by metric.
    scores: Mapping[str, Mapping[RankMetric, Interval]]
    #: Of the kept model less the best that needs no other site, in the run's metric.
    gain: Interval | None


def link_page(
    site: str, metric: str, final: FinalMetrics, intervals: LinkIntervals, kept: str, notes: Sequence[str]
) -> str:
    metrics, lead = tables.metric_family(metric), f"The site keeps the model '{kept}', by its validation data."
    if intervals.gain and final.chosen is not None and final.alone is not None:
        low, high = intervals.gain
        lead = (
            f"Against the best model alone, the kept one changes the test {tables.METRIC_NAMES[metric]} "
            f"by {tables.gain_text(final.chosen - final.alone)} "
            f"(95% interval {tables.gain_text(low)} to {tables.gain_text(high)}), over {final.test_count:,} links. "
            f"{_link_verdict(low, high, intervals.queries)} {lead}"
        )

    def shown(model: str, score: float | None, name: RankMetric) -> str:
        ends = intervals.scores[model].get(name)
        return tables.score_text(score) + (f" ({ends[0]:.3f} to {ends[1]:.3f})" if ends else "")

    rows = [
        [_RANKERS[model], *(shown(model, scores.get(one), one) for one in cast(Sequence[RankMetric], metrics))]
        for model, scores in final.measures.items()
    ]
    table = tables.Table(["", *(tables.METRIC_NAMES[one] for one in metrics)], rows)
    method = (
        f"In brackets are 95% intervals, from resampling the {intervals.queries:,} test queries. They leave out the "
        "luck of training, which only another seed shows."
    )
    return page(site, lead, [Section("Test scores", table, [method, *notes] if intervals.queries else notes)])


def _link_verdict(low: float, high: float, queries: int) -> str:
    if queries < ENOUGH_TO_JUDGE:
        return f"With under {ENOUGH_TO_JUDGE} test queries, that is too little to judge by."
    if low <= 0 <= high:
        return "That is no evidence of a gain or of a loss."
    return f"The choice of test queries does not explain that {'gain' if low > 0 else 'loss'}."
