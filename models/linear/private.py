"""Newton's method under differential privacy. The server filters the noise out of the sums of all rounds.

Round 1 finds the inputs' means, around which the rows are shorter and need less noise. Each later round sends a
gradient and a Hessian. A row's weight in them is the largest that keeps it within their bounds for any label that
it could have. So no label is clipped, and a model that is right has no bias (Mallows's weights).
"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from fedatlas.models.linear.families import Derivatives, Family, Rows
from fedatlas.models.linear.newton import WEAK_L2, Estimates, LinearSolver, State, packed, shortened, unpacked
from fedatlas.models.linear.quadratic import Quadratic
from fedatlas.privacy.contributions import ANY_DIRECTION, RIGHT_ANGLE, Contributions, UnitBatch

#: So many zeros go with the sums. They show the server the noise, whichever sites took part.
_ZEROS = 512
#: The Hessian's share of a unit's squared length starts high, since the first gradients are soon out of date.
_FIRST_SHARE, _LAST_SHARE, _FADING = 0.7, 0.25, 0.6
_DISPERSION_SHARE = 0.02
#: In round 1: the shares of the row's count, of its direction and of its label.
_OPENING_SHARES = np.array([0.05, 0.7, 0.25])
#: The relative error in carrying a gradient to other parameters, as the loss is not quadratic.
_BENDING = 0.2
#: Sums whose weight has changed by more than this share are of other sites, as when FedDK splits them.
_OTHER_SITES = 0.2
#: An entry of the Hessian within so many standard deviations of its noise counts as zero. Most inputs are unrelated.
_THRESHOLD = 2.5
#: A step assumes at least this curvature, in multiples of the root mean square of the noise's eigenvalues.
_DAMPING = 1.0
#: Holds an intercept near its last value where the noise hides its curvature.
_INTERCEPT_L2 = 0.1
#: By this much the squared length of a last step, in standard errors, may pass the number of parameters.
_SETTLED = 10


class PrivateNewton(LinearSolver):
    """A block's figures are the noise variances of its gradient and its Hessian, and its gradients' summed squares."""

    def state(self, values: np.ndarray | None = None) -> State:
        return State(self.family, values, with_variance=False)

    def sums_size(self, values: np.ndarray) -> int:
        state, family = self.state(values), self.family
        if not state.step:
            return _ZEROS + 2 + family.inputs + family.task.tally_size(family.outputs)
        return int(_ZEROS + state.gradient.size + state.hessian.size + family.blocks)

    def contributions(self, state: State, rows: Rows) -> Contributions:
        """What each unit adds to the next sums. That is the mean over its rows, and is at most 1 long."""
        inputs = np.nan_to_num(rows.inputs - state.centre.astype(np.float64), nan=0, posinf=0, neginf=0)
        rows = rows._replace(inputs=inputs)
        with np.errstate(all="ignore"):
            return self._derivatives(state, rows) if state.step else self._means(state, rows)

    def take(self, values: np.ndarray, sums: np.ndarray, weight: float) -> None:
        state, noise = self.state(values), float(np.mean(sums[:_ZEROS] ** 2)) + 1e-12
        if state.step:
            growth = weight / state.weight[0]
            for block, own in enumerate(sums[_ZEROS:].reshape(self.family.blocks, -1)):
                self._filter(state, block, own, noise, growth)
                self._step(state, block)
        else:
            self._place(state, sums[_ZEROS:], noise)
        state.steps += 1
        state.weight[:] = weight

    def estimates(self, state: State) -> Iterator[Estimates]:
        for block in range(self.family.blocks):
            # The damping that steadies a step would pass for information. Here the Hessian's noise counts as noise.
            damped = self._quadratic(state, block)
            distance = np.trace(damped.covariance(l2 := self._l2(damped), damped.hessian))
            quadratic = self._quadratic(state, block, 0, distance)
            l2 = min(l2, WEAK_L2) if self.settings.l2 is None else l2
            covariance = quadratic.covariance(l2, quadratic.hessian)
            # Once the fit has settled, its steps are no longer than the noise makes them.
            step = state.point[block] - state.anchor[block]
            converged = bool(state.step > 1 and step @ damped.hessian @ step < len(step) + _SETTLED)
            yield Estimates(quadratic.minimum(l2), (covariance,), np.empty((len(covariance), 0)), l2, converged)

    def _means(self, state: State, rows: Rows) -> Contributions:
        """Each row's direction, from which the inputs' means follow, and the task's tally of its label."""
        family, count = self.family, len(rows.labels)
        directions = np.column_stack([np.ones(count), rows.inputs])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        cells, tallies = family.task.tally(rows.labels, family.outputs)
        cells = _ZEROS + np.hstack([np.tile(np.arange(family.inputs + 2), (count, 1)), family.inputs + 2 + cells])
        parts = zip(_OPENING_SHARES**0.5, (np.ones((count, 1)), directions, tallies), strict=True)
        values = np.hstack([scale * part for scale, part in parts]) * _shares(rows)[:, None]
        size = self.sums_size(state.values)
        return Contributions.of_cells(cells, values, size, rows.owners, _diameter(_OPENING_SHARES[1]))

    def _place(self, state: State, sums: np.ndarray, noise: float) -> None:
        """Set the centre, the radius and the first intercepts."""
        family, std = self.family, noise**0.5
        (count, weight), totals, tallies = np.split(sums, [2, family.inputs + 2])
        weight = max(weight, 3 * std)
        # A mean that the noise could have made stays near zero.
        shift = totals / weight * (1 - noise / np.maximum(totals**2, noise))
        length = count / weight * (_OPENING_SHARES[1] / _OPENING_SHARES[0]) ** 0.5
        state.radius[:] = np.clip(length**2 - shift @ shift, 1, 1 + family.inputs) ** 0.5
        state.centre += shift
        if state.fitted.any():  # from an earlier run
            slopes = state.fitted[:, family.intercepts :].reshape(family.blocks, -1, family.inputs)
            intercepts = state.fitted[:, : family.intercepts] + slopes @ shift @ family.tie
        else:
            baseline = family.task.baseline(np.maximum(tallies, std) / _OPENING_SHARES[2] ** 0.5)
            intercepts = baseline[-family.blocks * family.intercepts :].reshape(family.blocks, -1)
        state.point[:, : family.intercepts] = state.fitted[:, : family.intercepts] = intercepts

    def _derivatives(self, state: State, rows: Rows) -> Contributions:
        """The gradient may point any way. No two Hessians, or squared lengths, are more than a right angle apart."""
        family, inputs = self.family, rows.inputs
        logits = family.model(state.point, np.zeros(family.inputs)).logits(inputs)
        blocks = [
            Derivatives(*(np.nan_to_num(part, nan=0, posinf=0, neginf=0) for part in one))
            for one in family.bounded_derivatives(logits, rows.labels)
        ]
        squares, cap = np.einsum("ij,ij->i", inputs, inputs), self._cap(state)
        lengths = np.sqrt(sum(_squared_lengths(family, one, squares) for one in blocks))
        first, second = family.bounds(logits)
        # The bounds are the larger, but for rounding. The guarantee rests on the true lengths.
        most = np.maximum(lengths, [first * np.sqrt(1 + squares), second * (1 + squares)])
        weights = np.nan_to_num(_shares(rows) / np.maximum(most[0], most[1] / cap), nan=0, posinf=0)
        owners = np.arange(len(inputs)) if rows.owners is None else rows.owners
        scales = self._scales(state)
        of_gradients, of_hessians = (np.bincount(owners, np.nan_to_num(weights * one)) for one in lengths)
        norms = np.linalg.norm(scales * np.column_stack([of_gradients, of_hessians, of_gradients**2]), axis=1)

        def add_to(total: Tensor, factors: Tensor) -> None:
            kept, parts = weights * factors.double().numpy()[owners], [np.zeros(_ZEROS)]
            for one in (one.weighted(kept) for one in blocks):
                if rows.owners is None:
                    spread = _squared_lengths(family, one, squares)[0].sum()
                else:
                    spread = (family.unit_gradients(inputs, one.first, owners) ** 2).sum()
                sums = family.gradient(inputs, one.first), packed(family.hessian(inputs, one.second)), [spread]
                parts += [scale * np.asarray(part) for scale, part in zip(scales, sums, strict=True)]
            total += torch.from_numpy(np.concatenate(parts))

        batches = [UnitBatch(torch.from_numpy(norms), add_to)]
        return Contributions(self.sums_size(state.values), batches, _diameter(scales[0] ** 2))

    def _cap(self, state: State) -> float:
        """The greatest Frobenius norm of a unit's Hessian, when its gradient is at most 1 long."""
        return self.family.usual_curvature * float(np.nan_to_num(state.radius[0]).clip(1, 1e6))

    def _scales(self, state: State) -> np.ndarray:
        """What this round's gradient, Hessian and squared length are multiplied by."""
        share = _LAST_SHARE + (_FIRST_SHARE - _LAST_SHARE) * _FADING ** max(state.step - 1, 0)
        return np.sqrt([1 - share - _DISPERSION_SHARE, share, _DISPERSION_SHARE]) / [1, self._cap(state), 1]

    def _filter(self, state: State, block: int, sums: np.ndarray, noise: float, growth: float) -> None:
        """Blend this round's sums with the earlier ones, by the variance that each has now."""
        scales, size = self._scales(state), self.family.size
        gradient, hessian, squares = sums[:size] / scales[0], sums[size:-1] / scales[1], sums[-1] / scales[2]
        new, old = noise / scales[:2] ** 2, state.figures[:2, block].astype(np.float64)
        gains = np.ones(2)
        if state.step > 1:
            step, earlier = state.point[block] - state.anchor[block], unpacked(state.hessian[block])
            # The Hessian mostly changes by a factor, which its trace shows with little noise.
            before, doubt = max(np.trace(earlier), 0), size * (new[1] + old[1] * growth**2)
            factor = max(
                growth + (np.trace(unpacked(hessian)) - growth * before) * before / (before**2 + 25 * doubt), 0
            )
            state.hessian[block] *= factor
            state.figures[2, block] *= factor
            old[1] *= factor**2
            changed = max(np.mean((hessian - state.hessian[block]) ** 2) - 1.05 * (new[1] + old[1]), 0)
            carried = old[1] / 2 * (step @ step) + _BENDING**2 * np.mean((earlier @ step) ** 2)
            stale = old + np.array([carried, changed])
            gains = stale / (stale + new)
            if abs(growth - 1) > _OTHER_SITES:
                gains[0] = 1
        state.anchor[block] += gains[0] * (state.point[block] - state.anchor[block])
        state.gradient[block] += gains[0] * (gradient - state.gradient[block])
        state.hessian[block] += gains[1] * (hessian - state.hessian[block])
        state.figures[:2, block] = (1 - gains) ** 2 * old + gains**2 * new
        state.figures[2, block] += gains[0] * (squares - state.figures[2, block])

    def _step(self, state: State, block: int) -> None:
        quadratic = self._quadratic(state, block)
        step = shortened(quadratic.minimum(self._l2(quadratic)) - quadratic.point)
        step /= max(np.linalg.norm(step) / self.family.trust_radius, 1)
        state.point[block] = state.fitted[block] = quadratic.point + step

    def _l2(self, quadratic: Quadratic) -> float:
        return quadratic.likeliest_l2(1) if self.settings.l2 is None else max(self.settings.l2, 0.01 * WEAK_L2)

    def _quadratic(self, state: State, block: int, damping: float = _DAMPING, distance: float = 0) -> Quadratic:
        """The negative log-likelihood of the parameters, given the noised gradient.

        `distance` is the expected squared distance to the true parameters, over which the Hessian carries the gradient.
        """
        gradient_noise, hessian_noise, squares = state.figures[:, block].tolist()
        hessian, entry_noise = unpacked(state.hessian[block]), hessian_noise / 2 + 1e-24
        curvatures, axes = np.linalg.eigh(_denoised(hessian, entry_noise))
        doubt = (entry_noise * len(hessian)) ** 0.5
        curvatures = np.hypot(curvatures.clip(0), damping * doubt)
        dispersion = max(squares, 0) / max(np.trace(hessian), doubt)
        trust = curvatures / (dispersion * curvatures + gradient_noise + entry_noise * distance + 1e-12)
        gradient = axes @ (trust * (state.gradient[block] @ axes))
        anchor = state.anchor[block].astype(np.float64)
        precision = axes * (trust * curvatures) @ axes.T
        precision[np.diag_indices(self.family.intercepts)] += _INTERCEPT_L2
        return Quadratic(self.family, anchor, gradient, precision)


