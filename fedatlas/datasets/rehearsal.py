"""One site's records cut into parts, each as a site would hold it: its accounts, and every edge that touches them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fedatlas.data.graph import simple_adjacency
from fedatlas.data.labels import strata
from fedatlas.datasets.owners import Owners
from fedatlas.datasets.partition import induced_edges, partition
from fedatlas.datasets.preprocessor import Rehearsal
from fedatlas.datasets.splits import hash_fractions
from fedatlas.features.records import Records
from fedatlas.seeds import derive_seed


def owners_of(whole: Records, rehearsal: Rehearsal) -> np.ndarray:
    """The part of each node: -1 for outsiders."""
    own = np.arange(len(whole.ids)) < whole.num_accounts
    owners = np.full(len(whole.ids), -1)
    if rehearsal.partition == "random":
        # By id, so that a new account in tomorrow's file moves no other.
        owners[own] = dealt_by_hash(whole.ids[own], rehearsal)
    if whole.edge_labels is None and len(np.unique(owners[owners >= 0])) < rehearsal.parts:
        edges = induced_edges(whole.edges, own)
        owners[own] = partition(rehearsal.partition, edges, strata(whole.labels), rehearsal.parts, rehearsal.seed)
    return owners


def with_values(rehearsal: Rehearsal, values: list[str]) -> Rehearsal:
    """A part for each value if there are as many. Else they are hashed, or dealt out if that leaves a part empty."""
    if len(values) > rehearsal.parts and len(np.unique(dealt_by_hash(values, rehearsal))) == rehearsal.parts:
        return rehearsal
    return rehearsal.model_copy(update={"values": tuple(values)})


@dataclass(frozen=True, eq=False)
class Cut:
    whole: Records
    #: The part of each node, which gets all of its edges. -1 is none.
    of_nodes: np.ndarray
    #: The part that each end of an edge gives the edge to. A party may so be in several.
    of_ends: np.ndarray
    #: The part of an edge that neither end gives to any, so that no row is lost.
    strays: np.ndarray
    #: Only in a log: the one part that counts each transaction. -1 is none.
    counting: np.ndarray | None

    def own(self, index: int) -> np.ndarray:
        whole, mine = self.whole, self.of_nodes == index
        mine[whole.edges[self.of_ends == index]] = True
        mine[mine] = whole.ids[mine] != ""
        # Only a log without node columns has all that it needs to make an outsider its own.
        return mine if whole.edge_labels is not None and not whole.values else mine[: whole.num_accounts]

    def part(self, index: int) -> Records:
        edges = ((self.of_nodes == index)[self.whole.edges] | (self.of_ends == index)).any(axis=0)
        whole = self.whole if self.counting is None else replace(self.whole, edge_counted=self.counting == index)
        return replace(whole.subset(self.own(index), edges | (self.strays == index)), knows_own=True)


@dataclass(frozen=True, eq=False)
class CutByPeople(Cut):
    """People's nodes and scored ones are dealt out. A part has a copy of the others that they lead to."""

    #: (nodes, parts).
    copies: sparse.csc_array

    def own(self, index: int) -> np.ndarray:
        return ((self.of_nodes == index) | (self.copies[:, [index]].toarray()[:, 0] > 0))[: self.whole.num_accounts]

    def part(self, index: int) -> Records:
        whole, own = self.whole, self.own(index)
        is_here = np.concatenate([own, np.ones(len(whole.ids) - len(own), bool)])[whole.edges]
        edges = (self.of_nodes == index)[whole.edges].any(axis=0)
        edges |= is_here.all(axis=0) & (whole.edges < len(own)).any(axis=0)
        return whole.subset(own, edges)


def _by_people(plain: Cut, rehearsal: Rehearsal, *, by_hash: bool) -> CutByPeople:
    whole, count = plain.whole, plain.whole.num_accounts
    dealt, of_nodes = np.ones(count, bool) if whole.is_scored is None else whole.is_scored, plain.of_nodes.copy()
    stated, keys = of_nodes[:count], whole.ids[:count]
    if whole.entities is not None:
        dealt, keys = dealt | (whole.entities != ""), np.where(whole.entities != "", whole.entities, keys)
    names, people = np.unique(keys, return_inverse=True)
    of_people = np.full(len(names), -1)
    if not by_hash:
        np.maximum.at(of_people, people, stated)
    of_people = np.where(of_people < 0, dealt_by_hash(names, rehearsal), of_people)
    of_nodes[:count] = np.where(dealt, of_people[people], -1)
    return CutByPeople(whole, of_nodes, plain.of_ends, plain.strays, None, _copies(whole, of_nodes, rehearsal))


