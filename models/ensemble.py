"""A site's trained models by name. The report and `fedatlas predict` both score through here, so they agree."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Union

import numpy as np

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Features, Graph
from fedatlas.models.footprint import scoring_bytes
from fedatlas.models.forest import Forest, own_inputs, tree_inputs
from fedatlas.models.linear.member import Linear
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings

if TYPE_CHECKING:
    from fedatlas.models.base import Network
    from fedatlas.models.inputs import GraphInputs
    from fedatlas.models.links.item_to_item import ItemToItem
    from fedatlas.tasks.base import Task


@dataclass(frozen=True, eq=False)
class Gnn:
    network: Network
    settings: ModelSettings
    structure_width: int | None
    centre: np.ndarray | None
    #: A trainer's own inputs, which are already computed and on the network's device.
    prepared: Callable[[Graph], GraphInputs] | None = None
    own_rows: tuple[int, int] = (0, 0)


@dataclass(frozen=True, eq=False)
class Trees:
    forest: Forest
    #: The model whose probabilities the trees read beside the aggregates.
    fed_by: str | None = None
    #: Of very many sparse features, those that the trees read.
    columns: np.ndarray | None = None


@dataclass(frozen=True)
class Blend:
    """A mean of its parts' outputs."""

    parts: tuple[str, ...]
    #: They add up to 1. Without any, the parts count alike.
    weights: tuple[float, ...] = ()
    #: By part: the site's own intercepts, which are added to that part's logits.
    shifts: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def of(self, task: Task[Any], outputs_of: Callable[[str], np.ndarray]) -> np.ndarray:
        weights, total = self.weights or (1,) * len(self.parts), np.zeros(outputs_of(self.parts[0]).shape)
        for part, weight in zip(self.parts, weights, strict=True):
            own = (
                task.shifted(outputs_of(part), np.array(self.shifts[part])) if part in self.shifts else outputs_of(part)
            )
            total += weight / sum(weights) * own
        return total


Member = Union[Gnn, Trees, Linear, Blend, "ItemToItem"]
#: Some inputs by their numbers, or a slice of all.
Columns = np.ndarray | slice


@dataclass
class Ensemble:
    spec: DataSpec
    task: Task[Any]
    members: dict[str, Member] = field(default_factory=dict)
    #: For a member that was trained without some of what crossed from other sites: the sources that it does read.
    reads: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Where networks score that no trainer has placed, as the setting `device` names it.
    device: str = "cpu"


class Scorer:
    """Some nodes of one graph. Each member scores them at most once."""

    def __init__(self, ensemble: Ensemble, graph: Graph, nodes: np.ndarray) -> None:
        self._ensemble, self._graph, self._nodes = ensemble, graph, nodes
        self._probabilities: dict[str, np.ndarray] = {}
        self._inputs: dict[tuple[object, ...], GraphInputs] = {}
        self._narrower: dict[tuple[str, ...], Scorer] = {}

    def probabilities(self, name: str) -> np.ndarray:
        """(nodes, classes), in float64 so that confident scores do not round to a tie."""
        if name not in self._probabilities:
            self._probabilities[name] = self._for(name)._score(self._ensemble.members[name])
        return self._probabilities[name]

    def _for(self, name: str) -> Scorer:
        """Trees and linear models ignore a column that was zero when they were fitted, so it need not be cleared."""
        sources, patches = self._ensemble.reads.get(name), self._graph.patches
        unread = [patch for source, patch in patches.items() if sources is not None and source not in sources]
        ignores_zeros = isinstance(self._ensemble.members[name], Trees | Linear)
        if sources is None or all(ignores_zeros and patch.alone is None for patch in unread):
            return self
        if sources not in self._narrower:
            self._narrower[sources] = type(self)(self._ensemble, self._graph.reading(sources), self._nodes)
        return self._narrower[sources]

    def tree_inputs(self, fed_by: str | None, columns: np.ndarray | None = None) -> list[np.ndarray]:
        """Blocks of columns. Joining them would copy a large graph's largest array."""
        fed = [] if fed_by is None else [self.probabilities(fed_by).astype(np.float32)]
        return [self._aggregates if columns is None else self._aggregated(columns), *fed]

    @cached_property
    def _aggregates(self) -> np.ndarray:
        return self._aggregated(slice(None))

    def _aggregated(self, columns: Columns) -> np.ndarray:
        graph = self._graph
        graph = graph if isinstance(columns, slice) else replace(graph, features=dense(graph.features[:, columns]))
        return tree_inputs(graph, self._nodes, self._ensemble.spec)

    def _own_inputs(self) -> Features:
        return own_inputs(self._graph, self._nodes)

    def _score(self, member: Member) -> np.ndarray:
        if isinstance(member, Blend):
            return member.of(self._ensemble.task, self.probabilities)
        if isinstance(member, Trees):
            return self._ensemble.task.of_trees(member.forest.logits(*self.tree_inputs(member.fed_by, member.columns)))
        if isinstance(member, Linear):
            return self._ensemble.task.of_trees(member.logits(self._own_inputs()))
        assert isinstance(member, Gnn), "an item-to-item model ranks links, and scores no nodes"
        return self._ensemble.task.predict(*self._placed(member), self._nodes)

    def _placed(self, gnn: Gnn) -> tuple[Network, GraphInputs]:
        """The network and its inputs, on one device."""
        from fedatlas.models.devices import scoring_device  # these need torch, which the other members do not
        from fedatlas.models.inputs import GraphInputs

        if gnn.prepared:
            return gnn.network, gnn.prepared(self._graph)
        model, spec = gnn.settings, self._ensemble.spec
        size = scoring_bytes(model, spec, self._graph, gnn.structure_width)
        device = scoring_device(self._ensemble.device, size)
        centre = None if gnn.centre is None else gnn.centre.tobytes()
        if (key := (model.scaling, model.reads_linked_rows(spec), centre, device)) not in self._inputs:
            self._inputs[key] = GraphInputs.for_model(model, spec, self._graph, gnn.centre, device)
        return gnn.network if device.type == "cpu" else copy.deepcopy(gnn.network).to(device), self._inputs[key]
