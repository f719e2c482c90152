"""The settings that a real site takes from the server. Any other must be left at its default.

A key belongs here only if no value of it lets one unit decide how another is read or whether another counts, and no
value makes a reply fail or change its shape for some rows and not for others.
"""

from collections.abc import Iterator, Mapping

from fedatlas.errors import ConfigError
from fedatlas.registry import REGISTRIES
from fedatlas.settings.base import StrictModel
from fedatlas.settings.dataset import OwnDataSettings
from fedatlas.settings.run import Settings
from fedatlas.settings.task_datasets import LAYOUT_FILE, GraphLayout, LinkFormat


def _keys(names_by_section: Mapping[str, str]) -> frozenset[str]:
    return frozenset(
        f"{section}.{name}".removeprefix(".") for section, names in names_by_section.items() for name in names.split()
    )


#: They say which examples train, validate and test, and are applied after the files have been read.
SPLIT_KEYS = ("split", "train_share", "val_share", "cutoffs", "start", "as_of", "windows", "window", "recent")

SERVER_MAY_SET = _keys(
    {
        "": """sites rounds patience adapt seed fraction eval_every batch_size sample_above fanout lr_decay weight_decay
            weight_decay_warmup class_balance compare_alone alone_lr aggregation buffer staleness_power earlier_job
            refresh companions""",
        "dataset": f"kind name metric alert_budget scored_queries legacy_reading {' '.join(SPLIT_KEYS)}",
        "task": "name",
        "model": """name width layers head root neighbours dropout vote input_dropout personal_bias personal_head
            personal_ends batch_norm scaling centre personal heads max_depth learning_rate l2 kept_trees knots""",
        "strategy": """name local_optimizer local_lr local_steps personal_lr server_optimizer server_lr top_k
            k max_k descriptor_width compare warmup_rounds probe_rounds probe_sites probe_margin recluster_every
            share width distance groups max_groups regroup_every blend pull kl_weight norm_weight temperature
            attention_lr outlier_tolerance memory drift_tolerance pca pca_energy pca_after
            curvature learn_curvature mu tau mask_lr sparsity threshold hops moments beta malicious keep""",
        "privacy": """name aggregation colluders epsilon delta unit open clip negative_weight sample_rate summary_share
            metrics metrics_share gain_share declared_size tuning_steps planned_rounds spare_attempts update_std
            structure_scale""",
        "across": "sums edges cells period counts share denoise",
        "describe": "schema_hash by",
        "runtime": "name operator cache_gb",
    }
)
#: They place a job at the server or in a simulation. A real site does not read them, or puts its own in their place.
NOT_FOR_SITES = _keys(
    {
        "": "device threads round_timeout quorum checkpoint_every report data_root output resume join extend",
        "dataset": "sites path public",
        "privacy": "policy",
        "runtime": "workers address connection slow_share slowdown",
    }
)


def refuse_unlisted(settings: Settings) -> None:
    """It reads no file, so the coordinator makes the same check before it calls any site."""
    if keys := [key for key in _changed_keys(settings) if key not in SERVER_MAY_SET | NOT_FOR_SITES]:
        lines = (f"A real site does not take {key} from the server. {_where_it_belongs(key)}" for key in keys)
        raise ConfigError("\n".join(lines))


def _changed_keys(settings: Settings) -> Iterator[str]:
    for name, value in settings:
        if not isinstance(value, StrictModel):
            yield from [] if _is_default(settings, name) else [name]
        elif name != "dataset" or isinstance(value, OwnDataSettings):  # any other data is public or generated
            fields = _fields_to_check(name, value)
            yield from (f"{name}.{field}" for field in fields if not _is_default(value, field))


def _fields_to_check(key: str, section: StrictModel) -> list[str]:
    """The keys that a plug-in adds come with it, and the site's policy must list the plug-in."""
    registry = REGISTRIES.get(key)
    is_plugin = registry is not None and getattr(section, "name", "") not in registry.built_in
    return list((registry.base if registry is not None and is_plugin else type(section)).model_fields)


def _is_default(section: StrictModel, name: str) -> bool:
    return bool(getattr(section, name) == type(section).model_fields[name].get_default(call_default_factory=True))


def _where_it_belongs(key: str) -> str:
    section, _, name = key.rpartition(".")
    if section != "dataset" or name in ("partition", "owner", "per_site", "rotation_groups"):
        return "It is for simulations: leave it out."
    if name in LinkFormat.model_fields:
        return "Each site pins its own format: fedatlas init --edges FILE --kind KIND --out SITE_DIR"
    if name in GraphLayout.model_fields:
        return f"Each site declares `{name}` in the {LAYOUT_FILE} in its folder."
    return f"Each site sets `{name}` under `dataset` in its site.yaml."
