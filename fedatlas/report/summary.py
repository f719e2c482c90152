"""Runs grouped by their settings: the mean and deviation over seeds, and a paired difference from a baseline."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fedatlas.errors import ConfigError, suggest
from fedatlas.report import tables
from fedatlas.settings.run import PLACEMENT_KEYS
from fedatlas.storage.results import Results

#: Sites that are given in Python wait in a temporary folder, whose name says nothing about them.
SCRATCH_PREFIX = "fedatlas-scratch-"
#: Of several keys that tell the same runs apart, the first of these names them.
_LEADING_KEYS = ("dataset.name", "dataset.sites", "strategy.name", "model.name", "privacy.name", "privacy.unit")
_SCORES: Mapping[str, Callable[[Results], float | None]] = {
    "validation": lambda results: results.val.mean,
    "test": lambda results: results.test.mean,
    "kept": lambda results: tables.mean_score(results, "chosen"),
    "alone": lambda results: results.alone.mean,
}
BEST = "*"

Item = TypeVar("Item")


class Spread(NamedTuple):
    mean: float
    #: The sample standard deviation, which one value lacks.
    deviation: float | None

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread | None":
        if not (known := list(values)):
            return None
        return cls(float(np.mean(known)), float(np.std(known, ddof=1)) if len(known) > 1 else None)


@dataclass
class Group:
    """The runs that differ only in their seed."""

    settings: dict[str, Any]
    runs: dict[str, Results]
    #: The settings that tell this group from the others.
    label: dict[str, Any] = field(default_factory=dict)
    is_best: bool = False
    difference: Spread | None = None

    @property
    def first(self) -> Results:
        return next(iter(self.runs.values()))

    @property
    def data(self) -> Hashable:
        """A key for the group's data. Scores can be compared only between groups with the same key."""
        dataset = {key: value for key, value in self.settings.items() if key.startswith("dataset.")}
        return repr(dataset), self.first.metric, len(self.first.sites)

    @property
    def data_name(self) -> str:
        folders = self.settings.get("dataset.sites") or ()
        return ", ".join(Path(folder).name for folder in folders) or tables.dataset_text(self.first)

    @property
    def name(self) -> str:
        return self._named(key for key in self.label if key not in ("dataset.name", "dataset.sites"))

    @property
    def full_name(self) -> str:
        return self._named(self.label)

    def _named(self, keys: Iterable[str]) -> str:
        words = [_word(key, self.label[key]) for key in keys if self.label[key] is not None]
        return ", ".join(words) or str(self.settings["strategy.name"])

    def by_seed(self, score: str) -> dict[int, float]:
        """Return the score of each seed. Runs that repeat a seed count as one, with their mean."""
        scored = [(run.seed, value) for run in self.runs.values() if (value := _SCORES[score](run)) is not None]
        return {seed: float(np.mean([v for _, v in same])) for seed, same in _by(scored, lambda one: one[0]).items()}

    def spread(self, score: str) -> Spread | None:
        return Spread.of(self.by_seed(score).values())


def flat_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a run was asked to train, by dotted key, without its seed and where it ran."""

    def leaves(prefix: str, section: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
        for key, value in section.items():
            if isinstance(value, Mapping):
                yield from leaves(f"{prefix}{key}.", value)
            else:
                yield f"{prefix}{key}", _without_scratch(value)

    flat = dict(leaves("", {key: value for key, value in values.items() if key not in {*PLACEMENT_KEYS, "seed"}}))
    flat.pop("dataset.findings", None)  # what was said of the data, which depends on the model
    flat.pop("dataset.legacy_reading", None)  # which nobody asked for
    return flat | ({"strategy.name": "auto"} if "strategy" in flat.get("adapt", ()) else {})


def _without_scratch(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_without_scratch, value))
    return re.sub(rf".*{SCRATCH_PREFIX}\w+", "", value) if isinstance(value, str) else value


def grouped(
    runs: Mapping[str, tuple[dict[str, Any], Results]], baseline: str | None = None, swept: Sequence[str] = ()
) -> list[Group]:
    """Group runs, given as flat settings and results, by their settings. Keys in `swept` lead the groups' names."""
    same = _by(runs, lambda label: repr(sorted(runs[label][0].items())))
    groups = [Group(runs[labels[0]][0], {label: runs[label][1] for label in labels}) for labels in same.values()]
    keys = dict.fromkeys([*swept, *_LEADING_KEYS, *(key for group in groups for key in group.settings)])
    _name(groups, sorted(keys, key=lambda key: not key.startswith("dataset.")))
    blocks = list(_by(groups, lambda group: group.data).values())
    for block in blocks:
        _mark_best(block)
    if baseline is not None:
        check_baseline(baseline, [group.settings for group in groups])
        for block in blocks:
            _pair(block, [group for group in block if _is_named(baseline, group.settings)])
    return [group for block in blocks for group in block]


