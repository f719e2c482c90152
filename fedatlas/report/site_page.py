"""A site's own report, in plain words. It stays at the site."""

from fedatlas.report import plots
from fedatlas.report.html import Section, page
from fedatlas.report.site_verdict import (
    PREDICTIONS_FILE,
    TRAINING_LUCK,
    VERDICT_FILE,
    Candidate,
    Comparison,
)
from fedatlas.report.tables import Table, estimate_text, gain_text, metric_name, pooled_sentence, score_text

_NAMES = {
    Candidate.TREES: "the boosted trees alone",
    Candidate.ALONE: "the same network alone",
    Candidate.LINEAR: "the linear model alone",
    Candidate.PERCEPTRON: "the perceptron alone",
    Candidate.ONE_LAYER: "the one-layer GNN alone",
    Candidate.TWO_LAYER: "the two-layer GNN alone",
    Candidate.LOCAL_BLEND: "the local blend",
    Candidate.TREES_SUMS: "the site's trees with all sites' totals",
    Candidate.TREES_EDGES: "the site's trees with what its counterparties' sites told it",
    Candidate.TREES_ACROSS: "the site's trees with all that crossed",
    Candidate.SHARED: "the shared model",
    Candidate.SHARED_LINEAR: "the shared linear model",
    Candidate.SHARED_TREES: "the shared trees",
    Candidate.SHARED_GCN: "the shared GNN",
    Candidate.FINETUNED: "the fine-tuned shared model",
    Candidate.TREES_SHARED: "the trees fed with the shared model",
    Candidate.BLEND: "the joint blend",
}
_MEANINGS = {
    Candidate.TREES: "The trees read each node's inputs and their means over its neighbours, or a graph's totals.",
    Candidate.LOCAL_BLEND: "The local blend is a weighted mean of models that the site trained alone. It shows "
    "what blending gives without joining.",
    Candidate.BLEND: "The joint blend starts from the consortium's weights, and leaves them as far as the site's own "
    "cross-validated errors justify. Each part has the site's own intercept.",
}
_SOURCES = {"sums": "Totals for counterparties", "edges": "What other sites told", "training": "Joint training"}
_ON_A_LOG = "The trees read a transaction's own columns, and what the site's log held of its two ends at its time."
_RARE = {"r2": "amounts", "mean_average_precision": "positives", "c_index": "events"}
_SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}


def summary(verdict: Comparison) -> str:
    """The answer to "does joining help me?", and the model that the site keeps."""
    return f"{_answer(verdict)} {_kept(verdict)}"


def site_page(verdict: Comparison) -> str:
    meanings = [meaning for name, meaning in _MEANINGS.items() if name in verdict.models]
    if verdict.example == "transaction":
        meanings = [_ON_A_LOG if meaning is _MEANINGS[Candidate.TREES] else meaning for meaning in meanings]
    scores = {model_label(name): model.test for name, model in verdict.models.items() if model.test is not None}
    chart = plots.bars("This site's models", f"test {metric_name(verdict.metric)}", scores)
    sections = [Section("Scores", charts=[chart])]
    if verdict.differences:
        rule = (
            "Each difference is measured on the same resamples of the test set. The verdict also rests on the "
            "validation rows and on the other sites. It is a gain if its interval lies above zero, it exceeds "
            f"{TRAINING_LUCK:+.2f}, which allows for the luck of training, and no local model is clearly better here."
        )
        sections.append(Section("What joining changed", _difference_table(verdict), [rule]))
    if verdict.credits.keys() - {"training"}:
        method = "Each row sets a model that has the source against one that lacks only that. The rows need not add up."
        sections.append(Section("Where the gain comes from", _credit_table(verdict), [method]))
    files = (
        f"This page stays at the site. {VERDICT_FILE} holds its figures, and {PREDICTIONS_FILE} the scores behind "
        "them. Do not share those or model.safetensors: they are as sensitive as the data."
    )
    sections.append(Section("Models", model_table(verdict), [*meanings, *reading_notes(verdict)]))
    sections.append(Section("Data", split_table(verdict), [*verdict.notes, files]))
    generated = ", generated data" if verdict.generated else ""
    title = f"Does joining help {verdict.site}? ({verdict.strategy} on {verdict.dataset}{generated})"
    return page(title, summary(verdict), sections)


