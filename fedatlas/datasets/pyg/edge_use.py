"""What a model reads of PyG graphs' edges, and the sentences that say what it leaves out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedatlas.data.graph import Graph
from fedatlas.datasets.pyg.data import PygGraph
from fedatlas.errors import DataError
from fedatlas.settings.dataset import DataSpec

#: `ModelSettings.edge_inputs`.
EdgeInputs = Callable[[DataSpec], frozenset[str]]


@dataclass(frozen=True)
class EdgeUse:
    directed: bool
    weighted: bool
    edge_shape: tuple[int, ...] | None
    notes: tuple[str, ...] = ()

    def applied_to(self, graph: Graph) -> Graph:
        """Return the graph with only the edge values that the model reads. Missing weights become ones."""
        weight = graph.edge_weight if self.weighted else None
        if self.weighted and weight is None:
            weight = np.ones(graph.edges.shape[1], np.float32)
        return replace(graph, edge_attr=None if self.edge_shape is None else graph.edge_attr, edge_weight=weight)


def plan_edge_use(sites: Mapping[str, PygGraph], classes: int, reads: EdgeInputs, directed: bool | None) -> EdgeUse:
    """Choose what the model reads of the edges, for all sites alike. `directed` is the user's choice or None."""
    graphs = {name: site.graph for name, site in sites.items()}
    shapes = {name: None if one.edge_attr is None else one.edge_attr.shape[1:] for name, one in graphs.items()}
    weights = {name: one.edge_weight for name, one in graphs.items() if one.edge_weight is not None}
    shape = next((one for one in shapes.values() if one is not None), None)
    columns = next(iter(graphs.values())).features.shape[1]
    used = reads(DataSpec(num_features=columns, num_classes=classes, weighted=bool(weights), edge_shape=shape))

    reasons = {key: f"at {name}, {fault}" for name, site in sites.items() for key, fault in site.faults.items()}
    if "edge_attr" in used and (other := next((name for name in shapes if shapes[name] != shape), None)):
        fault = sites[other].faults.get("edge_attr") or f"its edge_attr is not of shape (edges, *{shape}) as elsewhere"
        raise DataError(f"Site '{other}': {fault}. The model reads edge_attr: mend it, or delete it at every site.")
    if "direction" not in used and (signed := next((name for name, one in weights.items() if (one < 0).any()), None)):
        reasons["edge_weight"] = f"at {signed}, some are negative, and this model averages by them"
    if weights and "edge_weight" not in used:
        reasons.setdefault("edge_weight", "this model does not read it. model=gcn and model=sage do")
    if shape is not None and "edge_attr" not in used:
        reasons.setdefault("edge_attr", "this model does not read it. model=gat and model=pna do")
    notes = [f"{key} is left out: {reason}." for key, reason in sorted(reasons.items())]

    one_way = [name for name, site in sites.items() if site.is_directed]
    if "edge_index" not in used:
        notes.append("The edges are left out: this model does not read them.")
    elif one_way and directed is None and "direction" not in used:
        notes.append(
            f"The edges at {_some(one_way)} have a direction, which is left out: each counts both ways. "
            "Give dataset.directed=true to use it, or dataset.directed=false if it means nothing."
        )
    notes += _unread(key for site in sites.values() for key in site.others)
    directed = bool(one_way) and "direction" in used if directed is None else directed
    weighted = bool(weights) and "edge_weight" not in reasons
    return EdgeUse(directed, weighted, shape if "edge_attr" in used else None, tuple(notes))


def as_trained(site: PygGraph, spec: DataSpec) -> tuple[Graph, tuple[str, ...]]:
    """A new graph as a trained model reads it, and what is left out of it."""
    graph, notes = site.graph, _unread(site.others)
    for key, trained in (("edge_attr", spec.edge_shape is not None), ("edge_weight", spec.weighted)):
        if trained and key in site.faults:
            raise ValueError(f"{site.faults[key]}.")
        if not trained and (getattr(graph, key) is not None or key in site.faults):
            notes.append(f"{key} is left out: the model was trained without it.")
    if spec.edge_shape is not None and (graph.edge_attr is None or graph.edge_attr.shape[1:] != spec.edge_shape):
        got = "none" if graph.edge_attr is None else graph.edge_attr.shape
        raise ValueError(f"the model reads edge_attr of shape {(graph.edges.shape[1], *spec.edge_shape)}, got {got}.")
    if spec.weighted and graph.edge_weight is None:
        notes.append("The model was trained with edge_weight, and this graph has none: every edge counts as 1.")
    if not spec.directed and site.is_directed:
        notes.append("The edges' direction is left out: the model was trained without it.")
    return EdgeUse(spec.directed, spec.weighted, spec.edge_shape).applied_to(graph), tuple(notes)


def _unread(keys: Iterable[str]) -> list[str]:
    names = ", ".join(sorted(set(keys)))
    return [f"These attributes are left out: {names}. To use one, put it in x or edge_attr."] if names else []


def _some(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
