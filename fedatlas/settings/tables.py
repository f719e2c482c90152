"""Settings of the datasets that come as an account table and a transaction table."""

from datetime import date
from functools import lru_cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

import yaml
from pydantic import Field, field_validator, model_validator

from fedatlas.errors import suggest
from fedatlas.settings.base import omissible
from fedatlas.settings.dataset import DatasetSettings, Metric, OwnDataSettings, Partition, as_texts

SCHEMA_FILE = "schema.yaml"


class RecordsSettings(DatasetSettings):
    """A site with such data writes its own report, with boosted trees as the rival."""

    metric: Metric = "average_precision"
    #: The share of accounts that the site can look into. By default, the share of its labels that are positive.
    alert_budget: float | None = Field(default=None, gt=0, lt=1)
    #: Under the units for accounts: the public end of the data, from which ages count. It overrules the schema's.
    as_of: str | None = omissible(None)

    @field_validator("as_of", mode="before")
    @classmethod
    def _as_text(cls, time: Any) -> Any:
        return str(time) if isinstance(time, int | float | date) else time


class BanksSettings(RecordsSettings):
    source: ClassVar[str] = "fedatlas.datasets.generated.banks"
    generated: ClassVar[bool] = True

    kind: Literal["banks"] = "banks"
    name: str = "banks"
    #: The accounts of a typical bank. Each has between 0.6 and 1.6 times as many.
    accounts: int = Field(default=3000, ge=50, le=5_000_000)
    #: The share of a typical bank's accounts that take part in fraud.
    fraud_share: float = Field(default=0.04, gt=0, le=0.25)


class TablesSettings(RecordsSettings, OwnDataSettings):
    """`sites` are folders made by `fedatlas init`."""

    source: ClassVar[str] = "fedatlas.datasets.source"
    has_counterparties: ClassVar[bool] = True

    kind: Literal["tables", "transactions"] = "tables"
    name: str = "tables"
    #: How a single folder is cut.
    partition: Partition = "random"
    #: The column by which a single folder is cut instead. It may be two, one for each end of an edge.
    owner: tuple[str, ...] = omissible((), max_length=2)
    #: The share of the labelled rows for training, or in a log the share of its span of time.
    train_share: float = Field(default=0.6, gt=0, lt=1)
    #: The same for validation. The rest is for testing.
    val_share: float = Field(default=0.2, ge=0, lt=1)
    #: The last label times of training and of validation, as in `[2024-06-30,2024-09-30]`. By default the shares place
    #: them.
    cutoffs: tuple[str, str] | None = None
    #: False splits by id when `cutoffs` is not given. Privacy needs that: one account can move a placed cut-off.
    place_cutoffs: bool = True
    #: Set by `resume` and `refresh` for a run of release 0.1.0, in which an account read edges from after its label.
    legacy_reading: bool = omissible(False)

    _cutoffs_as_texts = field_validator("cutoffs", "owner", mode="before")(as_texts)

    @field_validator("partition", mode="before")
    @classmethod
    def _point_to_owner(cls, way: Any) -> Any:
        if way not in (ways := get_args(Partition)):
            raise ValueError(
                f"unknown value {way!r}. {suggest(str(way), ways)} To cut by a column, give dataset.owner."
            )
        return way

    @model_validator(mode="after")
    def _cut_one_folder_one_way(self) -> Self:
        if self.owner and len(self.sites) > 1:
            raise ValueError("owner cuts one folder into sites, and dataset.sites names several.")
        if self.owner and self.partition != "random":
            raise ValueError("owner and partition are two ways to cut a folder: give one.")
        return self

    @model_validator(mode="after")
    def _leave_a_test_share(self) -> Self:
        if self.train_share + self.val_share >= 1:
            raise ValueError("train_share and val_share must add up to less than 1, to leave a test set.")
        return self

    def missing_for_simulation(self) -> str | None:
        if self.sites:
            return None
        return "dataset.sites: name the folders that `fedatlas init` made, as in 'dataset.sites=[DIR1,DIR2]'."

    def with_steady_split(self) -> Self:
        """A cut-off that is placed by the labels' times can move with one label, and take a day's labels along."""
        return self.model_copy(update={"place_cutoffs": False})


class TransactionsSettings(TablesSettings):
    """`sites` are folders made by `fedatlas init --predict edges`. The shares are of the time that the log spans."""

    source: ClassVar[str] = "fedatlas.datasets.logs"
    scores_transactions: ClassVar[bool] = True

    kind: Literal["transactions"] = "transactions"
    name: str = "transactions"
    train_share: float = Field(default=0.625, gt=0, lt=1)
    val_share: float = Field(default=0.125, ge=0, lt=1)
    #: The first time of training. Earlier transactions only fill the windows. By default, two label delays in.
    start: str | None = None

    @field_validator("start", mode="before")
    @classmethod
    def _start_as_text(cls, time: Any) -> Any:
        return cls._as_text(time)


def holds_a_log(folder: Path) -> bool:
    return stated_in(folder / SCHEMA_FILE, "predict") == "edges"


def stated_in(file: Path, *keys: str) -> Any:
    """Return one value of a YAML file as text, or None if it is absent or null.

    An unreadable file also gives None, since whatever reads the folder next says what is wrong with it.
    """
    try:
        value = reduce(getitem, keys, _parsed(file.read_bytes()))
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError):
        return None
    return None if value in ("", "~", "null") else value


@lru_cache(maxsize=4)
def _parsed(content: bytes) -> Any:
    return yaml.load(content, yaml.BaseLoader)
