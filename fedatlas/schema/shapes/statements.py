"""Bank statements. They have the holder and the other party in fixed columns, and say elsewhere who paid."""

import re
import shlex
from collections.abc import Sequence
from itertools import product
from typing import Any, Literal, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, as_numpy, cells_of, convert, matches, rewrite_non_ascii
from fedatlas.io.faults import listed, quoted
from fedatlas.io.numbers import filled
from fedatlas.io.spelling import AMOUNT_WORDS, fold, loosely, names_an_amount, plain_digits, truth, words
from fedatlas.io.table import RawTable
from fedatlas.schema.mapping import TURNED, EdgeMapping, FileMapping, Statement
from fedatlas.schema.shapes.base import Hints, Parser, Shape
from fedatlas.schema.shapes.repeats import equal_rows, ranks_within

End = Literal["source", "target"]

_SAMPLE, _MOST_VALUES = 5_000, 30
_OUT = "debit|debits|debited|dr|db|deb|dbit|dbt|out|outgoing|outbound|outflow|outward|withdrawal|withdrawals|withdrawn"
_OUT += "|sent|send|expense|spent|soll|belastung|ausgang|af|débit|débito|debito|debet|cargo|dare|uscite|借|支出|借方"
_IN = "credit|credits|credited|cr|cred|crdt|crd|in|incoming|inbound|inflow|inward|deposit|deposits|deposited|received"
_IN += "|receive|income|haben|gutschrift|eingang|bij|crédit|crédito|credito|kredit|abono|avere|entrate|贷|收入|贷方"
_WORDS = {**dict.fromkeys(_OUT.split("|"), False), **dict.fromkeys(_IN.split("|"), True)}
#: Single letters and signs count only under a name that speaks of a direction.
_MARKS = _WORDS | dict.fromkeys("dsow-", False) | dict.fromkeys("chi+", True)
_NAMES_A_SIDE = re.compile(
    r"direction|richtung|debitcredit|creditdebit|drcr|crdr|cdtdbt|^(sign|side|flow|dc|cd|sh|io)(ind|indicator|flag|code)?$"
)
_NAMES_A_CARD = re.compile(r"card|karte|method|product|funding|instrument|account|limit|score")
_PAYS = re.compile(r"payer|sender|debtor|orig|remitter|auftraggeber|(^| )(from|von|src)( |$)")
_IS_PAID = re.compile(r"receiver|recipient|creditor|dest|beneficiary|merchant|shop|terminal|(^| )(to|dst)( |$)")
_IS_OTHER = re.compile(r"counter|contra|other|partner|gegen|tegen|opposite|对方|(^| )(cp|cpty)( |$)")
_IS_HOLDER = re.compile(r"account|acct|konto|iban|rekening|compte|cuenta|customer|client|holder|账户|账号")
_SUFFIX = r"(?i)([\d )])(cr|dr|db|[cdsh])\.?$"
_NEGATIVE = r"^[^\d]*[-−–(].*\d|\d[^\d.,]*[-−]$|(?i:[\d )](dr|db|[ds])\.?$)"


class Direction(Shape):
    """Between parties of one type, each row is made to run from the payer to the payee, with a positive amount.

    In any other table, money that leaves the holder gets a negative amount.
    """

    key = "statement"

    def find(self, parser: Parser, hints: Hints) -> dict[str, Any]:
        table, mapping = parser.table, parser.mapping
        if "none" in hints.asked.direction or not (hints.table or isinstance(mapping, EdgeMapping)):
            return {}
        free = hints.free_columns(parser)
        amount = _amount(table, free, hints)
        holder, is_sure = _holder(table, mapping, hints)
        if not (stated := _stated(table, hints, amount)):
            if holder is None:
                return {}
            stated = _two_amounts(table, free) or _side(table, free, amount, hints, is_sure=is_sure)
            stated = stated or _signs(table, amount, hints, is_sure=is_sure)
        turns = isinstance(mapping, EdgeMapping) and not hints.two_types
        if not stated or not (turns or "debit" in stated or (amount and _needs_signs(table, amount, stated))):
            return {}
        entries = {"amount": amount, "holder": (holder or "source") if turns else None}
        return {self.key: Statement.checked(entries | stated)}

    def undo(self, table: RawTable, mapping: FileMapping) -> RawTable:
        statement = mapping.statement
        assert statement
        name = statement.amount and (table.find(statement.amount) or statement.amount)
        table, is_incoming, amounts = _read(table, statement)
        used = [table.require(one) for one in (statement.debit, statement.credit, statement.side) if one]
        note, sizes = _said(statement, used or [str(name)], is_incoming), _unsigned(amounts)
        if not (statement.holder and isinstance(mapping, EdgeMapping)):
            signed = pc.if_else(
                is_incoming | ~matches(sizes, "[1-9]"), sizes, pc.binary_join_element_wise("-", sizes, "")
            )
            return table.changed({str(name): signed}, note=note).merging([] if statement.side else used, str(name))
        table = _turned(table, mapping, is_incoming == (statement.holder == "source"))
        table = table.changed({name: sizes} if name else {}, note=note).merging(used, name or TURNED)
        return table if mapping.repeats in (None, "keep") else _without_mirrors(table, mapping, name)


