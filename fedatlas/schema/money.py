"""Amounts and their currencies: converted by agreed rates, or kept apart."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, convert, distinct
from fedatlas.io.faults import listed, quoted, raise_errors
from fedatlas.io.limits import MAX_CATEGORIES
from fedatlas.io.reading import ReadOptions, first_rows, read_table
from fedatlas.io.spelling import AMOUNT_WORDS, fold, names_an_amount, words
from fedatlas.io.table import RawTable
from fedatlas.schema.definition import Edges
from fedatlas.schema.mapping import EdgeMapping, FileMapping
from fedatlas.schema.parser import TableParser
from fedatlas.schema.shapes.cells import units_of

_CURRENCY = {"currency", "ccy", "curr", "währung", "waehrung", "devise", "moneda"}
_PAID = {"paid", "sent"}


def amount_paid(numbers: Sequence[str]) -> str | None:
    """Of these number columns, the one that alone could be it."""
    amounts = list(filter(names_an_amount, numbers))
    paid = [name for name in amounts if _PAID & set(words(name))]
    bare = [name for name in amounts if fold(name) in AMOUNT_WORDS]
    return next((choices[0] for choices in (amounts, paid, bare, numbers) if len(choices) == 1), None)


def currency_columns(names: Sequence[str]) -> list[str]:
    return [name for name in names if _CURRENCY & set(words(name)) and not names_an_amount(name)]


def currency_of(amount: str, currencies: Sequence[str]) -> str | None:
    """The only one, or the one whose name starts most like the amount's: Amount Received and Receiving Currency."""

    def rest(name: str) -> str:
        return " ".join(word for word in words(name) if word not in AMOUNT_WORDS | _CURRENCY) + "."

    shared = [len(os.path.commonprefix([rest(amount), rest(name)])) for name in currencies]  # noqa: RUF071
    best = [name for name, length in zip(currencies, shared, strict=True) if length == max(shared)]
    return best[0] if len(best) == 1 else None


def read_rates(path: Path) -> dict[str, float]:
    """A currency and what one unit of it is worth, on each row. Column names are optional."""
    table, currency, rate = _table_of_rates(path)
    if not 0 < len(table) <= MAX_CATEGORIES:
        raise DataError(f"{path} has {len(table):,} rates, and needs from 1 to {MAX_CATEGORIES:,}.")
    parser = TableParser(table, FileMapping(file=str(path), pinned=True))
    names, parsed = table.columns[currency].to_pylist(), parser.try_numbers(table.columns[rate])
    rates = parsed.values
    folded = [fold(name) for name in names]
    repeated = np.array([bool(name) and name in folded[:position] for position, name in enumerate(folded)])
    two_readings = "The mark in {} could be decimal or could group thousands."
    raise_errors(
        [
            *table.fault(currency, np.array(folded) == "", "The currency is blank.", "Fill it in."),
            *table.fault(currency, repeated, "{} has a rate already.", "Keep one rate for each currency."),
            *table.fault(rate, parsed.ambiguous, two_readings, "Write it as 1.2340, or as 1234."),
            *table.fault(rate, ~(rates > 0), "Not a number above 0: {}.", "Correct it."),
        ]
    )
    return dict(sorted(zip(names, rates.tolist(), strict=True)))


def _table_of_rates(path: Path) -> tuple[RawTable, str, str]:
    """The table, and its columns of currencies and of rates."""
    for row in first_rows(path):
        currencies, rates = currency_columns(row.names), [name for name in row.names if "rate" in words(name)]
        if len(currencies) == len(rates) == 1 and currencies != rates and not _is_inverse(rates[0]):
            table = read_table(path, [*currencies, *rates])
            return table, table.require(currencies[0]), table.require(rates[0])
    table = read_table(path, ["1", "2"], ReadOptions(header=False))
    first = table.columns["2"][0].as_py() if len(table) else ""
    if len(table.columns) > 2 or _is_inverse(first):
        raise DataError(f"{path} needs the columns `currency` and `rate`: what one unit is worth in the common one.")
    is_header = (np.arange(len(table)) == 0) & (first != "" and not re.search(r"\d", first))
    return table.without(is_header, "the header"), "1", "2"


def _is_inverse(name: str) -> bool:
    """A column such as `per USD` holds what the common currency is worth in each other."""
    return bool(re.search(r"\bper (?!unit)", " ".join(words(name))))


def convert_amounts(parser: TableParser, mapping: EdgeMapping, edges: Edges, values: dict[str, np.ndarray]) -> None:
    if edges.rates and not mapping.currencies:
        problem = "The schema has rates, but this site names no currency column, so no amount is converted."
        remedy = "If they are not in the common currency, set `currencies` under `edges` in mapping.yaml."
        parser.note(problem, remedy)
    rates = {fold(currency): rate for currency, rate in edges.rates.items()}
    for amount, name in mapping.currencies.items() if rates else ():
        column = parser.table.require(name)
        cells = _currency_cells(parser, mapping, amount)
        factors = convert(cells, lambda text: rates.get(fold(text), np.nan), float)
        remedy = f"The rates are for {listed(edges.rates)}. Add it to `edges.rates` in the schema, or to --rates."
        unknown = np.isnan(factors) & ~np.isnan(values[amount])
        parser.faults += parser.table.fault(column, unknown, "A currency with no rate: {}.", remedy)
        values[amount] = values[amount] * factors


def currencies_apart(parser: TableParser, mapping: EdgeMapping, edges: Edges) -> np.ndarray | None:
    """A number for the currency of each amount paid. Those that the schema lists keep theirs in every file."""
    if (cells := unconverted_currencies(parser, mapping, edges)) is None:
        return None
    name = mapping.currencies[edges.amount or ""]
    agreed = _agreed_name(mapping, name)
    texts, positions = distinct(cells)
    found = sorted(set(map(fold, texts)))
    if len(found) > MAX_CATEGORIES:
        raise DataError(f"{parser.table.path}: {quoted(name)} has {len(found):,} values, too many for currencies.")
    listed_first = [fold(value) for column in edges.columns if column.name == agreed for value in column.values]
    numbers = {currency: number for number, currency in enumerate(dict.fromkeys([*listed_first, *found]))}
    return np.array([numbers[fold(text)] for text in texts], np.int16)[positions] if len(found) > 1 else None


def unconverted_currencies(parser: TableParser, mapping: EdgeMapping, edges: Edges) -> Cells | None:
    """Of the amounts paid, unless rates make them one currency."""
    amount = edges.amount or ""
    return None if edges.rates or amount not in mapping.currencies else _currency_cells(parser, mapping, amount)


def _currency_cells(parser: TableParser, mapping: EdgeMapping, amount: str) -> Cells:
    """An amount that is named as its own currency has it in each cell, as in 5.00 USD."""
    name = mapping.currencies[amount]
    column, agreed = parser.table.require(name), _agreed_name(mapping, name)
    return units_of(parser.table.columns[column]) if fold(agreed) == fold(amount) else parser.cells(column, agreed)


def _agreed_name(mapping: EdgeMapping, name: str) -> str:
    renamed: Mapping[str, str] = {own: agreed for agreed, own in mapping.columns.items()}
    return renamed.get(name, name)
