"""The sites that we and the peers both train on."""

from pathlib import Path

import numpy as np

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Place, SiteData, simple_adjacency
from fedatlas.datasets.sources import load_site
from fedatlas.settings.run import Settings


def load_sites(settings: Settings) -> list[SiteData]:
    count, root = settings.site_count, Path(settings.data_root)
    return [load_site(settings.dataset, Place(index, count, settings.seed, root)) for index in range(count)]


def export_sites(settings: Settings, folder: Path) -> Path:
    """Each site as the arrays of a PyG `Data`."""
    folder.mkdir(parents=True)
    for index, site in enumerate(load_sites(settings)):
        graph, masks = site.train.graph, {}
        labels = np.zeros(graph.num_nodes, np.int64)
        for name, split in (("train", site.train), ("val", site.val), ("test", site.test)):
            labels[split.nodes] = split.labels
            masks[f"{name}_mask"] = np.isin(np.arange(graph.num_nodes), split.nodes)
        edges = np.array(simple_adjacency(graph.edges, graph.num_nodes).tocoo().coords, np.int64)
        arrays = {"x": dense(graph.features), "edge_index": edges, "y": labels, **masks}
        np.savez(folder / f"{index}.npz", allow_pickle=False, classes=site.spec.num_classes, **arrays)
    return folder
