"""Generated sites with scale-free, small-world or bipartite graphs.

Every family draws its mean degree from the same range, so that density alone does not tell them apart.
A label follows the node's own features, and its neighbours' features by a rule of the family.
"""

import networkx
import numpy as np

from fedatlas.data.graph import Graph, Place, SiteData, simple_adjacency
from fedatlas.datasets.splits import make_splits, random_parts
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.graph_datasets import FamiliesSettings, Family

SPEC = DataSpec(num_features=16, num_classes=3)
REWIRED_SHARE = 0.1


def load_site(settings: FamiliesSettings, place: Place) -> SiteData:
    family = settings.families[place.index % len(settings.families)]
    rng = np.random.default_rng(derive_seed(place.seed, "families", place.index))
    num_nodes = int(settings.nodes * rng.uniform(0.7, 1.3))
    edges = _draw_edges(family, num_nodes, int(rng.integers(3, 5)), int(rng.integers(2**31)))
    features = rng.standard_normal((num_nodes, SPEC.num_features), np.float32)

    adjacency = simple_adjacency(edges, num_nodes)
    neighbours = adjacency @ features / np.sqrt(np.maximum(adjacency.sum(axis=1), 1))[:, None]
    labels = (features @ _rule(place.seed, "own") + neighbours @ _rule(place.seed, family)).argmax(axis=1)
    parts = random_parts(num_nodes, settings.split, int(rng.integers(2**31)))
    return SiteData(f"{place.default_name}-{family}", SPEC, *make_splits(Graph(features, edges), labels, parts))


def _rule(seed: int, name: str) -> np.ndarray:
    return np.random.default_rng(derive_seed(seed, "rule", name)).standard_normal((SPEC.num_features, SPEC.num_classes))


def _draw_edges(family: Family, num_nodes: int, edges_per_node: int, seed: int) -> np.ndarray:
    if family == "scale_free":
        graph = networkx.barabasi_albert_graph(num_nodes, edges_per_node, seed=seed)
    elif family == "small_world":
        graph = networkx.watts_strogatz_graph(num_nodes, 2 * edges_per_node, REWIRED_SHARE, seed=seed)
    else:
        items = num_nodes // 4
        graph = networkx.bipartite.gnmk_random_graph(items, num_nodes - items, edges_per_node * num_nodes, seed=seed)
    return np.array(graph.edges, np.int64).T
