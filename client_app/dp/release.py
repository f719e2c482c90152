"""The release track. Each of its values is public, came from the server, or is the output of a charged mechanism."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.client_app.dp.gradients import PerExampleGradients, owners_of
from fedatlas.client_app.dp.layer_gradients import LayerGradients
from fedatlas.client_app.dp.link_gradients import LinkGradients
from fedatlas.client_app.dp.module_gradients import ModuleGradients
from fedatlas.client_app.dp.steps import PrivateStep, StackedSteps
from fedatlas.client_app.trainer import Optimisers, Trainer
from fedatlas.data.graph import AccountRows, Features, SiteData, Split
from fedatlas.models.base import Output
from fedatlas.models.device_rows import on_host
from fedatlas.models.per_example.batches import TILE, Batch
from fedatlas.models.pyg.adapter import adapter_in
from fedatlas.models.rng import StepRng
from fedatlas.privacy.contributions import Contributions
from fedatlas.privacy.fixed_point import step_of, whole_steps
from fedatlas.privacy.mechanism import ExampleSums, GaussianMechanism, noised_rows
from fedatlas.settings.privacy import EDGELESS_UNITS, DpSettings
from fedatlas.settings.run import Settings
from fedatlas.strategies.client import ClientStrategy, Mechanisms, SiteView

logger = logging.getLogger(__name__)


class ReleaseTrainer(Trainer):
    """Set `mechanism` before each request: it adds the noise, and counts what the gate must charge."""

    mechanism: GaussianMechanism

    def __init__(self, settings: Settings, data: SiteData) -> None:
        assert isinstance(settings.privacy, DpSettings)
        super().__init__(settings, data)
        self.privacy = settings.privacy
        #: The weights that have never seen their input. The private track, which has that input, sets them to zero.
        self.blind = torch.zeros_like(self.parameters.values, dtype=torch.bool)

    def view(self) -> SiteView:
        return replace(super().view(), training_loss=_no_exact_loss, mechanisms=self.mechanisms_for(self.data.train))

    def mechanisms_for(self, split: Split) -> Mechanisms:
        """Return the mechanism for figures to which each of the split's examples adds a row."""
        is_of_links = self.data.spec.level == "link"  # those have no such figures
        return ExampleSums(self.mechanism, None if is_of_links else owners_of(split, self.privacy.unit))

    def noised_share(
        self, client: ClientStrategy, optimisers: Optimisers, round_number: int, cohort: int
    ) -> tuple[np.ndarray, float]:
        """In place of `update`, for a masked sum: whole steps with the site's share of the noise, and their weight."""
        raise NotImplementedError

    @torch.no_grad()
    def release_logits(self, split: Split) -> Tensor:
        """Return logits from inputs that are valid for the unit, so that one unit changes one row."""
        return self.logits(split.graph)[split.nodes]


class WholeUpdateTrainer(ReleaseTrainer):
    """The unit `site`: train freely, then clip and noise the update as a whole."""

    def update(self, client: ClientStrategy, optimisers: Optimisers, round_number: int) -> np.ndarray:
        update = self._update(client, optimisers, round_number)
        if len(update):
            update = self.mechanism.noised("update", Contributions.of_vector(update), self.privacy.clip)
        return update.float().numpy()

    def noised_share(
        self, client: ClientStrategy, optimisers: Optimisers, round_number: int, cohort: int
    ) -> tuple[np.ndarray, float]:
        update = Contributions.of_vector(self._update(client, optimisers, round_number))
        return self.mechanism.noised_share(update, self.privacy.clip, cohort)[0], 1.0

    def _update(self, client: ClientStrategy, optimisers: Optimisers, round_number: int) -> Tensor:
        before = {name: self.parameters.part(name) for name in self.parameters.sizes}
        try:
            return torch.from_numpy(on_host(super().update(client, optimisers, round_number)))
        except Exception as error:  # whether training fails can depend on the data, so it must not show
            logger.warning("Training failed, so this round's update is noise alone: %s", error)
            self.parameters.load(**before)
            return torch.zeros(self.parameters.shared_size)


