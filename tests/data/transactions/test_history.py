"""A transaction's inputs: against a plain reference, and unchanged by what they must not depend on."""

from dataclasses import replace
from functools import cache
from math import log

import numpy as np
import pytest

from fedatlas.features.transactions import lanes, patterns
from fedatlas.features.transactions.history import (
    Horizon,
    Transfers,
    end_columns,
    history_names,
    partner_counts,
    write_history,
)
from fedatlas.features.transactions.index import Index

ACCOUNTS = Horizon(window=7, label_delay=3, one_kind=True, amount_unit=10)
CARDS = replace(ACCOUNTS, one_kind=False)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(lanes, "_BLOCK", 128)
    monkeypatch.setattr(patterns, "_CHUNK", 50)


def history(transfers, horizon):
    out = np.full((len(transfers), len(history_names(horizon))), np.nan, np.float32, order="F")
    write_history(transfers, horizon, out)
    return out


def random_log(seed, size=160):
    """With a hub, ties, transfers to oneself, equal amounts and odd ones."""
    rng = np.random.default_rng(seed)
    parties = int(rng.integers(4, 14))
    ends = np.where(rng.random((2, size)) < 0.25, 0, rng.integers(parties, size=(2, size))).astype(np.int32)
    times = np.sort(rng.uniform(0, rng.choice([8, 45]), size))
    amounts = rng.choice([100, 100, 100, 95, 91.5, 250.25, 0, -40, np.nan], size)
    currencies = rng.choice(3, size, p=[0.8, 0.1, 0.1]).astype(np.int8) if seed % 3 else None
    return Transfers(ends, np.floor(times) if seed % 2 else times, amounts, currencies, rng.random(size) < 0.2, parties)


def log_of(*rows):
    payers, payees, times, amounts = np.array(rows, float).reshape(-1, 4).T
    return Transfers(np.array([payers, payees], np.int32), times, amounts, None, np.zeros(len(rows), bool), 100)


def counted(number):
    return log(1 + number) - 2


