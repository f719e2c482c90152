"""`fedatlas run`, and the commands that go on from a run or compare several."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from fedatlas.cli.flags import command
from fedatlas.errors import ConfigError

_WAYS_ON = {
    "resume": "go on with a stopped run from its checkpoint, under the same job id and budget",
    "join": "give sites that came after a run their model, without anyone training again",
    "extend": "train a finished run's models on, with new data, as a new run",
    "refresh": "bring a finished run's models newer totals and summaries from the other sites, without training",
}
TableFile = Annotated[str | None, "FILE", "write the table as .csv, .md, .tex or .html"]
Baseline = Annotated[str | None, "NAME", "pair the others with this strategy, or with KEY=VALUE"]


@command("run")
def run(
    overrides: Annotated[Sequence[str], "KEY=VALUE", "Hydra overrides"] = (),
    *,
    multirun: Annotated[bool, "", "run every combination of the listed values", {"also": ["-m"]}] = False,
    show: Annotated[bool, "", "print every setting, and run nothing"] = False,
    leave_one_out: Annotated[bool, "", "rehearse without each site in turn, and score it"] = False,
    out: TableFile = None,
    baseline: Baseline = None,
) -> None:
    """Train across sites and report what each gained.

    examples:
      fedatlas run                                   five generated banks
      fedatlas run strategy=flatland dataset=cora sites=10 model.width=16 data_root=DIR output=DIR
      fedatlas run runtime=ray                       the same through `flwr run`
      fedatlas run --multirun strategy=local,fedavg,feddk seed=0,1,2 --baseline fedavg --out table.tex
      fedatlas run experiment=NAME                   a recorded configuration

    strategies: auto (the default), feddk, fedstar, flatland
    baselines: local, fedavg, fedprox, fedadam, fedper, ifca, fedpub, fedgta, pooled
    """
    import yaml
    from rich.console import Console

    from fedatlas.api import RunRequest, launch
    from fedatlas.api.leaving_out import TABLE_FILE, leave_each_out
    from fedatlas.api.sweeps import plan_sweep, run_sweep
    from fedatlas.report.console import print_table
    from fedatlas.report.watchers import ConsoleWatcher
    from fedatlas.server_app.compose import compose_settings

    if (out or baseline) and not multirun:
        raise ConfigError("--out and --baseline are for the table of --multirun. A run's folder is output=DIR.")
    if leave_one_out and multirun:
        raise ConfigError("--leave-one-out makes its own runs, so it does not go with --multirun.")
    planned = plan_sweep(RunRequest(tuple(overrides))) if multirun else []
    jobs = [one.settings for one in planned] or [compose_settings(overrides)]
    if show:
        values = [job.model_dump(mode="json") for job in jobs]
        print(yaml.safe_dump_all(values, sort_keys=False, allow_unicode=True), end="")
    elif leave_one_out:
        table, folder = leave_each_out(jobs[0], ConsoleWatcher().say)
        print_table(Console(), table)
        print(f"With 95% intervals. Written: {folder / TABLE_FILE}")
    elif planned:
        run_sweep(planned, baseline, out)
    else:
        launch(jobs[0], ConsoleWatcher())


@command("describe")
def describe_cohorts(
    overrides: Annotated[Sequence[str], "KEY=VALUE", "as for `fedatlas run`"] = (),
    *,
    schema: Annotated[str | None, "FILE", "the agreed schema (default: that of the first site's folder)"] = None,
    by: Annotated[str | None, "COLUMN", "draw a survival curve for each of this column's categories"] = None,
    write_schema: Annotated[
        Sequence[str], "FILE", "write the schema with pooled centres and spreads, to a new file or into a site's folder"
    ] = (),
) -> None:
    """Count and summarise the sites' cohorts, under the same privacy as a run, before training."""
    from fedatlas.api.describing import describe

    describe(*overrides, schema=schema, by=by, write_schema=write_schema)


@command("compare")
def compare_runs(
    folders: Annotated[Sequence[str], "RUN_DIR", "a run's folder, or a sweep's"],
    *,
    out: TableFile = None,
    baseline: Baseline = None,
) -> None:
    """Tabulate finished runs by their settings, over seeds."""
    from fedatlas.api.comparison import compare

    compare(*folders, out=out, baseline=baseline)


def go_on(
    mode: str,
    folder: Annotated[str, "RUN_DIR", ""],
    overrides: Annotated[Sequence[str], "KEY=VALUE", "the settings to change"] = (),
) -> None:
    from fedatlas.api import launch
    from fedatlas.report.watchers import ConsoleWatcher
    from fedatlas.server_app.compose import compose_settings

    launch(compose_settings(overrides, {mode: folder}), ConsoleWatcher())


for _mode, _summary in _WAYS_ON.items():
    command(_mode, _summary)(partial(go_on, _mode))
