"""Results as rows of text, for the terminal and the pages alike."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedatlas_core.protocol.results import Results, SiteResult

NO_SCORE = "no score"
_OPTIONAL_SCORES = {"finetuned": "Fine-tuned", "trees": "Trees alone", "chosen": "Chosen"}
_DETAILS = {"curvature": "Curvature", "weight": "Weight"}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    footer: list[str] | None = None


def score_text(score: float | None) -> str:
    return NO_SCORE if score is None else f"{score:.3f}"


def gain_text(gain: float | None) -> str:
    return "" if gain is None else f"{round(gain, 3) + 0:+.3f}"


def bytes_text(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def metric_text(results: Results) -> str:
    return {"roc_auc": "ROC AUC"}.get(results.metric, results.metric.replace("_", " "))


def dataset_text(results: Results) -> str:
    return f"{results.dataset} (generated data)" if results.generated else results.dataset


def title(results: Results) -> str:
    return f"{results.strategy} on {dataset_text(results)}: test {metric_text(results)}"


def mean_of(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def mean_gain(results: Results) -> float | None:
    return mean_of([site.gain for site in results.sites])


def site_table(results: Results) -> Table:
    sites = results.sites
    compared = any(site.alone is not None for site in sites)
    scores = [name for name in _OPTIONAL_SCORES if any(getattr(site, name) is not None for site in sites)]
    details = [name for name in _DETAILS if any(name in site.details for site in sites)]

    def row(site: SiteResult) -> list[str]:
        return [
            site.name,
            "" if site.group is None else str(site.group),
            score_text(site.test),
            *([score_text(site.alone), gain_text(site.gain)] if compared else []),
            *(score_text(getattr(site, name)) for name in scores),
            *(f"{site.details[name]:.2f}" if name in site.details else "" for name in details),
            site.device,
        ]

    header = ["Site", "Group", "Score", *(["Alone", "Gain"] if compared else [])]
    header += [*map(_OPTIONAL_SCORES.__getitem__, scores), *map(_DETAILS.__getitem__, details), "Device"]
    footer = ["Mean", "", score_text(results.test.mean)]
    footer += [score_text(results.alone.mean), gain_text(mean_gain(results))] if compared else []
    footer += [score_text(mean_of([getattr(site, name) for site in sites])) for name in scores]
    return Table(header, [row(site) for site in sites], footer + [""] * (len(header) - len(footer)))


def facts(results: Results) -> list[str]:
    """The sentences that go under a run's table."""
    chosen = (
        f"Round {results.best_round} of {results.rounds} was the best on validation data."
        if results.best_round is not None
        else f"Each site kept its own best of {results.rounds} rounds."
    )
    traffic = f"Sites sent {bytes_text(results.bytes_up)} and received {bytes_text(results.bytes_down)}."
    sentences = [f"{chosen} {traffic}", privacy_text(results), *results.notes]
    rounds_by_cause: dict[tuple[str, str], list[int]] = {}
    for failure in results.failures:
        rounds_by_cause.setdefault((failure.site, failure.reason), []).append(failure.round)
    for (site, reason), rounds in rounds_by_cause.items():
        when = f"{len(set(rounds))} round(s), first round {rounds[0]}" if rounds[0] else "the run"
        sentences.append(f"{site} was left out of {when}: {reason}")
    return sentences


def privacy_text(results: Results) -> str:
    return "Privacy was off: what the sites sent carried no noise and has no guarantee."


def comparison_table(runs: Mapping[str, Results]) -> Table:
    header = [
        "Run",
        "Strategy",
        "Dataset",
        "Sites",
        "Seed",
        "Metric",
        "Score",
        "Weighted",
        "Alone",
        "Gain",
        "Round",
        "Traffic",
    ]
    rows = [
        [
            label,
            results.strategy,
            dataset_text(results),
            str(len(results.sites)),
            str(results.seed),
            metric_text(results),
            score_text(results.test.mean),
            score_text(results.test.weighted),
            score_text(results.alone.mean),
            gain_text(mean_gain(results)),
            "own" if results.best_round is None else str(results.best_round),
            bytes_text(results.bytes_up + results.bytes_down),
        ]
        for label, results in runs.items()
    ]
    return Table(header, rows)


def sites_by_run_table(runs: Mapping[str, Results]) -> Table:
    scores = [{site.name: site.test for site in results.sites} for results in runs.values()]
    names = dict.fromkeys(name for by_site in scores for name in by_site)
    rows = [[name, *(score_text(by_site[name]) if name in by_site else "" for by_site in scores)] for name in names]
    return Table(["Site", *runs], rows)


def comparison_caveat(runs: Mapping[str, Results]) -> str | None:
    if len({(results.dataset, results.metric, len(results.sites)) for results in runs.values()}) > 1:
        return "These runs differ in dataset, metric or number of sites, so their scores do not rank them."
    return None