def _answer(verdict: Comparison) -> str:
    if verdict.outcome == "not_compared":
        cause = "There was no other site"
        if all(name.is_local for name in verdict.models):
            cause = "This strategy shares nothing"
        elif not any(name.is_local for name in verdict.models):
            cause = "No model was trained alone (compare_alone=false)"
        return f"{cause}, so the run says nothing about joining."
    metric, gain, pooled = metric_name(verdict.metric), verdict.gain, verdict.pooled_gain
    sentences = ["Joining helps." if verdict.outcome == "gain" else "There is no evidence of gain from joining."]
    if verdict.outcome == "too_few":
        sentences = [f"The site has too few {_rare(verdict)}, so little can be told about joining."]
    if verdict.estimate:
        rows = "its held-out rows and the other sites' gains" if pooled else "its held-out rows"
        sentences.append(f"From {rows}, the change in {metric} at this site is {estimate_text(verdict.estimate)}.")
    if gain and gain.joint != gain.local:
        sentences.append(
            f"On its test rows alone, {_NAMES[gain.joint]} less {_NAMES[gain.local]} is {gain_text(gain.value)} "
            f"(95% interval {_signed(gain.interval)})."
        )
    if better := [_NAMES[one.local] for one in verdict.differences if one.interval[1] < 0]:
        sentences.append(f"The site did better there with {better[0]}.")
    return " ".join([*sentences, *([pooled_sentence(pooled, verdict.metric)] if pooled else [])])


def _kept(verdict: Comparison) -> str:
    parts = [f"{weight:.0%} {_NAMES[name]}" for name, weight in verdict.weights.items()]
    kept = f"The site keeps {_NAMES[verdict.chosen]}"
    return f"{kept}, which is {', '.join(parts)}." if parts else f"{kept}."


def _rare(verdict: Comparison) -> str:
    size = verdict.splits["test"]
    if size.positives is None:
        return _RARE.get(verdict.metric, "labels outside the commonest class")
    return "positives" if size.positives == size.rare else "negatives"


def _signed(bounds: tuple[float, float]) -> str:
    return " to ".join(map(gain_text, bounds))


def model_label(name: Candidate) -> str:
    text = _NAMES[name].removeprefix("the ")
    return text[0].upper() + text[1:]


def model_table(verdict: Comparison) -> Table:
    extras = {"roc_auc": "ROC AUC"} if verdict.metric.endswith("average_precision") else {}
    extras |= {"precision": "Precision", "recall": "Recall"} if verdict.alerts else {}
    header = ["Model", "Name", "Needs joining", "Validation", f"Test {metric_name(verdict.metric)}", "95% interval"]
    rows = [
        [
            model_label(name) + (" (kept)" if name == verdict.chosen else ""),
            name.value,
            "no" if name.is_local else "yes",
            score_text(scores.val),
            score_text(scores.test),
            " to ".join(map(score_text, scores.interval or ())),
            *(score_text(getattr(scores, key)) for key in extras),
        ]
        for name, scores in verdict.models.items()
    ]
    return Table([*header, *extras.values()], rows)


def reading_notes(verdict: Comparison) -> list[str]:
    alerts, test = verdict.alerts, verdict.splits["test"]
    if alerts is None or not test.positives:
        return []
    return [
        f"Guessing would score an average precision near {test.positives / test.labelled:.3f}. Precision and recall "
        f"are at an alert budget of {100 * alerts.budget:.3g}%: the {alerts.count:,} highest test scores.",
        f"`fedatlas predict` calls a row positive above a score of {alerts.threshold:.4g}, which meets "
        f"that budget on validation data."
        f" On the test set it raises {alerts.raised:,} alerts, and finds {alerts.caught:,} of the "
        f"{test.positives:,} positives.",
    ]


def _difference_table(verdict: Comparison) -> Table:
    rows = [
        [model_label(one.joint), model_label(one.local), gain_text(one.value), _signed(one.interval)]
        for one in dict.fromkeys(filter(None, [*verdict.differences, verdict.shared_gain]))
    ]
    return Table(["With joining", "Without", "Difference", "95% interval"], rows)


def _credit_table(verdict: Comparison) -> Table:
    rows = [
        [_SOURCES[source], model_label(one.joint), model_label(one.local), gain_text(one.value), _signed(one.interval)]
        for source, one in verdict.credits.items()
    ]
    return Table(["Source", "With it", "Without", "Difference", "95% interval"], rows)


def split_table(verdict: Comparison) -> Table:
    yes_no = verdict.splits["test"].positives is not None
    rows = [
        [_SPLITS[name], f"{size.labelled:,}", f"{size.positives if yes_no else size.rare:,}"]
        for name, size in verdict.splits.items()
    ]
    counted = "positives" if yes_no else _RARE.get(verdict.metric, "outside the commonest class")
    return Table(["Split", "Labelled", counted.capitalize()], rows)
