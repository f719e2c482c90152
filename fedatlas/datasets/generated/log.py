"""A generated consortium's log, with laundering within banks and across them."""

from dataclasses import dataclass

import numpy as np

from fedatlas.datasets.generated.log_traffic import HONEST, LAUNDERING, Payments, Town
from fedatlas.errors import ConfigError
from fedatlas.features.transactions.transfers import Transfers

DAYS = 56
MINUTES_A_DAY = 1440
TRANSACTIONS = 150_000
PATTERNS = tuple(LAUNDERING)
#: Dollars for one unit, and the share of accounts that are held in it.
CURRENCIES = {"US Dollar": (1.0, 0.8), "Euro": (1.1, 0.12), "UK Pound": (1.27, 0.05), "Yen": (0.007, 0.03)}

_LAUNDERING_SHARE = 0.01
_TRANSACTIONS_A_PERSON = 20
_LEAST_A_BANK = 1000  # so that the smallest bank has people enough for the largest scheme
_MOST = 20_000_000
#: The share of a day's payments that have been made by each of these hours.
_HOURS, _MADE = (0, 6, 9, 18, 22, 24), (0, 0.04, 0.16, 0.76, 0.96, 1)


@dataclass(frozen=True, eq=False)
class GeneratedLog:
    """Transfers in order of time, and the accounts that they name."""

    ends: np.ndarray  # (2, n): payer and payee
    minutes: np.ndarray  # from the start of the log
    dollars: np.ndarray
    formats: np.ndarray  # an index into `FORMATS`
    schemes: np.ndarray  # the laundering scheme that a transfer is part of, or -1
    scheme_patterns: np.ndarray  # an index into `PATTERNS`
    scheme_spans_banks: np.ndarray
    account_banks: np.ndarray
    account_currencies: np.ndarray  # an index into `CURRENCIES`

    @property
    def laundering(self) -> np.ndarray:
        return self.schemes >= 0

    def transfers(self) -> Transfers:
        """In days and dollars."""
        days = self.minutes / MINUTES_A_DAY
        return Transfers(self.ends, days, self.dollars, None, self.laundering, len(self.account_banks))


def generate_log(banks: int = 5, transactions: int = TRANSACTIONS, seed: int = 0) -> GeneratedLog:
    """Eight weeks, of which about 1% is laundering."""
    if transactions > _MOST:
        raise ConfigError(f"A generated log has at most {_MOST} transactions, not {transactions}.")
    if transactions < _LEAST_A_BANK * banks:
        raise ConfigError(
            f"A generated log needs {_LEAST_A_BANK} transactions for each bank, which is {_LEAST_A_BANK * banks} "
            f"for {banks}, not {transactions}. Ask for more transactions or fewer banks."
        )
    rng = np.random.default_rng(seed)
    town = Town(rng, transactions // _TRANSACTIONS_A_PERSON, banks, DAYS)
    laundering, schemes, patterns, spans_banks = _launder(town, transactions * _LAUNDERING_SHARE)
    honest = _honest_payments(town, transactions - len(schemes))
    payers, payees, days, dollars, formats = map(np.concatenate, zip(laundering, *honest, strict=True))

    fraction = np.interp(days % 1, _MADE, _HOURS) / 24
    minutes = np.minimum((np.floor(days) + fraction) * MINUTES_A_DAY, DAYS * MINUTES_A_DAY - 1).astype(np.int32)
    # Neither an account's number nor the order within a minute may tell what a transfer is.
    order = np.argsort(minutes + rng.random(transactions))
    numbers = rng.permutation(len(town.bank_of)).astype(np.int32)
    return GeneratedLog(
        ends=np.stack([numbers[payers][order], numbers[payees][order]]),
        minutes=minutes[order],
        dollars=np.maximum(dollars[order], 0.5).round(2),
        formats=formats[order],
        schemes=np.append(schemes, np.full(transactions - len(schemes), -1)).astype(np.int32)[order],
        scheme_patterns=patterns,
        scheme_spans_banks=spans_banks,
        account_banks=town.bank_of[np.argsort(numbers)],
        account_currencies=rng.choice(len(CURRENCIES), len(numbers), p=[share for _, share in CURRENCIES.values()]),
    )


def _launder(town: Town, transfers: float) -> tuple[Payments, np.ndarray, np.ndarray, np.ndarray]:
    """The transfers and the scheme of each; then each scheme's pattern, and whether it spans banks."""
    batches, lengths, patterns, spans_banks = [], [], [], []
    for pattern, scheme in enumerate(LAUNDERING.values()):
        for payments, spans in town.schemes(scheme, transfers / len(LAUNDERING)):
            batches.append(_in_the_log(payments))
            lengths.append(_is_in_the_log(payments).sum(axis=1))
            patterns.append(np.full(len(spans), pattern))
            spans_banks.append(spans)
    length = np.concatenate(lengths)
    payments = Payments(*map(np.concatenate, zip(*batches, strict=True)))
    return payments, np.repeat(np.arange(len(length)), length), np.concatenate(patterns), np.concatenate(spans_banks)


def _honest_payments(town: Town, count: int) -> list[Payments]:
    batches = [
        *town.regular_payments(),
        town.among_friends(round(0.15 * count)),
        town.invoices(round(0.05 * count)),
        town.reinvestments(round(0.01 * count)),
        *(payments for share, scheme in HONEST.values() for payments, _ in town.schemes(scheme, share * count)),
    ]
    batches = [_in_the_log(payments) for payments in batches]
    return [*batches, town.purchases(count - sum(len(payments.days) for payments in batches))]


def _is_in_the_log(payments: Payments) -> np.ndarray:
    return (payments.days >= 0) & (payments.days < DAYS)


def _in_the_log(payments: Payments) -> Payments:
    kept = _is_in_the_log(payments)
    return Payments(*(column[kept] for column in payments))
