"""What keeps a GPU busy. An operation that would make the host wait for one is seen on a CPU too."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fedatlas.client_app.trainer import Trainer
from fedatlas.models import lorentz_compiled
from fedatlas.models.inputs import GraphInputs
from fedatlas.testing.runs import site_weights, small_run

STRATEGIES = ("strategy=fedstar", "strategy=feddk", "strategy=flatland")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


class ReadBacks(TorchDispatchMode):
    """Values that are read, and results whose shape depends on values."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags)
        if function is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype is torch.bool for index in args[1])
        if waits and (kwargs or {}).get("output_size") is None:  # a size that is given need not be read
            self.seen.append(str(function))
        return function(*args, **(kwargs or {}))


class Copies(TorchFunctionMode):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.cpu, torch.Tensor.tolist, torch.Tensor.__array__):
            self.seen.append(function.__name__)
        return function(*args, **(kwargs or {}))


def read_backs(action):
    with ReadBacks() as mode, Copies(mode.seen):
        action()
    return mode.seen


@pytest.mark.parametrize("read", [float, bool, lambda x: x.cpu(), lambda x: x[x > 0], torch.nonzero, np.asarray])
def test_the_watch_sees_a_read_back(read):
    assert read_backs(lambda: read(torch.ones(1)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch", ["batch_size=null", "batch_size=8"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_step_reads_nothing_back(tmp_path, monkeypatch, strategy, batch, device):
    monkeypatch.setattr(lorentz_compiled, "kernels", None)  # as on a GPU
    step, seen = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda *arguments: seen.append(read_backs(lambda: step(*arguments))))
    small_run(tmp_path, strategy, batch, f"device={device}", "sites=3")  # too few to be stacked on a GPU
    first = 3 if batch == "batch_size=8" else 0  # at its first step, each site copies its edges to sample on the host
    assert len(seen) >= 12 and not any(seen[first:])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_sites_graph_goes_to_the_device_once(tmp_path, monkeypatch, strategy, device):
    build, places = GraphInputs.__init__, []

    def noted(inputs, *arguments, **options):
        build(inputs, *arguments, **options)
        places.append(inputs.features.norms.device.type)

    monkeypatch.setattr(GraphInputs, "__init__", noted)
    run = small_run(tmp_path, strategy, f"device={device}", "sites=3")
    assert places == [device] * len(run.results.sites)


@pytest.mark.cuda
@pytest.mark.parametrize("batch", ["batch_size=null", "batch_size=8"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_gpu_trains_the_weights_that_a_cpu_does(tmp_path, strategy, batch):
    # Each device has its own dropout draws. Adam would blow rounding up where a gradient is near zero.
    job = (strategy, batch, "model.dropout=0", "strategy.server_optimizer=average", "rounds=1")
    on_gpu, on_cpu = (site_weights(small_run(tmp_path, *job, f"device={device}")) for device in ("cuda", "cpu"))
    assert np.mean(np.abs(on_gpu - on_cpu) < 1e-4) > 0.99
