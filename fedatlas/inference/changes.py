"""Setting some inputs of some rows to typical values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from fedatlas.data.graph import Graph
from fedatlas.models.ensemble import Columns

Inputs = Sequence[int]


class Change(NamedTuple):
    """Some inputs get their values in `typical`: those of the row itself, of its neighbours, or of all other nodes."""

    inputs: Inputs
    typical: np.ndarray
    of: Literal["own", "neighbours", "others"] = "own"


def changed_copies(graph: Graph, nodes: np.ndarray, own: int, changes: Sequence[Change]) -> Graph:
    """Copy each node once for each change. The first `own` nodes are explained, and the rest are their neighbours."""
    copies = replace(graph, ids=None).rows(nodes.repeat(len(changes)))
    numbers = np.arange(copies.num_nodes).reshape(-1, len(changes))
    for place, (inputs, typical, of) in enumerate(changes):
        _reset(copies, numbers[:own, place] if of == "own" else numbers[own:, place], inputs, typical)
    return copies


def without(graph: Graph, nodes: np.ndarray, inputs: Inputs, typical: np.ndarray) -> Graph:
    """Return a copy of the graph in which these inputs of these nodes are typical."""
    copy = graph.rows(np.arange(graph.num_nodes))
    _reset(copy, nodes, inputs, typical)
    return replace(graph, features=copy.features, patches=copy.patches)


def _reset(graph: Graph, nodes: np.ndarray, inputs: Inputs, typical: np.ndarray) -> None:
    """It also changes what the site would have alone, which some members read in place of what crossed."""
    columns = np.asarray(inputs, np.intp)
    graph.features[nodes[:, None], columns] = typical[columns]
    for patched, alone in graph.patches.values():
        if alone is not None:
            held = np.flatnonzero(np.isin(patched, columns))
            alone[nodes[:, None], held] = typical[patched[held]]


class Versions:
    """A row has a version for each change, of which the first changes nothing.

    Changes that differ only in their inputs are made together, in one variant of the row. Averaging over neighbours
    keeps columns apart, so it is done on the few variants. A version then takes its own columns from its variant.
    """

    def __init__(self, changes: Sequence[Change], width: int) -> None:
        kinds = {(id(change.typical), change.of): change for change in changes}
        self.changes = changes
        self.variants = [changes[0], *(one._replace(inputs=range(width)) for one in list(kinds.values())[1:])]
        self._variant = np.array([list(kinds).index((id(change.typical), change.of)) for change in changes])
        self._is_changed = np.zeros((len(changes), width), bool)
        for is_changed, change in zip(self._is_changed, changes, strict=True):
            is_changed[list(change.inputs)] = True

    def cells(self, width: int, inputs: Columns = slice(None)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the version, variant and column of each change to a row that has some blocks of these inputs."""
        is_changed = self._is_changed[:, inputs]
        versions, columns = np.nonzero(np.tile(is_changed, width // is_changed.shape[1]))
        return versions, self._variant[versions], columns

    def of(self, values: np.ndarray, inputs: Columns = slice(None)) -> np.ndarray:
        """Return the versions of the rows whose variants are given."""
        versions, variants, columns = self.cells(width := values.shape[1], inputs)
        values = values.reshape(-1, len(self.variants), width)
        result = values[:, :1].repeat(len(self.changes), axis=1)
        result[:, versions, columns] = values[:, variants, columns]
        return result.reshape(-1, width)
