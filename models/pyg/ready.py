"""PyG's ready models."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator

from fedatlas.models.pyg.settings import ADAPTERS, Networks, PygModelSettings
from fedatlas.models.settings import EUCLIDEAN, CnnSettings

if TYPE_CHECKING:
    from torch import nn

#: PNA scales by a mean degree. A site's own would be a figure of its data, so all take degrees 1 to 10 as usual.
USUAL_DEGREES = [0, *[1] * 10]


class BasicGnnSettings(PygModelSettings):
    #: The class in `torch_geometric.nn`.
    pyg_class: ClassVar[str]

    def build(self, in_channels: int, out_channels: int, edge_dim: int | None) -> "nn.Module":
        import torch_geometric

        return getattr(torch_geometric.nn, self.pyg_class)(
            in_channels,
            self.width,
            self.layers,
            out_channels,
            dropout=self.dropout,
            norm="batch_norm" if self.batch_norm else None,
            jk="last" if self.head else None,
            **self.options(edge_dim),
        )

    def options(self, edge_dim: int | None) -> dict[str, Any]:
        return {}


class GraphSageSettings(BasicGnnSettings):
    pyg_class = "GraphSAGE"


class EdgeCnnSettings(BasicGnnSettings):
    pyg_class = "EdgeCNN"


class GatSettings(BasicGnnSettings):
    pyg_class = "GAT"

    #: The number of attention heads.
    heads: int = Field(4, ge=1, le=64)

    @model_validator(mode="after")
    def _share_the_width_evenly(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} cannot be shared among heads={self.heads}: change one of them.")
        return self

    def options(self, edge_dim: int | None) -> dict[str, Any]:
        return {"heads": self.heads, "residual": self.root, "edge_dim": edge_dim}


class GatV2Settings(GatSettings):
    def options(self, edge_dim: int | None) -> dict[str, Any]:
        return super().options(edge_dim) | {"v2": True}


class PnaSettings(BasicGnnSettings):
    pyg_class = "PNA"

    def options(self, edge_dim: int | None) -> dict[str, Any]:
        import torch

        return {
            "aggregators": ["mean", "min", "max", "std"],
            "scalers": ["identity", "amplification", "attenuation"],
            "deg": torch.tensor(USUAL_DEGREES),
            "edge_dim": edge_dim,
        }


class GinSettings(BasicGnnSettings):
    """PyG's for nodes, and ours for whole graphs."""

    pyg_class = "GIN"
    networks: ClassVar[Networks] = {"node": ADAPTERS["node"], "graph": EUCLIDEAN["graph"]}
    weighting = "sum"


class MlpSettings(PygModelSettings):
    """PyG's for nodes, whose edges it leaves out, and ours for images and vectors."""

    networks: ClassVar[Networks] = {"node": ADAPTERS["node"], **CnnSettings.networks}

    def build(self, in_channels: int, out_channels: int, edge_dim: int | None) -> "nn.Module":
        from torch_geometric.nn import MLP

        sizes = [in_channels, *[self.width] * (self.layers + self.head - 1), out_channels]
        return MLP(sizes, dropout=self.dropout, norm="batch_norm" if self.batch_norm else None)
