"""A site's data in memory."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fedatlas.features.ranges import rows_in_ranges
from fedatlas.settings.across import Source
from fedatlas.settings.dataset import DataSpec
from fedatlas.storage.files import Disk

if TYPE_CHECKING:
    from fedatlas.features.across.cross_site import CrossSiteData
    from fedatlas.features.profile import Profile
    from fedatlas.features.records import Records

Features: TypeAlias = np.ndarray | sparse.csr_array


class Patch(NamedTuple):
    """Columns that other sites fill in, and what the site alone would have there. None stands for zeros."""

    columns: np.ndarray
    alone: np.ndarray | None = None

    def of(self, rows: slice | np.ndarray) -> "Patch":
        return Patch(self.columns, None if self.alone is None else self.alone[rows])


class Parties(NamedTuple):
    """For rows that are transactions, the graph that they make: (2, rows) of payer and payee, and of their partners."""

    ends: np.ndarray
    #: At the transaction's time.
    partners: np.ndarray


class Relations(NamedTuple):
    """Of a typed graph: each edge's relation, from 0, and how many are agreed. Any other carries no message."""

    of_edges: np.ndarray
    agreed: int


class Messages(NamedTuple):
    """A database's rows as nodes: their inputs, and the weight with which each example and each of them hears each."""

    features: sparse.csr_array  # (rows, columns)
    to_examples: sparse.csr_array  # (examples, rows)
    to_rows: sparse.csr_array  # (rows, rows)


class LinkedRows(NamedTuple):
    """What some examples of a database are linked to. It is worked out only for a model that passes messages."""

    #: Several where sites are pooled. They have `total` examples together.
    parts: tuple[Callable[[], Messages], ...]
    total: int
    #: For each row of the graph, which of those examples it is.
    examples: np.ndarray

    def of(self, chosen: slice | np.ndarray) -> "LinkedRows":
        return self._replace(examples=self.examples[chosen])

    @classmethod
    def joined(cls, several: Sequence["LinkedRows"]) -> "LinkedRows":
        *firsts, total = np.cumsum([0, *(one.total for one in several)]).tolist()
        examples = np.concatenate([first + one.examples for first, one in zip(firsts, several, strict=True)])
        return cls(tuple(part for one in several for part in one.parts), total, examples)


@dataclass(frozen=True, eq=False)
class Graph:
    """Features and edges. It holds no labels, so nothing computed from it can leak one."""

    features: Features  # (nodes, columns), float32, finite
    edges: np.ndarray  # (2, edges): source row, target row; repeats are allowed
    ids: np.ndarray | None = None  # the user's own id for each node, or each graph, as text
    #: If it is many small graphs side by side: how many nodes each has. A split's `nodes` then number the graphs.
    sizes: np.ndarray | None = None
    #: float32, with a row for each edge. Only a PyG graph has them.
    edge_attr: np.ndarray | None = field(default=None, kw_only=True)
    edge_weight: np.ndarray | None = field(default=None, kw_only=True)
    relations: Relations | None = field(default=None, kw_only=True)
    parties: Parties | None = field(default=None, kw_only=True)
    patches: Mapping[Source, Patch] = field(default_factory=dict, kw_only=True)
    #: Of a database's examples, which have no edges until `with_linked_rows` adds them.
    linked: LinkedRows | None = field(default=None, kw_only=True)
    #: Whether a node must learn nothing from the nodes that its edges lead to, not even how many they are.
    one_way: bool = field(default=False, kw_only=True)

    @property
    def num_nodes(self) -> int:
        return int(self.features.shape[0])

    @property
    def num_examples(self) -> int:
        return self.num_nodes if self.sizes is None else len(self.sizes)

    def reading(self, sources: Collection[str]) -> "Graph":
        """As it would be if only these sources had crossed from the other sites."""
        if all(source in sources for source in self.patches):
            return self
        features = self.features.copy()
        for columns, alone in (patch for source, patch in self.patches.items() if source not in sources):
            features[:, columns] = 0 if alone is None else alone
        return replace(self, features=features, patches={})

    def rows(self, chosen: slice | np.ndarray) -> "Graph":
        """Return the chosen rows of a graph that has no edges."""
        return Graph(
            self.features[chosen],
            self.edges,
            None if self.ids is None else self.ids[chosen],
            relations=self.relations,
            parties=self.parties and Parties(*(pair[:, chosen] for pair in self.parties)),
            patches={source: patch.of(chosen) for source, patch in self.patches.items()},
            linked=self.linked and self.linked.of(chosen),
            one_way=self.one_way,
        )

    def with_linked_rows(self) -> "Graph":
        """A database's examples, and after them the rows that they hear from. Any other graph is as it was."""
        if self.linked is None:
            return self
        features, to_examples, to_rows = zip(*(part() for part in self.linked.parts), strict=True)
        heard = sparse.block_diag(to_examples, format="csr")[self.linked.examples]
        weights, rows = sparse.vstack([heard, sparse.block_diag(to_rows)], format="coo"), sparse.vstack(features, "csr")
        rows.resize((rows.shape[0], self.features.shape[1]))
        return Graph(
            sparse.vstack([sparse.csr_array(self.features), rows], "csr", np.float32),
            np.stack([self.num_nodes + weights.col, weights.row]),
            edge_weight=weights.data.astype(np.float32),
            one_way=True,
        )

    def with_edges(self, chosen: np.ndarray) -> "Graph":
        """Return a graph that was made from tables with only the chosen edges."""
        relations = self.relations and self.relations._replace(of_edges=self.relations.of_edges[chosen])
        return replace(self, edges=self.edges[:, chosen], relations=relations)

    def with_dense_features(self) -> "Graph":
        return self if isinstance(self.features, np.ndarray) else replace(self, features=self.features.toarray())

    def members(self, chosen: np.ndarray) -> "Graph":
        """Return the chosen small graphs, in the order given."""
        assert self.sizes is not None
        sizes, ends = self.sizes[chosen], np.cumsum(self.sizes)[chosen]
        nodes = rows_in_ranges(ends - sizes, ends)
        new_row = np.full(self.num_nodes, -1)
        new_row[nodes] = np.arange(len(nodes))
        edges = new_row[self.edges[:, new_row[self.edges[0]] >= 0]]
        return Graph(self.features[nodes], edges, None if self.ids is None else self.ids[chosen], sizes)


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled nodes, and the graph as it may be seen when they are scored."""

    graph: Graph
    nodes: np.ndarray  # int64 rows of `graph`
    labels: np.ndarray  # of each of `nodes`, as `data.labels` describes; in a yes/no task, 1 is the positive class
    times: np.ndarray | None = None  # of each label or transaction, if tables give any
    #: Whose each example is, if the tables say. Equal numbers stand for one person.
    entities: np.ndarray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.nodes)


@dataclass(frozen=True, eq=False)
class AccountRows:
    """A site's splits with rows that each follow from one account's or one entity's own lines and edges alone."""

    columns: np.ndarray  # bool: the columns that qualify; the others hold zero
    train: Split
    val: Split
    test: Split