class Reference:
    """Every input by its definition, one row at a time."""

    def __init__(self, transfers, horizon):
        self.horizon, self.ends = horizon, transfers.ends.tolist()
        self.times, self.amounts = transfers.times.tolist(), transfers.amounts.tolist()
        self.frauds, self.rows = transfers.frauds.tolist(), range(len(transfers))
        self.currencies = [0] * len(transfers) if transfers.currencies is None else transfers.currencies.tolist()
        self.earlier, self.source = cache(self.earlier), cache(self.source)

    def earlier(self, row, party, side, days):
        now = self.times[row]
        return [j for j in self.rows if self.ends[side][j] == party and now - days <= self.times[j] < now]

    def followed(self, row, party, side):
        rows = self.earlier(row, party, side, 7)
        latest = [j for j in rows if sum(self.times[k] >= self.times[j] for k in rows) <= patterns.FAN]
        return [j for j in latest if self.ends[0][j] != self.ends[1][j]]

    def inflows(self, row):
        return self.followed(row, self.ends[0][row], 1)

    def source(self, row):
        """The least gap, and the latest inflows that have it."""
        paid = self.amounts[row]
        gaps = {
            j: abs(paid - self.amounts[j]) / max(paid, self.amounts[j])
            for j in self.inflows(row)
            if paid > 0 and self.amounts[j] > 0 and self.currencies[j] == self.currencies[row]
        }
        least = min(gaps.values(), default=1)
        best = [j for j, gap in gaps.items() if gap == least <= patterns.TOLERANCE]
        return least, [j for j in best if self.times[j] == self.times[best[-1]]]

    def since(self, row, rows):
        return log(self.times[row] - self.times[rows[-1]] + 0.01) if rows else 4

    def units(self, row, rows):
        alike = [self.amounts[j] for j in rows if self.currencies[j] == self.currencies[row]]
        return [abs(amount) / 10 for amount in alike if amount == amount]

    def of_an_end(self, row, end):
        party, now, delay, values = self.ends[end][row], self.times[row], self.horizon.label_delay, {}
        own, usual = self.units(row, [row]), self.units(row, self.earlier(row, party, end, 30))
        sides = (0, 1) if self.horizon.one_kind else (end,)
        labelled = [j for side in sides for j in self.earlier(row, party, side, 99) if self.times[j] + delay <= now]
        for span, days in (("short", 1), ("mid", 7), ("long", 30)):
            for prefix, side in (("", end), ("opposite_", 1 - end)):
                rows, far = self.earlier(row, party, side, days), self.ends[1 - side]
                new = {
                    (far[j], self.times[j])
                    for j in rows
                    if all(far[k] != far[j] for k in self.earlier(j, party, side, 30))
                }
                values[f"{prefix}count_{span}"] = counted(len(rows))
                values[f"{prefix}partners_{span}"] = counted(len({far[j] for j in rows}))
                values[f"{prefix}new_partners_{span}"] = counted(len(new))
                values[f"{prefix}passes_{span}"] = counted(sum(bool(self.source(j)[1]) for j in rows))
                values[f"{prefix}since_last"] = self.since(row, rows)
            units, other = (self.units(row, self.earlier(row, party, side, days)) for side in (end, 1 - end))
            mean = sum(units) / max(len(units), 1)
            values[f"mean_amount_{span}"] = log(1 + mean) / 2 - 2
            values[f"amount_ratio_{span}"] = log((own[0] + 0.01) / (mean + 0.01)) if own and units else 0
            values[f"amount_trend_{span}"] = log((mean + 0.01) / (sum(usual) / len(usual) + 0.01)) if units else 0
            values[f"balance_{span}"] = log((sum(units + own) + 0.01) / (sum(other) + 0.01)) / 2
            known = [j for j in labelled if self.times[j] + delay >= now - days]
            values[f"frauds_{span}"] = counted(sum(self.frauds[j] for j in known))
            values[f"fraud_share_{span}"] = 4 * sum(self.frauds[j] for j in known) / max(len(known), 1)
        last = [self.frauds[j] for j in known if self.times[j] == self.times[known[-1]]]
        values["last_known_fraud"] = 4 * sum(last) / max(len(last), 1)
        values["gather_scatter"] = min(values["partners_mid"], values["opposite_partners_mid"])
        return {f"{('payer', 'payee')[end]}_{name}": value for name, value in values.items()}

    def of_both(self, row):
        (payers, payees), times = self.ends, self.times
        payer, payee = payers[row], payees[row]
        pair = [j for j in self.earlier(row, payer, 0, 30) if payees[j] == payee]
        back = [j for j in self.earlier(row, payee, 0, 30) if payees[j] == payer]
        depth, cycle, at = 0, 0, [row]
        while depth < patterns.LONGEST_CHAIN and len(at) == 1 and (at := self.source(at[0])[1]):
            depth += 1
            cycle = cycle or (depth + 1) * (len(at) == 1 and payers[at[0]] == payee)

        def closes(*path):
            through = [payers[j] for j in path]
            opened = any(payees[j] == through[0] and times[j] < times[path[0]] for j in self.followed(row, payee, 0))
            return opened and len({payer, payee, *through}) == len(path) + 2

        sources = {payers[j] for j in self.inflows(row)}
        others = {
            payers[j]
            for j in self.followed(row, payee, 1)
            for k in self.inflows(j)
            if payers[k] in sources and times[k] >= times[row] - 7 and len({payer, payee, payers[j], payers[k]}) == 4
        }
        return {
            "pair_count_long": counted(len(pair)),
            "pair_since_last": self.since(row, pair),
            "opposite_pair_count_long": counted(len(back)),
            "payer_amount_gap": log(self.source(row)[0] + 0.005) + 2.3,
            "payer_chain_depth": depth / 2,
            "chain_cycle": cycle / 2,
            "cycles_2": counted(sum(times[j] >= times[row] - 7 for j in back)),
            "cycles_3": counted(sum(closes(j) for j in self.inflows(row))),
            "cycles_4": counted(sum(closes(k, j) for j in self.inflows(row) for k in self.inflows(j))),
            "scatter_gather": counted(len(others)),
        }


@pytest.mark.parametrize("seed", range(6))
def test_every_input_is_what_its_definition_gives(seed):
    transfers = random_log(seed, 120)
    horizon = replace(CARDS if seed > 3 else ACCOUNTS, label_delay=[3, 0, 2.5][seed % 3])
    reference = Reference(transfers, horizon)
    rows = [reference.of_an_end(row, 0) | reference.of_an_end(row, 1) | reference.of_both(row) for row in range(120)]
    for name, column in zip(history_names(horizon), history(transfers, horizon).T, strict=True):
        np.testing.assert_allclose(column, np.clip([row[name] for row in rows], -6, 6), atol=1e-4, err_msg=name)
    expected = [[row[f"{end}_partners_long"] for row in rows] for end in ("payer", "payee")]
    np.testing.assert_allclose(np.log1p(partner_counts(transfers, horizon)) - 2, expected, atol=1e-9)


@pytest.mark.parametrize("horizon", [ACCOUNTS, CARDS])
@pytest.mark.parametrize("seed", range(8))
def test_a_row_is_the_same_to_the_bit_whatever_comes_at_its_time_or_later(seed, horizon):
    rng, transfers = np.random.default_rng(seed), random_log(seed)
    transfers.amounts[::3] *= rng.lognormal(0, 9, len(transfers.amounts[::3]))
    before, row = history(transfers, horizon), int(rng.integers(60, 150))
    now = transfers.times[row]
    kept = np.append(np.flatnonzero(transfers.times < now), row)
    assert history(transfers.taken(kept), horizon).tobytes() == before[kept].tobytes()

    changed = transfers.taken(np.append(kept, np.full(80, row)))
    added = slice(len(kept), None)
    changed.ends[:, added] = rng.integers(transfers.num_parties, size=(2, 80))
    changed.times[added] += np.sort(rng.integers(3, size=80))
    changed.amounts[added] = rng.choice([100, 1e300, 0.1], 80)
    changed.frauds[changed.times + horizon.label_delay > now] ^= True
    assert history(changed, horizon)[: len(kept)].tobytes() == before[kept].tobytes()


