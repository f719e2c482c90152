"""`fedatlas predict`, `evaluate` and `card`: a saved model in use, offline."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from fedatlas.cli.commands import ModelFolder, Use
from fedatlas.cli.flags import command
from fedatlas.errors import ConfigError
from fedatlas.schema.options import named_files

_USUAL_REASONS = 3
#: A terminal would obey these, where it should show them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
Since = Annotated[str | None, "TIME", "only the rows from this date or time on; earlier ones still count as history"]


@command("predict")
def predict(
    folder: ModelFolder,
    site: Annotated[Path | None, "SITE_DIR", "a folder made by `fedatlas init`, or images, graphs or links"] = None,
    *,
    out: Annotated[Path | None, "FILE", "gets id, prediction, score and probability: CSV or .parquet"] = None,
    nodes: Annotated[Sequence[str], "FILE", "in place of SITE_DIR: a new node table, or each as NAME=FILE"] = (),
    edges: Annotated[Sequence[str], "FILE", "with --nodes: a new edge table, or each as NAME=FILE"] = (),
    tables: Annotated[Sequence[str], "WHERE", "in place of SITE_DIR: a new database, as for `init`"] = (),
    use: Use = None,
    since: Since = None,
    unlabelled_only: Annotated[bool, "", "only the rows whose label is not known yet"] = False,
    top: Annotated[int | None, "N", "only the N highest scores, sorted; for links, of each query (default: 10)"] = None,
    reasons: Annotated[int | None, "N", "give each alert its N strongest reasons, and what is behind them"] = None,
    page: Annotated[Path | None, "FILE", "gets the alerts as a page, with reasons and neighbourhoods"] = None,
    allow_damage: Annotated[bool, "", "score files that look damaged, with warnings in place of an error"] = False,
    horizon: Annotated[float | None, "TIME", "for survival: the time to give the risk by (default: the last)"] = None,
    strict: Annotated[bool, "", "also fail if the data has merely shifted from that of training"] = False,
    device: Annotated[str, "NAME", "where a network scores: cpu or cuda (default: a GPU for a large graph)"] = "auto",
) -> None:
    """Score a site's files with its saved model, offline."""
    files: dict[str, Any] = {"nodes": named_files("nodes", list(nodes)), "edges": named_files("edges", list(edges))}
    if not (out or page) and top is None and reasons is None:
        raise ConfigError("Name a file for the scores with --out, or print the highest with --top.")
    if out and page and out.resolve() == page.resolve():
        raise ConfigError("--out and --page name the same file. Choose another name for one.")
    for flag, file in (("--out", out), ("--page", page)):
        if file and file.exists() and any(one.samefile(file) for one in _inputs(folder, site, files, tables)):
            raise ConfigError(f"{flag} {file} is one of the inputs, and is not overwritten. Choose another name.")
    from fedatlas.inference.alerts import refuse_a_long_page
    from fedatlas.inference.model import Alerts, Scores, Suggestions, load
    from fedatlas.inference.model_file import KEPT
    from fedatlas.report.site_scores import csv_bytes

    model = load(folder, only=use or KEPT, device=device)
    reasons = _USUAL_REASONS if page and reasons is None else reasons
    refuse_a_long_page((top or 0) if page else 0)
    scores: Scores | Suggestions
    if model.task != "node" and (nodes or edges or tables):
        raise ConfigError("--nodes and --edges are for a model of nodes. Name this model's data after the model.")
    if model.task == "link" and (reasons is not None or strict or since or unlabelled_only):
        raise ConfigError(
            "--reasons, --page, --since, --unlabelled-only and --strict are for a model of tables, and this one ranks "
            "links."
        )
    if model.task == "link":
        scores = model.suggest(site, top=10 if top is None else top, use=use)
    else:
        rows: dict[str, Any] = {**files, "tables": tables or None, "since": since, "unlabelled_only": unlabelled_only}
        scores = model.predict(
            site, **rows, use=use, allow_damage=allow_damage, strict=strict, horizon=horizon, top=top, reasons=reasons
        )
    for warning in scores.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if model.lacks:
        print(f"note: {model.lacks}", file=sys.stderr)
    source = f"{model.site}'s model '{use or model.chosen}'"
    if out:
        scores.write(out)
        print(f"Wrote {len(scores):,} scores to {out}, from {source}.")
    if page and isinstance(scores, Alerts):
        scores.write_page(page)
        print(f"Wrote {len(scores):,} alerts to {page}, from {source}.")
    if not (out or page):
        sys.stdout.write(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], csv_bytes(scores.columns()).decode()))


