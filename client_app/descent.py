"""One step down a gradient, for a site or for a stack of them."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fedatlas.models.adam import step_rows
from fedatlas.models.flat import FlatParameters
from fedatlas.protocol.messages import Arrays
from fedatlas.settings.run import Settings
from fedatlas.strategies.client import ClientStrategy


class Optimisers(NamedTuple):
    """A site's Adam states. Each is empty before its first step, and `shared` stays so under plain SGD."""

    personal: Arrays
    shared: Arrays


def descend(
    settings: Settings,
    layout: FlatParameters,
    values: Tensor,
    gradient: Tensor,
    client: ClientStrategy,
    optimisers: Sequence[Optimisers],
    round_number: int,
) -> None:
    """`values` and `gradient` are one site's vectors, or have a row for each site."""
    strategy, pace, cut = settings.strategy, settings.pace(round_number), layout.shared_size
    gradient.addcmul_(values, layout.decays.to(values.device), value=settings.decay(round_number))
    client.adjust_gradient(gradient)
    values, gradient = values.view(-1, layout.size), gradient.view(-1, layout.size)
    if cut and strategy.local_optimizer == "adam":
        step_rows(values[:, :cut], gradient[:, :cut], pace * strategy.local_lr, [one.shared for one in optimisers])
    else:
        values[:, :cut].sub_(gradient[:, :cut], alpha=pace * strategy.local_lr)
    if cut < layout.size:
        step_rows(values[:, cut:], gradient[:, cut:], pace * strategy.personal_lr, [one.personal for one in optimisers])
