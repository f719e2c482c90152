"""The settings of a run. The defaults live here; `conf/` holds what differs from them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, SerializeAsAny, model_validator

from fedatlas.errors import ConfigError, suggest
from fedatlas.settings import task_datasets
from fedatlas.settings.across import AcrossSettings
from fedatlas.settings.adapt import FEWEST_ROUNDS, OpenKey
from fedatlas.settings.base import MAX_RATE, StrictModel, omissible
from fedatlas.settings.dataset import DatasetSettings
from fedatlas.settings.describe import DescribeSettings
from fedatlas.settings.graph_datasets import FamiliesSettings, PublicSettings, SavedSettings
from fedatlas.settings.model import ModelSettings, Role
from fedatlas.settings.privacy import OWN_ROW_UNITS, PRIVACY_KINDS, DpSettings, PrivacySettings, Unit
from fedatlas.settings.strategy import PLAIN_FORM, PrivateForm, StrategySettings
from fedatlas.settings.tables import BanksSettings, TablesSettings, TransactionsSettings
from fedatlas.settings.task import TaskSettings, usual_task

DATASET_KINDS: Mapping[str, type[DatasetSettings]] = {
    "banks": BanksSettings,
    "tables": TablesSettings,
    "transactions": TransactionsSettings,
    "public": PublicSettings,
    "families": FamiliesSettings,
    "saved": SavedSettings,
    "synthetic": task_datasets.SyntheticSettings,
    "images": task_datasets.ImagesSettings,
    "tu": task_datasets.GraphSetSettings,
    "interactions": task_datasets.InteractionsSettings,
    "triples": task_datasets.TriplesSettings,
    "events": task_datasets.EventsSettings,
}
SAMPLED_EVAL_EVERY = 5
#: Flower nodes for each Ray worker. With more than one, a worker that is done early finds more to do.
HOSTS_PER_WORKER = 2
JOB_PATTERN = r"^[0-9a-f]{8,64}$"
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"
#: Where and how patiently a job runs. These may change when it is resumed; what it trains may not.
PLACEMENT_KEYS = frozenset(
    {"runtime", "device", "threads", "round_timeout", "quorum", "checkpoint_every", "report", "data_root"}
    | {"output", "resume", "join"}
)

#: The strategy, the model's own settings and the rounds. They are few, since nothing stops a companion early.
_COMPANIONS: Mapping[str, tuple[str, dict[str, Any], int]] = {
    "linear": ("fedavg", {}, 12),
    "trees": ("fedavg", {"max_depth": 3, "learning_rate": 0.2, "l2": 10}, 50),
    "gcn": ("fedadam", {"root": True, "width": 32, "scaling": "none"}, 40),
}

Section = TypeVar("Section", bound=StrictModel)


class RuntimeSettings(StrictModel):
    name: Literal["inprocess", "ray", "deployed"] = "inprocess"
    #: `ray`: the number of workers. By default there are as many as CPU affinity and a container's quota allow.
    workers: int | None = Field(None, ge=1)
    #: `ray`: an existing cluster to run on, as HOST:PORT, or `auto` for the one that this machine is in.
    address: str | None = Field(None, pattern=r"^(auto|\S+:\d{1,5})$")
    #: The memory in which the workers of one machine keep loaded sites between rounds. Other sites are loaded again for
    #: each round, which is slow for a log: it gets 7, and needs about 1 for a million rows.
    cache_gb: float = Field(4, ge=0)
    #: `deployed`: the connection in Flower's config.
    connection: str = Field("consortium", pattern=r"^\w[\w-]*$")
    #: `deployed`: who asks for the run. The sites are told, and the audit records name them. By default it is
    #: `FEDATLAS_OPERATOR`, or the login name.
    operator: str | None = omissible(None, pattern=r"^[^\p{C}]{1,100}$")
    #: `inprocess`: run on a virtual clock, on which this share of the sites takes `slowdown` times as long.
    slow_share: float = Field(0, ge=0, le=1)
    #: `inprocess`: how many times as long a slow site takes.
    slowdown: float = Field(10, ge=1, le=1e6)

    @model_validator(mode="after")
    def _refuse_what_the_runtime_ignores(self) -> Self:
        if self.slow_share and self.name != "inprocess":
            raise ValueError("slow_share needs the virtual clock of runtime=inprocess.")
        if self.address and (self.name != "ray" or self.workers):
            raise ValueError("address needs runtime=ray, and no workers: a cluster has as many as it has CPUs.")
        return self


class Settings(StrictModel):
    strategy: SerializeAsAny[StrategySettings]
    dataset: SerializeAsAny[DatasetSettings]
    model: SerializeAsAny[ModelSettings]
    #: By default the kind of data decides.
    task: SerializeAsAny[TaskSettings] | None = omissible(None)
    privacy: SerializeAsAny[PrivacySettings] = PrivacySettings()
    across: AcrossSettings = Field(AcrossSettings(), exclude_if=lambda across: not across.sources)
    runtime: RuntimeSettings = RuntimeSettings()

    #: The number of sites. By default it is 5, or 3 for links, or under a bare `flwr run` the number of nodes. In
    #: deployment it is the number to wait for.
    sites: int | None = Field(None, ge=1, le=100_000)
    #: The most rounds, or the exact number if you give it.
    rounds: int = Field(100, ge=1, le=1_000_000)
    #: The run ends once so many rounds have brought no better validation score. By default it is 30, or null if
    #: `rounds` is given.
    patience: int | None = omissible(None, ge=1)
    #: Whether a probe chooses the keys that were left open. By default it does, unless there is a tuned file or an
    #: experiment. Once composed, this lists those keys, and it is empty after the run has begun.
    adapt: tuple[OpenKey, ...] = omissible(())
    #: Joint models that are trained before the run's own, for each site to weigh beside it. By default there are none,
    #: but `auto` on tables has `linear`, and `trees` beside a network or `gcn` beside trees.
    companions: tuple[Literal["linear", "trees", "gcn"], ...] = omissible(())
    #: For a rehearsal: the site, from 0, that trains nothing and is scored on all its labels.
    leave_out: int | None = omissible(None, ge=0)
    #: It moves the split, the partition, the weights and the dropout, but never the privacy noise.
    seed: int = Field(0, ge=0, lt=2**32)
    #: The share of the sites that train in a round.
    fraction: float = Field(1.0, gt=0, le=1)
    #: The rounds between validation scores. By default it is 1, or 5 if `fraction` is below 1.
    eval_every: int | None = Field(None, ge=1)
    #: The examples of one step. By default a step has all. For nodes, setting it turns neighbour sampling on.
    batch_size: int | None = Field(None, ge=1)
    #: A site with more nodes than this, or 20 times as many edges, samples by itself, with 2,048 nodes a step. By
    #: default it is 200,000, but a GPU reads any graph whole that fits its free memory.
    sample_above: int | None = Field(None, ge=0)
    #: Under sampling: the neighbours that are drawn for a node at each hop.
    fanout: int = Field(10, ge=1, le=1000)
    #: The sites' learning rates fall in a straight line, and lose this share by the last round.
    lr_decay: float = Field(0, ge=0, le=1)
    #: The strength of the penalty on large weights.
    weight_decay: float = Field(5e-4, ge=0, le=MAX_RATE)
    #: The rounds over which the decay rises from 0. Under Adam it can drown the first rounds' gradients.
    weight_decay_warmup: int = Field(0, ge=0)
    #: The power of the inverse class frequency that weights the loss. By default it is 0, or 0.5 under a ranking
    #: metric.
    class_balance: float | None = Field(None, ge=0, le=1)
    #: Whether each site also trains alone, and keeps a blend of its own and the shared models.
    compare_alone: bool = True
    #: Adam's learning rate for training alone.
    alone_lr: float = Field(0.01, gt=0, le=MAX_RATE)
    #: With `sync` a round waits for all its sites, and with `async` it does not.
    aggregation: Literal["sync", "async"] = "sync"
    #: `async`: the share of the training sites whose updates end a round. Lower it if over a fifth are slow.
    buffer: float = Field(0.8, gt=0, le=1)
    #: `async`: how fast a late update fades.
    staleness_power: float = Field(0.25, ge=0, le=10)

    #: `cpu`, `cuda` or `cuda:N`. `auto` is CUDA if a trial kernel runs on it and the work is large.
    #: Ray's workers share the GPUs equally.
    device: str = Field("auto", pattern=DEVICE_PATTERN)
    #: The CPU threads of each site.
    threads: int = Field(1, ge=1, le=1024)
    #: The deadline of each exchange, in seconds.
    round_timeout: float = Field(3600, gt=0)
    #: The share of a round's sites that must send an update. At 0, any one will do. Above 0, a run also starts without
    #: a real site that refuses it.
    quorum: float = Field(0, ge=0, le=1)
    #: The rounds between checkpoints. With privacy or masks on, and in deployment, every round has one.
    checkpoint_every: int = Field(25, ge=1)
    #: Whether the HTML reports are written.
    report: bool = True
    #: The folder in which public datasets are, or to which public graphs are downloaded.
    data_root: str = "data"
    #: The run folder. By default it is a new one under `runs/`.
    output: str | None = None
    #: The folder of a stopped run to go on with.
    resume: str | None = None
    #: The folder of a finished run, whose model new sites are to get.
    join: str | None = None
    #: The folder of a finished run, whose models this one trains on.
    extend: str | None = None
    #: The job id of that run. `extend` sets it.
    earlier_job: str | None = Field(None, pattern=JOB_PATTERN)
    #: The folder of a finished run, for whose models this job only renews what crosses between sites.
    refresh: str | None = omissible(None)
    #: Set by `fedatlas describe`, whose job trains nothing.
    describe: DescribeSettings | None = omissible(None)

    @model_validator(mode="after")
    def _validate_parts(self) -> Self:
        fixed = self.dataset.fixed_site_count()
        if fixed is not None and self.sites not in (None, fixed):
            raise ValueError(f"sites={self.sites}, but the dataset has {fixed} sites.")
        if self.runtime.name == "deployed" and isinstance(self.dataset, TablesSettings) and self.dataset.owner:
            raise ValueError("dataset.owner cuts one folder for a rehearsal, and a real site reads its own whole.")
        if self.aggregation == "async" and self.quorum:
            raise ValueError("quorum has no effect with aggregation=async, where buffer says how many make a round.")
        if self.leave_out is not None and (
            self.runtime.name == "deployed"
            or self.dataset.level == "link"
            or self.strategy.pools_data
            or not self.strategy.shared_roles()
            or self.across.sources
        ):
            raise ValueError(
                "leave_out is for a simulation that shares a model of labels, with no pooling and no across."
            )
        if self.leave_out is not None and self.leave_out >= (self.sites or fixed or self.leave_out + 1):
            raise ValueError(f"leave_out={self.leave_out} counts from 0, and there are {self.sites or fixed} sites.")
        if self.companions and (self.privacy.is_on or self.needs_keys):
            raise ValueError("A run with privacy, masks or across trains one joint model: give companions=[].")
        for part in (self.chosen_task, self.strategy, self.model, self.privacy, self.across):
            part.validate_for(self)
        if self.describe:
            self.describe.validate_for(self)
        return self

    @property
    def chosen_task(self) -> TaskSettings:
        return self.task or usual_task(self.dataset.level)

    @property
    def metric(self) -> str:
        return (self.task and self.task.metric) or self.dataset.metric

    @property
    def unit(self) -> Unit | None:
        """The protected unit, or None without differential privacy."""
        return self.privacy.unit if isinstance(self.privacy, DpSettings) else None

    @property
    def is_masked(self) -> bool:
        """Whether updates are masked. A strategy that shares nothing has nothing to mask."""
        return self.privacy.is_masked and bool(self.strategy.shared_roles())

    @property
    def shares_features(self) -> bool:
        return bool(self.strategy.shared_roles() & {Role.FEATURES, Role.HEAD})

    @property
    def needs_one_layout(self) -> bool:
        """Whether the sites share weights that read their columns or give their classes."""
        return self.shares_features and not self.model.personal_ends

    @property
    def needs_keys(self) -> bool:
        """Whether sites agree on secrets with each other, for which each needs its pinned roster."""
        return self.is_masked or bool(self.across.sources)

    @property
    def keeps_ledger(self) -> bool:
        """Whether even a simulated site has one. It then keeps its state on disk, since a ledger cannot go back."""
        return self.privacy.is_on or self.needs_keys

    @property
    def bars_probe(self) -> str | None:
        """The reason why these settings rule out trying several models on the sites, or None."""
        reasons = {
            "privacy is on": self.privacy.is_on,
            "the sites' updates are masked, or something crosses between them": self.needs_keys,
            f"the model is {self.model.name}": not self.model.by_gradient,
            "the rounds are asynchronous": self.aggregation == "async",
            f"the run has under {FEWEST_ROUNDS} rounds": self.rounds < FEWEST_ROUNDS,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def compares_models(self) -> bool:
        """Whether the sites tell how the models that need joining compare with their own."""
        has_joint = bool(self.strategy.shared_roles() or self.across.sources)
        return has_joint and self.compare_alone and self.dataset.level != "link" and not self.refresh

    def companion(self, name: str) -> "Settings":
        """The settings under which one of `companions` is trained. Server and sites both derive them."""
        from fedatlas.registry import parse_settings

        strategy, model, rounds = _COMPANIONS[name]
        values = self.model_dump(mode="json", exclude={"adapt", "companions", "patience", "extend", "earlier_job"})
        own = {"strategy": {"name": strategy}, "model": {"name": name, **model}, "fraction": 1}
        return parse_settings(values | own | {"rounds": rounds, "eval_every": rounds})

    @property
    def large_above(self) -> int:
        """The most nodes that are read whole on any device."""
        return 200_000 if self.sample_above is None else self.sample_above

    def pace(self, round_number: int) -> float:
        """The share of the sites' learning rates that is left in this round."""
        return 1 - self.lr_decay * min(round_number - 1, self.rounds) / self.rounds

    def decay(self, round_number: int) -> float:
        warmup = self.weight_decay_warmup
        return (min(1, (round_number - 1) / warmup) if warmup else 1) * self.weight_decay

    @property
    def private_form(self) -> PrivateForm | None:
        """The strategy as it runs under differential privacy, if that is on."""
        return self.form if self.unit else None

    @property
    def form(self) -> PrivateForm:
        """The strategy's classes and fields as it runs in this job."""
        if self.refresh:
            return PLAIN_FORM
        if self.unit and self.dataset.level == "link":
            return self.strategy.link_form(self.unit)
        return (not self.model.by_gradient and self.strategy.tree_form(self.unit)) or self.strategy.own_form(self.unit)

    @property
    def site_count(self) -> int:
        return self.sites or self.dataset.fixed_site_count() or self.dataset.usual_site_count

    @property
    def scoring_interval(self) -> int:
        return self.eval_every or (1 if self.fraction == 1 else SAMPLED_EVAL_EVERY)

    @property
    def sites_pick_round(self) -> bool:
        """Whether each site keeps its own best round, not the one that is best on average."""
        own_model = not self.strategy.shared_roles() or self.model.personal_ends
        return own_model or isinstance(self.privacy, DpSettings) or self.aggregation == "async"

    @property
    def balance(self) -> float:
        """The power of inverse class frequency that weights the loss. Accuracy wants none; rare positives do."""
        if self.class_balance is not None:
            return self.class_balance
        return 0.5 if self.dataset.metric != "accuracy" and self.chosen_task.target == "classification" else 0.0

    def sample_size(self, sites: int) -> int:
        """How many of that many sites train in a round."""
        return max(1, int(self.fraction * sites + 0.5))

    def replaced(self, **changes: Any) -> Self:
        return self.checked({**dict(self), **changes})

    def anchored(self, folder: Path) -> Self:
        """A copy with absolute paths: Flower's processes do not run in the user's folder."""
        return self.replaced(
            data_root=str(folder / Path(self.data_root).expanduser()),
            output=self.output and str((folder / Path(self.output).expanduser()).resolve()),
            dataset=self.dataset.anchored(folder),
            privacy=self.privacy.anchored(folder),
        )

    @classmethod
    def parse(cls, values: Mapping[str, Any], registries: Mapping[str, Mapping[str, Any]]) -> Self:
        """Check plain values. `registries` has, for each section that is chosen by name, the classes to choose from."""
        parsed = {"dataset": (dataset := parse_section(values.get("dataset"), "dataset", DATASET_KINDS, "kind"))}
        model, privacy = values.get("model", {}), values.get("privacy", {"name": "off"})
        # A GNN that was trained on lone rows would be spoilt by real neighbours, which are unlike the account itself.
        on_rows = isinstance(privacy, Mapping) and str(privacy.get("unit")) in OWN_ROW_UNITS
        usual = "perceptron" if on_rows and dataset.level == "node" else "gcn"
        named = {**values, "model": {"name": usual, **model} if isinstance(model, Mapping) else model}
        for key, classes in registries.items():
            if named.get(key) is not None:
                parsed[key] = parse_section(named[key], key, classes)
        if isinstance(privacy, Mapping) and privacy.get("name") == "dp":
            privacy = {"unit": dataset.usual_unit, **privacy}
        return cls.checked({**values, **parsed, "privacy": parse_section(privacy, "privacy", PRIVACY_KINDS)})


def parse_section(section: Any, key: str, classes: Mapping[str, type[Section]], tag: str = "name") -> Section:
    choice = str(section.get(tag, "") if isinstance(section, Mapping) else "")
    if choice not in classes:
        raise ConfigError(f"{key}.{tag}: unknown value '{choice}'. {suggest(choice, classes)}")
    return classes[choice].checked(section, key)
