"""Flower's own FedAvg, with one local step a round."""

import json
import time
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch_geometric.data import Data

from .task import Gcn, accuracy, load_site, optimiser_for, step

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, times = context.run_config, []
    count, (_, model) = int(config["count"]), load_site(str(config["sites"]), 0)

    def note_time(server_round: int, arrays: ArrayRecord) -> None:
        times.append(time.monotonic())

    strategy = FedAvg(min_train_nodes=count, min_evaluate_nodes=count, min_available_nodes=count)
    result = strategy.start(grid, ArrayRecord(model.state_dict()), int(config["rounds"]), evaluate_fn=note_time)
    if len(result.evaluate_metrics_clientapp) == config["rounds"]:  # FedAvg also returns if every client fails
        Path(str(config["times"])).write_text(json.dumps(times[1:]))


def _received(message: Message, context: Context) -> tuple[Data, Gcn]:
    data, model = load_site(str(context.run_config["sites"]), int(context.node_config["partition-id"]))
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return data, model


@client.train()
def train(message: Message, context: Context) -> Message:
    data, model = _received(message, context)
    step(model.train(), data, optimiser_for(model))
    metrics = MetricRecord({"num-examples": int(data.train_mask.sum())})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    data, model = _received(message, context)
    metrics = MetricRecord({"accuracy": accuracy(model.eval(), data), "num-examples": int(data.val_mask.sum())})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
