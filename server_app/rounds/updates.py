"""Single sites' updates: their checks, and their groups' means, which are all that a strategy is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fedatlas.models.device_rows import device_of, largest, on_host, stacked
from fedatlas.models.sparse import CPU
from fedatlas.protocol import compression
from fedatlas.protocol.messages import Reply, Shapes, SiteInfo
from fedatlas.server_app.roster import check_arrays
from fedatlas.strategies.server import GroupUpdate, ServerStrategy, Upload, weighted_mean

#: Adam squares an update, and past this the square is infinite in float32.
MAX_UPDATE_ENTRY = 1e18


@dataclass(frozen=True)
class Update:
    site: str
    examples: int
    delta: np.ndarray
    upload: Upload


def checked_update(strategy: ServerStrategy, info: SiteInfo, reply: Reply, round_number: int, shapes: Shapes) -> Update:
    """Raises ValueError with what is wrong. `shapes` is what the upload was to be like when it was asked for."""
    delta = compression.unpack(reply.arrays, strategy.update_size(strategy.groups[info.name]), strategy.settings.top_k)
    if not largest(delta) < MAX_UPDATE_ENTRY:
        raise ValueError("non-finite update")
    upload = checked_upload(strategy, reply, round_number, shapes)
    # The site that holds pooled data may have no training label of its own.
    return Update(info.name, max(info.examples, 1), delta, upload)


def checked_upload(strategy: ServerStrategy, reply: Reply, round_number: int, shapes: Shapes) -> Upload:
    check_arrays(reply.arrays, shapes)
    arrays = {name: reply.arrays[name] for name in shapes}
    strategy.check_upload(arrays)
    return Upload(arrays, round_number)


def aggregate(strategy: ServerStrategy, updates: Sequence[Update]) -> None:
    if not updates:
        return
    strategy.observe({update.site: update.upload for update in updates})
    members: dict[int, list[Update]] = {}
    for update in updates:
        members.setdefault(strategy.groups[update.site], []).append(update)
    combine, means = strategy.combine if strategy.settings.needs_each_update else weighted_mean, {}
    device = device_of([update.delta for update in updates]) if strategy.on_device else CPU
    for group, own in members.items():
        deltas, weights = [one.delta for one in own], [strategy.weight(one.site, one.examples) for one in own]
        if device == CPU:  # where stacking them would only be one more copy
            mean = combine([torch.as_tensor(on_host(delta)) for delta in deltas], weights)
        else:
            mean = (torch.tensor(weights) / sum(weights)).to(device, torch.float32) @ stacked(deltas, device)
        means[group] = GroupUpdate(mean, sum(weights))
    strategy.aggregate(means)
