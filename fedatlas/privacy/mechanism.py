"""The Gaussian mechanism. It clips and noises all that a reply holds, and notes each use for the gate to charge.

A sensitivity here is the most that adding, removing or changing one unit can move a sum, in L2 norm.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedatlas.privacy import degrees
from fedatlas.privacy.contributions import ANY_DIRECTION, RIGHT_ANGLE, Contributions
from fedatlas.privacy.fixed_point import STEPS_PER_CLIP, STEPS_PER_COUNT, whole_steps
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.plan import Allowance, Plan
from fedatlas.privacy.refusal import Refusal
from fedatlas.settings.privacy import Purpose, colluders_among

#: What rounding could still tell falls as exp(-π²σ²), which here is far below any δ.
_LEAST_STEPS_OF_NOISE = 32.0


class GaussianMechanism:
    def __init__(self, plan: Plan, declared_size: int, noise: Noise) -> None:
        self.plan, self.declared_size, self._noise = plan, declared_size, noise
        self.steps: Counter[Purpose] = Counter()
        #: A hash of the size and the coordinates of the last share of noise. Masks cancel only if all sites' agree.
        self.share_terms = ""

    def noised(self, purpose: Purpose, contributions: Contributions, clip: float) -> Tensor:
        """The sum of the clipped contributions, with all of the noise."""
        return self._noised(purpose, contributions.clipped_sum(clip), self.sensitivity(contributions.diameter, clip))

    def noised_share(
        self,
        contributions: Contributions,
        clip: float,
        cohort: int,
        sent: int | None = None,
        purpose: Purpose = "update",
    ) -> tuple[np.ndarray, Tensor]:
        """One release, of which the first `sent` entries go into a masked sum. By default all do.

        Those come as whole steps, with this site's share of the noise. The rest stay here, and get all of it.
        With noise of many steps, a sum of rounded Gaussians tells no more than the Gaussian sum would.
        """
        exact, step = contributions.clipped_sum(clip).cpu(), clip / STEPS_PER_CLIP
        sent = len(exact) if sent is None else sent
        # Rounding moves each entry by at most one step.
        sensitivity = self.sensitivity(contributions.diameter, clip) + step * sent**0.5
        noise, std = self._draw(purpose, exact, sensitivity)
        released = torch.arange(sent) if contributions.released is None else contributions.released[:sent]
        share = self._share(noise[:sent], std / step, cohort, released.cpu().numpy())
        return whole_steps(exact[:sent].numpy(), step, cohort) + share, exact[sent:] + std * noise[sent:]

    def noised_counts(self, counts: np.ndarray, cohort: int) -> np.ndarray:
        """One release of a table in which a unit is in one cell: whole steps, with this site's share of the noise."""
        noise, std = self._draw("sums", torch.from_numpy(counts).flatten(), self.sensitivity(RIGHT_ANGLE, 1))
        share = self._share(noise, std * STEPS_PER_COUNT, cohort, np.array(counts.shape))
        return STEPS_PER_COUNT * counts.astype(np.int64) + share.reshape(counts.shape)

    def noised_degrees(self, edges: Tensor, examples: Tensor, num_nodes: int) -> tuple[np.ndarray, float]:
        """The noised histogram of the examples' capped degrees, and the noise's standard deviation."""
        priorities = self._noise.uniform(len(edges)).to(edges.device)
        counts = degrees.capped_histogram(edges, priorities, examples, num_nodes).cpu().double()
        sensitivity = self.sensitivity(RIGHT_ANGLE, degrees.MOST_NODES_MOVED)
        return self._noised("summary", counts, sensitivity).numpy(), self.std("summary", sensitivity)

    def sensitivity(self, diameter: float, clip: float) -> float:
        return self.plan.rows_a_unit * diameter * clip

    def std(self, purpose: Purpose, sensitivity: float) -> float:
        return self.allowance(purpose).noise * sensitivity

    def sample(self, count: int) -> np.ndarray | None:
        """The units of one step, each taken independently. None stands for all."""
        rate = self.allowance("update").rate
        return None if rate == 1 else np.flatnonzero(self._noise.uniform(count).numpy() < rate)

    def allowance(self, purpose: Purpose) -> Allowance:
        if allowance := self.plan.allowance(purpose):
            return allowance
        raise Refusal("budget_spent", f"The job's plan has no budget for a release of the kind '{purpose}'.")

    def _noised(self, purpose: Purpose, exact: Tensor, sensitivity: float) -> Tensor:
        noise, std = self._draw(purpose, exact, sensitivity)
        return noise.to(exact.device).mul_(std).add_(exact)

    def _draw(self, purpose: Purpose, exact: Tensor, sensitivity: float) -> tuple[Tensor, float]:
        """Every release passes here. It gives standard normal noise, and the standard deviation to scale it to."""
        std = self.std(purpose, sensitivity)
        self.steps[purpose] += 1
        return self._noise.gaussian(len(exact)), std

    def _share(self, noise: Tensor, steps_of_std: float, cohort: int, coordinates: np.ndarray) -> np.ndarray:
        """This site's part of the noise, in whole steps. The sites that do not collude make up all of it."""
        honest = cohort - colluders_among(self.plan.colluders, cohort)
        share = max(steps_of_std / honest**0.5, _LEAST_STEPS_OF_NOISE)
        self.share_terms = hashlib.sha256(f"{share:.9g}".encode() + coordinates.astype("<i8").tobytes()).hexdigest()
        return whole_steps(noise.numpy(), 1 / share, cohort)


