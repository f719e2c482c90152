"""Many sites as one batch. Their rows are padded to one count and stacked, and so are their weights.

A network that sets `stacks` needs no other code for this: each of its tensors gains a first dimension for the sites,
and each sparse matrix becomes block-diagonal. Padded rows have no edge and no label, so they change nothing.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.func import functional_call
from torch.nn.utils.rnn import pad_sequence

from fedatlas.models.base import Network, Output
from fedatlas.models.features import NodeFeatures
from fedatlas.models.flat import FlatParameters
from fedatlas.models.inputs import GraphInputs, Pool
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix
from fedatlas.models.topology import NUM_BANDS
from fedatlas.settings.dataset import TaskLevel
from fedatlas.settings.model import Weighting


class BlockDiagonal(SparseMatrix):
    """It multiplies a tensor of (sites, rows, columns)."""

    def __matmul__(self, dense: Tensor) -> Tensor:
        return super().__matmul__(dense.flatten(0, 1)).unflatten(0, (len(dense), -1))


def _block_diagonal(blocks: Sequence[SparseMatrix], rows: int, columns: int, device: torch.device) -> BlockDiagonal:
    """`scipy.sparse.block_diag` cannot pad, and takes ten times as long for small blocks."""
    hosts, counts = [block.host for block in blocks], np.zeros((len(blocks), rows), np.int64)
    for own, host in zip(counts, hosts, strict=True):
        own[: host.shape[0]] = host.indptr[1:] - host.indptr[:-1]
    indices = np.concatenate([host.indices for host in hosts])
    indices = indices + np.repeat(columns * np.arange(len(hosts)), counts.sum(axis=1))
    arrays = np.concatenate([host.data for host in hosts]), indices, np.append(0, counts.cumsum())
    return BlockDiagonal(sparse.csr_array(arrays, (len(hosts) * rows, len(hosts) * columns)), device)


def stacked_matrix(parts: Sequence[Any], device: torch.device) -> Tensor | BlockDiagonal:
    """The sites' feature rows, which are all dense or all sparse."""
    if isinstance(parts[0], Tensor):
        return pad_sequence(list(parts), batch_first=True).to(device)
    return _block_diagonal(parts, max(one.shape[0] for one in parts), parts[0].shape[1], device)


class _StackedFeatures(NodeFeatures):
    def __init__(self, parts: Sequence[NodeFeatures], device: torch.device) -> None:
        self._matrix, self._copies = stacked_matrix([one._matrix for one in parts], device), None
        self.norms = pad_sequence([one.norms for one in parts], batch_first=True).to(device)
        centres = [one._centre for one in parts if one._centre is not None]
        self._centre = torch.stack(centres)[:, None].to(device) if centres else None


class StackedInputs:
    """It takes the place of `GraphInputs`. The sites' own inputs are on the host, and these on `device`."""

    def __init__(
        self, sites: Sequence[GraphInputs], level: TaskLevel, device: torch.device, features: Any = _StackedFeatures
    ) -> None:
        self.sites, self.device = sites, device
        self.counts = [len(one.features.norms) for one in sites]
        #: How many rows of logits each site has, and where they begin among the stack's.
        self.outputs = [len(one.pool.sizes) for one in sites] if level == "graph" else self.counts
        self.rows, self.first_outputs = max(self.counts), max(self.outputs) * torch.arange(len(sites))
        self.features = features([one.features for one in sites], device)
        self._neighbours: dict[Weighting, list[SparseMatrix]] = {}

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[SparseMatrix]:
        """What is no matrix, such as the self-loops of lone rows, is the same at every site."""
        if weighting not in self._neighbours:
            self._neighbours[weighting] = [
                _block_diagonal(part, self.rows, self.rows, self.device)
                if isinstance(part[0], SparseMatrix)
                else part[0]
                for part in zip(*(one.neighbours(weighting) for one in self.sites), strict=True)
            ]
        return self._neighbours[weighting]

    @cached_property
    def undirected_mean(self) -> SparseMatrix:
        return _block_diagonal([one.undirected_mean for one in self.sites], self.rows, self.rows, self.device)

    @cached_property
    def structure(self) -> Tensor:
        return self._padded(lambda one: one.structure).to(self.device)

    @cached_property
    def bands(self) -> Tensor:
        """For the rows end to end. Each site's bands have numbers of their own."""
        offsets = NUM_BANDS * torch.arange(len(self.sites))[:, None]
        return (self._padded(lambda one: one.bands) + offsets).flatten().to(self.device)

    @cached_property
    def band_members(self) -> SparseMatrix:
        return _block_diagonal([one.band_members for one in self.sites], NUM_BANDS, self.rows, self.device)

    @cached_property
    def pool(self) -> Pool:
        mean = _block_diagonal([one.pool.mean for one in self.sites], max(self.outputs), self.rows, self.device)
        sizes = self._padded(lambda one: one.pool.sizes).clamp_min(1)
        real = (
            torch.arange(max(each))[:, None] < torch.tensor(each)[:, None, None] for each in (self.counts, self.outputs)
        )
        return Pool(mean, *(one.to(self.device, torch.float32) for one in (sizes, *real)))

    def _padded(self, read: Callable[[GraphInputs], Tensor]) -> Tensor:
        return pad_sequence(list(map(read, self.sites)), batch_first=True)


class StackedRng(StepRng):
    """Each site draws the dropout that it would draw alone."""

    def __init__(self, rngs: Sequence[StepRng], inputs: StackedInputs) -> None:
        self._rngs, self._inputs = rngs, inputs

    def draws(self, values: Tensor) -> Tensor:
        if values.dim() == 1 or values is self._inputs.features._matrix:  # the features, sparse or dense
            counts = [one.features.entries for one in self._inputs.sites]
        else:
            counts = [count * values.shape[2] for count in self._inputs.outputs]
        draws = [rng.random_bytes(count) for rng, count in zip(self._rngs, counts, strict=True)]
        joined = torch.cat(draws) if values.dim() == 1 else pad_sequence(draws, batch_first=True)
        return joined.to(values.device).view(values.shape)


def stacked_weights(network: Network, layout: FlatParameters, values: Tensor) -> dict[str, Tensor]:
    """In the order of the flat vector. Each is (sites, rows, columns), and a bias has one row."""
    columns = {name: parameter.shape[-1] for name, parameter in network.named_parameters()}
    return {name: values[:, span].view(len(values), -1, columns[name]) for name, span in layout.spans.items()}


class StackedNetwork:
    """Like networks, each with its own weights. Its logits are those of all sites' padded rows, end to end."""

    def __init__(self, network: Network, layout: FlatParameters, values: Tensor) -> None:
        """`values` has a row for each site. The weights are views of it."""
        self._network = network
        self._weights = {name: one.requires_grad_() for name, one in stacked_weights(network, layout, values).items()}

    def __call__(self, inputs: StackedInputs, rng: StepRng | None = None) -> Output:
        logits, structure = functional_call(self._network, self._weights, (inputs, rng), tie_weights=False)
        return Output(logits.flatten(0, 1), structure)

    def gradients(self, loss: Tensor) -> Tensor:
        """Of the sum of the sites' losses, with a row for each site."""
        parts = torch.autograd.grad(loss, list(self._weights.values()), materialize_grads=True)
        return torch.cat([part.flatten(1) for part in parts], dim=1)
