"""A round, a gradient or a forward pass for a batch of sites: which are stacked, and what each gets back.

A stacked site's weights and optimiser state are rows of its stack's tensors. So a round costs the device the same
operations and copies however many sites it has.
"""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedatlas.client_app import lockstep
from fedatlas.client_app.descent import Optimisers, descend
from fedatlas.client_app.site_cache import cache
from fedatlas.errors import DivergedError
from fedatlas.models.base import Network
from fedatlas.models.batch_norm import recalibrate
from fedatlas.models.device_rows import rows_of
from fedatlas.models.devices import device_for, free_bytes
from fedatlas.models.flat import stacked_values
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.models.stacks import StackedInputs, StackedNetwork, StackedRng
from fedatlas.strategies.client import ClientStrategy
from fedatlas.tasks.loaders import Examples

if TYPE_CHECKING:
    from fedatlas.client_app.trainer import Trainer


class _Limits(NamedTuple):
    #: With fewer sites side by side, none is stacked.
    company: int
    #: The most values that one site, and one stack, may hold in a pass.
    site: int
    stack: int
    #: A stack's rows with padding, over those without. Up to `small` rows, any padding costs less than a pass.
    padding: float
    small: int = 0


#: On a CPU a stack saves only Python's time, and must stay within the processor's cache.
LIMITS = {"cpu": _Limits(16, 2**17, 2**21, 1.12), "cuda": _Limits(4, 2**24, 2**29, 4, 256)}
#: A paused site holds about this many bytes for each of those values.
_BYTES_A_VALUE = 8
#: A stack on a GPU takes at most about this many for each, with its inputs and its backward pass.
_GPU_BYTES_A_VALUE = 32


class Step(NamedTuple):
    trainer: "Trainer"
    batch: Examples
    client: ClientStrategy
    rng: StepRng

    @property
    def inputs(self) -> GraphInputs:
        return self.batch.inputs

    def alone(self) -> Tensor:
        trainer, batch, client, rng = self
        with torch.enable_grad():
            output = trainer.network(batch.feed, rng)
            loss, extra = trainer.task.loss(output.logits, batch, trainer.loader), client.extra_loss(output, batch)
            if output.structure is not None:
                client.observe([client], output.structure, batch.inputs)
            return trainer.parameters.gradient(loss if extra is None else loss + extra)


class Round(NamedTuple):
    trainer: "Trainer"
    client: ClientStrategy
    optimisers: Optimisers
    number: int

    @property
    def inputs(self) -> None:
        return None

    def alone(self) -> np.ndarray | None:
        """None if it diverges, since an error would fail the sites beside it too."""
        try:
            return self.trainer.train(self.client, self.optimisers, self.number).numpy()
        except DivergedError:
            return None


class Scoring(NamedTuple):
    trainer: "Trainer"
    inputs: GraphInputs
    rows: np.ndarray

    def alone(self) -> np.ndarray:
        return self.trainer.task.predict(self.trainer.network, self.inputs, self.rows)


class Calibration(NamedTuple):
    trainer: "Trainer"
    feeds: list[Any]
    rng: StepRng

    @property
    def inputs(self) -> GraphInputs:
        return cast(GraphInputs, self.feeds[0])

    def alone(self) -> None:
        network = self.trainer.network
        recalibrate(network, (partial(network, feed, self.rng) for feed in self.feeds))


class _Work(Protocol):
    @property
    def trainer(self) -> "Trainer": ...
    @property
    def inputs(self) -> GraphInputs | None:
        """None if its batches are still to be drawn from the site's training examples."""


class _Job(_Work, Protocol):
    def alone(self) -> Any: ...


Job = TypeVar("Job", bound=_Job)
Built = TypeVar("Built")


def update(job: Round) -> np.ndarray:
    if (change := with_others(_updates, job, type(job.client))) is None:
        raise DivergedError
    return change


def gradient(step: Step) -> Tensor:
    return step.alone() if step.client.loss_tensors is None else with_others(_gradients, step, type(step.client))


def probabilities(scoring: Scoring) -> np.ndarray:
    return with_others(_probabilities, scoring)


def calibrate(job: Calibration) -> None:
    with_others(_calibrations, job, len(job.feeds))


