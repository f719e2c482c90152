"""Refusing a model that cannot fit in this machine's memory, before it is built."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from fedatlas.data.graph import SiteData
from fedatlas.errors import ConfigError
from fedatlas.models.build import build_network
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.run import Settings

#: The fewest copies of the parameters that each holds: gradients, Adam's state, updates and the best rounds.
_AT_A_SITE, _AT_THE_SERVER, _FOR_AN_UPDATE, _FOR_A_SITE_IN_PROCESS = 8, 3, 2, 5
#: No layer of ours or of PyG's has more square matrices than this.
_MOST_MATRICES = 32
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def refuse_too_large_for_site(settings: Settings, data: SiteData, declared_size: int | None) -> None:
    """With `declared_size` no row has a say: the site is taken to have at most that many terms of its own."""
    spec, own_rows, nodes, copies = data.spec, data.own_rows, data.train.graph.num_nodes, _AT_A_SITE
    if declared_size is not None:
        own_rows = (declared_size if spec.level == "link" else 0, 0)
    if settings.runtime.name == "inprocess":
        copies = _FOR_A_SITE_IN_PROCESS * (1 + settings.sample_size(settings.site_count))
    whole = spec.level == "link" or (spec.level == "node" and not settings.batch_size and nodes <= settings.large_above)
    on_cpu = settings.device == "cpu" or not torch.cuda.is_available()
    hidden = 2 * nodes * settings.model.width * (settings.model.layers - (spec.level == "node"))
    _refuse(settings, spec, own_rows, copies, hidden if whole and on_cpu and not settings.unit else 0)


def refuse_too_large_for_server(settings: Settings, spec: DataSpec) -> None:
    if settings.strategy.shared_roles():
        _refuse(settings, spec, (0, 0), _AT_THE_SERVER + _FOR_AN_UPDATE * settings.sample_size(settings.site_count), 0)


def memory_limit(*, less_used: bool) -> int:
    """In bytes: the least of the machine's, the container's and `ulimit -v`, from which what is used may be taken."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_bytes()))
    process = psutil.Process()
    if hasattr(process, "rlimit") and (allowed := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(max(0, allowed - process.memory_info().vms) if less_used else allowed)
    return min(limits)


def _refuse(settings: Settings, spec: DataSpec, own_rows: tuple[int, int], copies: int, activations: int) -> None:
    model = settings.model
    if not model.by_gradient:
        return
    rows = model.width * model.layers + spec.num_features + spec.num_classes + sum((*spec.vocabulary, *own_rows))
    most = 4 * (copies * _MOST_MATRICES * model.width * rows + activations)
    # What the process has used follows from the rows.
    if most < 2**28 or most < (limit := memory_limit(less_used=not settings.unit)):
        return
    count = count_parameters(settings, spec, own_rows)
    if (needed := 4 * (copies * count + activations)) > limit:
        raise ConfigError(
            f"With model.width={model.width} and model.layers={model.layers} the model has {count:,} parameters, and "
            f"the run needs at least {needed / 1e9:.1f} GB of memory. There are {limit / 1e9:.1f} GB: lower either, "
            "or train fewer sites at once."
        )


def count_parameters(settings: Settings, spec: DataSpec, own_rows: tuple[int, int]) -> int:
    """They get shapes and no memory. A PyG module cannot be traced so, but has made its parameters by then."""
    sizes: dict[tuple[int, str], int] = {}

    def note(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> None:
        sizes[id(module), name] = 0 if torch.nn.parameter.is_lazy(parameter) else parameter.numel()

    with register_module_parameter_registration_hook(note), suppress(Exception), torch.device("meta"):
        build_network(settings.model, spec, settings.strategy.structure_width(), settings.seed, own_rows)
    return sum(sizes.values())