@dataclass(frozen=True, eq=False)
class SiteData:
    """The three splits share one Graph object unless they are cut by time."""

    name: str
    spec: DataSpec
    train: Split
    val: Split
    test: Split
    #: Plain JSON values that turn new files into a Graph of this spec. Saved with the site's model.
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    #: Sentences for the site's own report, such as how the split was made.
    notes: tuple[str, ...] = ()
    #: For links: how many terms and relations have an embedding at this site only. The server is not told.
    own_rows: tuple[int, int] = (0, 0)
    #: What shared training reads under the units for accounts and entities. Without it, that is the nodes' own columns.
    account_rows: AccountRows | None = None
    #: What the site's operator must see when a run starts. A real site logs it, and a simulation prints it.
    site_notes: tuple[str, ...] = ()
    #: The same, but these may quote the data, so with privacy on a simulated site only logs them too.
    site_warnings: tuple[str, ...] = ()
    #: What the site has in common with others, if the run lets anything cross.
    cross_site: "CrossSiteData | None" = None
    #: Of tables: what the site's model remembers of them, and whether the splits' times are dates.
    profile: "Profile | None" = None
    times_are_dates: bool = True
    #: Of tables, in a job that describes them: the parsed rows.
    records: "Records | None" = None
    #: Of typed tables: the test graph's nodes of the types that get a score.
    scored: np.ndarray | None = None
    #: Of a knowledge graph: what its terms are called in words, where that is not their code.
    term_names: Mapping[str, str] = field(default_factory=dict)

    def reading(self, sources: Collection[str]) -> "SiteData":
        splits = (self.train, self.val, self.test)
        graphs = {graph: graph.reading(sources) for graph in {split.graph for split in splits}}
        if all(graph is read for graph, read in graphs.items()):
            return self
        train, val, test = (replace(split, graph=graphs[split.graph]) for split in splits)
        return replace(self, train=train, val=val, test=test)


@dataclass(frozen=True)
class Place:
    """Which of a simulation's sites to load."""

    index: int
    count: int
    seed: int = field(repr=False)
    data_root: Path = Path()
    disk: Disk = field(default=Path, compare=False)
    #: Whether the seed is a real site's secret, which keys the hash of its split.
    is_secret: bool = False

    @property
    def default_name(self) -> str:
        return f"site-{self.index:0{len(str(self.count - 1))}d}"


def grouped(graph: Graph, owners: np.ndarray) -> Graph:
    """Return the graph as many small graphs, in the order of their names. `owners` names each node's graph."""
    names, numbers, sizes = np.unique(owners, return_inverse=True, return_counts=True)
    order = np.argsort(numbers, kind="stable")
    return Graph(graph.features[order], np.argsort(order)[graph.edges], names, sizes)


def simple_adjacency(edges: np.ndarray, num_nodes: int, *, symmetric: bool = True) -> sparse.csr_array:
    """The 0/1 matrix with a row per target, without self-loops or repeats."""
    source, target = edges.astype(np.int32 if num_nodes < 2**31 else np.int64, copy=False)
    adjacency = sparse.csr_array((source != target, (target, source)), shape=(num_nodes, num_nodes))
    adjacency.eliminate_zeros()
    adjacency = adjacency + adjacency.T if symmetric else adjacency
    adjacency.data = np.ones(adjacency.nnz, np.float32)
    return adjacency


def adjacency_of(edges: np.ndarray, num_nodes: int, weights: np.ndarray | None, *, symmetric: bool) -> sparse.csr_array:
    """Return the adjacency matrix with any weights. Repeats add up; an undirected pair takes the larger weight."""
    if weights is None:
        return simple_adjacency(edges, num_nodes, symmetric=symmetric)
    adjacency = sparse.csr_array((weights * (edges[0] != edges[1]), (edges[1], edges[0])), (num_nodes, num_nodes))
    adjacency.eliminate_zeros()
    return adjacency.maximum(adjacency.T).tocsr() if symmetric else adjacency
