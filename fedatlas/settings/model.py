"""What the settings of every model have in common."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.dataset import EXAMPLES, DataSpec, TaskLevel
from fedatlas.settings.tables import RecordsSettings

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings

#: symmetric: D^-1/2 (A + I) D^-1/2.  centroid: the same, with rows that sum to 1.  mean: D^-1 A.  sum: A.
Weighting = Literal["symmetric", "centroid", "mean", "sum"]
#: For each kind of example that a model fits, "module:Class" of its network. Settings import no torch.
Networks = Mapping[TaskLevel, str]
_ADVICE: Mapping[TaskLevel, str] = {
    "node": "gcn, sage, lorentz, gat",
    "record": "mlp, cnn",
    "graph": "gin, gcn, sage, lorentz, gat",
    "link": "gcn, sage, lorentz",
}


class Role(StrEnum):
    """What a model says of each parameter. A strategy shares roles, never names."""

    FEATURES = "features"
    HEAD = "head"
    STRUCTURE = "structure"
    PERSONAL = "personal"


class ModelSettings(StrictModel):
    networks: ClassVar[Networks] = {}
    weighting: ClassVar[Weighting] = "symmetric"
    #: False for a model that is grown from sums, and has no network.
    by_gradient: ClassVar[bool] = True
    #: False for a network that reads each node's own row alone.
    passes_messages: ClassVar[bool] = True
    #: Whether its network of nodes heeds every key that the probe may change.
    adapts: ClassVar[bool] = False
    #: How many numbers a layer of its network of nodes holds for each node and unit, or 0 if that is unknown.
    values_for_a_unit: ClassVar[int] = 0

    name: str
    #: The units of a hidden layer.
    width: int = Field(64, ge=1, le=4096)
    #: The number of layers.
    layers: int = Field(2, ge=1, le=16)
    #: Whether a plain layer follows the graph layers.
    head: bool = False
    #: Whether each layer has a term for the node itself. Try it when neighbours often differ in class.
    root: bool = False
    #: Whether layers read a node's neighbours. If not, each reads the node alone, which suits a graph whose edges say
    #: nothing of the classes. For `gcn`, `sage` and `lorentz` on nodes.
    neighbours: bool = omissible(True)
    #: The share of hidden units that is dropped in training. By default it is width / 128, and at most 0.5.
    dropout: float = Field(0.5, ge=0, le=0.99)
    #: Under FedStar, for nodes: the structure channel's weight in the logits. On few labels it overfits at 1.
    vote: float = omissible(1.0, ge=0, le=100)
    #: The share of inputs that is dropped in training.
    input_dropout: float = Field(0.0, ge=0, le=0.99)
    #: Whether each layer has a bias that stays at the site.
    personal_bias: bool = False
    #: The last layer stays at the site, so that sites may mean different things by a class.
    personal_head: bool = omissible(False)
    #: For whole graphs: the first and last layers stay at the site, so that sites may differ in columns and classes.
    personal_ends: bool = False
    #: For whole graphs and PyG models: standardise by the batch. `dataset=tu` turns it on, and `privacy=dp` off.
    batch_norm: bool = False
    #: How inputs are scaled. `auto` is `unit_rows` from 100 columns up, and otherwise `signed_log`. `ranks` is each
    #: value's rank in its column, for graphs with no schema and with privacy off. `none` leaves them.
    scaling: Literal["auto", "unit_rows", "signed_log", "ranks", "none"] = "auto"
    #: Whether the mean row of all sites is subtracted. Each site sends its mean, so privacy refuses it.
    centre: bool = False

    @model_validator(mode="before")
    @classmethod
    def _drop_less_when_narrow(cls, values: Any) -> Any:
        """A model of a few units cannot spare half of them."""
        if isinstance(values, Mapping) and type(width := values.get("width")) is int and width > 0:
            return {"dropout": min(0.5, width / 128), **values}
        return values

    @property
    def depth(self) -> int | None:
        """How many layers the model has, if the settings can tell."""
        return self.layers + self.head

    @property
    def head_role(self) -> Role:
        return Role.PERSONAL if self.personal_head else Role.HEAD

    def validate_for(self, run: "Settings") -> None:
        """Raise ValueError, with the reason, if the model does not fit the rest of the run."""
        level = run.dataset.level
        if level not in self.networks:
            raise ValueError(f"model={self.name} does not fit {EXAMPLES[level]}. Choose from {_ADVICE[level]}.")
        for key in self.graph_only_keys(level):
            if getattr(self, key) and level != "graph":
                raise ValueError(f"model.{key} is for whole graphs, and this dataset has {EXAMPLES[level]}.")
        if self.centre and level != "node":
            raise ValueError(f"model.centre is for nodes, and this dataset has {EXAMPLES[level]}.")
        for key in ("neighbours", "personal_head"):
            if getattr(self, key) != ModelSettings.model_fields[key].default and not (self.adapts and level == "node"):
                raise ValueError(f"model.{key} is for gcn, sage and lorentz on nodes.")
        has_schema = isinstance(run.dataset, RecordsSettings)
        if self.scaling == "ranks" and (level != "node" or has_schema or run.privacy.is_on):
            raise ValueError(
                "model.scaling=ranks makes each node's inputs depend on all others at its site. It is for the nodes "
                "of graphs that have no schema, with privacy off."
            )
        if level == "link" and self.width % 2:
            raise ValueError(f"model.width={self.width}: a link model's units come in pairs, so make it even.")
        if self.batch_norm and run.unit not in (None, "site"):
            raise ValueError(
                f"model.batch_norm mixes the examples of a batch. That breaks privacy.unit={run.unit}: "
                "set model.batch_norm=false, or use privacy.unit=site."
            )
        if self.centre and run.privacy.is_on:
            raise ValueError(
                f"model.centre sends each site's exact mean of its features, so it cannot run with "
                f"privacy={run.privacy.name}: set model.centre=false."
            )

    def reads_linked_rows(self, spec: DataSpec) -> bool:
        return spec.linked_rows and self.passes_messages and self.neighbours

    def extending(self, earlier: "Settings") -> Self:
        """The model's settings in a run that extends `earlier`."""
        return self

    def graph_only_keys(self, level: TaskLevel) -> tuple[str, ...]:
        return "personal_ends", "batch_norm"

    def edge_inputs(self, spec: DataSpec) -> frozenset[str]:
        """What the model reads of a PyG graph's edges, of `edge_index`, `direction`, `edge_weight` and `edge_attr`."""
        return frozenset({"edge_index", "edge_weight"})