def _read(table: RawTable, statement: Statement) -> tuple[RawTable, np.ndarray, Cells]:
    """The table with its faults, which rows bring money in, and the amounts as they are written."""
    if statement.debit and statement.credit:
        debit, credit = (_figures(table, name) for name in (statement.debit, statement.credit))
        is_debit, is_credit = matches(debit, "[1-9]"), matches(credit, "[1-9]")
        problem, remedy = "The row has both a debit, {}, and a credit.", "Give each its own row."
        table = table.changed({}, table.fault(table.require(statement.debit), is_debit & is_credit, problem, remedy))
        is_credit |= ~is_debit & ~matches(debit, r"\d") & matches(credit, r"\d")
        amounts = pc.if_else(is_credit, credit, debit)
        # Unless the file writes every debit with a minus, a minus takes a payment back.
        return table, is_credit ^ (matches(amounts, _NEGATIVE) & (is_credit | (statement.sign is None))), amounts
    amounts = _figures(table, statement.amount) if statement.amount else cells_of([""] * len(table))
    is_negative = matches(amounts, _NEGATIVE)
    if not statement.side:
        return table, is_negative == (statement.sign == "-"), amounts
    pinned = {fold(text): text in statement.incoming for text in (*statement.outgoing, *statement.incoming)}
    side, meanings = table.require(statement.side), _MARKS | pinned
    sides = convert(table.columns[side], lambda text: meanings.get(fold(text)), float)
    remedy = "Add it to `incoming` or `outgoing` under `statement` in mapping.yaml, or see --direction."
    table = table.changed({}, table.fault(side, np.isnan(sides), "Neither a debit nor a credit: {}.", remedy))
    return table, (sides == 1) ^ (is_negative & (statement.sign is None)), amounts


def _unsigned(amounts: Cells) -> Cells:
    for pattern in (_SUFFIX, r"^([^\d]*?)[-−–+(]", r"(\d[^\d.,]*?)[-−+)]$"):
        amounts = pc.replace_substring_regex(amounts, pattern, r"\1", max_replacements=1)
    return pc.utf8_trim(amounts, " ")


def _figures(table: RawTable, name: str) -> Cells:
    return rewrite_non_ascii(table.columns[table.require(name)], plain_digits)


def _turned(table: RawTable, mapping: EdgeMapping, rows: np.ndarray) -> RawTable:
    if len(mapping.source) != len(mapping.target):
        raise DataError(f"{table.path}: a statement's two ends need ids in as many parts. Or give --direction none.")
    columns = {TURNED: pa.chunked_array([rows])}
    for ends in zip(map(table.require, mapping.source), map(table.require, mapping.target), strict=True):
        columns |= {
            own: pc.if_else(rows, table.columns[other], table.columns[own]) for own, other in (ends, ends[::-1])
        }
    return table.changed(columns)


def _without_mirrors(table: RawTable, mapping: FileMapping, amount: str | None) -> RawTable:
    """A transfer between two holders is on both their statements."""
    assert isinstance(mapping, EdgeMapping)
    named = [
        table.find(name) for name in (mapping.time, *mapping.source, *mapping.target, amount, mapping.label) if name
    ]
    rows, groups = equal_rows(table.stored[name] for name in named if name)
    turned = as_numpy(table.stored[TURNED].take(rows)).astype(bool)
    mirrors, others = np.zeros(len(table), bool), np.bincount(groups, ~turned)
    mirrors[rows[turned]] = ranks_within(groups[turned]) < others[groups[turned]]
    return table.without(mirrors, "the other side of a transfer between two holders")


