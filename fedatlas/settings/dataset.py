"""What the settings of every kind of dataset have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field, PrivateAttr, field_validator

from fedatlas.settings.across import AcrossSettings
from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.privacy import Unit

ClassMetric = Literal["accuracy", "macro_f1", "average_precision", "roc_auc"]
RankMetric = Literal["mrr", "hits_at_10", "hit_at_10", "recall_at_10", "ndcg_at_10"]
Metric = Literal[ClassMetric, RankMetric]
Partition = Literal["metis", "louvain", "label_skew", "random"]
#: What one example is: a node, an image or vector with no graph, a whole graph, or a link.
TaskLevel = Literal["node", "record", "graph", "link"]
#: What a label is: one class, an amount, several labels that each hold or not, or the time until an event.
Target = Literal["classification", "regression", "multilabel", "survival"]
AMOUNT_BANDS = 5
EXAMPLES: Mapping[TaskLevel, str] = {"node": "nodes", "record": "images or vectors", "graph": "graphs", "link": "links"}


class DatasetSettings(StrictModel):
    #: Module with `load_site(settings, place) -> SiteData`. Only sites import it.
    source: ClassVar[str]
    level: ClassVar[TaskLevel] = "node"
    #: Generated data is called generated wherever its scores are shown.
    generated: ClassVar[bool] = False
    usual_site_count: ClassVar[int] = 5
    #: Whether an example is a transaction, and whether a site's edges may name other sites' accounts.
    scores_transactions: ClassVar[bool] = False
    has_counterparties: ClassVar[bool] = False

    kind: str
    name: str
    #: The score that is reported, and that picks the best round.
    metric: Metric = "accuracy"
    _protected_unit: Unit | None = PrivateAttr(None)
    _across: AcrossSettings = PrivateAttr(AcrossSettings())
    _keeps_records: bool = PrivateAttr(False)

    @field_validator("metric")
    @classmethod
    def _fit_the_task(cls, metric: Metric) -> Metric:
        if metric not in (fitting := get_args(RankMetric if cls.level == "link" else ClassMetric)):
            raise ValueError(f"{metric} does not score this kind of data. Choose from {', '.join(fitting)}.")
        return metric

    @property
    def usual_unit(self) -> Unit:
        return "transaction" if self.scores_transactions else "node" if self.level == "node" else "record"

    def fixed_site_count(self) -> int | None:
        """The number of sites, when the data itself decides it."""
        return None

    def missing_for_simulation(self) -> str | None:
        """What a simulation needs to be told, where real sites would bring their own."""
        return None

    def notes(self) -> list[str]:
        """What the run should say of the data, such as a part of it that is left out."""
        return []

    def anchored(self, folder: Path) -> Self:
        """A copy whose relative paths are made absolute from `folder`."""
        return self

    def with_steady_split(self) -> Self:
        """A copy under which no example can move another between training, validation and test. Privacy needs that."""
        return self

    def protecting(self, unit: Unit) -> Self:
        """A copy for a private run."""
        copy = (self if unit == "site" else self.with_steady_split()).model_copy()
        copy._protected_unit = unit
        return copy

    def crossing(self, across: AcrossSettings) -> Self:
        """A copy whose inputs have room for what the other sites will send."""
        copy = self.model_copy()
        copy._across = across
        return copy

    def describing(self) -> Self:
        """A copy whose sites keep their parsed rows, for a description of the cohorts."""
        copy = self.model_copy()
        copy._keeps_records = True
        return copy

    @property
    def keeps_records(self) -> bool:
        return self._keeps_records

    @property
    def across(self) -> AcrossSettings:
        return self._across

    @property
    def protected_unit(self) -> Unit | None:
        return self._protected_unit

    @property
    def row_by_row(self) -> bool:
        """Whether no example may have a say in how another is read."""
        return self._protected_unit not in (None, "site")


def as_texts(value: Any) -> Any:
    """Hydra reads a folder named 2024, or a time step, as a number."""
    if isinstance(value, str | Path | int):
        value = [value]
    return tuple(map(str, value)) if isinstance(value, list | tuple) else value


class OwnDataSettings(DatasetSettings):
    """A kind of data that users bring. A real site reads its own folder in place of `sites`."""

    #: One path for each site. A single one is cut into `sites` parts, as a rehearsal.
    sites: tuple[str, ...] = ()

    _sites_as_texts = field_validator("sites", mode="before")(as_texts)

    @field_validator("sites")
    @classmethod
    def _need_distinct_paths(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        for index, path in enumerate(paths):
            if Path(path) in map(Path, paths[:index]):
                raise ValueError(f"{path} is listed twice.")
        return paths

    def paths(self, data_root: Path) -> list[Path]:
        return list(map(Path, self.sites))

    def fixed_site_count(self) -> int | None:
        return count if (count := len(self.paths(Path()))) > 1 else None

    def anchored(self, folder: Path) -> Self:
        sites = [(folder / Path(site).expanduser()).resolve() for site in self.sites]
        return self.checked({**self.model_dump(), "sites": sites}, "dataset")


class DataSpec(StrictModel):
    """The public shape of a site's data. Sites that share a model must agree on it."""

    num_features: int
    #: How many outputs a model has. For an amount it is 1, and for survival one for each time of the grid.
    num_classes: int
    #: Edge direction carries meaning, so models keep incoming and outgoing neighbours apart.
    directed: bool = False
    #: The first this-many columns are a node's own; the rest derive from edges. None means all are its own.
    num_own_features: int | None = None
    schema_hash: str = ""
    level: TaskLevel = Field("node", alias="task")
    #: Channels, height and width, if each row of features is an image.
    image: tuple[int, int, int] | None = None
    #: For links: how many terms and relations are agreed, and so have a shared embedding.
    vocabulary: tuple[int, int] = (0, 0)
    #: Whether the model reads a weight for each edge, and the shape of one edge's attributes if it reads those.
    weighted: bool = omissible(False)
    edge_shape: tuple[int, ...] | None = omissible(None)
    #: Each node is a transaction, whose row already holds all that its neighbours could tell.
    transactions: bool = omissible(False)
    #: Whether the payee's site counts a transaction, and not the payer's. Sites that differ would count one twice.
    counts_by_target: bool = omissible(False)
    #: Each node is an example of a database, whose row already holds the aggregates of its linked rows.
    aggregated: bool = omissible(False)
    #: A GNN also passes messages from those rows. It does not where privacy protects a person or an example.
    linked_rows: bool = omissible(False)
    #: The database has no times, and its inputs include bags of words, as in a bibliography.
    linked_texts: bool = omissible(False)
    #: How many inputs joint trees read, in a run that grows them.
    tree_inputs: int | None = omissible(None, ge=1)
    target: Target = omissible("classification")
    #: Of a typed graph: how many kinds of edge there are. Each has its own weights.
    relations: int = omissible(0, ge=0)

    @property
    def has_edges(self) -> bool:
        return not (self.transactions or self.aggregated)

    @property
    def is_binary(self) -> bool:
        return self.target == "classification" and self.num_classes == 2

    @property
    def num_strata(self) -> int:
        """How many values `labels.strata` can give."""
        counts = {"regression": AMOUNT_BANDS, "multilabel": self.num_classes + 1, "survival": 2}
        return counts.get(self.target, self.num_classes)

    @property
    def neighbour_parts(self) -> int:
        """How many matrices `GraphInputs.neighbours` gives."""
        return max(self.relations, 1) * (1 + self.directed)
