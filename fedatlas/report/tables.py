"""Results as rows of text, for the terminal and the pages alike."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedatlas.privacy.wording import NO_GUARANTEE, epsilon_text, guarantee_text
from fedatlas.protocol.evidence import GAIN_BOUND, Z95, Gain, PooledGain
from fedatlas.settings.privacy import Guarantee
from fedatlas.storage.results import Results

NO_SCORE = "no score"
_DETAILS = {"curvature": "Curvature", "weight": "Weight", "noised_score": "Noised score"}
METRIC_NAMES = {
    "roc_auc": "ROC AUC",
    "macro_f1": "macro-F1",
    "r2": "R²",
    "c_index": "C-index",
    "mrr": "MRR",
    "hits_at_10": "Hits@10",
    "hit_at_10": "Hit@10",
    "recall_at_10": "Recall@10",
    "ndcg_at_10": "NDCG@10",
}
#: Metrics that are reported together.
_METRIC_FAMILIES = (("mrr", "hits_at_10"), ("hit_at_10", "recall_at_10", "ndcg_at_10"))
_BASELINES = {"item_to_item": "Item-to-item", "popularity": "Popularity", "repeats": "Repeats"}
_SCORES_FROM = {
    "noised": "The scores are noised, and charged to the same budget.",
    "withheld": "No site's own score left it: each has its own report.",
}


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


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric.replace("_", " "))


def dataset_text(results: Results) -> str:
    return f"{results.dataset} (generated data)" if results.generated else results.dataset


def title(results: Results) -> str:
    method = " with ".join(filter(None, (results.strategy, results.model)))
    return f"{method} on {dataset_text(results)}: test {metric_name(results.metric)}"


def mean_of(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def gains(results: Results) -> dict[str, float]:
    """Over training alone: of the model that the site kept if it had a choice, or else of the last that it trained."""
    noised = results.unprotected != "off"
    found = {}
    for site in results.sites:
        gain = site.gain
        if noised and not site.baseline and site.finetuned is not None and site.alone is not None:
            gain = site.finetuned - site.alone
        if gain is not None:
            found[site.name] = gain
    return found


def mean_gain(results: Results) -> float | None:
    return mean_of(list(gains(results).values()))


def mean_score(results: Results, name: str) -> float | None:
    return mean_of([getattr(site, name) for site in results.sites])


def mean_measure(results: Results, model: str, metric: str) -> float | None:
    return mean_of([site.measures.get(model, {}).get(metric) for site in results.sites])


def metric_family(metric: str) -> tuple[str, ...]:
    return next((family for family in _METRIC_FAMILIES if metric in family), ())


def measure_sentences(results: Results) -> list[str]:
    models = dict.fromkeys(model for site in results.sites for model in site.measures)
    metrics = metric_family(results.metric)
    means = {
        metric: [f"{one} {score_text(mean_measure(results, one, metric))}" for one in models] for metric in metrics
    }
    return [f"Mean {METRIC_NAMES[metric]}: {', '.join(scores)}." for metric, scores in means.items() if scores]


def site_table(results: Results) -> Table:
    sites, gain = results.sites, gains(results)

    def scores(heading: str, name: str) -> list[str]:
        return [heading, *(score_text(getattr(site, name)) for site in sites), score_text(mean_score(results, name))]

    def optional(heading: str, name: str) -> list[list[str]]:
        return [] if mean_score(results, name) is None else [scores(heading, name)]

    finetuned = optional("Fine-tuned", "finetuned")
    columns = [
        ["Site", *(site.name for site in sites), "Mean"],
        ["Group", *("" if site.group is None else str(site.group) for site in sites), ""],
        scores("Shared" if finetuned else "Score", "test"),
        *finetuned,
        *optional("Chosen", "chosen"),
        *optional("Alone", "alone"),
        *(
            [["Gain", *(gain_text(gain.get(site.name)) for site in sites), gain_text(mean_gain(results))]]
            if gain
            else []
        ),
        *optional("Trees alone", "trees"),
        *(
            [
                heading,
                *(score_text(site.measures.get(name, {}).get(results.metric)) for site in sites),
                score_text(mean_measure(results, name, results.metric)),
            ]
            for name, heading in _BASELINES.items()
            if any(name in site.measures for site in sites)
        ),
        *(
            [heading, *(f"{site.details[name]:.2f}" if name in site.details else "" for site in sites), ""]
            for name, heading in _DETAILS.items()
            if any(name in site.details for site in sites)
        ),
        ["Device", *(site.device for site in sites), ""],
    ]
    header, *rows, footer = map(list, zip(*columns, strict=True))
    return Table(header, rows, footer)


def estimate_text(gain: Gain) -> str:
    return f"{gain_text(gain.value)} (95% interval {' to '.join(map(gain_text, gain.interval))})"


def pooled_sentence(gain: PooledGain, metric: str) -> str:
    subject = f"The mean gain in {metric_name(metric)} over {gain.sites} sites"
    if not gain.noised:
        return f"{subject} is {estimate_text(gain)}, on their test rows."
    if Z95 * gain.error >= GAIN_BOUND:
        return f"{subject} is hidden by the noise, {estimate_text(gain)}: it takes more sites or a larger ε."
    how = f"Each site's was cut to ±{GAIN_BOUND} and noised."
    return f"{subject} is {estimate_text(gain)}, on their validation rows. {how}"


def facts(results: Results) -> list[str]:
    """The sentences that go under a run's table."""
    if results.best_round is not None:
        chosen = f"Round {results.best_round} of {results.rounds} was the best on validation data."
    elif results.unprotected in (None, "test-noise") and mean_score(results, "finetuned") is not None:
        chosen = f"The shared model is that of the last of {results.rounds} rounds."
    else:
        chosen = f"Each site kept its own best of {results.rounds} rounds."
    traffic = f"Sites sent {bytes_text(results.bytes_up)} and received {bytes_text(results.bytes_down)}."
    sentences = [f"{chosen} {traffic}"]
    if any(site.baseline for site in results.sites):
        sentences.append(
            "Chosen is the model that each site kept, and Alone the one that it would keep without joining. "
            "Test data has no say in either, and Gain is the difference."
        )
    elif mean_score(results, "finetuned") is not None and gains(results):
        model = "shared" if results.unprotected == "off" else "fine-tuned"
        sentences.append(
            f"Gain is the {model} model's over training alone. Chosen is what each site kept, by its validation data."
        )
    sentences += [pooled_sentence(results.pooled_gain, results.metric)] if results.pooled_gain else []
    sentences += [*measure_sentences(results), *privacy_sentences(results), *results.notes]
    rounds_by_cause: dict[tuple[str, str], list[int]] = {}
    for failure in results.failures:
        rounds_by_cause.setdefault((failure.site, failure.reason), []).append(failure.round)
    for (site, reason), rounds in rounds_by_cause.items():
        when = f"{len(set(rounds))} round(s), first round {rounds[0]}" if rounds[0] else "the run"
        sentences.append(f"{site} was left out of {when}: {reason}")
    return sentences


