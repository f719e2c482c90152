"""Choosing the device that a site trains on."""

import logging
from functools import cache

import torch

from fedatlas.errors import ConfigError

#: A step on an H100 took as long as on one CPU thread at about this size: 2,000 nodes and 32,000 weights.
_LEAST_WORK = 6e7

logger = logging.getLogger(__name__)


def pick_device(choice: str) -> torch.device:
    """`auto` is the GPU if a trial kernel runs on it, and otherwise the CPU."""
    if choice == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and not _fault_of("cuda") else "cpu")
    device = torch.device(choice)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(f"device={choice}, but this site sees {torch.cuda.device_count()} CUDA device(s).")
    if device.type == "cuda" and (fault := _fault_of(choice)):
        raise ConfigError(f"device={choice}, but {fault}")
    return device


def device_for(choice: str, work: int) -> torch.device:
    """As `pick_device`, but `auto` leaves little work on the CPU. `work` is the rows times the weights."""
    return torch.device("cpu") if choice == "auto" and work < _LEAST_WORK else pick_device(choice)


@cache
def _fault_of(device: str) -> str | None:
    """A GPU that is too old for this torch, or for its driver, counts as available until a kernel fails."""
    # From 2.13, torch gives outer products to Triton, which needs a C compiler and Python's headers at run time.
    if triton := getattr(getattr(torch.backends, "python_native", None), "triton", None):
        triton.enabled = False
    try:
        square = torch.ones(2, 2, device=device)
        (square @ square).sum().item()
    except RuntimeError as error:
        fault = f"torch {torch.__version__} cannot run on this GPU and its driver: {str(error).splitlines()[0]}"
        logger.warning("The GPU is not used, since %s", fault)
        return fault
    return None
