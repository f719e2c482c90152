"""`fedatlas card`: one page about a saved model."""

import argparse
from pathlib import Path

from fedatlas.errors import ConfigError


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "write a model card: one page for a reviewer, with data, baselines, calibration, privacy and limits"
    parser = subparsers.add_parser("card", help=summary, description=summary)
    parser.add_argument("model", type=Path, metavar="RUN_DIR/sites/NAME", help="a site of a run, or its model file")
    parser.add_argument("--out", type=Path, default=Path("card.html"), metavar="FILE", help="default: card.html")
    parser.set_defaults(handler=card)


def card(arguments: argparse.Namespace) -> None:
    if arguments.out.suffix.lower() not in (".html", ".htm"):  # so that it cannot take the place of a model or of data
        raise ConfigError(f"--out {arguments.out}: the card is a page, so give a name that ends in .html.")
    from fedatlas.inference.model import load

    model = load(arguments.model)
    model.write_card(arguments.out)
    print(f"Wrote the card of {model.site}'s model '{model.chosen}' to {arguments.out}.")
