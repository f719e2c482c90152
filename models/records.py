"""Networks for examples that have no graph: an MLP, and the same behind two convolutions and poolings."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedatlas.errors import ConfigError
from fedatlas.models.base import Declaring, LayerPlan, Network, Output, activate, glorot
from fedatlas.models.euclidean import GraphLayer
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Role

KERNEL = 5
CHANNELS = (16, 32)
#: Each side must survive two convolutions and two halvings.
MIN_SIDE = 3 * KERNEL + 1
_CHUNK = 256


class Convolution(Declaring):
    """Followed by 2 × 2 max pooling and a ReLU."""

    def __init__(self, inputs: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight = self.declare("weight", glorot(inputs * KERNEL**2, outputs, generator), Role.FEATURES)
        self.bias = self.declare("bias", torch.zeros(outputs), Role.FEATURES)

    def forward(self, images: Tensor) -> Tensor:
        """In a stack, the sites' channels lie side by side, and each site is a group."""
        sites = self.weight.shape[:-2].numel()
        if isinstance(self.weight, Tensor):
            images = images.contiguous(memory_format=torch.channels_last)
            kernels = self.weight.mT.reshape(-1, images.shape[1] // sites, KERNEL, KERNEL)
            mapped = functional.conv2d(images, kernels, self.bias.flatten(), groups=sites)
        else:  # per-example clipping follows only products and sums, so it gets the same map patch by patch
            patches = functional.unfold(images, KERNEL).mT
            if len(self.weight.shape) == 2:
                mapped = patches @ self.weight + self.bias
            else:
                by_site = patches.unflatten(2, (sites, -1)).movedim(2, 0).flatten(1, 2) @ self.weight + self.bias
                mapped = by_site.transpose(0, 1).reshape(*patches.shape[:2], -1)
            mapped = mapped.mT.unflatten(2, (images.shape[2] - KERNEL + 1, -1))
        return functional.max_pool2d(mapped, 2).relu()


class RecordNetwork(Network):
    """`layers` dense layers. With one, and no convolutions, it is logistic regression."""

    stacks = True

    def __init__(self, settings: ModelSettings, spec: DataSpec, generator: torch.Generator) -> None:
        super().__init__()
        self.settings, self.image, columns = settings, spec.image, spec.num_features
        self.convolutions = nn.ModuleList()
        if settings.name == "cnn":
            if spec.image is None or min(spec.image[1:]) < MIN_SIDE:
                raise ConfigError(f"model=cnn needs images of at least {MIN_SIDE} pixels a side: use model=mlp.")
            (channels, height, width), self.patch_values = spec.image, KERNEL**2 * columns
            for outputs in CHANNELS:
                self.convolutions.append(Convolution(channels, outputs, generator))
                channels, height, width = outputs, (height - KERNEL + 1) // 2, (width - KERNEL + 1) // 2
            columns = channels * height * width
        sizes = [columns, *[settings.width] * (settings.layers - 1), spec.num_classes]
        roles = [*[Role.FEATURES] * (settings.layers - 1), Role.HEAD]
        self.layers = nn.ModuleList(
            GraphLayer(LayerPlan(inputs, outputs, 0, True, role), settings.personal_bias, generator)
            for inputs, outputs, role in zip(sizes, sizes[1:], roles, strict=False)
        )

    def forward(self, inputs: GraphInputs, rng: StepRng | None = None) -> Output:
        hidden = inputs.features.dense()
        if rng:
            hidden = rng.dropout(hidden, self.settings.input_dropout)
        if self.convolutions:
            parts = [hidden] if torch.is_grad_enabled() else hidden.split(_CHUNK, dim=-2)
            hidden = torch.cat(list(map(self._convolved, parts)), dim=-2)
        for index, layer in enumerate(cast(Iterable[GraphLayer], self.layers)):
            hidden = layer((activate(hidden, rng, self.settings.dropout) if index else hidden) @ layer.weight, [])
        return Output(hidden)

    def _convolved(self, rows: Tensor) -> Tensor:
        assert self.image is not None
        rows = rows.movedim(-2, 0)
        images = rows.unflatten(-1, self.image).flatten(1, -3)
        for convolution in self.convolutions:
            images = convolution(images)
        return images.unflatten(1, (*rows.shape[1:-1], CHANNELS[-1])).flatten(-3).movedim(0, -2)
