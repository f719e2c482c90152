"""Real sites behind a grid, and a hostile graph."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from flwr.app import Message

from fedatlas.api import open_run
from fedatlas.client_app.context_store import ContextStore
from fedatlas.client_app.gate import guarded
from fedatlas.client_app.host import PrivacyPaths, RealHost
from fedatlas.client_app.site import Site
from fedatlas.data.graph import Graph, SiteData, Split
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import Policy
from fedatlas.protocol import wire
from fedatlas.protocol.messages import Request, RequestHeader, RequestType
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes import inprocess
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.dataset import DataSpec
from fedatlas.testing.runs import QUICK, SMALL, RoundTrip, WatchedGrid

DP = ("privacy=dp", "privacy.tuning_steps=2")
UNITS = ("node", "record", "row", "site")
STRATEGIES = ("feddk", "fedstar", "flatland", "fedadam", "fedavg", "fedprox", "fedper")
JOB = "0123456789abcdef"


@cache
def settings_for(*overrides, small=True):
    return compose_settings([*(SMALL if small else ()), *QUICK, *DP, *overrides])


def provision(folder, **policy):
    paths = PrivacyPaths.of(folder)
    Ledger(paths.ledger).create("accounts")
    paths.policy.write_text(Policy.default("accounts", 70, **policy).text())
    return paths


class MemoryStore(dict):
    def get(self, key):
        return {name: array.copy() for name, array in super().get(key, {}).items()}

    def put(self, key, arrays):
        self[key] = {name: array.copy() for name, array in arrays.items()}

    def move(self, key, new_key):
        self[new_key] = self.pop(key)


class RealSite:
    """One site that is not simulated, asked directly, as any server might."""

    def __init__(self, paths, job=JOB):
        self.paths, self.job, self.store = paths, job, MemoryStore()

    def ask(self, ask, settings=None, arrays=None, **header):
        values = settings and settings.model_dump(mode="json")
        request = Request(RequestHeader(type=ask, job=self.job, settings=values, **header), arrays or {})
        site = Site(RealHost(self.paths), self.store)
        return guarded(lambda: site.answer(request), simulated=False)

    def train(self, size, round_number=1, **header):
        return self.ask(RequestType.TRAIN, arrays={"model": np.zeros(size, np.float32)}, round=round_number, **header)


class RealGrid(WatchedGrid):
    """The whole server against sites that are not simulated."""

    def __init__(self, folder, count=2, **policy):
        super().__init__(count)
        self.paths = [provision(folder / f"site-{index}", **policy) for index in range(count)]

    def deliver(self, message):
        context = self.contexts[message.metadata.dst_node_id]
        index, request = context.node_config["partition-id"], wire.decode_request(message.content)
        site = Site(RealHost(self.paths[index], index), ContextStore(context.state))
        reply = guarded(lambda: site.answer(request), simulated=False)
        self.exchanges.append(RoundTrip(index, request, reply))
        return Message(wire.encode(reply), reply_to=message)


HUB, HUGE, NOT_A_NUMBER, RARE = range(4)


def hostile_site(nodes=40, seed=0):
    """A hub that touches everyone, repeated edges, a huge row, a NaN, and a column and a class that occur once."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(nodes, 6)).astype(np.float32)
    features[HUB] *= 30
    features[HUGE] *= 1e30
    features[NOT_A_NUMBER, 1] = np.nan
    features[:, 5] = np.arange(nodes) == RARE
    spokes = np.array([np.full(nodes - 4, HUB), np.arange(4, nodes)])
    edges = np.hstack([spokes, spokes, spokes[::-1], rng.integers(4, nodes, (2, nodes)), [[HUGE, RARE], [2, 7]]])
    labels = np.where(np.arange(nodes) == RARE, 2, rng.integers(2, size=nodes))
    split = Split(Graph(features, edges), np.arange(nodes), labels)
    return SiteData("hostile", DataSpec(num_features=6, num_classes=3), split, split, split)


def without(data, unit, node):
    """A neighbouring input under this unit."""
    if unit == "site":
        other = hostile_site(nodes=25, seed=node + 1).train
        features = np.nan_to_num(other.graph.features).clip(-9, 9) * -1
        split = replace(other, graph=replace(other.graph, features=features))
    else:
        graph, kept = data.train.graph, data.train.nodes != node
        nodes = data.train.nodes[kept]
        if unit != "row":
            edges = graph.edges[:, (graph.edges != node).all(axis=0)]
            graph, nodes = Graph(np.delete(graph.features, node, 0), edges - (edges > node)), nodes - (nodes > node)
        split = Split(graph, nodes, data.train.labels[kept])
    return replace(data, train=split, val=split, test=split)


def write_bank(folder, leave_out=None):
    """Account 0 pays everyone, twice, and is the only one with its country and with an outside counterparty."""
    rng = np.random.default_rng(0)
    accounts = [
        f"a{n},{balance},{'NA' if n == 0 else 'DE'},{n % 3 == 0:d},{n // 6}"
        for n, balance in enumerate([5, 1e300, "", *rng.integers(900, size=57)])
    ]
    pairs = [("a0", f"a{n}") for n in range(1, 60)] * 2 + [("a0", "outsider")]
    pairs += [(f"a{one}", f"a{other}") for one, other in rng.integers(1, 60, (80, 2))]
    payments = [f"{payer},{payee},{rng.integers(1, 999)}" for payer, payee in pairs]
    folder.mkdir()
    for name, rows in (("nodes", ["id,balance,country,fraud,day", *accounts]), ("edges", ["from,to,sum", *payments])):
        (folder / f"{name}.csv").write_text("\n".join(row for row in rows if leave_out not in row.split(",")[:2]))
    (folder / "schema.yaml").write_text(
        "label: {name: fraud, classes: ['0', '1'], positive: '1'}\n"
        "columns: [{name: balance, type: number, spread: 300}, {name: country, type: category, values: [DE]}]\n"
        "edges: {columns: [{name: sum, type: number, role: relational, spread: 300}]}\n"
    )
    (folder / "mapping.yaml").write_text(
        "nodes: {file: nodes.csv, id: [id], label: fraud, label_time: day}\n"
        "edges: {file: edges.csv, source: [from], target: [to]}\n"
    )
    return folder


def tables_run(folder, sites, *overrides, grid=None):
    output = Path(tempfile.mkdtemp(dir=folder))
    listed = f"dataset.sites=[{','.join(map(str, sites))}]"
    inprocess.launch(
        compose_settings(["dataset=tables", listed, *QUICK, *overrides, f"output={output}"]), Watcher(), grid
    )
    return open_run(output)