def _copies(whole: Records, of_nodes: np.ndarray, rehearsal: Rehearsal) -> sparse.csc_array:
    """Parts spread outwards only, or a common diagnosis would bring every other patient's visits along."""
    size, adjacency = len(whole.ids), simple_adjacency(whole.edges, len(whole.ids))
    codes = np.empty(0, np.int64) if whole.is_code is None else np.flatnonzero(whole.is_code)

    def holding(nodes: np.ndarray, parts: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(nodes), np.float32), (nodes, parts)), (size, rehearsal.parts))

    left = (of_nodes < 0) & (np.arange(size) < whole.num_accounts)
    left[codes] = False
    copies = holding(codes.repeat(rehearsal.parts), np.tile(np.arange(rehearsal.parts), len(codes)))
    latest = holding(np.flatnonzero(of_nodes >= 0), of_nodes[of_nodes >= 0])
    while (latest := sparse.diags_array(left.astype(np.float32)) @ (adjacency @ latest).sign()).count_nonzero():
        copies, left = copies + latest, left & (latest.sum(axis=1) == 0)
    return (copies + holding(np.flatnonzero(left), dealt_by_hash(whole.ids[left], rehearsal))).tocsc()


def parts_of_owners(rehearsal: Rehearsal, owners: Owners) -> np.ndarray:
    """The part of each of the owners' values, and after them -1, for no owner."""
    dealt = {value: turn % rehearsal.parts for turn, value in enumerate(rehearsal.values)}
    hashed = zip(owners.values, dealt_by_hash(owners.values, rehearsal).tolist(), strict=True)
    return np.array([*(dealt.get(value, part) for value, part in hashed), -1], np.int32)


def cut(whole: Records, rehearsal: Rehearsal, owners: Owners | None = None) -> Cut:
    of_nodes, of_ends = np.full(len(whole.ids), -1), np.broadcast_to(np.int32(-1), whole.edges.shape)
    if owners is None:
        of_nodes = owners_of(whole, rehearsal)
    else:
        parts = parts_of_owners(rehearsal, owners)
        if owners.of_ends is None:
            of_nodes[: whole.num_accounts] = parts[owners.of_accounts]
        else:
            of_ends = parts[owners.of_ends]
            idle = np.flatnonzero(np.bincount(whole.edges.ravel(), minlength=len(whole.ids)) == 0)
            of_nodes[idle] = dealt_by_hash(whole.ids[idle], rehearsal)
    strays = np.full(whole.edges.shape[1], -1, np.int32)
    stray = ((of_nodes < 0)[whole.edges] & (of_ends < 0)).all(axis=0)
    sources, positions = np.unique(whole.edges[0, stray], return_inverse=True)
    by_id = whole.edge_labels is not None or owners is not None
    strays[stray] = (dealt_by_hash(whole.ids[sources], rehearsal) if by_id else sources % rehearsal.parts)[positions]
    plain = Cut(whole, of_nodes, of_ends, strays, _counting(whole, rehearsal, owners, of_nodes, of_ends))
    if whole.entities is None and whole.is_scored is None:
        return plain
    return _by_people(plain, rehearsal, by_hash=owners is None and rehearsal.partition == "random")


def _counting(
    whole: Records, rehearsal: Rehearsal, owners: Owners | None, of_nodes: np.ndarray, of_ends: np.ndarray
) -> np.ndarray | None:
    """It follows from the transaction's own row, although other rows may make a party a part's own."""
    if whole.edge_counted is None:
        return None
    end = whole.counting_end
    if owners and owners.of_ends is not None:
        return np.where(of_ends[end] >= 0, of_ends[end], of_ends[1 - end])
    of_parties = of_nodes if owners else np.where(whole.ids == "", -1, dealt_by_hash(whole.ids, rehearsal))
    return np.where(whole.edge_counted, of_parties[whole.edges[end]], -1).astype(np.int32)


def dealt_by_hash(names: Iterable[object], rehearsal: Rehearsal) -> np.ndarray:
    return (hash_fractions(names, derive_seed(rehearsal.seed, "parts")) * rehearsal.parts).astype(np.int64)