def _said(statement: Statement, columns: Sequence[str], is_incoming: np.ndarray) -> str:
    effect = "They run from the other party to the holder." if statement.holder else "The others' amounts are negative."
    return (
        f"By {listed(columns)}, {is_incoming.sum():,} rows bring money in. {effect} If that is wrong, see --direction."
    )


def _amount(table: RawTable, free: Sequence[str], hints: Hints) -> str | None:
    named = [
        name for name in free if names_an_amount(name) or loosely(name) in ("value", "sum", "umsatz", "bedrag", "金额")
    ]
    named = [name for name in named if _meaning(name) is None and matches(filled(table.stored[name], 100), r"\d").any()]
    bare = [name for name in named if fold(name) in AMOUNT_WORDS]
    return (hints.asked.amount and table.find(hints.asked.amount)) or next(iter(bare or named), None)


def _holder(table: RawTable, mapping: FileMapping, hints: Hints) -> tuple[End | None, bool]:
    """The holder's end, and whether the names show a statement. It is None if they already say who paid."""
    if not isinstance(mapping, EdgeMapping):
        own = [" ".join(words(name)) for name in table.columns]
        return (None if any(map(_PAYS.search, own)) else "source"), any(map(_IS_HOLDER.search, own))
    source, target = (" ".join(words(key[-1])) for key in (mapping.source, mapping.target))
    if bool(_IS_OTHER.search(source)) != bool(_IS_OTHER.search(target)):
        return "target" if _IS_OTHER.search(source) else "source", True
    if _PAYS.search(source) or (_IS_PAID.search(target) and not _IS_HOLDER.search(source)):
        return None, False
    return "source", bool(_IS_HOLDER.search(source) and not _IS_HOLDER.search(target) and not _IS_PAID.search(target))


def _meaning(name: str) -> bool | None:
    """Whether a column's name speaks of money that comes in, or of money that goes out. None if of both or neither."""
    own = re.sub(r"(?<=.) in (?!amount|amt)\w+", "", " ".join(words(name)))  # as in "Debit in EUR"
    found = {_WORDS[word] for word in own.split() if word in _WORDS}
    return found.pop() if len(found) == 1 else None


def _two_amounts(table: RawTable, free: Sequence[str]) -> dict[str, Any]:
    sides = [
        [name for name in free if _meaning(name) is meaning and not _NAMES_A_CARD.search(name.lower())]
        for meaning in (False, True)
    ]
    for debit, credit in product(*sides):
        cells = [table.sample(name, _SAMPLE) for name in (debit, credit)]
        has_one = matches(cells[0], "[1-9]") != matches(cells[1], "[1-9]")
        are_amounts = all(matches(one, r"^[^\pL]*\pL{0,3}[^\pL]*$").all() for one in cells)
        if len(table) and are_amounts and has_one.mean() > 0.95 and any(matches(one, r"[2-9]").any() for one in cells):
            return _with_two_amounts(table, debit, credit)
    return {}


def _with_two_amounts(table: RawTable, debit: str, credit: str) -> dict[str, Any]:
    debits = table.sample(debit, _SAMPLE)
    is_signed = matches(debits, _NEGATIVE).sum() > matches(debits, "[1-9]").sum() / 2
    amount = table.find("amount") or "amount"
    return {"debit": debit, "credit": credit, "amount": amount, "sign": "+" if is_signed else None}