def _denoised(matrix: np.ndarray, noise: float) -> np.ndarray:
    """Keep the entries that stand out of noise of this variance, and then the eigenvalues of the rest that do.

    The first are such as the values of one category. The second are faint correlations among many inputs.
    """
    rest = matrix / np.maximum(matrix**2 / (_THRESHOLD**2 * noise), 1)
    np.fill_diagonal(rest, 0)
    values, axes = linalg.eigh(rest.astype(np.float32), driver="evd")
    # The eigenvalues of the noise lie within twice their root mean square (Wigner's semicircle).
    kept = np.sign(values) * np.sqrt((values**2 - 4 * noise * len(matrix)).clip(0))
    return np.asarray(matrix - rest + axes * kept @ axes.T)


def _diameter(signed_share: float) -> float:
    """Of contributions of which this share may point any way, and the rest lies within a right angle."""
    return float((signed_share * ANY_DIRECTION**2 + (1 - signed_share) * RIGHT_ANGLE**2) ** 0.5)


def _shares(rows: Rows) -> np.ndarray:
    """Each row's share of its unit."""
    return np.ones(len(rows.labels)) if rows.owners is None else 1 / np.bincount(rows.owners)[rows.owners]


def _squared_lengths(family: Family, derivatives: Derivatives, squares: np.ndarray) -> np.ndarray:
    """(2, rows): of each row's gradient and Hessian. `squares` is the squared length of its inputs."""
    first, second = derivatives
    half_tied = second @ family.tie.T
    of_gradient = (first**2).sum(axis=1) + ((first @ family.tie.T) ** 2).sum(axis=1) * squares
    plain, mixed, tied = ((one**2).sum(axis=(1, 2)) for one in (second, half_tied, family.tie @ half_tied))
    return np.array([of_gradient, plain + 2 * mixed * squares + tied * squares**2])
