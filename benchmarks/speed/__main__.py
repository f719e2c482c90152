"""Measure speed, traffic and memory beside the peers. Each table is written into docs/results.md as it ends."""

import argparse
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.protocol import existing_folder
from benchmarks.speed import (
    flower_rounds,
    large_log,
    large_site,
    many_sites,
    overhead,
    race,
    sampled,
    start_up,
    steps,
    traffic,
)
from benchmarks.speed.bench import Bench, Table
from benchmarks.speed.memory import CHECKOUT
from fedatlas.storage.files import write_atomically

PARTS: dict[str, Callable[[Bench], Table]] = {
    "openfgl": race.against_openfgl,
    "step": steps.against_pyg,
    "flower": flower_rounds.against_plain_app,
    "overhead": overhead.in_process,
    "lorentz": steps.lorentz,
    "kernels": steps.kernels,
    "bytes": traffic.lean_job,
    "extras": traffic.fedstar_extras,
    "start": start_up.first_answers,
    "million": large_site.million_nodes,
    "host": large_site.left_to_the_host,
    "log": large_log.five_million_transactions,
    "sampled": sampled.sampled_accuracy,
    "thousand": many_sites.memory_on_ray,
    "server": many_sites.server_time,
}
PAGE = CHECKOUT / "docs" / "results.md"


def with_table(page: str, part: str, table: Table) -> str:
    """The table under `<!-- part -->` is replaced. A page without that mark gets it at its end."""
    mark = f"<!-- {part} -->\n"
    if mark not in page:
        return f"{page}\n{mark}{table.markdown()}"
    return re.sub(rf"{mark}(\|.*\n)*", lambda _: mark + table.markdown(), page)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data-root", type=existing_folder, default=Path("data"))
    parser.add_argument("--repeats", type=int, choices=range(1, 11), default=3)
    parser.add_argument("--page", type=Path, default=PAGE, help="the Markdown file that takes the tables")
    default_python = CHECKOUT / "benchmarks/out/openfgl/bin/python"
    parser.add_argument("--openfgl-python", type=Path, default=default_python, help="made on first use")
    arguments = parser.parse_args()
    # Every process that is started from here, ours or a peer's, has one thread.
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    data_root, python, page = arguments.data_root.resolve(), arguments.openfgl_python.absolute(), arguments.page
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(prefix="speed-") as scratch:
            table = PARTS[part](Bench(data_root, Path(scratch), arguments.repeats, python))
        print(f"\n{part}\n\n{table.markdown()}", flush=True)
        write_atomically(page, with_table(page.read_text() if page.exists() else "", part, table), public=True)


if __name__ == "__main__":
    main()
