"""`fedatlas privacy plan`: what a run would send and spend. It writes nothing and sends nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from fedatlas.client_app.dp.data_rules import dataset_to_load, refuse_unfit, unit_count
from fedatlas.client_app.dp.own_columns import TRUST_NOTE, as_confirmed
from fedatlas.client_app.host import SimulatedHost
from fedatlas.client_app.terms import own_terms
from fedatlas.data.graph import Place, SiteData
from fedatlas.datasets import sources
from fedatlas.datasets.source import sites_by_owner
from fedatlas.errors import DataError
from fedatlas.privacy import budget
from fedatlas.privacy.fields import outgoing_fields
from fedatlas.privacy.fine_print import fine_print
from fedatlas.privacy.ledger import LEDGER_FILE, Entries, Ledger, Opening
from fedatlas.privacy.plan import Plan, plan_for, planned_guarantee
from fedatlas.privacy.policy import POLICY_FOLDER, Policy, policy_file, read_policy
from fedatlas.privacy.wording import NO_GUARANTEE, epsilon_text, guarantee_text
from fedatlas.protocol.messages import RequestType
from fedatlas.report.console import plain, print_table
from fedatlas.report.tables import Table
from fedatlas.schema.mapping import MAPPING_FILE
from fedatlas.server_app.auto_model import on_terms
from fedatlas.server_app.compose import compose_settings
from fedatlas.server_app.following import groups_for
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.settings.site import SiteConfig
from fedatlas.settings.tables import TablesSettings

_WHEN = {
    RequestType.HELLO: "at the start",
    RequestType.JOIN: "on joining",
    RequestType.ACROSS: "before round 1",
    RequestType.TRAIN: "each round",
    RequestType.COMPARE: "at the end",
    RequestType.CONCLUDE: "at the end",
}
_UNCHARGED = (
    "These also leave, and depend on no row: the site's name, device and declared size; the numbers of columns and "
    "classes, and the schema's hash; the ε that the job has spent; and a fixed code for any error."
)


@dataclass(frozen=True)
class _Account:
    label: str
    policy: Policy
    entries: Entries


def print_plan(overrides: Sequence[str], folder: Path | None, *, rehearse: bool = False) -> None:
    """Print the plan, and then raise the refusal that a site would give, if any."""
    console = Console()

    def say(*sentences: str) -> None:
        for sentence in sentences:
            console.print(plain(sentence), soft_wrap=True)

    accounts = [_site_account(folder)] if folder else []
    groups = {"dataset": SiteConfig.of(folder).kind, **groups_for(folder)} if folder else {}
    has_data = folder is not None and (groups["dataset"] != "tables" or (folder / MAPPING_FILE).exists())
    settings = compose_settings(["privacy=dp", *map("=".join, groups.items() if has_data else ()), *overrides])
    if isinstance(dataset := dataset_to_load(settings), TablesSettings) and dataset.owner and dataset.sites:
        settings = settings.replaced(sites=sites_by_owner(dataset, settings.sites))
    accounts = accounts or _simulated_accounts(settings)
    policy = accounts[0].policy if accounts else None
    if isinstance(dp := settings.privacy, DpSettings):
        own = folder if has_data else next(map(Path, getattr(settings.dataset, "sites", ())), None)
        policies: list[Policy | None] = [account.policy for account in accounts]
        terms = [own_terms(dp, own, one, dp.declared_size) for one in policies or [None]]
        settings = on_terms(settings, terms)
    privacy, form, sites = settings.privacy, settings.private_form, settings.site_count
    plan = plan_for(settings) if form else None
    consents = not accounts or any(account.policy.metrics != "none" for account in accounts)

    say(f"{settings.strategy.name} with {settings.model.name}, {settings.rounds} rounds. Each site would send:")
    _print_fields(console, settings, plan, noised_score=consents)
    if plan and form:
        say(_UNCHARGED, *form.notes, *_notes_on_data(settings, folder if has_data else None, policy))
    if privacy.unprotected:
        say(NO_GUARANTEE[privacy.unprotected])
    elif plan:
        say(f"Total for one run: {guarantee_text(planned_guarantee(settings))}.")
    say(*fine_print(settings))
    if plan and isinstance(privacy, DpSettings) and not (accounts or privacy.unprotected):
        default = Policy.default("the default policy", privacy.declared_size, plan.unit, colluders=plan.colluders)
        say(_retrains(_Account("Under the default policy", default, Entries(default.dataset, [])), plan, sites))
    if rehearse:
        from fedatlas.cli import rehearsal

        if folder and not has_data:
            raise DataError(f"{folder} has no data to rehearse on: run `fedatlas init` first.")
        table, sentences = rehearsal.rehearse(settings, _first_site(settings, folder, policy))
        print_table(console, table)
        say(*sentences)
    for account in accounts:
        account.policy.check(privacy, sites)
        account.policy.check_across(settings)
        if settings.across.edges not in ("off", *account.policy.across):
            say(f"{account.label}, the policy does not list {settings.across.edges} under `across`, so none cross.")
        if folder:
            account.policy.check_plugins(settings.model_dump())
        if plan:
            say(_retrains(account, plan, sites))
        opening = Opening(job="", strategy="", plan=plan, unprotected=privacy.unprotected, code_hash="")
        budget.check_opening(account.entries, opening, account.policy, sites)


def _site_account(folder: Path) -> _Account:
    policy = read_policy(policy_file(folder))
    return _Account(f"At {policy.dataset}", policy, Ledger(folder / LEDGER_FILE).read())


def _simulated_accounts(settings: Settings) -> list[_Account]:
    """The policies that a simulation would obey, each with its real ledger if there is one."""
    accounts = []
    for path in dict.fromkeys(SimulatedHost(index).policy(settings) for index in range(settings.site_count)):
        if path:
            site = path.parent.parent if path.parent.name == POLICY_FOLDER else path.parent
            policy, ledger = read_policy(path), Ledger(site / LEDGER_FILE)
            entries = ledger.read() if ledger.path.exists() else Entries(policy.dataset, [])
            accounts.append(_Account(f"At {policy.dataset}", policy, entries))
    return accounts


def _print_fields(console: Console, settings: Settings, plan: Plan | None, *, noised_score: bool) -> None:
    fields = {kind: outgoing_fields(settings, kind, noised_score=noised_score) for kind in _WHEN}
    rows, meanings = [], {}
    for kind, named in fields.items():
        for name, field in named.items():
            allowance = plan and plan.allowance(field.purpose)
            if field.purpose == "update" and not settings.strategy.shared_roles():
                continue
            figures = [f"{allowance.noise:g}", f"{allowance.rate:g}", str(allowance.steps)] if allowance else [""] * 3
            rows.append([name, _WHEN[kind], field.purpose, *figures])
            meanings[name] = field.meaning
    print_table(console, Table(["Field", "When", "Charged as", "Noise z", "Rate q", "Steps T"], rows))
    for name, meaning in meanings.items():
        console.print(plain(f"{name}: {meaning}."), soft_wrap=True)
    console.print()


def _retrains(account: _Account, plan: Plan, sites: int) -> str:
    policy, count = account.policy, budget.retrains_left(account.entries, plan, account.policy, sites)
    spent = budget.spent(account.entries, policy)
    spent = spent if budget.policy_can_be_kept(account.entries, policy) else math.inf
    runs = "any number of" if count == budget.MAX_RETRAINS else str(count)
    retrains = f", so {count - 1} retrain(s) after this one" if 0 < count < budget.MAX_RETRAINS else ""
    return (
        f"{account.label}, ε {epsilon_text(spent)} of a lifetime {policy.lifetime_epsilon:g} is spent. "
        f"The budget allows {runs} run(s) like this{retrains}."
    )


def _notes_on_data(settings: Settings, folder: Path | None, policy: Policy | None) -> list[str]:
    """Return what the run trusts, and any warnings. Every site is taken to be as large as the first."""
    try:
        data = _first_site(settings, folder, policy)
    except DataError as error:
        return [f"The data could not be read, so the noise was not set against the signal. {error}"]
    from fedatlas.server_app.lifecycle.privacy_warnings import warnings_for

    warnings = warnings_for(settings, data.spec, [unit_count(settings, data)] * settings.site_count)
    trust = [note for note in data.notes if note.startswith(TRUST_NOTE)]
    return [*trust, *data.site_notes, *data.site_warnings, *warnings]


def _first_site(settings: Settings, folder: Path | None, policy: Policy | None) -> SiteData:
    """Load the first site's data, without downloading anything."""
    dataset, count = dataset_to_load(settings), settings.site_count
    changes = {"download": False, **({"sites": (str(folder),)} if folder else {})}
    dataset = dataset.model_copy(update={key: one for key, one in changes.items() if key in type(dataset).model_fields})
    if missing := dataset.missing_for_simulation():
        raise DataError(missing)
    data = sources.load_site(dataset, Place(0, 1 if folder else count, settings.seed, Path(settings.data_root)))
    refuse_unfit(settings, data)
    return as_confirmed(dataset, data, policy)