def noised_rows(
    mechanisms: Sequence[GaussianMechanism], purpose: Purpose, contributions: Contributions, clip: float
) -> Tensor:
    """As `noised`, for a stack of sites. Each draws its own noise on the host, and one copy takes it to the device."""
    exact = contributions.clipped_sum(clip)
    draws = (
        one._draw(purpose, own, one.sensitivity(contributions.diameter, clip))
        for one, own in zip(mechanisms, exact.unbind(), strict=True)
    )
    return torch.stack([noise.mul_(std) for noise, std in draws]).to(exact.device).add_(exact)


@dataclass(frozen=True)
class ExampleSums:
    """The mechanism as a strategy sees it, for figures to which each example of one split adds a row."""

    mechanism: GaussianMechanism
    #: The unit of each example, or None if each example is a unit of its own.
    owners: np.ndarray | None

    def noised_sums(
        self, purpose: Purpose, rows: Tensor, groups: Tensor, count: int, *, nonnegative: bool = False
    ) -> tuple[np.ndarray, float]:
        """The noised sum of each group's rows, as (count, width), and the noise's standard deviation."""
        mechanism, width, clip = self.mechanism, rows.shape[1], 1.0
        values = rows.cpu().double().numpy()
        cells = width * groups.cpu().numpy()[:, None] + np.arange(width)
        values, diameter = (values.clip(0), RIGHT_ANGLE) if nonnegative else (values, ANY_DIRECTION)
        contributions = Contributions.of_cells(cells, values, count * width, self.owners, diameter)
        if mechanism.plan.unit == "site":  # any data may replace the site's, so only a bound on the whole vector holds
            clip = mechanism.declared_size
            contributions = Contributions.of_vector(contributions.clipped_sum(1) * clip / max(len(rows), 1))
        std = mechanism.std(purpose, mechanism.sensitivity(contributions.diameter, clip))
        return mechanism.noised(purpose, contributions, clip).view(count, width).numpy(), std

    def noised_degrees(self, edges: Tensor, examples: Tensor, num_nodes: int) -> tuple[np.ndarray, float]:
        if self.owners is not None or self.mechanism.plan.unit == "site":
            raise RuntimeError("The capped histogram bounds one node, and this unit may have many.")
        return self.mechanism.noised_degrees(edges, examples, num_nodes)
