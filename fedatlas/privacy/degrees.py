"""A degree histogram that one node can move only so far (Day, Li and Lyu 2016)."""

import torch
from torch import Tensor

MAX_DEGREE = 8
#: Adding or removing a node moves it and at most MAX_DEGREE others to another bin. Changing it does that twice.
MOST_NODES_MOVED = 2 * MAX_DEGREE + 1


def capped_histogram(edges: Tensor, priorities: Tensor, counted: Tensor, num_nodes: int) -> Tensor:
    """How many of the `counted` nodes have each degree, after adding edges by priority while both ends have room.

    `edges` is (edges, 2), with each undirected edge once. An edge's priority must not depend on the other edges.
    Independent random draws do, as a keyed hash would.
    """
    # The open edges' ends, by node and then by priority. End i is of edge i // 2, and its other end is i ^ 1.
    nodes, ends = edges.index_select(0, priorities.argsort()).flatten().sort(stable=True)
    degrees = torch.zeros(num_nodes, dtype=torch.int64, device=edges.device)
    is_marked = torch.zeros(len(ends), dtype=torch.bool, device=edges.device)
    # An edge with room at both ends even if all open edges before it are added is sure to be added, so a pass takes
    # all such edges at once, and ends with what adding them one by one would give.
    while len(ends):
        counts = nodes.bincount(minlength=num_nodes)
        last_places = counts.cumsum(0) - counts + MAX_DEGREE - degrees
        has_room = torch.arange(len(ends), device=edges.device) < last_places[nodes]
        is_marked[ends] = has_room
        is_added = has_room & is_marked[ends ^ 1]
        degrees += nodes[is_added].bincount(minlength=num_nodes)
        is_marked[ends] = is_open = ~is_added & (degrees < MAX_DEGREE)[nodes]
        is_open &= is_marked[ends ^ 1]
        nodes, ends = nodes[is_open], ends[is_open]
    return degrees[counted].bincount(minlength=MAX_DEGREE + 1)
