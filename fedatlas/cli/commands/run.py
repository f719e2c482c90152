"""`fedatlas run`"""

import argparse

from fedatlas.cli.commands.compare import add_table_options
from fedatlas.errors import ConfigError

_EXAMPLES = """examples:
  fedatlas run                                   five generated banks
  fedatlas run strategy=flatland dataset=cora sites=10 model.width=16 data_root=DIR output=DIR
  fedatlas run runtime=ray                       the same through `flwr run`
  fedatlas run --multirun strategy=local,fedavg,feddk seed=0,1,2 --baseline fedavg --out table.tex
  fedatlas run experiment=NAME                   a recorded configuration

strategies: auto (the default), feddk, fedstar, flatland
baselines: local, fedavg, fedprox, fedadam, fedper, ifca, fedpub, fedgta, pooled"""


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "run",
        help="train across sites and report what each gained",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination of the listed values")
    parser.add_argument("--show", action="store_true", help="print every setting, and run nothing")
    parser.add_argument("--leave-one-out", action="store_true", help="rehearse without each site in turn, and score it")
    add_table_options(parser)
    parser.set_defaults(handler=handle)


def handle(arguments: argparse.Namespace) -> None:
    import yaml
    from rich.console import Console

    from fedatlas.api import RunRequest, launch
    from fedatlas.api.leaving_out import TABLE_FILE, leave_each_out
    from fedatlas.api.sweeps import plan_sweep, run_sweep
    from fedatlas.report.console import print_table
    from fedatlas.report.watchers import ConsoleWatcher
    from fedatlas.server_app.compose import compose_settings

    if (arguments.out or arguments.baseline) and not arguments.multirun:
        raise ConfigError("--out and --baseline are for the table of --multirun. A run's folder is output=DIR.")
    if arguments.leave_one_out and arguments.multirun:
        raise ConfigError("--leave-one-out makes its own runs, so it does not go with --multirun.")
    planned = plan_sweep(RunRequest(tuple(arguments.overrides))) if arguments.multirun else []
    jobs = [run.settings for run in planned] or [compose_settings(arguments.overrides)]
    if arguments.show:
        values = [job.model_dump(mode="json") for job in jobs]
        print(yaml.safe_dump_all(values, sort_keys=False, allow_unicode=True), end="")
    elif arguments.leave_one_out:
        table, folder = leave_each_out(jobs[0], ConsoleWatcher().say)
        print_table(Console(), table)
        print(f"With 95% intervals. Written: {folder / TABLE_FILE}")
    elif planned:
        run_sweep(planned, arguments.baseline, arguments.out)
    else:
        launch(jobs[0], ConsoleWatcher())
