"""What the settings of every kind of dataset have in common."""

from pathlib import Path
from typing import ClassVar, Literal, Self

from fedatlas_core.protocol.closed import Closed

Metric = Literal["accuracy", "average_precision", "roc_auc"]
Partition = Literal["metis", "louvain", "label_skew", "random"]


class DatasetSettings(Closed):
    #: Module with `load_site(settings, place) -> SiteData`. Only sites import it.
    source: ClassVar[str]
    #: Generated data is called generated wherever its scores are shown.
    generated: ClassVar[bool] = False

    kind: str
    name: str
    metric: Metric = "accuracy"

    def fixed_site_count(self) -> int | None:
        """The number of sites, when the data itself decides it."""
        return None

    def missing_for_simulation(self) -> str | None:
        """What a simulation needs to be told, where real sites would bring their own."""
        return None

    def anchored(self, folder: Path) -> Self:
        """A copy whose relative paths are made absolute from `folder`."""
        return self


class Layout(Closed):
    """The public shape of a site's data. Sites that share a model must agree on it."""

    num_features: int
    num_classes: int
    #: Edge direction carries meaning, so models keep incoming and outgoing neighbours apart.
    directed: bool = False
    #: The first this-many columns are a node's own; the rest derive from edges. None means all are its own.
    num_own_features: int | None = None
    schema_hash: str = ""
