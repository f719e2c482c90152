"""Generated hospitals, as a few tables in the shape of the OMOP Common Data Model. No code here is a real one.

A patient has lasting conditions, and a visit some of those, a few others, and drugs that go with them. Readmission
follows from a visit's codes, its kind and the patient's age, by one rule everywhere. The hospitals' patients differ.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import special

from fedatlas.datasets.generated.banks import as_csv
from fedatlas.seeds import derive_seed

PATIENTS = 2000
CONCEPTS_FILE = "concept.csv"
_CONDITIONS, _DRUGS = 90, 45
#: OMOP keeps the ids from two billion up for concepts of one's own.
_FIRST_CONCEPT = 2_000_000_001
#: OMOP's concepts for male and female, and for an inpatient and an emergency visit.
_GENDERS, _VISITS = (8507, 8532), (9201, 9203)
_YEAR = 2025


class _Medicine(NamedTuple):
    frequencies: np.ndarray
    #: For each condition, its usual drug; and for each code, what it adds to the log-odds of readmission.
    drugs: np.ndarray
    risks: np.ndarray


@lru_cache(maxsize=1)
def _medicine(seed: int) -> _Medicine:
    rng = np.random.default_rng(derive_seed(seed, "medicine"))
    risks = rng.normal(0.2, 0.9, _CONDITIONS + _DRUGS) * (rng.random(_CONDITIONS + _DRUGS) < 0.6)
    return _Medicine(1 / (5 + np.arange(_CONDITIONS)), rng.integers(_DRUGS, size=_CONDITIONS), risks)


def concept_file() -> bytes:
    domains = ["Condition"] * _CONDITIONS + ["Drug"] * _DRUGS
    ids = _FIRST_CONCEPT + np.arange(len(domains))
    return as_csv(pa.table({"concept_id": ids, "domain_id": domains}))


def hospital_files(patients: int, seed: int, index: int) -> dict[str, bytes]:
    """The content of each file, by its name."""
    rng, medicine = np.random.default_rng(derive_seed(seed, "hospital", index)), _medicine(seed)
    shares = medicine.frequencies * rng.lognormal(0, 0.7, _CONDITIONS)
    shares /= shares.sum()
    ages = rng.normal(rng.uniform(52, 68), 16, patients).clip(18, 98).astype(np.int64)
    owners = np.repeat(np.arange(patients), rng.geometric(0.55, patients))
    lasting = rng.random((patients, _CONDITIONS)) < shares * ages[:, None] / 30
    conditions = (lasting[owners] & (rng.random((len(owners), _CONDITIONS)) < 0.8)) | (
        rng.random((len(owners), _CONDITIONS)) < 2 * shares
    )
    visits, treated = np.nonzero(conditions & (rng.random(conditions.shape) < 0.5))
    drugs = rng.random((len(owners), _DRUGS)) < 0.01
    drugs[visits, medicine.drugs[treated]] = True
    urgent = rng.random(len(owners)) < rng.uniform(0.25, 0.55)
    risk = np.hstack([conditions, drugs]) @ medicine.risks + 0.6 * urgent + (ages[owners] - 60) / 30
    odds = risk - 3.2 + rng.normal(0, 0.4, patients)[owners]
    tables = {
        "person": {
            "person_id": 1 + np.arange(patients),
            "gender_concept_id": rng.choice(_GENDERS, patients),
            "year_of_birth": _YEAR - ages,
        },
        "visit_occurrence": {
            "visit_occurrence_id": 1 + np.arange(len(owners)),
            "person_id": 1 + owners,
            "visit_concept_id": np.array(_VISITS)[urgent.astype(np.intp)],
            "readmitted": (rng.random(len(owners)) < special.expit(odds)).astype(np.int64),
        },
    }
    for name, column, held, first in (
        ("condition_occurrence", "condition_concept_id", conditions, _FIRST_CONCEPT),
        ("drug_exposure", "drug_concept_id", drugs, _FIRST_CONCEPT + _CONDITIONS),
    ):
        visits, codes = np.nonzero(held)
        tables[name] = {"person_id": 1 + owners[visits], "visit_occurrence_id": 1 + visits, column: first + codes}
    return {f"{name}.csv": as_csv(pa.table(columns)) for name, columns in tables.items()} | {
        CONCEPTS_FILE: concept_file()
    }
