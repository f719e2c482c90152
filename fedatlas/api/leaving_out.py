"""A rehearsal that leaves each site out of training in turn, and scores all of that site's labelled rows."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedatlas.api import Run, launch
from fedatlas.errors import ConfigError
from fedatlas.evaluation.calibration import INTERCEPT, SLOPE
from fedatlas.report.site_scores import csv_bytes, write_output
from fedatlas.report.site_verdict import VERDICT_FILE, Comparison, Figure
from fedatlas.report.tables import Table, metric_name, score_text
from fedatlas.report.watchers import Watcher
from fedatlas.server_app.compose import compose_settings
from fedatlas.server_app.lifecycle.run_folder import fresh_name, refuse_taken
from fedatlas.settings.run import Settings
from fedatlas.storage.results import CONFIG_FILE, Means, read_request

TABLE_FILE = "left-out.csv"


def leave_each_out(settings: Settings, say: Callable[[str], None]) -> tuple[Table, Path]:
    """A row for each site, and the folder of the runs. Those that the folder holds already are not repeated."""
    root = Path(settings.output or fresh_name("left-out")).expanduser().resolve()
    if settings.leave_out is not None:
        raise ConfigError("--leave-one-out sets leave_out itself.")
    if not any(root.glob(f"*/{CONFIG_FILE}")):
        refuse_taken(root)
    rows, scores, count = list[list[str]](), [], 1
    while (index := len(rows)) < count:
        run = _finished(settings.replaced(leave_out=index, output=str(root / f"{index:03d}")))
        count, site = len(run.results.sites), run.results.sites[index]
        score, cells = site.test if site.chosen is None else site.chosen, ["", ""]
        shown, file = score_text(score), run.folder / "sites" / site.name / VERDICT_FILE
        if file.exists() and score is not None:
            verdict = Comparison.model_validate_json(file.read_bytes())
            shown = str(Figure(score, *verdict.models[verdict.chosen].interval or (score, score)))
            cells = [str(verdict.calibration.get(name, "")) for name in (SLOPE, INTERCEPT)]
        rows.append([site.name, str(site.test_count), shown, *cells])
        scores.append((score, site.test_count))
        say(f"Run {index + 1} of {count}, without {site.name}: {shown}")
    header = ["Left out", "Rows", *map(metric_name, (settings.metric, SLOPE, INTERCEPT))]
    columns = {heading: np.array(cells, object) for heading, *cells in zip(header, *rows, strict=True)}
    write_output(root / TABLE_FILE, csv_bytes(columns))
    return Table(header, rows, ["Mean", "", score_text(Means.of(scores).mean), "", ""]), root


def _finished(settings: Settings) -> Run:
    folder = Path(str(settings.output))
    if (folder / CONFIG_FILE).exists() and read_request(folder) == settings.anchored(Path.cwd()).model_dump(
        mode="json"
    ):
        settings = compose_settings([], {"resume": str(folder)})
    return launch(settings, Watcher())