class PerExampleTrainer(ReleaseTrainer):
    """DP-SGD. Personal parameters take the same clipped, noised gradient as the shared ones, and are not sent."""

    def __init__(self, settings: Settings, data: SiteData) -> None:
        assert isinstance(settings.privacy, DpSettings)
        (data, own_columns), spec = released(settings, data), data.spec
        self._edgeless = settings.unit in EDGELESS_UNITS
        self._has_several_rows = settings.unit in ("row", "entity") or spec.level == "graph"
        super().__init__(settings, data)
        if self._has_several_rows and self.stacks_on and self.stacks_on.type == "cuda":
            self._row_values += self.parameters.size // TILE  # each tile's gradient is formed
        self.gradients = _gradients_of(self)
        self.batches = self.gradients.batches(self.data.train)
        trained, self.blind = self.gradients.masks(own_columns)
        if not settings.is_masked:  # in a masked sum, another site's schema may have data where this one has none
            trained &= ~self.blind
        self.parameters.decays *= trained
        self._trained = trained.nonzero().flatten()
        self._released = None if len(self._trained) == len(trained) else self._trained
        self.kind = self.kind and (self.kind, np.packbits(trained.numpy()).tobytes())
        # Clipping would undo a weight on the rare positives, and the classes' true shares are not public.
        self.negative_weight = self.privacy.weight_of_negatives if spec.is_binary and settings.balance else 1

    def contributions(self, client: ClientStrategy, chosen: np.ndarray | None = None) -> Contributions:
        """The gradient of each unit, or of each chosen one, for the weights that are trained."""
        step = PrivateStep(self, client, chosen)
        return Contributions(self.parameters.size, [step], released=self._released, device=self.device)

    def values_in_a_pass(self, rows: int) -> int:
        """Where a unit has several rows, clipping holds them as dense ones."""
        columns = self.data.spec.num_features if self._has_several_rows else 0
        return super().values_in_a_pass(rows) + rows * (columns + self.architecture.patch_values)

    def losses(self, client: ClientStrategy, labels: Tensor, output: Output, batch: Batch) -> Tensor:
        """The loss of each of the batch's units."""
        task = self.task.losses(output.logits.flatten(0, -2).index_select(0, batch.roots.flatten()), labels)
        if self.negative_weight < 1:
            task = torch.where(labels == 0, self.negative_weight * task, task)
        extra = client.example_losses(output, batch.inputs, batch.roots)
        return batch.by_unit(task if extra is None else task + extra)

    @property
    def steps_per_round(self) -> int:
        """A site with no examples takes its steps too, or their absence would show."""
        return self.settings.strategy.local_steps

    def gradient(self, client: ClientStrategy, rng: StepRng) -> Tensor:
        sums = self.mechanism.noised("update", self.contributions(client, self._sample()), self.privacy.clip)
        return self._means(sums, self.mechanism.declared_size)

    @classmethod
    def gradient_rows(
        cls, trainers: Sequence[Self], clients: Sequence[ClientStrategy], rngs: Sequence[StepRng], values: Tensor
    ) -> Tensor:
        first, mechanisms = trainers[0], [one.mechanism for one in trainers]
        steps = [PrivateStep(one, client, one._sample()) for one, client in zip(trainers, clients, strict=True)]
        units = Contributions(
            values.shape, [StackedSteps(steps, values)], released=first._released, device=values.device
        )
        sizes = torch.tensor([[one.declared_size] for one in mechanisms], dtype=torch.float64, device=values.device)
        return first._means(noised_rows(mechanisms, "update", units, first.privacy.clip), sizes)

    def _sample(self) -> np.ndarray | None:
        return self.mechanism.sample(self.batches.count)

    def _means(self, sums: Tensor, declared_sizes: Tensor | int) -> Tensor:
        """From the noised sums for the weights that are trained, to the gradient of all parameters."""
        means = sums.div_(self.privacy.sample_rate * declared_sizes).float()
        if self._released is None:
            return means
        whole = means.new_zeros(*means.shape[:-1], self.parameters.size)
        return whole.index_copy_(-1, self._released.to(means.device), means)

    def noised_share(
        self, client: ClientStrategy, optimisers: Optimisers, round_number: int, cohort: int
    ) -> tuple[np.ndarray, float]:
        """The server takes the step for the shared parameters, and the site for its personal ones."""
        parameters, size = self.parameters, self.mechanism.declared_size
        gradients = self.contributions(client, self._sample())
        sent = int((self._trained < parameters.shared_size).sum())
        steps, kept = self.mechanism.noised_share(gradients, self.privacy.clip, cohort, sent)
        gradient, before = torch.zeros_like(parameters.values), parameters.shared.clone()
        gradient[self._trained[sent:]] = (kept / (self.privacy.sample_rate * size)).to(gradient)
        self.descend(gradient, client, optimisers, round_number)
        # All that has moved the shared parameters here is weight decay, which is public.
        decay = (parameters.shared - before).cpu().numpy()
        total = whole_steps(decay, step_of(self.settings, round_number) / size, cohort)
        total[self._trained[:sent].cpu().numpy()] += steps
        return total, size

    @torch.no_grad()
    def release_logits(self, split: Split) -> Tensor:
        if not self._edgeless:
            return super().release_logits(split)
        logits = torch.empty(len(split), self.data.spec.num_classes, device=self.device)
        for batch in self.gradients.batches(split).of():
            logits[batch.examples] = self.network.edgeless_part()(batch.inputs).logits[batch.roots]
        return logits


