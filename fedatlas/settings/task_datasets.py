"""Settings of the datasets whose examples are images, vectors, whole graphs or links."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.dataset import DatasetSettings, Metric, OwnDataSettings, TaskLevel, as_texts
from fedatlas.settings.formats import CellFormat
from fedatlas.settings.graph_datasets import Shares
from fedatlas.settings.privacy import Unit

SCORED_QUERIES = 6000
LAYOUT_FILE = "layout.yaml"
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | Path) else value)]


class SyntheticSettings(DatasetSettings):
    """Synthetic(α, β) of Li et al. 2020: α sets how far the sites' labelling rules differ, and β their inputs."""

    source = "fedatlas.datasets.generated.synthetic"
    level = "record"
    generated = True

    #: How much the sites' true models differ.
    alpha: float = Field(1.0, ge=0, le=100)
    #: How much the sites' inputs differ.
    beta: float = Field(1.0, ge=0, le=100)
    #: The random shares for training, validation and testing.
    split: Shares = (0.7, 0.1, 0.2)


class FilesSettings(OwnDataSettings):
    """`sites` or `path` name the user's own files. Without either, `public` names some under `data_root`."""

    name: Text
    #: One file or folder, which is dealt out to `sites` sites.
    path: Text | None = None
    #: The sites' paths under `data_root`.
    public: tuple[str, ...] = ()

    _public_as_texts = field_validator("public", mode="before")(as_texts)

    @field_validator("public")
    @classmethod
    def _stay_under_the_root(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        for path in paths:
            if Path(path).is_absolute() or ".." in Path(path).parts:
                raise ValueError(f"{path} is not under data_root. Name it as dataset.path.")
        return paths

    @model_validator(mode="after")
    def _refuse_both(self) -> Self:
        if self.sites and self.path:
            raise ValueError("give path, for one file or folder, or sites, for one at each site, and not both.")
        return self

    def paths(self, data_root: Path) -> list[Path]:
        if own := self.sites or (self.path and [self.path]):
            return list(map(Path, own))
        return [data_root / path for path in self.public]

    def missing_for_simulation(self) -> str | None:
        if self.paths(Path()):
            return None
        return f"dataset={self.kind} needs files: give dataset.path=PATH, or 'dataset.sites=[PATH1,PATH2]'."

    def anchored(self, folder: Path) -> Self:
        path = self.path and str((folder / Path(self.path).expanduser()).resolve())
        return super().anchored(folder).model_copy(update={"path": path})


class Layout(StrictModel):
    """What the server learns of images or a TU folder. A private run may not read it off the data."""

    #: The names of the classes, or a count for the numbers from 0. An example of any other class counts as unlabelled.
    classes: tuple[int | str, ...] | None = omissible(None, min_length=2, max_length=1000)

    @field_validator("classes", mode="before")
    @classmethod
    def _as_classes(cls, value: Any) -> Any:
        if isinstance(value, int | str) and str(value).isdecimal():
            return tuple(range(min(int(value), 1001)))
        if not isinstance(value, list | tuple):
            return value
        names = [int(text) if re.fullmatch(r"0|-?[1-9][0-9]*", text) else text for text in map(str, value)]
        if len(set(names)) < len(names):
            raise ValueError("a class is listed twice.")
        return names


class GraphLayout(Layout):
    #: For each column of node labels, how many values it has from 0 up. Any other value sets no input.
    node_labels: tuple[Annotated[int, Field(ge=1, le=1000)], ...] | None = omissible(None)

    _node_labels_as_texts = field_validator("node_labels", mode="before")(as_texts)


class ImagesSettings(Layout, FilesSettings):
    source = "fedatlas.datasets.images"
    level = "record"

    #: The shares for training, validation and testing. A hash of an image decides its part.
    split: Shares = (0.7, 0.1, 0.2)
    #: Image files are scaled to this many pixels a side. Arrays keep their size.
    side: int = Field(32, ge=4, le=512)
    #: A rehearsal keeps at most this many images at each site.
    per_site: int | None = Field(None, ge=1)
    #: Site i turns its images by i mod this many parts of a full turn.
    rotation_groups: Literal[1, 2, 4] = 1


class GraphSetSettings(GraphLayout, FilesSettings):
    source = "fedatlas.datasets.graph_sets"
    level = "graph"

    #: The shares for training, validation and testing.
    split: Shares = (0.8, 0.1, 0.1)
    #: False splits by a hash of each graph, so that no graph's label can move another.
    stratified: bool = True
    #: Read a TU folder's continuous node attributes beside its node labels. They are read anyway if it has no labels.
    attributes: bool = False

    @model_validator(mode="before")
    @classmethod
    def _find_by_name(cls, values: Any) -> Any:
        if isinstance(values, dict) and not values.get("public") and values.get("name") not in (None, "tu"):
            return {**values, "public": values["name"]}
        return values

    def missing_for_simulation(self) -> str | None:
        reason = super().missing_for_simulation()
        return reason and f"{reason} For a folder under data_root, give dataset.name=NAME."

    def with_steady_split(self) -> Self:
        return self.model_copy(update={"stratified": False})


class LinkFormat(CellFormat):
    """The options of `fedatlas init` that a run takes for a link file which has no mapping."""

    #: The file's columns by name or by number from 1, in the order of the kind's usual ones, as in `[1,3,2]` or
    #: `[from,to,day+clock]`. Interactions with two have no time.
    columns: tuple[str, ...] = ()
    #: With numbered columns: whether the first row is a header. By default it is if it has a usual name, or a word over
    #: a column of figures.
    header: bool | None = omissible(None)
    #: The sheet of a workbook.
    sheet: Text | None = omissible(None)
    #: Whether a time is a `date`, or a `number` of steps that only looks like one.
    time_type: Literal["date", "number"] | None = omissible(None)

    _columns_as_texts = field_validator("columns", mode="before")(as_texts)

    @classmethod
    def within(cls, values: Mapping[str, Any]) -> "LinkFormat":
        return LinkFormat.checked({key: values[key] for key in LinkFormat.model_fields if key in values})


class LinksSettings(LinkFormat, FilesSettings):
    source = "fedatlas.drafting.links.source"
    level: ClassVar[TaskLevel] = "link"
    usual_site_count = 3
    #: The privacy units that hold, the usual one first, and why no other does.
    units: ClassVar[tuple[Unit, ...]]
    why_no_other_unit: ClassVar[str]

    metric: Metric = "mrr"
    #: The most queries that a validation or test score takes, since each is ranked against every candidate.
    scored_queries: int = omissible(SCORED_QUERIES, ge=1)

    @property
    def usual_unit(self) -> Unit:
        return self.units[0]

    @property
    def file_format(self) -> LinkFormat:
        return LinkFormat.within(dict(self))

    @property
    def needs_pins(self) -> bool:
        """The public datasets under `data_root` hold nothing that a row could give away."""
        return self.row_by_row and bool(self.sites or self.path)


class InteractionsSettings(LinksSettings):
    units = ("entity", "site")
    why_no_other_unit = "A user is known by their other items, so one of them cannot be protected apart."

    metric: Metric = "ndcg_at_10"
    #: The shares of each user's items for training, validation and testing, the earliest first.
    split: Shares = (0.7, 0.1, 0.2)


class TriplesSettings(LinksSettings):
    units = ("record", "entity", "site")
    why_no_other_unit = "A record is one fact, and an entity is a term outside the vocabulary, such as a patient."

    #: The shares of the facts for training, validation and testing, unless a folder has a file for each.
    split: Shares = (0.8, 0.1, 0.1)
    #: For a trial of term matching: each site treats this share of the agreed terms as unmapped.
    hide_names: float = Field(0, ge=0, le=0.9)


class EventsSettings(LinksSettings):
    units = ("site",)
    why_no_other_unit = "Both ends of an event are people, and neither has a shared embedding."

    #: Each site's events are cut, by time, into this many windows of equal size.
    windows: int = Field(10, ge=2, le=1000)
    #: The window to predict. By default it is the last.
    window: int | None = Field(None, ge=2)
    #: Train on only this many of the windows before it. All earlier events still count as the graph.
    recent: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _keep_the_window_in_range(self) -> Self:
        if self.window and self.window > self.windows:
            raise ValueError(f"window={self.window}, but there are {self.windows} windows.")
        return self
