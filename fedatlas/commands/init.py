"""`fedatlas init`: make a site's folder from its node and edge tables."""

import argparse
import shlex
from dataclasses import fields
from pathlib import Path

from fedatlas.repeated_options import named_files, once_each


def register(subparsers: argparse._SubParsersAction) -> None:
    summary = "draft a schema from a site's tables, or map them to an agreed one"
    parser = subparsers.add_parser("init", help=summary, description=summary)
    add = parser.add_argument
    add("--tables", action="append", metavar="WHERE", help="a folder, a workbook, NAME=FILE or a database URL")
    add("--nodes", action="append", metavar="FILE", help="a row a node: CSV, Parquet, JSON Lines or Excel")
    add("--edges", action="append", metavar="FILE", help="a row an edge, such as a transaction")
    add("--id", action="append", metavar="COL", help="the node's id; repeat for an id in parts")
    add("--label", action="append", metavar="COL", help="what to predict, in either table; a blank means unlabelled")
    add("--source", action="append", metavar="COL", help="the id at which an edge starts")
    add("--target", action="append", metavar="COL", help="the id at which it ends")
    add(
        "--positive",
        action="append",
        metavar="VALUE",
        help="the class to find (default: 1, yes or true; else the rarer of two)",
    )
    add("--unlabelled", action="append", metavar="VALUE", help="a label that means 'not reviewed'; may be repeated")
    add("--label-time", metavar="COL", help="when each label became known; splits then go by time")
    add("--edge-time", metavar="COL", help="when each edge happened")
    add("--ignore", action="append", metavar="COL", help="a column to leave out; may be repeated")
    add("--schema", type=Path, metavar="AGREED.yaml", help="use this schema instead of drafting one")
    add("--out", type=Path, required=True, metavar="SITE_DIR", help="gets schema.yaml and mapping.yaml")
    add("--force", action="store_true", help="replace those two files if they exist")
    add = parser.add_argument_group("for --tables, whose columns go by TABLE.COLUMN in every option").add_argument
    add("--as-of", metavar="T.COL", help="each example's time; or one number or date for all; or none")
    add("--key", action="append", metavar="T.COL", help="a table's key; repeat for a key of several columns")
    add("--link", action="append", type=_pair, metavar="T.COL=TABLE", help="a column that holds a table's key")
    add("--time", action="append", metavar="T.COL", help="when a table's rows came to be; T=none for always")
    add("--split", metavar="T.COL", help="a column of train, val and test")
    add = parser.add_argument_group("for a log of transactions, which needs no --nodes").add_argument
    add("--predict", choices=["nodes", "edges"], help="what gets a score (default: nodes)")
    add("--label-delay", metavar="TIME", help="how long until a label is known: 7d, 12h, 2w, or a number of steps")
    add("--source-type", metavar="NAME", help="the kind of party at the start, such as customer (default: account)")
    add("--target-type", metavar="NAME", help="the kind at the end, such as terminal (default: account)")
    add("--own", action="append", metavar="VALUE", help="for ids in parts: this site's bank; may be repeated")
    add("--own-end", choices=["source", "target"], help="the end at which this site's own parties are")
    add("--amount", metavar="COL", help="the amount paid, where its name does not show it")
    add("--currency", action="append", type=_pair, metavar="AMOUNT=COL", help="the column with an amount's currency")
    add("--rates", type=Path, metavar="FILE", help="columns currency and rate: a unit's worth in the common currency")
    add = parser.add_argument_group("for an amount, or for several labels: repeat --label, or list them").add_argument
    add("--task", choices=["classification", "regression", "multilabel"], help="default: by the other options")
    add("--label-separator", metavar="MARK", help="the mark between the labels in one column, such as ';'")
    add("--label-scale", choices=["linear", "log"], help="what an amount is fitted on (default: log if it is skewed)")

    typed = "for a typed graph. Or repeat --nodes TYPE=FILE with --id TYPE=COL, and --edges RELATION=FILE likewise"
    add = parser.add_argument_group(typed).add_argument
    add("--node-type", metavar="COL", help="each node's type, such as patient or drug")
    add("--edge-type", metavar="COL", help="each edge's relation")
    add("--codes", action="append", metavar="TYPE=FILE", help="its public code list; without FILE, its common ids")
    add("--ends", action="append", type=_pair, metavar="RELATION=TYPE:TYPE", help="where two types have the same ids")

    add = parser.add_argument_group("for people, text and images").add_argument
    add("--entity", metavar="COL", help="the patient, customer or user that a row belongs to")
    add(
        "--encode",
        action="append",
        type=_pair,
        metavar="COL=MODEL",
        help="a model on the Hugging Face hub, or a folder",
    )

    add = parser.add_argument_group("for labels in a file of their own").add_argument
    add("--labels", type=Path, metavar="FILE", help="a row a label; --label names its column")
    add(
        "--labels-id", action="append", metavar="COL", help="its id column (default: as --id); for edges, in both files"
    )
    add("--unlisted", metavar="VALUE", help="the class of what it does not list (default: unlabelled)")
    add = (rare := parser.add_argument_group("needed less often")).add_argument
    add("--type", action="append", type=_pair, metavar="COL=TYPE", help="number, date, boolean, category or text")
    add("--format", action="append", type=_pair, metavar="COL=WAY", help="one column's decimal mark or date order")
    add("--missing", action="append", metavar="VALUE", help="a value that means 'missing'; may be repeated")
    add("--last-year", type=int, metavar="YEAR", help="the latest year that two digits can mean (default: 2049)")
    add("--ignore-leading-zeros", action="store_true", help="take the ids 010 and 10 to be the same")
    add("--keep", action="append", metavar="COL", help="a column that foretells the label for an honest reason")
    add(
        "--public",
        action="append",
        metavar="COL",
        help="its values may be in the schema, however rare",
    )
    add("--graph", metavar="COL", help="for many graphs with a label each: the graph that a node is in")
    add("--rename", action="append", type=_pair, metavar="MINE=AGREED", help="match a column to the schema's")
    either = rare.add_mutually_exclusive_group().add_argument
    either("--directed", action="store_true", default=None, help="an edge's direction matters")
    either("--no-directed", action="store_false", default=None, dest="directed", help="it does not")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', where the numbers do not show it")
    add("--date-order", choices=["day-first", "month-first", "year-first"], help="where the dates do not show it")
    add("--encoding", metavar="NAME", help="for a file that is not Unicode, such as cp1250 (default: detected)")
    add("--separator", metavar="MARK", help="for columns parted by an unusual mark, such as '::'")
    add("--no-header", action="store_true", help="a file whose ids are given by column number has no row of names")
    add("--sheet", action="append", metavar="NAME", help="a workbook's sheet: first the nodes', then the edges'")
    add("--time-zone", default="UTC", metavar="ZONE", help="the site's clock, such as Europe/Berlin")
    parser.set_defaults(handler=init)


