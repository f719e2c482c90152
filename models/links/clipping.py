"""Each unit's gradient of a link model's shared embeddings, without forming it.

A softmax over the candidates gives every one of them a gradient, δᵀq for a unit's queries q. Its norm comes from two
small Gram matrices. The few terms that the unit itself names add a gradient of their own, which is formed.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedatlas.models.links.network import turn
from fedatlas.models.links.units import UnitLinks
from fedatlas.privacy.contributions import UnitBatch

#: What rounding may have taken off a norm, as a share of its parts' lengths.
_ROUNDING_MARGIN = 1e-3


class Embeddings(NamedTuple):
    """The values, or the gradients, of all that learns on the release track."""

    terms: Tensor
    relations: Tensor
    #: What every node has added to it. With it a query can favour the terms that most people have.
    common: Tensor


class Step(NamedTuple):
    """What all units of a step have in common. It is public."""

    candidates: np.ndarray
    #: For each term: whether entities are asked for it, or else known by it.
    is_asked: np.ndarray


def unit_gradients(
    values: Embeddings, links: UnitLinks, step: Step, views: Callable[[Tensor], Embeddings]
) -> Iterator[UnitBatch]:
    """`views` finds the embeddings in a flat vector of all parameters. Nothing comes if no unit has a query."""
    device, size, units = values.terms.device, len(values.terms), links.num_units

    def tensor(numbers: np.ndarray) -> Tensor:
        return torch.as_tensor(numbers, device=device)

    def means(rows: Tensor, owners: np.ndarray, count: int) -> Tensor:
        sums = rows.new_zeros(count, rows.shape[1]).index_add(0, tensor(owners), rows)
        return sums / tensor(np.bincount(owners, minlength=count).clip(1))[:, None]

    # Each unit has its own copy of each term that it names, and each query its own copy of its relation.
    named = links.answers if links.heads is None else np.stack([links.answers, links.heads])
    pairs, places = np.unique(links.units * size + named, return_inverse=True)
    (owners, terms), copy_of = map(tensor, np.divmod(pairs, size)), tensor(places.reshape(-1, len(links.units)))
    asked = step.is_asked[links.answers] | (links.heads is not None)
    keys, first, query_of = np.unique(
        (links.units * len(values.relations) + links.relations)[asked], return_index=True, return_inverse=True
    )
    if not len(keys):
        return
    askers, relations = np.divmod(keys, len(values.relations))
    with torch.enable_grad():
        copies, turns = values.terms[terms].requires_grad_(), values.relations[tensor(relations)].requires_grad_()
        common = values.common.repeat(units, 1).requires_grad_()
        if links.heads is None:
            # As the network has it: its own common part, and the mean of its neighbours with theirs.
            heads = (2 * common + means(copies[copy_of[0][tensor(~asked)]], links.units[~asked], units))[tensor(askers)]
        else:
            heads = copies[copy_of[1][tensor(first)]] + common[tensor(askers)]
        queries, answers = turn(heads, turns), means(copies[copy_of[0][tensor(asked)]], query_of, len(keys))
        logits = queries @ values.terms[tensor(step.candidates)].T
        # The candidates are drawn with no look at the answers, so those are added to the softmax.
        loss = functional.softplus(logits.logsumexp(dim=1) - torch.linalg.vecdot(queries, answers)).sum()
        by_copy, by_turn, by_common, deltas = torch.autograd.grad(loss, [copies, turns, common, logits])

    slots = np.arange(len(keys)) - np.searchsorted(askers, askers)
    place, queries = (tensor(askers), tensor(slots)), queries.detach()

    def by_unit(rows: Tensor) -> Tensor:
        return rows.new_zeros(units, slots.max() + 1, rows.shape[1]).index_put_(place, rows)

    unit_deltas, unit_queries, columns = by_unit(deltas), by_unit(queries), np.full(size, -1)
    columns[step.candidates] = np.arange(len(step.candidates))
    column = tensor(columns)[terms]
    as_candidate = ((unit_deltas[owners, :, column] * (column >= 0)[:, None])[..., None] * unit_queries[owners]).sum(1)
    grams = [(one @ one.mT).double() for one in (unit_deltas, unit_queries)]

    def summed(by_term: Tensor) -> Tensor:
        return torch.zeros(units, dtype=torch.float64, device=device).index_add_(0, owners, by_term.double().sum(dim=1))

    own = summed(by_copy.square())
    squares = (grams[0] * grams[1]).sum(dim=(1, 2)) + own + 2 * summed(by_copy * as_candidate)
    squares += by_unit(by_turn).double().square().sum(dim=(1, 2)) + by_common.double().square().sum(dim=1)
    lengths = own.sqrt() + (grams[0] * grams[1]).diagonal(dim1=1, dim2=2).sqrt().sum(dim=1)

    def add_to(total: Tensor, factors: Tensor) -> None:
        def scaled(rows: Tensor, of_units: Tensor) -> Tensor:
            return (rows * factors[of_units, None]).nan_to_num_(0, 0, 0).double()

        totals, by_candidate = views(total), deltas.nan_to_num_(0, 0, 0).T @ scaled(queries, place[0]).float()
        totals.terms.index_add_(0, tensor(step.candidates), by_candidate.double())
        totals.terms.index_add_(0, terms, scaled(by_copy, owners))
        totals.relations.index_add_(0, tensor(relations), scaled(by_turn, place[0]))
        totals.common.add_(scaled(by_common, torch.arange(units, device=device)).sum(dim=0))

    yield UnitBatch(squares.clamp_min(0).sqrt() + _ROUNDING_MARGIN * lengths, add_to)