def released(settings: Settings, data: SiteData) -> tuple[SiteData, np.ndarray | None]:
    """The data as the unit lets joint training see it. If that is each row alone, also which columns it may read."""
    if data.spec.level == "link" or settings.unit not in EDGELESS_UNITS:
        return data, None
    rows = own_rows(data)
    return replace(data, train=rows.train, val=rows.val, test=rows.test), rows.columns


def own_rows(data: SiteData, *, copy: bool = False) -> AccountRows:
    """Rows that each follow from one unit alone. With `copy`, they share no memory with the private track's."""
    if data.account_rows:
        return data.account_rows
    width, splits = data.spec.num_features, (data.train, data.val, data.test)
    count = width if data.spec.num_own_features is None else data.spec.num_own_features
    if count == width and not copy:
        return AccountRows(np.ones(width, bool), *splits)
    # The other columns are computed from other nodes, so they become zero, before any scaling of a row.
    graphs = {graph: replace(graph, features=_first(graph.features, count)) for graph in {one.graph for one in splits}}
    return AccountRows(np.arange(width) < count, *(replace(split, graph=graphs[split.graph]) for split in splits))


def release_trainer(settings: Settings, data: SiteData) -> ReleaseTrainer:
    assert isinstance(settings.privacy, DpSettings)
    sends_nothing = not settings.strategy.shared_roles()
    whole = settings.privacy.unit == "site" or sends_nothing
    return (WholeUpdateTrainer if whole else PerExampleTrainer)(settings, data)


def _gradients_of(trainer: Trainer) -> PerExampleGradients:
    if trainer.data.spec.level == "link":
        return LinkGradients(trainer)
    return (ModuleGradients if adapter_in(trainer.network) else LayerGradients)(trainer)


def _no_exact_loss() -> NoReturn:
    raise RuntimeError("The exact training loss is not on the release track.")


def _first(features: Features, count: int) -> Features:
    if isinstance(features, np.ndarray):
        return np.pad(features[:, :count], ((0, 0), (0, features.shape[1] - count)))
    kept = features[:, :count]
    return sparse.csr_array((kept.data, kept.indices, kept.indptr), features.shape)
