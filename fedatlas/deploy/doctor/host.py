"""The checks of a kit's own files, and of the machine that it is on."""

import os
import re
import shutil
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

from packaging.requirements import Requirement

from fedatlas.client_app.site_state import site_state
from fedatlas.deploy.control import admitted_keys
from fedatlas.deploy.doctor.verdicts import CautionError, NotCheckedError
from fedatlas.deploy.layout import COMPOSE_FILE
from fedatlas.deploy.policies import unconfirmed_columns
from fedatlas.deploy.releases import Releases
from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.io.faults import counted, listed
from fedatlas.privacy import budget
from fedatlas.privacy.identity import read_key, read_roster
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.privacy.policy import policy_file, read_policy
from fedatlas.privacy.recovery import HOW_TO_RECONCILE, Recovery
from fedatlas.privacy.refusal import Refusal
from fedatlas.settings.site import SiteConfig
from fedatlas.storage.audit import code_hash

LEAST_FREE_BYTES, AMPLE_FREE_BYTES = 100 * 10**6, 2 * 10**9


def check_versions(kit: Path) -> str:
    for needed in map(Requirement, requires("fedatlas") or ()):
        if needed.marker is None and not needed.specifier.contains(found := _installed(needed.name), prereleases=True):
            raise ConfigError(
                f"FedAtlas needs {needed.name}{needed.specifier}, and {found} is installed. "
                "Install it again with: pip install -c constraints.txt ."
            )
    own, others = version("fedatlas"), len(Releases.of(kit / "link").allowed)
    text = (kit / COMPOSE_FILE).read_text("utf-8", "replace") if (kit / COMPOSE_FILE).exists() else None
    tags = set(re.findall(r"image: \S*fedatlas-[\w-]+:([\w.-]+)", text or ""))
    if text and (tags - {own} or not re.search(r"fedatlas[\s,-]+(relay|coordinate)\b", text)):
        raise CautionError(f"{kit / COMPOSE_FILE} is of another release than this one. Run: fedatlas upgrade {kit}")
    more = f" and {others} more" if others else ""
    return (
        f"FedAtlas {own} with Flower {version('flwr')}, code {code_hash()[:12]}{more}. "
        "`fedatlas releases` must print the same at the coordinator and at each site."
    )


