import gzip

from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.server_app.compose import compose_settings


def load(name, root, *overrides, index=0, count=1, seed=0):
    return sources.load_site(compose_settings([f"dataset={name}", *overrides]).dataset, Place(index, count, seed, root))


def write_ogb(root, newline="\n", start=""):
    """A generated ring of 60 nodes, in the layout of ogbn-arxiv."""
    raw = root / "ogbn_arxiv" / "raw"
    raw.mkdir(parents=True)
    tables = {
        "node-feat": [[float(node // 20 == column) for column in range(4)] for node in range(60)],
        "node-label": [[node // 20] for node in range(60)],
        "edge": [[node, (node + 1) % 60] for node in range(60)],
    }
    for name, rows in tables.items():
        text = start + "".join(",".join(map(str, row)) + newline for row in rows)
        (raw / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return raw