@pytest.mark.parametrize("horizon", [ACCOUNTS, CARDS])
@pytest.mark.parametrize("seed", range(8))
def test_neither_the_numbering_nor_the_order_of_ties_matters(seed, horizon):
    rng, transfers = np.random.default_rng(seed), random_log(seed, 300)
    transfers.amounts[::3] *= rng.lognormal(0, 9, 100)
    order = np.lexsort([rng.random(300), transfers.times])
    numbers = rng.choice(2**31 - 1, transfers.num_parties, replace=False).astype(np.int32)
    other = replace(transfers.taken(order), ends=numbers[transfers.ends[:, order]], num_parties=2**31 - 1)
    if other.currencies is not None:
        other = replace(other, currencies=5 - other.currencies)
    assert history(other, horizon).tobytes() == history(transfers, horizon)[order].tobytes()


@pytest.mark.parametrize("end", [0, 1])
def test_the_columns_of_one_end_do_not_depend_on_who_is_at_the_other(end):
    transfers, columns = random_log(2), end_columns(ACCOUNTS)
    assert len(columns[0]) == len(columns[1])
    before = history(transfers, ACCOUNTS)[-1]
    transfers.ends[1 - end, -1] = (transfers.ends[1 - end, -1] + 1) % transfers.num_parties
    after = history(transfers, ACCOUNTS)[-1]
    assert (after == before)[columns[end]].all() and not (after == before)[columns[1 - end]].all()


def test_laundering_patterns_show_in_the_transfer_that_completes_them():
    def last(*rows):
        return dict(zip(history_names(ACCOUNTS), history(log_of(*rows), ACCOUNTS)[-1], strict=True))

    ring = last(*[(hop, (hop + 1) % 6, hop, 1000 * 0.97**hop) for hop in range(6)])
    assert (ring["payer_chain_depth"], ring["chain_cycle"]) == (5 / 2, 6 / 2)
    assert last((0, 1, 0, 5), (1, 2, 1, 70), (2, 3, 2, 900), (3, 0, 3, 1))["cycles_4"] == pytest.approx(counted(1))
    assert last((1, 2, 0, 70), (0, 1, 1, 5), (2, 3, 2, 900), (3, 0, 3, 1))["cycles_4"] == counted(0)
    mules = last(*[(0, mule, 0, 500) for mule in range(1, 6)], *[(mule, 9, mule, 490) for mule in range(1, 6)])
    assert mules["scatter_gather"] == mules["payee_passes_mid"] == pytest.approx(counted(4))


@pytest.mark.parametrize("size", [0, 1, 40])
def test_odd_amounts_and_tiny_logs_give_finite_inputs(size):
    amounts = [np.inf, 1.7e308, -1.7e308, 5e-324, np.nan]
    values = history(log_of(*[(row % 2, row % 3, row, amounts[row % 5]) for row in range(size)]), ACCOUNTS)
    assert (np.abs(values) <= 6).all()


def test_a_log_out_of_order_is_refused():
    with pytest.raises(ValueError, match="in order"):
        history(log_of((0, 1, 2, 5), (0, 1, 1, 5)), ACCOUNTS)


@pytest.mark.parametrize("horizon", [ACCOUNTS, CARDS, replace(ACCOUNTS, label_delay=0), replace(ACCOUNTS, window=1)])
@pytest.mark.parametrize("seed", range(4))
def test_an_index_gives_the_whole_logs_inputs_in_any_order_of_arrival(seed, horizon):
    rng = np.random.default_rng(seed)
    arrivals = random_log(seed, 200)
    arrivals = arrivals.taken(np.argsort(arrivals.times + rng.exponential(8, 200) * (rng.random(200) < 0.3)))
    held = int(rng.choice([0, 60]))
    index = Index(arrivals.taken(np.arange(held)), np.arange(held), horizon)
    for new in np.array_split(np.arange(held, 200), 5):
        so_far = arrivals.taken(np.arange(new[-1] + 1))
        for rows in np.array_split(new, 8):
            index.add(so_far, rows)
        order = np.argsort(so_far.times)
        asked = rng.permutation(len(order))[:15]
        found = np.empty((len(asked), len(history_names(horizon))), np.float32)
        partners = index.describe(order[asked], found)
        assert found.tobytes() == history(so_far.taken(order), horizon)[asked].tobytes()
        assert (partners == partner_counts(so_far.taken(order), horizon)[:, asked]).all()
