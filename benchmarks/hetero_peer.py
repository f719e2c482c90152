"""Typed graphs as one site, through the typed options and as a database, beside PyG's `to_hetero` GraphSAGE."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import SAGEConv, to_hetero
from torch_geometric.transforms import ToSparseTensor, ToUndirected

import fedatlas
from benchmarks.across import quietly
from benchmarks.generated_graphs import GENERATED, LABEL, TypedTables, acm
from benchmarks.protocol import journal_of, parser_for, print_table, spread
from fedatlas.data.graph import Place, SiteData, Split
from fedatlas.datasets.sources import load_site
from fedatlas.settings.tables import TablesSettings

_WIDTH, _EPOCHS = 64, 60
#: Layers, learning rate and weight decay. Validation picks among them, and the epoch.
_TRIES = ((2, 0.01, 5e-4), (2, 0.005, 5e-3), (3, 0.01, 5e-4))
#: The graph, and the shares of its labels for training and for validation.
CASES = {"ACM": ("ACM", 0.6, 0.2), "ACM-few": ("ACM", 0.02, 0.02)} | {name: (name, 0.2, 0.1) for name in GENERATED}


class _Sage(nn.Module):
    def __init__(self, layers: int, classes: int) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(SAGEConv((-1, -1), _WIDTH) for _ in range(layers - 1))
        self.drop, self.last = nn.Dropout(0.5), SAGEConv((-1, -1), classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for layer in self.hidden:
            x = self.drop(layer(x, edge_index).relu())
        return self.last(x, edge_index)


def to_hetero_accuracy(tables: TypedTables, site: SiteData, seed: int) -> float:
    """On the site's own split, with exact bags of words. A type with no columns has a constant."""
    graph, kind = _graph(tables), next(iter(tables.nodes))
    splits = [(_rows(tables, one), one.labels) for one in (site.train, site.val, site.test)]
    scores = []
    for layers, rate, decay in _TRIES:
        torch.manual_seed(seed)
        model = to_hetero(_Sage(layers, site.spec.num_classes), graph.metadata())
        model(graph.x_dict, graph.adj_t_dict)
        optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay)
        for epoch in range(_EPOCHS):
            optimiser.zero_grad()
            logits = model.train()(graph.x_dict, graph.adj_t_dict)[kind]
            nn.functional.cross_entropy(logits[splits[0][0]], torch.tensor(splits[0][1])).backward()
            optimiser.step()
            if epoch % 2:
                with torch.no_grad():
                    predicted = model.eval()(graph.x_dict, graph.adj_t_dict)[kind].argmax(dim=1).numpy()
                scores.append([float((predicted[nodes] == labels).mean()) for nodes, labels in splits[1:]])
    return max(scores, key=lambda pair: pair[0])[1]


def _rows(tables: TypedTables, split: Split) -> np.ndarray:
    """Of the split's nodes, in the table that has the labels."""
    kind, table = next(iter(tables.nodes.items()))
    ids = [name.removeprefix(f"{kind}:") for name in np.asarray(split.graph.ids)[split.nodes]]
    return np.asarray(pd.Index(table[f"{kind}_id"]).get_indexer(ids))


def _graph(tables: TypedTables) -> HeteroData:
    graph = HeteroData()
    for kind, table in tables.nodes.items():
        blocks = [
            table[[name]]
            if table[name].dtype == float
            else CountVectorizer(binary=True).fit_transform(table[name]).toarray()
            for name in table.columns.difference([f"{kind}_id", LABEL])
        ]
        graph[kind].x = torch.tensor(np.hstack(blocks or [np.ones((len(table), 1))]), dtype=torch.float32)
    for relation, table in tables.edges.items():
        source, target = kinds = [column.removesuffix("_id") for column in table]
        ends = [pd.Index(tables.nodes[kind][f"{kind}_id"]).get_indexer(table[f"{kind}_id"]) for kind in kinds]
        graph[source, relation, target].edge_index = torch.tensor(np.array(ends))
    return ToSparseTensor(layout=torch.sparse_csr)(ToUndirected()(graph))


def init_site(tables: TypedTables, folder: Path, *as_database: str) -> str:
    """Through the typed options, unless a database's are given."""
    (data := folder / "data").mkdir(parents=True)
    options = []
    for name, table in (tables.nodes | tables.edges).items():
        table.to_csv(file := data / f"{name}.csv", index=False)
        kind, *flags = ("--nodes", "--id") if name in tables.nodes else ("--edges", "--source", "--target")
        options += [kind, f"{name}={file}"]
        options += [word for flag, column in zip(flags, table, strict=False) for word in (flag, f"{name}={column}")]
    quietly("init", *(["--tables", data, *as_database] if as_database else options), "--label", LABEL, "--out", folder)
    return str(folder)


def measure(case: str, root: Path, job: Sequence[str], seed: int, scratch: Path) -> list[float]:
    """On one split: the shared model's test accuracy through the typed options and through --tables, and the peer's."""
    name, train_share, val_share = CASES[case]
    tables = GENERATED[name](np.random.default_rng(seed)) if name in GENERATED else acm(root / name)
    typed: dict[str, Any] = {
        "sites": [init_site(tables, scratch / "typed")],
        "train_share": train_share,
        "val_share": val_share,
    }
    site, (kind, labelled) = (
        load_site(TablesSettings.checked(typed), Place(0, 1, seed)),
        next(iter(tables.nodes.items())),
    )
    parts = np.full(len(labelled), "", object)
    for part in ("train", "val", "test"):
        parts[_rows(tables, getattr(site, part))] = part
    with_parts = tables._replace(nodes=tables.nodes | {kind: labelled.assign(split=parts)})
    database: dict[str, Any] = {"sites": [init_site(with_parts, scratch / "database", "--split", f"{kind}.split")]}
    scores = []
    for place, dataset in enumerate((typed, database)):
        dataset = {**dataset, "name": "tables", "metric": "accuracy"}
        placed: dict[str, Any] = {"dataset": dataset, "seed": seed, "output": scratch / f"run-{place}"}
        run = fedatlas.run("sites=1", "compare_alone=false", *job, **placed, report=False, quiet=True)
        scores.append(run.results.test.mean or 0)
    return [*scores, to_hetero_accuracy(tables, site, seed)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", help="of the runs, such as model=gcn")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    journal, job, lines = journal_of(arguments), arguments.overrides, []
    for case in arguments.cases:
        data, runs = [] if case in GENERATED else [journal.data_root / "ACM"], []
        for seed in range(arguments.seeds):
            label = " ".join([case, *job, f"seed={seed}"])
            runs.append(journal.kept(label, label, data, partial(measure, case, journal.data_root, job, seed)))
        lines.append([case, *(spread(scores, ".3f") for scores in zip(*runs, strict=True))])
    print_table("Test accuracy", ["Graph", "Typed options", "`--tables`", "`to_hetero` GraphSAGE"], lines)


if __name__ == "__main__":
    main()