def _installed(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        raise ConfigError(f"{name} is not installed. Run: pip install -c constraints.txt .") from None


def check_admitted_keys(kit: Path) -> str:
    keys, faults = admitted_keys(kit / "keys")
    if faults:
        raise DataError("\n".join([*faults, "Remove or replace those files."]))
    if not keys:
        raise CautionError(f"{kit / 'keys'} holds no site's key. `fedatlas consortium approve` adds one.")
    return f"keys/ admits {', '.join(keys)}."


def check_data(site: Path) -> str:
    config = SiteConfig.of(site)
    if config.part is not None:
        raise NotCheckedError(f"The site serves part {config.part} of whichever public dataset a run names.")
    return _check_tables(site) if config.kind == "tables" else _check_files(site, config.kind)


def _check_tables(site: Path) -> str:
    from fedatlas.datasets.opening import read_folder
    from fedatlas.drafting.checks import check_folder
    from fedatlas.schema.definition import Schema

    schema, agreed = read_folder(site)[0], site.parent / "agreed-schema.yaml"
    if agreed.exists() and Schema.read(agreed).digest != schema.digest:
        raise DataError(f"The site's schema is not {agreed}. Map the columns again: fedatlas init --schema {agreed}")
    faults = check_folder(site).faults
    if errors := [fault for fault in faults if fault.is_error]:
        raise DataError(f"{errors[0]}\n`fedatlas check {site}` lists all {counted(len(errors), 'error')}.")
    if faults:
        raise CautionError(f"The tables load, with {counted(len(faults), 'warning')}: see `fedatlas check {site}`.")
    return f"The tables load, on schema {schema.digest[:12]}."


def _check_files(site: Path, kind: str) -> str:
    from fedatlas.data.graph import Place
    from fedatlas.datasets.sources import load_site
    from fedatlas.server_app.compose import compose_settings

    dataset = compose_settings([f"dataset={kind}"], {"dataset.sites": [str(site.resolve())]}).dataset
    return f"The files load, with {len(load_site(dataset, Place(0, 1, 0, site)).train)} examples to train on."


def check_policy(site: Path) -> str:
    policy, entries = read_policy(policy_file(site)), Ledger(site / LEDGER_FILE).read()
    if entries.dataset != policy.dataset:
        raise DataError(f"The ledger is of '{entries.dataset}'. Write that as `dataset` in {policy_file(site)}.")
    if Recovery.of(site).restored_at:
        raise DataError(f"The site was restored, and trains nothing yet. {HOW_TO_RECONCILE}")
    if not budget.policy_can_be_kept(entries, policy):
        raise DataError(
            "The ledger holds releases with less protection than the policy allows, so every job is refused. "
            f"`fedatlas privacy ledger {site}` shows them."
        )
    state = site_state(site)
    if state.epsilon_left is None:
        raise CautionError("The site has released values with no guarantee, so it can claim no ε for this data.")
    if state.epsilon_spent and state.epsilon_spent > policy.lifetime_epsilon:
        raise DataError(
            f"The ledger comes to ε = {state.epsilon_spent:.1f}, and the policy's lifetime_epsilon is "
            f"{policy.lifetime_epsilon:g}, so every private job is refused. Runs of release 0.1.0 count for more than "
            f"it printed, since ε now covers a changed value too. `fedatlas privacy ledger {site}` shows each."
        )
    text = f"ε {state.epsilon_left:.2f} of {policy.lifetime_epsilon:g} is left."
    if state.epsilon_left < policy.lifetime_epsilon / 10:
        raise CautionError(f"{text} `fedatlas privacy plan {site}` tells whether a job still fits.")
    if names := unconfirmed_columns(site):
        text += f" Shared training leaves out {listed(names, 20)}, until `fedatlas privacy confirm {site}`."
    if policy.colluders is not None or policy.across:
        try:
            read_key(site)
            read_roster(site)
        except Refusal as refusal:
            raise CautionError(f"{text} Secure aggregation and `across` will be refused: {refusal}") from None
    return f"{text} {len(state.held_jobs)} job(s) wait for `fedatlas jobs`." if state.held_jobs else text


def check_disk(*folders: Path) -> str:
    for folder in folders:
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise RunError(f"This user cannot write to {folder}. Make it, or give it to the user in FEDATLAS_USER.")
    free, fullest = min((shutil.disk_usage(folder).free, folder) for folder in folders)
    text = f"{free / 10**9:.2f} GB are free for {fullest}."
    if free < AMPLE_FREE_BYTES:
        kind = RunError if free < LEAST_FREE_BYTES else CautionError
        raise kind(f"{text} Make room, or enlarge the volume: a job stops when it cannot store its state.")
    return text


def check_gpu(site: Path) -> str:
    if (choice := SiteConfig.of(site).device) == "cpu":
        return "site.yaml asks for the CPU."
    import torch

    from fedatlas.models.devices import pick_device

    remedy = (
        "Check nvidia-smi, and that the container is given the GPU."
        if torch.version.cuda
        else "This torch has no CUDA: use the site-cuda image, with compose.cuda.yaml."
    )
    try:
        if (device := pick_device(choice)).type == "cpu":
            if shutil.which("nvidia-smi"):
                raise CautionError(f"This host has NVIDIA's driver, but the site will train on the CPU. {remedy}")
            return "There is none, so the site will train on the CPU."
        column = torch.ones(2, 3, 1, device=device)
        (column @ column.mT).sum().item()
    except (ConfigError, RuntimeError) as error:
        raise RunError(f"{str(error).splitlines()[0]} {remedy} Or write `device: cpu` in site.yaml.") from None
    return f"{torch.cuda.get_device_name(device)} works, with {torch.cuda.mem_get_info(device)[0] / 10**9:.1f} GB free."
