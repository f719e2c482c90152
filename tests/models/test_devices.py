import pytest
import torch

from fedatlas.errors import ConfigError
from fedatlas.models import devices
from fedatlas.runtimes.ray import Resources, federation_config
from fedatlas.server_app.compose import compose_settings


def test_a_gpu_that_cannot_run_a_kernel_is_passed_over_or_named(monkeypatch):
    def ones(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(devices, "_fault_of", devices._fault_of.__wrapped__)
    assert devices.pick_device("auto").type == "cpu"
    with pytest.raises(ConfigError, match="no kernel image"):
        devices.pick_device("cuda")


def test_a_small_gpu_gets_few_workers():
    assert "init-args-num-cpus=2 " in federation_config(compose_settings(["sites=10"]), Resources(16, 1, 5e9))