def with_others(work: Callable[[list[Job], Tensor], Sequence[Any]], job: Job, *alike: object) -> Any:
    """Return the job's result. `work` is given the jobs of one stack, and their sites' parameters on its device."""
    trainer, device = job.trainer, job.trainer.stacks_on
    if not device or (values := _values(job)) > LIMITS[device.type].site or not torch.is_grad_enabled():
        return job.alone()
    room = _BYTES_A_VALUE * values * cache().sharers / (trainer.settings.runtime.cache_gb * 1e9 + 1)
    features = (job.inputs or trainer.training.inputs).features
    return lockstep.together(_by_stack, (work, trainer.kind, features.kind, *alike), (work, job), room)


def _rows(job: _Work) -> int:
    return cast(int, job.trainer.stacked_rows) if job.inputs is None else job.inputs.features.norms.shape[0]


def _values(job: _Work) -> int:
    return job.trainer.values_in_a_pass(_rows(job))


def _updates(jobs: list[Round], values: Tensor) -> list[np.ndarray | None]:
    trainers, clients, optimisers, (number, *_) = map(list, zip(*jobs, strict=True))
    first, client = trainers[0], joined(clients, values.device)
    shared, personal = values.split(list(first.parameters.sizes.values()), dim=1)
    before, rngs = shared.clone(), [trainer.rng(number) for trainer in trainers]
    for _ in range(first.steps_per_round):
        gradients = first.gradient_rows(trainers, clients, rngs, values)
        descend(first.settings, first.parameters, values, gradients, client, optimisers, number)
    # The personal ones are copied, since the sites' stores would otherwise keep the shared ones alive too.
    for job, own_shared, own_personal in zip(jobs, rows_of(shared), rows_of(personal.clone()), strict=True):
        job.trainer.parameters.load(shared=own_shared, personal=own_personal)
    changes, sums = rows_of(torch.sub(shared, before, out=before)), values.sum(dim=1).tolist()
    return [change if math.isfinite(total) else None for change, total in zip(changes, sums, strict=True)]


def _gradients(steps: list[Step], values: Tensor) -> Sequence[Tensor]:
    gradients, first = gradient_rows(steps, values), steps[0].trainer
    if first.has_batch_norm:  # the pass has moved its running figures
        for step, own in zip(steps, values[:, first.parameters.shared_size :].cpu(), strict=True):
            step.trainer.parameters.personal.copy_(own)
    return gradients.cpu().unbind()


def _calibrations(jobs: list[Calibration], values: Tensor) -> list[None]:
    def forward(number: int) -> None:
        inputs = kept(_inputs, [job._replace(feeds=job.feeds[number:]) for job in jobs], values.device, Calibration)
        _network(jobs, values)(inputs, StackedRng([job.rng for job in jobs], inputs))

    first = jobs[0].trainer
    recalibrate(first.architecture, (partial(forward, number) for number in range(len(jobs[0].feeds))))
    for job, own in zip(jobs, rows_of(values[:, first.parameters.shared_size :].clone()), strict=True):
        job.trainer.parameters.load(personal=own)
    return [None] * len(jobs)


def gradient_rows(steps: list[Step], values: Tensor) -> Tensor:
    """`values` has each site's parameters as a row, and the result has its gradient."""
    network, client = _network(steps, values), joined([step.client for step in steps], values.device)
    stack = kept(_Stack, steps, values.device, Step)
    output, examples = network(stack.inputs, StackedRng([step.rng for step in steps], stack.inputs)), stack.examples
    loss = steps[0].trainer.task.losses(output.logits.index_select(0, examples.nodes), examples.labels)
    loss, extra = loss @ stack.loss_shares, client.extra_loss(output, examples)
    if output.structure is not None:
        client.observe([step.client for step in steps], output.structure, examples.inputs)
    return network.gradients(loss if extra is None else loss + extra)


def joined(clients: list[ClientStrategy], device: torch.device) -> ClientStrategy:
    """One client whose losses are those of a whole stack."""
    client = copy.copy(clients[0])
    for name in client.loss_tensors or ():
        setattr(client, name, torch.cat([getattr(one, name) for one in clients]).to(device))
    return client


def _probabilities(jobs: list[Scoring], values: Tensor) -> list[np.ndarray]:
    inputs, counts = kept(_inputs, jobs, values.device, Scoring), [len(job.rows) for job in jobs]
    rows = np.concatenate([job.rows for job in jobs]) + inputs.first_outputs.numpy().repeat(counts)
    found = jobs[0].trainer.task.predict(cast(Network, _network(jobs, values)), cast(GraphInputs, inputs), rows)
    return [found[end - count : end] for count, end in zip(counts, np.cumsum(counts).tolist(), strict=True)]


