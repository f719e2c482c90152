"""Every task's CUDA path: on a pretended GPU everywhere, and on a real one where there is one."""

import contextlib

import numpy as np
import pytest
import torch

import fedatlas
from fedatlas.models.devices import pick_device
from fedatlas.models.per_example.rows import gram
from fedatlas.testing.runs import QUICK, SMALL, site_weights
from tests.across_support import card_banks, card_rows
from tests.pretend_gpu import DeviceError, pretend_gpu
from tests.task_support import job_on, listed

BANKS = ("dataset=banks", "dataset.accounts=120", "dataset.fraud_share=0.2", "sites=3")
PRIVATE = ("privacy=dp", "privacy.tuning_steps=1")
#: A kind of files, or None for generated data, and the overrides.
JOBS = {
    "accounts, and the model alone": (None, *BANKS, "sites=2", "strategy=feddk", "compare_alone=true"),
    "lorentz": (None, *SMALL, "sites=2", "strategy=flatland"),
    "sampled neighbours": (None, *SMALL, "sites=2", "strategy=fedstar", "batch_size=8", "sample_above=10"),
    "pyg": (None, *SMALL, "sites=2", "strategy=fedprox", "model=gat"),
    "private nodes": (None, *SMALL, "sites=2", "strategy=fedstar", *PRIVATE),
    "private rows": (None, *SMALL, "sites=2", "strategy=flatland", *PRIVATE, "privacy.unit=row"),
    "private pyg": (None, *SMALL, "sites=2", "strategy=fedadam", "model=gat", *PRIVATE),
    "masked accounts": (None, *BANKS, *PRIVATE, "privacy.unit=account", "privacy.aggregation=secure"),
    "images": ("images",),
    "private images": ("images", *PRIVATE, "privacy.unit=record", "dataset.classes=[top,middle,bottom]"),
    "graphs": ("tu",),
    "interactions": ("interactions",),
    "triples": ("triples",),
    "events": ("events",),
    "transactions": ("transactions", "model=gcn"),
    "private transactions": ("transactions", "model=gcn", *PRIVATE, "privacy.unit=transaction"),
}


def files_of(folder, kind):
    if kind != "transactions":
        return job_on(folder, kind, sizes=(14, 14))[1]
    banks = card_banks(folder, card_rows(count=600), units=("transaction",), unprotected=("off",))
    return "dataset=transactions", listed(banks)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu: gpu + torch.ones(2),
        lambda gpu: gpu[:1].view(1) * torch.from_numpy(np.ones(1)),
        lambda gpu: torch.cat([gpu.exp(), torch.zeros(2)]),
        lambda gpu: torch.ones(2)[gpu.long()],
        lambda gpu: gpu.index_select(0, torch.tensor([0])),
        lambda gpu: torch.nn.Linear(2, 2)(gpu),
        lambda gpu: gpu.detach().numpy(),
        lambda gpu: gpu.cpu() - gpu,
        lambda gpu: torch.rand(2, device=gpu.device, generator=torch.Generator()),
        lambda gpu: gpu.view(1, 2, 1) @ gpu.view(1, 1, 2),
    ],
)
def test_the_pretence_fails_where_a_gpu_would(mistake):
    with pretend_gpu():
        gpu = torch.ones(2, device="cuda")
        layer = torch.nn.Linear(2, 2).to("cuda")
        layer(gpu * torch.tensor(2.0))[torch.tensor([0])].sum().backward()
        assert layer.weight.grad.is_cuda and layer.weight.grad.cpu().numpy().tolist() == [[2, 2], [0, 0]]
        with pytest.raises(DeviceError):
            mistake(gpu)


def test_no_product_needs_a_compiler():
    with pretend_gpu():
        assert pick_device("cuda").type == "cuda"
        assert torch.__version__ < "2.13" or not torch.backends.python_native.triton.enabled
        products = gram(torch.tensor([[1.0], [2.0], [3.0], [4.0]], device="cuda"), 2)
        assert products.tolist() == [[[1, 2], [2, 4]], [[9, 12], [12, 16]]]


@pytest.mark.parametrize("gpu", ["pretended", pytest.param("real", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", JOBS)
def test_a_task_keeps_its_tensors_on_the_gpu(tmp_path, name, gpu):
    kind, *overrides = JOBS[name]
    job = files_of(tmp_path, kind) if kind else ()
    short = ("rounds=1", "strategy.local_steps=1", "model.width=8", "device=cuda")
    # vmap makes a PyG module's per-example gradients of such products, which is why Triton is switched off too.
    with pretend_gpu(allow_triton=name == "private pyg") if gpu == "pretended" else contextlib.nullcontext() as kernels:
        run = fedatlas.run(*QUICK, *job, *overrides, *short, output=tmp_path / "run", quiet=True)
    assert run.results.failures == [] and {site.device for site in run.results.sites} == {"cuda"}
    assert np.isfinite(site_weights(run)).all()
    assert kernels is None or kernels["mm"] + kernels["addmm"] + kernels["bmm"] > 0
