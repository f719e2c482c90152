"""Settings of the datasets that come as ready graphs."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from fedatlas.settings.base import omissible
from fedatlas.settings.dataset import DatasetSettings, Partition, as_texts
from fedatlas.settings.pyg import PygLabelSettings


def _check_shares(shares: tuple[float, float, float]) -> tuple[float, float, float]:
    if min(shares) < 0 or shares[0] == 0 or sum(shares) > 1 + 1e-9:
        raise ValueError(
            f"needs training, validation and test shares that add up to at most 1, the first above 0: {list(shares)}."
        )
    return shares


Shares = Annotated[tuple[float, float, float], AfterValidator(_check_shares)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
Family = Literal["scale_free", "small_world", "bipartite"]


class PublicSettings(DatasetSettings):
    """One public graph, cut into sites."""

    source = "fedatlas.datasets.public"

    #: The format of the dataset's files. Its file in `conf/dataset/` sets it.
    reader: Literal["planetoid", "amazon", "heterophilous", "webkb", "actor", "ogb"]
    #: The dataset's folder under `data_root`.
    folder: str = Field(pattern=r"^\w[\w.-]*$")
    #: Whether missing files are downloaded.
    download: bool = True
    #: Downloads to accept besides the pinned ones.
    sha256: Annotated[tuple[Sha256, ...], BeforeValidator(as_texts)] = omissible(())
    #: Whether only the largest connected component is used.
    largest_component: bool = True
    #: The random shares for training, validation and testing.
    split: Shares = (0.2, 0.4, 0.4)
    #: How the graph is cut into sites.
    partition: Partition = "metis"
    #: `label_skew`: the Dirichlet parameter. A lower one gives more skew.
    concentration: float = Field(0.5, gt=0)
    #: Site i adds i mod this to every class number, so that groups of sites disagree on the labels.
    label_groups: int = Field(1, ge=1)


class FamiliesSettings(DatasetSettings):
    """Generated sites whose graphs come from different random-graph families."""

    source = "fedatlas.datasets.generated.families"
    generated = True

    #: Site i is of family i mod the length of this list.
    families: tuple[Family, ...] = Field(("scale_free", "small_world", "bipartite"), min_length=1)
    #: About how many nodes a site has.
    nodes: int = Field(400, ge=40, le=1_000_000)
    #: The random shares for training, validation and testing.
    split: Shares = (0.2, 0.4, 0.4)


class SavedSettings(PygLabelSettings, DatasetSettings):
    """Graphs that the Python API has put in a folder for the sites to read."""

    source = "fedatlas.datasets.pyg.saved"

    #: Where the graphs are stored. `fedatlas.run` sets it.
    path: str
    #: How many graphs are stored. `fedatlas.run` sets it.
    count: int = Field(ge=1)
    #: How a single graph is cut, if `sites` is more than 1.
    partition: Partition = omissible("metis")
    #: `label_skew`: the Dirichlet parameter. A lower one gives more skew.
    concentration: float = omissible(0.5, gt=0)
    #: The random shares for training, validation and testing.
    split: Shares = (0.2, 0.4, 0.4)
    #: Whether edges have a direction. By default a PyG model gets them as they are, and ours take each both ways.
    directed: bool | None = omissible(None)
    #: For `HeteroData`: the types of node that are a public code list.
    codes: Annotated[tuple[str, ...], BeforeValidator(as_texts)] = omissible(())
    #: What `fedatlas.run` found in the graphs, for the run to say. It sets this itself.
    findings: tuple[str, ...] = omissible(())

    def file_of(self, index: int) -> Path:
        return Path(self.path, f"{index}.safetensors")

    def notes(self) -> list[str]:
        return list(self.findings)

    def fixed_site_count(self) -> int | None:
        return self.count if self.count > 1 else None

    def anchored(self, folder: Path) -> Self:
        return self.model_copy(update={"path": str(folder / Path(self.path).expanduser())})
