"""From raw files: no row decides whether another counts, and a transaction counts at one site only."""

import numpy as np
import pytest

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Place
from fedatlas.datasets import site_data, sources
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.across.received import Received
from fedatlas.features.across.totals import Cells
from fedatlas.privacy.fixed_point import UNITS_PER_COUNT
from fedatlas.settings.across import AcrossSettings
from fedatlas.settings.tables import TablesSettings, TransactionsSettings
from tests.across_support import BANKS, CARD_OPTIONS, NOISED, card_rows, enrol, enrol_banks, log_run, write_rows
from tests.deploy_support import OPEN_POLICY, RealGrid

LOG = ("--edge-time", "time", "--label", "fraud", "--predict", "edges", "--label-delay", "2d")
PLAIN = ("--source", "payer", "--target", "payee", "--ignore", "from bank", "--ignore", "to bank")
IN_PARTS = ("--source", "from bank", "--source", "payer", "--target", "to bank", "--target", "payee")
TARGET_IN_PARTS = ("--source", "payer", "--target", "to bank", "--target", "payee", "--ignore", "from bank")
TYPES = ("--source-type", "customer", "--target-type", "terminal")
SUMS = AcrossSettings(sums=True)


def transfers():
    """The mule only pays, and the shop is only paid."""
    rng = np.random.default_rng(0)
    ends = [(f"a{one}", f"a{other}") for one, other in rng.integers(40, size=(200, 2))]
    ends += [pair for one in range(20) for pair in (("mule", f"a{one}"), (f"a{one}", "shop"))]
    days = np.datetime64("2024-01-01") + np.array([0, 50, *rng.integers(8, 28, len(ends) - 2)])
    return [
        ["time", "from bank", "payer", "to bank", "payee", "amount", "fraud"],
        *(
            [f"{day} 10:00:00", bank_of(payer), payer, bank_of(payee), payee, rng.integers(5, 500), int(at % 7 == 0)]
            for at, (day, (payer, payee)) in enumerate(zip(days, ends, strict=True))
        ),
    ]


def bank_of(account):
    return "XYZ"[int(account[1:]) % 3] if account[1:].isdigit() else "X"


ROWS = transfers()
#: Each makes the mule a payee, or the shop a payer, for the first time. The last two give them another bank.
ADDED = [
    ["2024-01-20 11:00:00", *ends, 70, 1]
    for ends in (
        ("X", "a3", "X", "mule"),
        ("X", "shop", "X", "a3"),
        ("Y", "a1", "Y", "mule"),
        ("Y", "shop", "Y", "a1"),
    )
]


def counted(folder, parts=1, **keys):
    """What each part hands to joint training, by row of the file, and its table of all transactions."""
    settings = TransactionsSettings(sites=(str(folder),), **keys).crossing(SUMS).protecting("transaction")
    rows, tables = {}, []
    for index in range(parts):
        site = sources.load_site(settings, Place(index, parts, 0, folder))
        train = site.account_rows.train
        rows |= {(index, train.graph.ids[node]): train.graph.features[node].tobytes() for node in train.nodes}
        tables.append(site.cross_site.log.table("counts", Cells(64), 1.0, 19_700, 19_800))
    return rows, np.array(tables)


@pytest.mark.parametrize(
    ("options", "cut", "count"),
    [
        ((*PLAIN, "--own-end", "target"), {}, len(ROWS) - 1),
        ((*PLAIN, "--own-end", "source"), {}, len(ROWS) - 1),
        ((*PLAIN, *TYPES, "--own-end", "target"), {}, len(ROWS) - 1),
        ((*IN_PARTS, "--own", "X"), {}, sum(row[1] == "X" for row in ROWS)),
        ((*IN_PARTS, "--own", "X", "--own-end", "target"), {}, sum(row[3] == "X" for row in ROWS)),
        ((*TARGET_IN_PARTS, *TYPES, "--own", "X"), {}, sum(row[3] == "X" for row in ROWS)),
        ((*PLAIN, "--own-end", "target"), {"parts": 3}, len(ROWS) - 1),
        (PLAIN, {"parts": 3}, len(ROWS) - 1),
        (PLAIN, {"parts": 3, "owner": "from bank"}, len(ROWS) - 1),
        ((*PLAIN, *TYPES), {"parts": 3, "owner": "to bank"}, len(ROWS) - 1),
    ],
)
def test_one_more_transaction_changes_one_row_and_one_cell(tmp_path, options, cut, count):
    folder = enrol(tmp_path / "bank", ROWS, *options, *LOG)
    rows, tables = counted(folder, **cut)
    assert tables.sum() == count
    assert count - 2 <= len(rows) == len({line for _, line in rows}) <= count
    for added in ADDED:
        write_rows(folder.with_suffix(".csv"), [*ROWS, added])
        more_rows, more_tables = counted(folder, **cut)
        assert rows.items() <= more_rows.items()
        assert np.abs(more_tables - tables).sum() == len(more_rows) - len(rows) <= 1


