"""A folder in the TU format (Morris et al. 2020): numbered nodes, their graphs, edges and labels, in text files."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.graph import Graph, grouped, simple_adjacency
from fedatlas.datasets.origin import visible_files
from fedatlas.errors import DataError
from fedatlas.io.cells import matches
from fedatlas.io.limits import MAX_CATEGORIES
from fedatlas.io.numbers import COMMA
from fedatlas.schema.plain import PlainTable, read_numbered


class TuFolder:
    def __init__(self, folder: Path, *, row_by_row: bool = False) -> None:
        self._folder, self._files, self._row_by_row = folder, visible_files(folder), row_by_row
        nodes, self._graph_of = self._whole_numbers("graph_indicator")
        self._graph_of = self._graph_of[:, 0]
        self._numbers = np.unique(self._graph_of)
        nodes.refuse("1", self._graph_of < 1, "Graphs are numbered from 1, and this is {}.", "Renumber them.")

    def has(self, part: str) -> bool:
        return bool(self._named(part))

    def labels(self) -> np.ndarray:
        table, labels = self._whole_numbers("graph_labels")
        self._need_rows(table, self._numbers[-1], "graphs")
        return labels[self._numbers - 1, 0]

    def recipe(self, attributes: bool, declared: Sequence[int] | None = None) -> dict[str, Any]:
        """How the nodes become rows: the range of each column of labels, and whether attributes follow."""
        labels = self._node_labels.T if self.has("node_labels") else np.empty(0)
        ranges = [[min(0, int(column.min())), int(column.max())] for column in labels]
        if declared is not None and ranges:
            if len(declared) != len(ranges):
                raise DataError(
                    f"{self._folder} has {len(ranges)} labels for each node, and node_labels {len(declared)}."
                )
            ranges = [[0, count - 1] for count in declared]
        if any(high - low >= MAX_CATEGORIES for low, high in ranges):
            raise DataError(f"{self._folder}: node labels span over {MAX_CATEGORIES:,} values. Make them attributes.")
        return {"label_ranges": ranges, "attributes": self.has("node_attributes") and (attributes or not ranges)}

    def labels_outside(self, recipe: Mapping[str, Any]) -> int:
        if not (ranges := recipe["label_ranges"]):
            return 0
        low, high = np.transpose(ranges)
        return int(((self._node_labels < low) | (self._node_labels > high)).sum())

    def graph(self, recipe: Mapping[str, Any]) -> Graph:
        count, edges = len(self._graph_of), self._edges()
        degrees = np.diff(simple_adjacency(edges, count).indptr)
        columns = [np.ones(count), degrees / 4]
        if ranges := recipe["label_ranges"]:
            labels = self._node_labels.T
            if len(labels) != len(ranges):
                raise DataError(f"{self._folder} has {len(labels)} labels for each node, and the model {len(ranges)}.")
            columns += [
                own[:, None] == np.arange(low, high + 1) for own, (low, high) in zip(labels, ranges, strict=True)
            ]
        if recipe["attributes"]:
            table, attributes = self._read("node_attributes")
            self._need_rows(table, count, "nodes")
            columns.append(attributes.clip(-1e30, 1e30))
        features = np.hstack([column.reshape(count, -1) for column in columns], dtype=np.float32)
        return grouped(Graph(features, edges), self._graph_of)

    def _edges(self) -> np.ndarray:
        table, pairs = self._whole_numbers("A")
        if pairs.shape[1] != 2:
            raise DataError(f"{table.table.path} needs two node numbers on each line, as in '1, 2'.")
        outside = (pairs < 1) | (pairs > len(self._graph_of))
        remedy = f"The nodes are numbered from 1 to {len(self._graph_of):,}."
        for column, rows in zip(table.table.columns, outside.T, strict=True):
            table.refuse(column, rows, "There is no node {}.", remedy)
        graphs = self._graph_of[pairs - 1]
        table.refuse("1", graphs[:, 0] != graphs[:, 1], "The edge from {} joins two graphs.", "Delete or correct it.")
        return pairs.T - 1

    @cached_property
    def _node_labels(self) -> np.ndarray:
        table, labels = self._whole_numbers("node_labels")
        self._need_rows(table, len(self._graph_of), "nodes")
        return labels

    def _named(self, part: str) -> list[Path]:
        return [file for file in self._files if file.name.lower().removesuffix(".gz").endswith(f"_{part.lower()}.txt")]

    def _read(self, part: str) -> tuple[PlainTable, np.ndarray]:
        if len(files := self._named(part)) != 1:
            raise DataError(f"{self._folder} needs one file NAME_{part}.txt, and has {len(files)}.")
        table = read_numbered(files[0], ["number"])
        for column, cells in table.table.columns.items() if self._row_by_row else ():
            problem = "The comma in {} could change how other rows are read."
            table.refuse(column, matches(cells, COMMA), problem, "Under privacy=dp, write numbers like 1234.5.")
        return table, np.column_stack(list(map(table.numbers, table.table.columns)))

    def _whole_numbers(self, part: str) -> tuple[PlainTable, np.ndarray]:
        table, values = self._read(part)
        for column, own in zip(table.table.columns, values.T, strict=True):
            table.refuse(column, (own % 1 != 0) | (np.abs(own) > 2**53), "Not a whole number: {}.", "Correct it.")
        return table, values.astype(np.int64)

    @staticmethod
    def _need_rows(table: PlainTable, count: int, what: str) -> None:
        if len(table.table) != count:
            raise DataError(f"{table.table.path} has {len(table.table):,} lines, for {count:,} {what}.")
