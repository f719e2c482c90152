"""FedGTA (Li et al. 2023): a site describes its predictions, once they have been smoothed over its graph."""

import math

import numpy as np
import torch

from fedatlas.protocol.messages import Arrays
from fedatlas.strategies.client import ClientStrategy
from fedatlas.strategies.similarity.settings import FedGtaSettings

_RESTART = 0.5


class FedGtaClient(ClientStrategy[FedGtaSettings]):
    @torch.no_grad()
    def upload(self) -> Arrays:
        inputs, moments = self.site.training.inputs, []
        smoothed = predicted = self.site.network(inputs).logits.softmax(dim=1)
        around = inputs.undirected_mean if inputs.graph.relations else inputs.neighbours("symmetric")[0]
        for _ in range(self.settings.hops):
            smoothed = torch.lerp(around @ smoothed, predicted, _RESTART)
            centred = smoothed - smoothed.mean(dim=1, keepdim=True)
            moments += [centred.pow(order).mean(dim=0) for order in range(1, self.settings.moments + 1)]
        # No term of an entropy is above 1/e.
        sureness = (1 / math.e - torch.special.entr(smoothed)).sum(dim=1).double()
        confidence = float((inputs.adjacency.lengths() + 1).double() @ sureness)
        return {
            "moments": self.site.blur(torch.cat(moments).cpu().numpy()),
            "confidence": np.array([max(confidence, 1e-6)], np.float32),
        }
