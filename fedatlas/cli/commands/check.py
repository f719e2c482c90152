"""`fedatlas check`: list the faults in a site's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from fedatlas.cli.flags import command
from fedatlas.errors import ConfigError


@command("check")
def check(
    site: Annotated[Path, "SITE_DIR", "a folder made by `fedatlas init`, or links"],
    overrides: Annotated[Sequence[str], "KEY=VALUE", "for links: dataset settings, as for a run"] = (),
    *,
    kind: Annotated[Literal["triples", "interactions", "events"] | None, "", "what a file of links holds"] = None,
    strict: Annotated[bool, "", "fail on warnings too"] = False,
    pin: Annotated[bool, "", "first record the files' formats, as privacy=dp needs"] = False,
) -> int:
    """List the faults in a site's files, each with its place and remedy."""
    from fedatlas.drafting.checks import check_folder
    from fedatlas.drafting.init import pin_formats

    if of_links := _link_overrides(site, overrides, kind):
        if pin:
            raise ConfigError("For links, `fedatlas init --edges FILE --kind KIND --out SITE_DIR` pins the format.")
        return _report(*_check_links(of_links), strict)
    if pin:
        mapping = pin_formats(site)
        keys = {"encoding", "decimal", "date_order", "formats", "label_time_type"}
        for file in mapping.files:
            pins = (f"{key} {value!r}" for key, value in file.model_dump(include=keys, exclude_none=True).items())
            print(f"Pinned for {file.file}: {', '.join(pins) or 'nothing, as it needs nothing'}.")
    facts, faults = check_folder(site)
    errors, warnings = ([str(fault) for fault in faults if fault.is_error == kind] for kind in (True, False))
    return _report(facts, errors, warnings, strict)


def _link_overrides(site: Path, overrides: Sequence[str], kind: str | None) -> list[str] | None:
    """The settings of a run on these links, or None for a site of tables."""
    from fedatlas.drafting.links.checking import kind_by_header
    from fedatlas.settings.site import SiteConfig
    from fedatlas.settings.tables import SCHEMA_FILE

    if str(site).startswith(("dataset=", "dataset.")) and "=" in str(site) and not site.exists():
        return [str(site), *overrides, *([f"dataset={kind}"] if kind else [])]
    if any(override.startswith("dataset=") for override in overrides):
        return [f"dataset.path={site}", *overrides]
    kind = kind or (kind_by_header(site) if site.is_file() else None)
    kind = kind or ("tables" if (site / SCHEMA_FILE).exists() else SiteConfig.of(site).kind)
    if kind == "tables" and overrides:
        raise ConfigError(f"{overrides[0]} is not understood. Settings are for links: give --kind too.")
    return None if kind == "tables" else [f"dataset={kind}", f"dataset.path={site}", *overrides]


def _check_links(overrides: list[str]) -> tuple[list[str], list[str], list[str]]:
    from fedatlas.drafting.links.checking import check_links
    from fedatlas.server_app.compose import compose_settings
    from fedatlas.settings.task_datasets import LinksSettings

    settings = compose_settings(overrides).anchored(Path.cwd())
    if not isinstance(settings.dataset, LinksSettings):
        raise ConfigError(f"This checks a folder made by `fedatlas init`, or links, and not {settings.dataset.kind}.")
    return check_links(settings.dataset, Path(settings.data_root))


def _report(facts: Sequence[str], errors: list[str], warnings: list[str], strict: bool) -> int:
    from fedatlas.io.faults import counted

    print(*facts, sep="\n")
    for word, faults in (("error", errors), ("warning", warnings)):
        for fault in faults:
            print(f"\n{word}: {fault}")
    print(f"\n{counted(len(errors), 'error')}, {counted(len(warnings), 'warning')}.")
    return int(bool(errors or (strict and warnings)))