def _is_earlier_output(file: Path) -> bool:
    with file.open("rb") as opened:
        header = opened.readline(1000)
    return header.startswith((b"id,prediction,score", b"id,prediction,low", b"id,prediction\n")) or header.endswith(
        b",rank,score\n"
    )


def _inputs(model: Path, site: Path | None, files: dict[str, Any], tables: Sequence[str]) -> list[Path]:
    from fedatlas.datasets.opening import file_path, read_mapping
    from fedatlas.datasets.origin import visible_files
    from fedatlas.datasets.table_sources import find_tables
    from fedatlas.schema.mapping import MAPPING_FILE
    from fedatlas.settings.tables import SCHEMA_FILE

    inputs = [model, *model.glob("*.safetensors")]
    for given in files.values():
        inputs += given.values() if isinstance(given, dict) else [given]
    inputs += [Path(one.source.file) for one in find_tables(tables).values()]
    if site and not (site / MAPPING_FILE).exists():
        inputs += [site, *(file for file in visible_files(site) if not _is_earlier_output(file))]
    elif site:
        mapping = read_mapping(site)
        inputs += [site / SCHEMA_FILE, site / MAPPING_FILE]
        inputs += [file_path(site, file) for file in mapping.files]
    return [path for path in inputs if path and path.exists()]


@command("evaluate")
def measure(
    model: ModelFolder,
    site: Annotated[Path, "SITE_DIR", "a folder made by `fedatlas init`, with labels"],
    *,
    against: Annotated[str | None, "COLUMN", "a column with an existing score, to measure beside the model"] = None,
    use: Use = None,
    since: Since = None,
    out: Annotated[Path | None, "FILE.json", "gets the figures"] = None,
) -> None:
    """Measure a saved model on labelled data, such as a site that did not train."""
    if out and out.suffix.lower() != ".json":
        raise ConfigError(f"--out {out}: the figures are written as JSON, so end the name in .json.")
    if out and out.exists() and b'"member"' not in out.read_bytes()[:1000]:
        raise ConfigError(f"--out {out} exists and is no earlier evaluation. Choose another name.")
    from rich.console import Console

    from fedatlas.evaluation.external import evaluate
    from fedatlas.report.console import plain, print_table
    from fedatlas.report.site_scores import write_output

    found = evaluate(model, site, against=against, use=use, since=since)
    for warning in found.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    console = Console()
    title = f"{found.site}'s model '{found.member}' on {found.rows:,} labelled rows of {site}"
    console.print(plain(title), soft_wrap=True)
    print_table(console, found.table())
    if out:
        write_output(out, found.model_dump_json(indent=2).encode())


@command("card")
def card(folder: ModelFolder, *, out: Annotated[Path, "FILE", "default: card.html"] = Path("card.html")) -> None:
    """Write a model card: one page for a reviewer, with data, baselines, calibration, privacy and limits."""
    if out.suffix.lower() not in (".html", ".htm"):  # so that it cannot take the place of a model or of data
        raise ConfigError(f"--out {out}: the card is a page, so give a name that ends in .html.")
    from fedatlas.inference.model import load

    model = load(folder)
    model.write_card(out)
    print(f"Wrote the card of {model.site}'s model '{model.chosen}' to {out}.")
