"""What a run stores: `results.json` and one line of `metrics.jsonl` per round."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, Field, ValidationError

from fedatlas.errors import DataError
from fedatlas.protocol.evidence import PooledGain
from fedatlas.settings.base import omissible
from fedatlas.settings.privacy import ScoresFrom, Unprotected
from fedatlas.settings.run import Settings
from fedatlas.storage.migrations import current_config
from fedatlas.storage.rows import Rows
from fedatlas.storage.versioned import Stored, refuse_newer

FORMAT_VERSION, _CONFIG_FORMAT_VERSION = 1, 2
RESULTS_FILE, METRICS_FILE, CONFIG_FILE, REPORT_FILE = "results.json", "metrics.jsonl", "config.yaml", "report.html"
#: The settings as they were asked for, before the run made any choice of its own.
REQUEST_FILE = "request.yaml"
#: In the folder of a run that a restore ended.
ENDED_FILE = "ended.txt"
CHECKPOINTS_FOLDER = "checkpoints"
#: The server's model file, and the `kind` in its metadata that tells it from a site's.
SHARED_MODEL_FILE, SHARED_MODEL_KIND = "shared-model.safetensors", "shared model"


class Means(BaseModel):
    mean: float | None = None
    weighted: float | None = None

    @classmethod
    def of(cls, scores_and_sizes: Iterable[tuple[float | None, int]]) -> Self:
        """Plain and size-weighted means over the sites that have a score."""
        scored = [(score, size) for score, size in scores_and_sizes if score is not None]
        if not scored:
            return cls()
        total = sum(size for _, size in scored)
        return cls(
            mean=sum(score for score, _ in scored) / len(scored),
            weighted=sum(score * size for score, size in scored) / total if total else None,
        )


class SiteResult(BaseModel):
    name: str
    group: int | None = None
    test: float | None = None
    alone: float | None = None
    #: If the site chose among its models: the one that it would keep without joining, whose score `alone` is.
    baseline: str | None = None
    finetuned: float | None = None
    trees: float | None = None
    chosen: float | None = None
    val: float | None = None
    round: int | None = None
    examples: int = 0
    test_count: int = 0
    device: str = ""
    bytes_up: int = 0
    bytes_down: int = 0
    #: Figures of one strategy or model, such as `curvature` or `weight`.
    details: dict[str, float] = {}
    #: For links: every ranking metric of each model and baseline.
    measures: dict[str, dict[str, float]] = {}

    @property
    def gain(self) -> float | None:
        joint = self.chosen if self.baseline else self.test
        return None if joint is None or self.alone is None else joint - self.alone

    def as_row(self) -> dict[str, Any]:
        measures = {f"{model}/{name}": score for model, own in self.measures.items() for name, score in own.items()}
        return {**self.model_dump(exclude={"details", "measures"}), "gain": self.gain, **self.details, **measures}


class SiteFailure(BaseModel):
    site: str
    round: int
    reason: str


class RoundRecord(BaseModel):
    """Validation scores are those of the model after this round; byte counts are running totals."""

    format_version: int = FORMAT_VERSION
    round: int
    val: Means = Means()
    sites: dict[str, float | None] = {}
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float = 0.0
    #: Under differential privacy: the most that any site has spent by the end of this round.
    epsilon: float | None = omissible(None)

    @property
    def metrics(self) -> dict[str, float]:
        """The figures that this round has, flat, as a tracking tool takes them."""
        figures = {"val": self.val.mean, "val_weighted": self.val.weighted, "epsilon": self.epsilon}
        figures |= {"bytes_up": self.bytes_up, "bytes_down": self.bytes_down, "seconds": self.seconds}
        figures |= {f"sites/{site}": score for site, score in self.sites.items()}
        return {name: figure for name, figure in figures.items() if figure is not None}

    def as_row(self) -> dict[str, Any]:
        return {"round": self.round, "val": self.val.mean, "val_weighted": self.val.weighted, **self.metrics}


class Results(Stored):
    file_name = RESULTS_FILE

    format_version: int = FORMAT_VERSION
    strategy: str
    dataset: str = ""
    generated: bool = False
    model: str = ""
    seed: int = 0
    rounds: int = 0
    job: str = ""
    metric: str
    best_round: int | None = None
    scores_from: ScoresFrom = "simulation"
    val: Means = Means()
    test: Means = Means()
    alone: Means = Means()
    pooled_gain: PooledGain | None = omissible(None)
    sites: Rows[SiteResult] = Field(default_factory=Rows)
    #: The unit, epsilon and delta of the site that spent most. Without a guarantee, `unprotected` says why.
    privacy: dict[str, Any] | None = None
    unprotected: Unprotected | None = "off"
    failures: list[SiteFailure] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float = 0.0

    @classmethod
    def of(cls, settings: Settings, sites: list[SiteResult], **values: Any) -> Self:
        return cls(
            strategy=settings.strategy.name,
            dataset=settings.dataset.name,
            generated=settings.dataset.generated,
            model=settings.model.name,
            seed=settings.seed,
            rounds=settings.rounds,
            metric=settings.metric,
            unprotected=settings.privacy.unprotected,
            test=Means.of((site.test, site.test_count) for site in sites),
            alone=Means.of((site.alone, site.test_count) for site in sites),
            sites=Rows(sites),
            **values,
        )


class CohortSums(Stored):
    """What the server of a description keeps. The command makes its table of them, and deletes the file."""

    file_name = "sums.json"

    #: Over all the sites that answered.
    pooled: list[float]
    sites: int
    #: Of the sites whose policies let their own figures be shown.
    by_site: dict[str, list[float]]


def config_text(settings: Settings, job: str) -> str:
    config = {"format_version": _CONFIG_FORMAT_VERSION, "job": job, **settings.model_dump(mode="json")}
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def read_config(folder: Path, name: str = CONFIG_FILE) -> tuple[str, dict[str, Any]]:
    """A run's job id, and its settings as plain values."""
    path = folder / name
    try:
        values = yaml.safe_load(path.read_bytes())
        refuse_newer(path, version := values.pop("format_version"), _CONFIG_FORMAT_VERSION)
        return str(values.pop("job")), current_config(values, version)
    except OSError as error:
        raise DataError(f"{folder} is not a run's folder: cannot read {name} ({error.strerror}).") from None
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        raise DataError(f"{path} is damaged, or is not a FedAtlas run's.") from None


def read_request(folder: Path) -> dict[str, Any]:
    """A run that `flwr run` started directly has only its final settings."""
    return read_config(folder, REQUEST_FILE if (folder / REQUEST_FILE).exists() else CONFIG_FILE)[1]


def read_results(folder: Path) -> Results:
    return Results.read(folder, f"{folder} is not a finished run: cannot read {RESULTS_FILE}")


def read_rounds(folder: Path) -> list[RoundRecord]:
    """The rounds recorded so far. A last line that is still being written is left out."""
    path = folder / METRICS_FILE
    if not path.is_file():
        return []
    try:
        return [RoundRecord.model_validate_json(line) for line in path.read_bytes().split(b"\n")[:-1] if line.strip()]
    except ValidationError:
        raise DataError(f"{path} is damaged.") from None
