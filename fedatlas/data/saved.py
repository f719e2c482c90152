"""PyG `Data` objects as sites. They pass through files, so that Ray's workers can read them too."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedatlas.data.edge_use import EdgeInputs, plan_edge_use
from fedatlas.data.graph import Place, SiteData
from fedatlas.data.hetero_data import HeteroLayout, flattened, is_hetero, own_columns
from fedatlas.data.pyg_data import read_amounts, read_graph, read_labels, read_parts, read_several_labels
from fedatlas.data.splits import make_splits, random_parts
from fedatlas.data.storage import graph_from_arrays, graph_to_arrays
from fedatlas.data.tables.schema import Label
from fedatlas.errors import DataError
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec, Target
from fedatlas.settings.graph_datasets import SavedSettings
from fedatlas.targets.amounts import amount_label, as_labels, scale_notes

#: Up to FEW classes pass without a word. More than MANY, or more than SOME that are thinly filled, look like amounts.
FEW_CLASSES, SOME_CLASSES, MANY_CLASSES = 20, 50, 1000
THIN_CLASS = 5
_READERS = {"classification": read_labels, "regression": read_amounts, "multilabel": read_several_labels}


def save_sites(
    graphs: Mapping[str, Any], settings: SavedSettings, reads: EdgeInputs, target: Target = "classification"
) -> tuple[str, ...]:
    """Check each site's graph, write it, and say what is left out. Sites with as many columns get the same classes."""
    sites, labels, parts, layout = {}, {}, {}, _layout(graphs, settings)
    for name, data in graphs.items():
        try:
            flat = flattened(data, layout) if layout else None
            sites[name], labelled = (flat.site, flat.store) if flat else (read_graph(data), data)
            count = len(flat.ids) if flat else data.num_nodes
            labels[name], parts[name] = _READERS[target](labelled, count), read_parts(labelled, count)
        except ValueError as error:
            raise DataError(f"Site '{name}': {error}") from None
    preprocessing: dict[str, Any] = {"hetero": layout.model_dump()} if layout else {}
    notes = (
        _check_labels(np.concatenate(list(labels.values())), settings.num_classes) if target == "classification" else []
    )
    if target == "regression":
        label = _amount_label(np.concatenate(list(labels.values())), settings)
        labels, preprocessing["label"] = (
            {name: as_labels(label, one) for name, one in labels.items()},
            label.model_dump(),
        )
        notes += ["y is standardised by its rounded mean and spread, which count as public.", *scale_notes(label)]
    widths, classes = {name: site.graph.features.shape[1] for name, site in sites.items()}, dict[int, int]()
    for name, width in widths.items():
        found = max(classes.get(width, 2), int(labels[name].max()) + 1) if target == "classification" else 0
        classes[width] = found and (settings.num_classes or found)
    outputs = {name: classes[width] or labels[name].shape[1] for name, width in widths.items()}
    use = plan_edge_use(sites, next(iter(outputs.values())), reads, settings.directed)
    for index, (name, site) in enumerate(sites.items()):
        spec = DataSpec(
            num_features=widths[name],
            num_classes=outputs[name],
            directed=use.directed,
            num_own_features=own_columns(layout) if layout else None,
            weighted=use.weighted,
            edge_shape=use.edge_shape,
            target=target,
            relations=len(layout.relations) if layout else 0,
        )
        arrays: dict[str, Any] = {"name": name, "spec": spec.model_dump_json(), "labels": labels[name]}
        arrays |= graph_to_arrays(use.applied_to(site.graph)) | ({} if parts[name] is None else {"parts": parts[name]})
        np.savez(settings.file_of(index), allow_pickle=False, preprocessing=json.dumps(preprocessing), **arrays)
    return (*notes, *use.notes)


def _layout(graphs: Mapping[str, Any], settings: SavedSettings) -> HeteroLayout | None:
    if not any(typed := list(map(is_hetero, graphs.values()))):
        if settings.codes:
            raise DataError("dataset.codes names types of node, and only a HeteroData has those.")
        return None
    if not all(typed):
        raise DataError("data mixes HeteroData with other graphs. Give one kind.")
    try:
        return HeteroLayout.of(graphs.values(), settings.codes)
    except ValueError as error:
        raise DataError(f"Among the sites' graphs, {error}") from None


def _amount_label(amounts: np.ndarray, settings: SavedSettings) -> Label:
    if len(np.unique(amounts := amounts[~np.isnan(amounts)])) < 2:
        raise DataError("task=regression needs a y with amounts that differ.")
    return amount_label("y", amounts, settings.label_scale)


def _check_labels(labels: np.ndarray, stated: int | None) -> list[str]:
    known = labels[labels >= 0]
    count, distinct = int(labels.max()) + 1, len(np.unique(known))
    if stated and count > stated:
        raise DataError(f"dataset.num_classes={stated}, but y holds the class {count - 1}. Classes count from 0.")
    if distinct == 1:
        hint = " A negative y means unlabelled: if the classes are -1 and +1, give (y + 1) // 2." * (
            len(known) < len(labels)
        )
        return [f"Warning: every labelled node is of class {known[0]}, so the scores mean nothing.{hint}"]
    if stated or count <= FEW_CLASSES:
        return []
    if count > MANY_CLASSES or (count > SOME_CLASSES and (2 * distinct < count or len(known) < THIN_CLASS * distinct)):
        raise DataError(
            f"y holds {distinct:,} different whole numbers up to {count - 1:,} on {len(known):,} nodes, which look "
            f"like amounts and not classes. To predict the amount, give task=regression. If they are classes, "
            f"give dataset.num_classes={count}."
        )
    return [f"y is read as {count} classes, with no order among them. If it holds amounts, give task=regression."]


def load_site(settings: SavedSettings, place: Place) -> SiteData:
    path = settings.file_of(place.index)
    if not (copy := place.disk(path)).is_file():
        raise DataError(f"{path} is gone: graphs given to `fedatlas.run` are kept only for that call.")
    with np.load(copy) as arrays:
        graph, spec = graph_from_arrays(arrays), DataSpec.model_validate_json(str(arrays["spec"]))
        parts, labels = arrays.get("parts"), arrays["labels"]
        if parts is None:
            parts = random_parts(len(labels), settings.split, derive_seed(place.seed, "split", place.index))
        preprocessing = json.loads(str(arrays.get("preprocessing", "{}")))
        return SiteData(str(arrays["name"]), spec, *make_splits(graph, labels, parts), preprocessing)