def init(arguments: argparse.Namespace) -> None:
    from fedatlas.data.tables.description import describe, remarks
    from fedatlas.data.tables.enrolment import Enrolment, enrol

    stated = dict(vars(arguments))
    for option in ("nodes", "edges"):
        files = named_files(option, stated.pop(option))
        stated[f"{option[:-1]}_tables" if isinstance(files, dict) else option] = files
    label, *more_labels = dict.fromkeys(arguments.label or [None])
    positive, *more_positives = dict.fromkeys(arguments.positive or [None])
    stated |= {"label": label, "more_labels": more_labels or None}
    stated |= {"positive": positive, "more_positives": more_positives or None}
    given = {field.name: value for field in fields(Enrolment) if (value := stated.get(field.name)) is not None}
    for name, values in given.items():
        if isinstance(values, list):
            given[name] = once_each(name, values) if isinstance(values[0], tuple) else tuple(values)
    enrolled = enrol(Enrolment(**given), arguments.out, overwrite=arguments.force)

    print(f"Wrote schema.yaml and mapping.yaml in {arguments.out}.")
    for line in describe(enrolled):
        print(f"  {line}")
    for line in remarks(enrolled):
        print(line)
    errors = sum(fault.is_error for fault in enrolled.tables.faults)
    found = f"The files have {errors} error(s). Once they are mended" if errors else "Next"
    print(f"{found}: fedatlas check {shlex.quote(str(arguments.out))}")


def _pair(text: str) -> tuple[str, str]:
    mine, equals, agreed = text.rpartition("=")
    if not (mine and equals and agreed):
        raise argparse.ArgumentTypeError(f"write two names with = between them, not {text!r}")
    return mine, agreed
