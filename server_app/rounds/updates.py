"""Single sites' updates: their checks, and their groups' means, which are all that a strategy is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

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
    delta: torch.Tensor
    upload: Upload


def checked_update(strategy: ServerStrategy, info: SiteInfo, reply: Reply, round_number: int, shapes: Shapes) -> Update:
    """Raises ValueError with what is wrong. `shapes` is what the upload was to be like when it was asked for."""
    delta = compression.unpack(reply.arrays, strategy.update_size(strategy.groups[info.name]), strategy.settings.top_k)
    if delta.size and not -MAX_UPDATE_ENTRY < delta.min() <= delta.max() < MAX_UPDATE_ENTRY:
        raise ValueError("non-finite update")
    upload = checked_upload(strategy, reply, round_number, shapes)
    # The site that holds pooled data may have no training label of its own.
    return Update(info.name, max(info.examples, 1), torch.from_numpy(delta), upload)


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
    for group, own in members.items():
        weights = [strategy.weight(update.site, update.examples) for update in own]
        means[group] = GroupUpdate(combine([update.delta for update in own], weights), sum(weights))
    strategy.aggregate(means)
