"""The server's learned attention over uploads."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.adam import Adam


class Attention:
    """Site i's weight in its group's prototype is softmax_i(cos(A u_i, A c) / τ), with c the group's mean upload."""

    def __init__(self, width: int, temperature: float, rate: float) -> None:
        self.matrix = torch.eye(width)
        self.adam = Adam.starting(self.matrix)
        self.temperature, self.rate = temperature, rate

    def weights(self, uploads: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """One weight for each row of `uploads`; they sum to 1 in each group."""
        return self._attend(self.matrix, uploads, groups)[1].sum(dim=1).numpy()

    def learn(self, uploads: np.ndarray, groups: np.ndarray) -> float:
        """One step that pulls each upload towards its own group's prototype, away from the others. Gives the loss."""
        matrix = self.matrix.clone().requires_grad_()
        mapped, weights, membership = self._attend(matrix, uploads, groups)
        similarity = _cosines(mapped, weights.T @ mapped)
        # The cross-entropy alone would be zero when there is one group.
        loss = functional.cross_entropy(similarity / self.temperature, membership)
        loss = loss + (1 - (similarity * membership).sum(dim=1)).mean()
        # Adam moves every entry by about its rate, so a row of the identity would be gone in 1 / (rate × width) steps.
        self.adam.step(self.matrix, torch.autograd.grad(loss, matrix)[0], self.rate / len(matrix))
        return loss.item()

    def _attend(self, matrix: Tensor, uploads: np.ndarray, groups: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        membership = torch.tensor(groups[:, None] == np.unique(groups), dtype=torch.float32)
        mapped = torch.tensor(uploads, dtype=torch.float32) @ matrix
        scores = _cosines(mapped, membership.T @ mapped) / self.temperature
        return mapped, scores.masked_fill(membership == 0, -torch.inf).softmax(dim=0), membership


def _cosines(rows: Tensor, centres: Tensor) -> Tensor:
    return functional.normalize(rows, dim=1) @ functional.normalize(centres, dim=1).T