def _side(table: RawTable, free: Sequence[str], amount: str | None, hints: Hints, *, is_sure: bool) -> dict[str, Any]:
    """A column that says debit or credit."""
    for name in free:
        if _NAMES_A_CARD.search(name.lower()) or len(pc.unique(table.sample(name, _SAMPLE))) > _MOST_VALUES:
            continue
        values, own = pc.unique(table.columns[name]).to_pylist(), words(name)
        is_named = {_MARKS.get(word) for word in own} >= {False, True} or bool(_NAMES_A_SIDE.search(loosely(name)))
        takes_marks = is_named or (is_sure and amount and {*map(fold, values)} in ({"d", "c"}, {"+", "-"}))
        meanings = {text: (_MARKS if takes_marks else _WORDS).get(fold(text)) for text in values}
        if _meaning(name) is not None and set(own) - {*_WORDS, "is", "flag", "ind", "indicator"} == set():
            is_named = all(truth(text) is not None for text in values)
            meanings = {text: truth(text) == _meaning(name) if is_named else None for text in values}
        known = set(meanings.values())
        if not (known >= {False, True} or (is_named and (is_sure or known - {None}))):
            continue
        if None not in known and (is_named or is_sure):
            return _with_side(table, name, [text for text in values if meanings[text]], amount)
        if not hints.table or (is_named and known - {None}):
            column = f"{hints.table}.{name}" if hints.table else name
            example = shlex.quote(f"{column}={next((text for text in values if meanings[text]), 'VALUE')}")
            doubt = f"{quoted(name)} could say which way the money went ({listed(values, 4)})"
            _ask(table, doubt, f"name each value for money that comes in, as in --direction {example}")
    return {}


def _with_side(table: RawTable, side: str, incoming: Sequence[str], amount: str | None) -> dict[str, Any]:
    """If one side has a minus as a rule, `sign` says so, and a minus takes no payment back."""
    values, folded = pc.unique(table.columns[side]).to_pylist(), set(map(fold, incoming))
    outgoing = sorted(text for text in values if fold(text) not in folded)
    found: dict[str, Any] = {"side": side, "incoming": sorted(incoming), "outgoing": outgoing}
    if amount:
        is_out = as_numpy(pc.is_in(table.sample(side, _SAMPLE), pa.array(outgoing, pa.string())))
        is_negative = matches(table.sample(amount, _SAMPLE), _NEGATIVE)
        for sign, rows in (("+", is_out), ("-", ~is_out)):
            found |= {"sign": sign} if is_negative[rows].sum() > rows.sum() / 2 else {}
    return found


def _signs(table: RawTable, amount: str | None, hints: Hints, *, is_sure: bool) -> dict[str, Any]:
    """On a statement, a minus is money that goes out. Few minuses in another log are refunds."""
    if not (amount and len(cells := filled(table.stored[amount], _SAMPLE))):
        return {}
    share = matches(cells, _NEGATIVE).mean()
    if matches(cells, _SUFFIX).mean() > 0.9 or (is_sure and share >= 0.2):
        return {"sign": "+"}
    if share >= (0.01 if is_sure else 0.2) and not (hints.table or hints.two_types):
        plus, minus = (shlex.quote(f"{amount}={sign}") for sign in "+-")
        doubt = f"{share:.0%} of {quoted(amount)} is negative, which could say which way the money went"
        _ask(table, doubt, f"name the sign of money that comes in, as --direction {plus} or --direction {minus}")
    return {}


def _needs_signs(table: RawTable, amount: str, found: dict[str, Any]) -> bool:
    """Amounts that have the usual signs already are left as they are."""
    return found.get("sign") != "+" or bool(matches(table.sample(amount, _SAMPLE), _SUFFIX).any())


def _stated(table: RawTable, hints: Hints, amount: str | None) -> dict[str, Any]:
    """From COL=VALUE, AMOUNT=+, AMOUNT=- or DEBIT+CREDIT."""
    pairs = [text.partition("=") for text in hints.own(hints.asked.direction)]
    for name, equals, value in pairs:
        columns = [table.find(one) for one in ([name] if table.find(name) else name.split("+"))]
        if hints.table and not all(columns):
            continue
        first, *others = (one or table.require(name) for one in columns)
        if len(others) == 1:
            return _with_two_amounts(table, first, others[0])
        has_figures = matches(filled(table.stored[first], 100), r"\d").any()
        if has_figures and (value in ("+", "-") or (not equals and first == amount)):
            return {"amount": first, "sign": value or "+"}
        values = pc.unique(table.columns[first]).to_pylist()
        wanted = {fold(own) for other, _, own in pairs if other == name and own} or set(filter(_MARKS.get, _MARKS))
        if not (incoming := [text for text in values if fold(text) in wanted]):
            raise DataError(f"--direction {name}: name a value for money that comes in. It has {listed(values)}.")
        return _with_side(table, first, incoming, amount)
    return {}


def _ask(table: RawTable, doubt: str, remedy: str) -> NoReturn:
    raise DataError(
        f"{table.path}: {doubt}. If so, {remedy}. If every row runs from source to target, give --direction none."
    )