def _network(jobs: Sequence[Job], values: Tensor) -> StackedNetwork:
    return StackedNetwork(jobs[0].trainer.architecture, jobs[0].trainer.parameters, values)


def _by_stack(paused: list[tuple[Callable[[list[Job], Tensor], Sequence[Any]], Job]]) -> list[Any]:
    work, jobs, results = paused[0][0], [job for _, job in paused], dict[int, Any]()
    for numbers in of_like_size(jobs):
        like, trainer = [jobs[number] for number in numbers], jobs[0].trainer
        device = device_for(trainer.settings.device, sum(map(_rows, like)) * trainer.parameters.size)
        if len(like) == 1 and device.type == "cpu":
            results[numbers[0]] = like[0].alone()
        else:
            values = stacked_values([job.trainer.parameters for job in like], device)
            results |= zip(numbers, work(like, values), strict=True)
    return [results[number] for number in range(len(jobs))]


def of_like_size(jobs: Sequence[_Work]) -> Iterator[list[int]]:
    """Yield the numbers of the jobs in each stack."""
    device = jobs[0].trainer.stacks_on
    assert device
    limits, rows = LIMITS[device.type], list(map(_rows, jobs))
    rounds, values = [job.number if isinstance(job, Round) else 0 for job in jobs], limits.stack
    if device.type == "cuda":  # a power of two, so that the stacks stay the same from round to round
        values = min(values, 2 ** (free_bytes(device) // (_GPU_BYTES_A_VALUE * cache().sharers)).bit_length() // 2)
    order = sorted(range(len(jobs)), key=lambda number: (rounds[number], -rows[number]))
    while order:
        largest = _values(jobs[order[0]])
        like = order[: max(1, values // largest if largest <= limits.site else 1)]
        like = [one for one in like if rounds[one] == rounds[like[0]]]
        if (most := rows[like[0]]) > limits.small:
            totals = enumerate(accumulate(rows[one] for one in like), 1)
            like = like[: sum(count * most <= limits.padding * total for count, total in totals)]
        order = order[len(like) :]
        yield like


@dataclass(frozen=True)
class _StackedExamples(Examples):
    """The rows of `nodes` and `labels` are end to end. `anchors` has a row for each site, and is padded."""

    anchor_shares: Tensor

    def mean(self, values: Tensor) -> Tensor:
        return values @ self.anchor_shares


def kept(build: Callable[..., Built], jobs: Sequence[_Work], device: torch.device, use: Hashable) -> Built:
    """Return `build(jobs, device)`. It is kept for as long as the same sites come together with the same inputs."""
    # One list, which all the sites hold. When any of them joins another stack, this one is dropped for all.
    held, key = jobs[0].trainer.stacks.get(use), (device, *(job.inputs for job in jobs))
    if not (held and held[0] == key):
        for job in jobs:
            job.trainer.stacks.get(use, []).clear()
        held = [key, build(jobs, device)]
        for job in jobs:
            job.trainer.stacks[use] = held
    return cast(Built, held[1])


def _inputs(jobs: Sequence[Step | Scoring | Calibration], device: torch.device) -> StackedInputs:
    return StackedInputs([job.inputs for job in jobs], jobs[0].trainer.data.spec.level, device)


class _Stack:
    """The inputs and examples of the sites' steps, on the device."""

    def __init__(self, steps: Sequence[Step], device: torch.device) -> None:
        self.inputs, batches = _inputs(steps, device), [step.batch for step in steps]
        shares = [step.trainer.task.shares(step.batch, step.trainer.loader) for step in steps]
        self.loss_shares = torch.cat(shares).to(device)
        counts = torch.tensor([len(batch.nodes) for batch in batches])
        nodes = torch.cat([batch.nodes for batch in batches]) + self.inputs.first_outputs.repeat_interleave(counts)
        offsets = self.inputs.rows * torch.arange(len(batches))
        anchors = pad_sequence([batch.anchors for batch in batches], batch_first=True) + offsets[:, None]
        counts = torch.tensor([[len(batch.anchors)] for batch in batches])
        anchor_shares = ((torch.arange(anchors.shape[1]) < counts) / counts).flatten()
        parts = nodes, torch.cat([batch.labels for batch in batches]), anchors, anchor_shares
        self.examples = _StackedExamples(cast(GraphInputs, self.inputs), *(part.to(device) for part in parts))