def _by(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    found: dict[Any, list[Item]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def _name(groups: list[Group], keys: Sequence[str]) -> None:
    """A key joins the labels only if it parts groups that those before it left together.

    So the defaults that come with a strategy or a dataset do not clutter its name.
    """
    for key in keys:
        for alike in _by(groups, lambda group: repr(group.label)).values():
            if len({repr(group.settings.get(key)) for group in alike}) > 1:
                for group in alike:
                    group.label[key] = group.settings.get(key)


def _word(key: str, value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)
    return text if key == "strategy.name" else f"{key.removesuffix('.name')}={text}"


def _mark_best(block: list[Group]) -> None:
    """Mark the group with the best validation score on the seeds that all share, since a seed decides the split."""
    scores = [group.by_seed("validation") for group in block]
    if len(block) > 1 and all(scores):
        shared = set.intersection(*map(set, scores))
        block[int(np.argmax([np.mean([own[seed] for seed in shared or own]) for own in scores]))].is_best = True


def _is_named(baseline: str, settings: Mapping[str, Any]) -> bool:
    words = {_word(key, value) for key, value in settings.items()}
    return all(word.strip().removeprefix("strategy=") in words for word in baseline.split(","))


def check_baseline(baseline: str, settings: Sequence[Mapping[str, Any]]) -> None:
    if not any(_is_named(baseline, one) for one in settings):
        strategies = {str(one["strategy.name"]) for one in settings}
        raise ConfigError(
            f"No run is the baseline '{baseline}', which is a strategy or KEY=VALUE. {suggest(baseline, strategies)}"
        )


def _pair(block: list[Group], baselines: list[Group]) -> None:
    """Set each group's difference from the baseline. Of several baselines, the one most like it is taken."""
    for group in block if baselines else ():
        if group not in baselines:
            nearest = max(baselines, key=lambda other: len(other.label.items() & group.label.items()))
            own, other = group.by_seed("test"), nearest.by_seed("test")
            group.difference = Spread.of(own[seed] - other[seed] for seed in own.keys() & other.keys())


def _spreads(groups: Sequence[Group]) -> dict[str, list[Spread | None]]:
    spreads = {score: [group.spread(score) for group in groups] for score in _SCORES}
    spreads["difference"] = [group.difference for group in groups]
    return {score: column for score, column in spreads.items() if score == "test" or any(column)}


def summary_columns(groups: Sequence[Group]) -> dict[str, np.ndarray]:
    """The summary for a CSV file, with a mean and a deviation in cells of their own."""
    texts = {
        "data": [group.data_name for group in groups],
        "metric": [group.first.metric for group in groups],
        "setting": [group.name for group in groups],
        "privacy": [_privacy(group) for group in groups],
    }
    columns = {name: np.array(values, object) for name, values in texts.items()}
    columns["seeds"] = np.array([len({run.seed for run in group.runs.values()}) for group in groups])
    for score, spreads in _spreads(groups).items():
        columns[f"{score}_mean"] = _cells(one and one.mean for one in spreads)
        columns[f"{score}_sd"] = _cells(one and one.deviation for one in spreads)
    return columns | {"best": np.array([int(group.is_best) for group in groups])}


def _cells(figures: Iterable[float | None]) -> np.ndarray:
    return np.array(["" if figure is None else f"{figure:.6f}" for figure in figures], object)


def run_rows(groups: Sequence[Group]) -> list[dict[str, Any]]:
    """A row for each run, with the settings in which the runs differ."""
    keys = dict.fromkeys(key for group in groups for key in group.label)
    return [
        {key.removesuffix(".name"): group.settings.get(key) for key in ("dataset.name", "strategy.name", *keys)}
        | {"seed": run.seed, "metric": run.metric}
        | {name: score(run) for name, score in _SCORES.items()}
        | {"epsilon": (run.privacy or {}).get("epsilon"), "seconds": run.seconds, "run": label}
        for group in groups
        for label, run in group.runs.items()
    ]


def _privacy(group: Group) -> str:
    return tables.privacy_cell(max(group.runs.values(), key=lambda run: (run.privacy or {}).get("epsilon", 0)))


def summary_table(groups: Sequence[Group], baseline: str | None) -> tables.Table:
    def shown(spread: Spread | None, text: Callable[[float], str]) -> str:
        if spread is None:
            return ""
        return text(spread.mean) + ("" if spread.deviation is None else f" ± {spread.deviation:.3f}")

    numbers = summary_columns(groups)
    columns = {
        "Data": numbers["data"],
        "Metric": [tables.metric_name(metric) for metric in numbers["metric"]],
        "Setting": [f"{group.name} {BEST}" if group.is_best else group.name for group in groups],
        **({"Privacy": numbers["privacy"]} if set(numbers["privacy"]) != {"off"} else {}),
        "Seeds": numbers["seeds"],
    }
    for score, spreads in _spreads(groups).items():
        if score == "difference":
            columns[f"Against {baseline}"] = [shown(one, tables.gain_text) for one in spreads]
        else:
            columns[score.capitalize()] = [shown(one, tables.score_text) for one in spreads]
    return tables.Table(list(columns), [list(map(str, row)) for row in zip(*columns.values(), strict=True)])


def summary_note(groups: Sequence[Group]) -> str:
    """Return the sentences that say how to read the table."""
    runs = [run for group in groups for run in group.runs.values()]
    sentences = ["Each figure is a mean over sites, given as its mean and standard deviation over seeds."]
    if any(group.is_best for group in groups):
        sentences.append(f"{BEST} marks the best validation score on the same data.")
    if any(group.difference for group in groups):
        sentences.append("The difference from the baseline is of test scores, paired by seed.")
    if any(run.privacy and run.scores_from == "simulation" for run in runs):
        sentences.append("The scores were read from simulated sites, and are outside any privacy guarantee.")
    return " ".join(sentences)