def acquirers(folder, own_ends, **policy):
    header, *rows = card_rows(count=900)
    exports = {
        bank: ([header, *(row for row in rows if int(row[3][1:]) % 3 == at)], ("--own-end", own_ends[at]))
        for at, bank in enumerate(BANKS)
    }
    return enrol_banks(folder, exports, CARD_OPTIONS, **policy)


def test_acquirers_add_all_their_transactions_to_the_sums(tmp_path):
    sites = acquirers(tmp_path, ["target"] * 3, **OPEN_POLICY, across=("sums",))
    overrides = ("across.sums=true", "across.cells=256", "rounds=1", "compare_alone=false")
    log_run(tmp_path / "run", sites, *overrides, grid=RealGrid(sites))
    (table,) = (one for one in Received.beside(sites[0] / "runs/latest/model").tables if one.name == "counts")
    assert table.units.sum() == 900 * table.cells.hashes * UNITS_PER_COUNT


def test_an_issuer_and_an_acquirer_cannot_both_count_one_payment(tmp_path):
    sites = acquirers(tmp_path, ["source", "target", "target"], units=("transaction",))
    with pytest.raises(DataError, match=r"north counts a transaction by its source .* --own-end"):
        log_run(tmp_path / "run", sites, *NOISED, grid=RealGrid(sites))


def test_a_log_that_names_no_own_parties_is_refused_under_privacy(tmp_path):
    folder = enrol(tmp_path / "bank", ROWS, *PLAIN, *LOG)
    settings, place = TransactionsSettings(sites=(str(folder),)), Place(0, 1, 0, folder)
    assert len(sources.load_site(settings, place).train)
    for refused in (settings.protecting("transaction"), settings.crossing(SUMS)):
        with pytest.raises(ConfigError, match="--own BANK or --nodes, or with --own-end"):
            sources.load_site(refused, place)


@pytest.mark.parametrize("unit", ["site", "row"])
def test_what_a_site_is_told_cannot_enter_private_joint_training(tmp_path, unit):
    folder = enrol(tmp_path / "bank", ROWS, *IN_PARTS, "--own", "X", *LOG)
    settings = TransactionsSettings(sites=(str(folder),)).crossing(AcrossSettings(edges="summaries"))
    with pytest.raises(ConfigError, match=r"with privacy\.unit=transaction"):
        sources.load_site(settings.protecting(unit), Place(0, 1, 0, folder))


def account_inputs(folder):
    site = sources.load_site(TablesSettings(sites=(str(folder),)).protecting("account"), Place(0, 1, 0, folder))
    return {
        split.graph.ids[node]: dense(split.graph.features)[node].tobytes()
        for split in (site.account_rows.train, site.account_rows.val, site.account_rows.test)
        for node in split.nodes
    }


def test_a_typed_nodes_row_changes_no_other_accounts_row(tmp_path, monkeypatch):
    nodes = [["id", "kind", "fraud"], *([f"a{one}", "account", one % 2] for one in range(60))]
    nodes += [[f"s{one}", "shop", ""] for one in range(30)]
    edges = [["from", "to"], *([f"a{one}", shop] for one in range(60) for shop in ("s29", f"s{one % 29}"))]

    def changed_by_the_last_shop(name, *ends):
        table = write_rows(tmp_path / f"{name}-nodes.csv", nodes)
        options = ("--nodes", table, "--id", "id", "--node-type", "kind", "--label", "fraud", *ends)
        folder = enrol(tmp_path / name, edges, *options, "--source", "from", "--target", "to")
        before = account_inputs(folder)
        write_rows(table, nodes[:-1])
        return len(before.items() - account_inputs(folder).items())

    assert changed_by_the_last_shop("stated", "--ends", "*=account:shop") == 0
    with pytest.raises(ConfigError, match="--ends"):
        changed_by_the_last_shop("refused")
    monkeypatch.setattr(site_data, "refuse_linked_rows", lambda *_: None)
    assert changed_by_the_last_shop("inferred") == 60
