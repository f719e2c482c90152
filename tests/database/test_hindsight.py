"""Columns that were written with knowledge of an example's future, although no value gives its label away."""

import numpy as np
import pytest

from fedatlas.datasets.opening import read_folder
from fedatlas.schema.names import is_follow_up
from tests.database_support import init_database
from tests.tables_support import command


def cohort(time="futime", label="died"):
    """Generated patients, each watched until death or until a censoring time."""
    rng = np.random.default_rng(0)
    ages = rng.integers(40, 90, 400)
    deaths, ends = rng.exponential(2000 * np.exp((65 - ages) / 25)), rng.uniform(200, 3000, 400)
    rows = zip(
        range(400), ages.tolist(), np.minimum(deaths, ends).astype(int).tolist(), 1 * (deaths < ends), strict=True
    )
    return {"patient": [["patient_id", "age", time, label], *map(list, rows)]}


def features_of(folder):
    return [column.name for column in read_folder(folder)[0].columns]


def test_a_follow_up_time_is_left_out_and_stops_a_folder_that_does_not_keep_it(tmp_path, capsys):
    assert features_of(init_database(tmp_path / "plain", cohort(), "--label", "died")) == ["patient.age"]
    assert "is the time until 'died' or the end of follow-up" in capsys.readouterr().out
    kept = init_database(tmp_path / "kept", cohort(), "--label", "died", "--keep", "futime")
    assert "patient.futime" in features_of(kept) and command("check", kept) == 0
    (kept / "mapping.yaml").write_text((kept / "mapping.yaml").read_text().replace("futime", "age"))
    assert command("check", kept) == 1


@pytest.mark.parametrize(
    ("column", "label", "classes", "expected"),
    [
        ("time", "DEATH_EVENT", "01", True),
        ("time", "status", "12", True),
        ("OS_MONTHS", "stage", "12", True),
        ("TimeToRecurrence", "Recurrence", "01", True),
        ("days_to_churn", "churned", "01", True),
        ("los", "died", "01", True),
        ("los", "readmitted", "01", False),
        ("Time", "Status", ("good", "bad"), False),
        ("duration", "status", "01", False),
        ("protime", "died", "01", False),
        ("os", "clicked", "01", False),
        ("survey_days", "died", "01", False),
        ("days_to_departure", "cancelled", "01", False),
        ("months", "has_license", "01", False),
    ],
)
def test_which_names_are_follow_up_times(column, label, classes, expected):
    assert is_follow_up(column, label, tuple(classes)) is expected
