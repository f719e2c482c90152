import pytest

from tests.across_support import read_rows, write_rows
from tests.tables_support import changed, command

WRONG_EXPORTS = {
    "The history is shorter": lambda rows: [rows[0], *(row for row in rows if "2024-02-10" < row[0] < "2024-02-24")],
    "The scale of 'amount' has changed": lambda rows: changed(rows, "amount", lambda cell: round(100 * float(cell))),
    "'channel' has 1 unknown code": lambda rows: changed(rows, "channel", lambda cell: cell.replace("wire", "SEPA")),
    "'amount' is blank": lambda rows: changed(rows, "amount", lambda cell: cell if float(cell) > 100 else ""),
}


def export_with(bank, folder, change):
    return bank.export.files | {
        "edges": write_rows(folder / "edges.csv", change(read_rows(bank.export.files["edges"])))
    }


def flags_for(files):
    return [word for table, file in files.items() for word in (f"--{table}", file)]


def test_an_ordinary_next_export_raises_no_warning(bank, tmp_path, capsys):
    assert command("predict", bank.folder, *flags_for(bank.export.files), "--strict", "--out", tmp_path / "a.csv") == 0
    assert not capsys.readouterr().err


@pytest.mark.parametrize("warning", WRONG_EXPORTS)
def test_a_wrong_export_is_named(bank, tmp_path, warning):
    drift = bank.model.predict(**export_with(bank, tmp_path, WRONG_EXPORTS[warning])).drift
    assert any(one.startswith(warning) for one in drift), drift


def test_an_unusual_alert_rate_is_named(log, tmp_path):
    files = export_with(log, tmp_path, lambda rows: changed(rows, "channel", lambda _: "voucher"))
    (warning,) = log.model.predict(**files).drift
    assert warning.startswith("The alert rate is far from the usual")


def test_strict_fails_and_writes_nothing(log, tmp_path, capsys):
    flags = flags_for(export_with(log, tmp_path, WRONG_EXPORTS["The history is shorter"]))
    assert command("predict", log.folder, *flags, "--strict", "--out", tmp_path / "a.csv") != 0
    assert "The history is shorter" in capsys.readouterr().err
    assert not (tmp_path / "a.csv").exists()
    assert command("predict", log.folder, *flags, "--out", tmp_path / "a.csv") == 0
    assert "warning: The history is shorter" in capsys.readouterr().err
