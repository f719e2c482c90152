"""Small runs on generated graphs, and grids that let a test watch and tamper with the messages."""

import itertools
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file

from fedatlas.api import Run, open_run, run
from fedatlas.runtimes import inprocess  # before Flower, whose calls out it switches off

# isort: split
from flwr.app import Message

from fedatlas.client_app import site_cache
from fedatlas.client_app.app import app as client_app
from fedatlas.inference.model_file import MODEL_FILE
from fedatlas.protocol import wire
from fedatlas.protocol.messages import Reply, Request, RequestType
from fedatlas.report.watchers import Watcher
from fedatlas.server_app.compose import compose_settings

SMALL = ("dataset=families", "dataset.nodes=60", "sites=4", "rounds=4", "model.width=8")
QUICK = ("compare_alone=false", "report=false", "device=cpu")
_numbers = itertools.count()


@dataclass
class RoundTrip:
    site: int
    request: Request
    reply: Reply


class WatchedGrid(inprocess.InProcessGrid):
    """`tamper(site, request, reply)` may give another reply."""

    def __init__(self, count: int, tamper: Callable[[int, Request, Reply], Reply | None] | None = None) -> None:
        super().__init__(client_app, count)
        self.tamper, self.exchanges = tamper, list[RoundTrip]()

    def deliver(self, message: Message) -> Message:
        site = int(self.contexts[message.metadata.dst_node_id].node_config["partition-id"])
        request, reply = wire.decode_request(message.content), wire.decode_reply(super().deliver(message).content)
        reply = (self.tamper and self.tamper(site, request, reply)) or reply
        self.exchanges.append(RoundTrip(site, request, reply))
        return Message(wire.encode(reply), reply_to=message)

    def training(self, site: int | None = None) -> list[RoundTrip]:
        return [
            one for one in self.exchanges if one.request.header.type is RequestType.TRAIN and site in (None, one.site)
        ]


class ShuffledGrid(WatchedGrid):
    """Other node ids, sites served in another order, replies in a third, and a new worker for each exchange."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.rng = random.Random(0)
        self.contexts = dict(zip(self.rng.sample(range(2, 1000), count), self.contexts.values(), strict=True))

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        site_cache.cache().clear()
        given = list(messages)
        order = self.rng.sample(range(len(given)), len(given))
        ids = dict(zip(order, super().push_messages([given[index] for index in order]), strict=True))
        return [ids[index] for index in range(len(given))]

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        ids = list(message_ids)
        return super().pull_messages(self.rng.sample(ids, len(ids)))


def small_run(folder: Path, *overrides: str, grid: WatchedGrid | None = None) -> Run:
    output = folder / f"run-{next(_numbers)}"
    inprocess.launch(compose_settings([*SMALL, *QUICK, *overrides, f"output={output}"]), Watcher(), grid)
    return open_run(output)


def graphs_run(folder: Path, graphs: Iterable[Any], *overrides: str, **keywords: Any) -> Run:
    output = folder / f"run-{next(_numbers)}"
    return run(graphs, "rounds=4", "model.width=8", *QUICK, *overrides, output=output, quiet=True, **keywords)


def site_weights(finished: Run) -> np.ndarray:
    """Every parameter of every site's saved model, end to end."""
    files = [load_file(finished.folder / "sites" / site.name / MODEL_FILE) for site in finished.results.sites]
    return np.concatenate([arrays[name].ravel() for arrays in files for name in sorted(arrays)])


def community_graph(seed: int, nodes: int = 90, classes: int = 3, features: int = 8, shift: int = 0) -> Any:
    """A PyG graph whose features and edges both follow the class. `shift` renames the classes."""
    from torch_geometric.data import Data

    rng = np.random.default_rng(seed)
    labels = np.arange(nodes) % classes
    x = rng.normal(size=(nodes, features)) + 2 * np.eye(classes, features)[labels]
    pairs = rng.integers(nodes, size=(2, 8 * nodes))
    edges = pairs[:, (labels[pairs[0]] == labels[pairs[1]]) | (rng.random(8 * nodes) < 0.05)]
    part = torch.tensor(rng.permutation(nodes) % 3)
    return Data(
        x=torch.tensor(x, dtype=torch.float32),
        edge_index=torch.tensor(edges),
        y=torch.tensor((labels + shift) % classes),
        train_mask=part == 0,
        val_mask=part == 1,
        test_mask=part == 2,
    )
