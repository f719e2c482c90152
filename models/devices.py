"""Choosing the device that a site trains on."""

import logging
from functools import cache

import torch

from fedatlas.errors import ConfigError

#: A step on an H100 took as long as on one CPU thread at about this size: 2,000 nodes and 32,000 weights.
_LEAST_WORK = 60_000_000
#: A pass of this size takes one CPU thread over a second.
_LEAST_BYTES_TO_SCORE = 2**30
#: For the kernels' own workspace, and for a block of FedStar's paths.
_SPARE_BYTES = 2**30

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


def device_for(choice: str, work: int, size: int = 0) -> torch.device:
    """As `pick_device`, but `auto` leaves to the CPU what is little work, or too large for the GPU.

    `work` is the rows times the weights, and `size` is in bytes.
    """
    if choice != "auto":
        return pick_device(choice)
    device = pick_device(choice) if work >= _LEAST_WORK else torch.device("cpu")
    return device if not size or fits_gpu(size, device) else torch.device("cpu")


def scoring_device(choice: str, size: int) -> torch.device:
    """For one pass that takes `size` bytes. Under `auto` it must be long enough to pay for starting CUDA."""
    return device_for(choice, _LEAST_WORK if size >= _LEAST_BYTES_TO_SCORE else 0, size)


def fits_gpu(size: int, device: torch.device) -> bool:
    """Whether the device is a GPU with so many bytes free."""
    return device.type == "cuda" and size + _SPARE_BYTES <= free_bytes(device)


def is_roomy(device: torch.device) -> bool:
    """Whether the device is a GPU of which half is free, so that state may stay there and leave room for the work."""
    return device.type == "cuda" and 2 * free_bytes(device) > torch.cuda.mem_get_info(device)[1]


def free_bytes(gpu: torch.device) -> int:
    """What torch has reserved and does not use counts as free."""
    return torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)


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