def gain_sentence(results: Results) -> str:
    """Empty if nothing was compared."""
    if results.pooled_gain and not (results.pooled_gain.noised and gains(results)):
        return pooled_sentence(results.pooled_gain, results.metric)
    if not (found := gains(results).values()):
        return ""
    better = sum(gain > 0 for gain in found)
    return (
        f"Joining changed the mean test {metric_name(results.metric)} by {gain_text(mean_gain(results))}, "
        f"and {better} of {len(found)} sites scored higher than alone."
    )


def privacy_sentence(results: Results) -> str:
    first = privacy_sentences(results)[0]
    is_simulated = results.privacy and results.scores_from == "simulation"
    return f"{first[:-1]}; a simulation's scores and sites/ are outside the guarantee." if is_simulated else first


def privacy_sentences(results: Results) -> list[str]:
    if results.privacy is None:
        sentences = [NO_GUARANTEE[results.unprotected or "off"]]
    else:
        sentences = [
            f"Differential privacy: this run cost each site at most {guarantee_text(Guarantee(**results.privacy))}."
        ]
        if results.scores_from == "simulation":
            sentences.append(
                "The scores and test counts here were read from the simulated sites for research, and are outside the "
                "guarantee. So are the models under sites/."
            )
    return sentences + ([_SCORES_FROM[results.scores_from]] if results.scores_from in _SCORES_FROM else [])


def privacy_cell(results: Results) -> str:
    if results.privacy is None:
        return "off" if results.unprotected in ("off", None) else f"{results.unprotected}, no guarantee"
    guarantee = Guarantee(**results.privacy)
    return f"{guarantee.unit}, ε {epsilon_text(guarantee.epsilon)}, δ {guarantee.delta:g}"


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
    extra = {
        heading: name
        for heading, name in (("Fine-tuned", "finetuned"), ("Trees alone", "trees"), ("Chosen", "chosen"))
        if any(mean_score(results, name) is not None for results in runs.values())
    }
    noised = any(results.unprotected != "off" for results in runs.values())
    header += [*extra, *(["Privacy"] if noised else [])]
    rows = [
        [
            label,
            results.strategy,
            dataset_text(results),
            str(len(results.sites)),
            str(results.seed),
            metric_name(results.metric),
            score_text(results.test.mean),
            score_text(results.test.weighted),
            score_text(results.alone.mean),
            gain_text(mean_gain(results)),
            "own" if results.best_round is None else str(results.best_round),
            bytes_text(results.bytes_up + results.bytes_down),
            *(score_text(mean_score(results, name)) for name in extra.values()),
            *([privacy_cell(results)] if noised else []),
        ]
        for label, results in runs.items()
    ]
    return Table(header, rows)


def sites_by_run_table(runs: Mapping[str, Results]) -> Table:
    scores = [{site.name: site.test for site in results.sites} for results in runs.values()]
    names = dict.fromkeys(name for by_site in scores for name in by_site)
    rows = [[name, *(score_text(by_site[name]) if name in by_site else "" for by_site in scores)] for name in names]
    return Table(["Site", *runs], rows)
