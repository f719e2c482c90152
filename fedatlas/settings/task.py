"""Settings of a task: which examples and privacy units it fits, and the class that does its work."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from fedatlas.settings.base import StrictModel
from fedatlas.settings.dataset import EXAMPLES, OwnDataSettings, Target, TaskLevel
from fedatlas.settings.graph_datasets import SavedSettings
from fedatlas.settings.privacy import ACCOUNT_UNITS, UNITS, DpSettings, Unit
from fedatlas.settings.tables import RecordsSettings, TablesSettings
from fedatlas.settings.task_datasets import LinksSettings

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings


class TaskSettings(StrictModel):
    #: "module:Class" of the `Task`, which only sites import.
    task_class: ClassVar[str]
    #: Each kind of example that the task fits, with the privacy units that hold for it.
    units: ClassVar[Mapping[TaskLevel, tuple[Unit, ...]]] = {
        "node": UNITS,
        "record": ("record", "site"),
        "graph": ("record", "site"),
    }
    #: The name of the task's own metric, if it has one in place of `dataset.metric`.
    metric: ClassVar[str | None] = None
    #: The form of the labels that it learns from.
    target: ClassVar[Target] = "classification"

    name: str

    def validate_for(self, run: "Settings") -> None:
        """Raise ValueError, with the reason, if the task does not fit the rest of the run."""
        level = run.dataset.level
        if level not in self.units:
            raise ValueError(f"task={self.name} does not fit {EXAMPLES[level]}.")
        if run.dataset.scores_transactions and run.unit not in (None, "transaction", "site"):
            raise ValueError(
                f"privacy.unit={run.unit} does not fit transactions, of which one account has many. "
                "Use privacy.unit=transaction or privacy.unit=site."
            )
        if run.unit and run.unit not in self.units[level]:
            raise ValueError(
                f"privacy.unit={run.unit} does not fit {EXAMPLES[level]}. "
                "Use privacy.unit=record, which protects one of them whole, or privacy.unit=site."
            )
        if run.unit in ACCOUNT_UNITS and not isinstance(run.dataset, RecordsSettings):
            raise ValueError(
                f"privacy.unit={run.unit} is for tables of accounts and transactions, and dataset={run.dataset.name} "
                "is a ready graph: use privacy.unit=node."
            )
        if run.unit == "entity" and level == "node" and not isinstance(run.dataset, TablesSettings):
            raise ValueError(
                f"privacy.unit=entity is for tables that say whose each row is, as `fedatlas init --entity` maps them, "
                f"and dataset={run.dataset.name} does not: use privacy.unit=node."
            )
        if self.metric and isinstance(run.privacy, DpSettings) and run.privacy.metrics:
            raise ValueError(f"{self.metric} has no noised form: set privacy.metrics=false.")


class ClassificationSettings(TaskSettings):
    task_class = "fedatlas.tasks.classification:Classification"


class _WithoutClasses(TaskSettings):
    units: ClassVar[Mapping[TaskLevel, tuple[Unit, ...]]] = {"node": UNITS, "graph": ("record", "site")}

    def validate_for(self, run: "Settings") -> None:
        super().validate_for(run)
        if run.dataset.scores_transactions or not isinstance(run.dataset, OwnDataSettings | SavedSettings):
            raise ValueError(
                f"dataset={run.dataset.name} has classes. task={self.name} is for PyG graphs, and for folders made by "
                f"`fedatlas init --task {self.name}`."
            )
        if run.class_balance or run.across.sources:
            raise ValueError(f"class_balance and across need classes, and task={self.name} has none.")


class RegressionSettings(_WithoutClasses):
    task_class = "fedatlas.tasks.regression:Regression"
    metric = "r2"
    target = "regression"


class MultilabelSettings(_WithoutClasses):
    task_class = "fedatlas.tasks.multilabel:Multilabel"
    metric = "mean_average_precision"
    target = "multilabel"


class SurvivalSettings(_WithoutClasses):
    task_class = "fedatlas.tasks.survival:Survival"
    metric = "c_index"
    target = "survival"

    def validate_for(self, run: "Settings") -> None:
        if run.dataset.scores_transactions or not isinstance(run.dataset, OwnDataSettings):
            raise ValueError("task=survival is for folders made by `fedatlas init --task survival --duration COLUMN`.")
        super().validate_for(run)


class LinkPredictionSettings(TaskSettings):
    task_class = "fedatlas.tasks.links:LinkPrediction"
    units: ClassVar[Mapping[TaskLevel, tuple[Unit, ...]]] = {"link": ("entity", "record", "site")}

    def validate_for(self, run: "Settings") -> None:
        if run.unit and isinstance(dataset := run.dataset, LinksSettings) and run.unit not in dataset.units:
            raise ValueError(
                f"privacy.unit={run.unit} does not fit {dataset.kind}. {dataset.why_no_other_unit} "
                f"Choose from {', '.join(dataset.units)}."
            )
        if run.dataset.level == "link" and isinstance(run.privacy, DpSettings) and run.privacy.metrics:
            raise ValueError("A ranking of links has no noised form: set privacy.metrics=false.")
        super().validate_for(run)


def usual_task(level: TaskLevel) -> TaskSettings:
    if level == "link":
        return LinkPredictionSettings(name="link_prediction")
    return ClassificationSettings(name="classification")
