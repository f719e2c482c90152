from functools import cache
from typing import NamedTuple

import pytest

import fedatlas
from benchmarks import planted
from tests.across_support import does
from tests.inference import exports
from tests.tables_support import run_tables


class Bank(NamedTuple):
    site: object
    folder: object
    model: fedatlas.Model
    #: A later export, which the model has not seen.
    export: planted.Planted


def trained_bank(folder, generate, size, options, share):
    files = generate(folder / "bank", size, 0, share=share).files
    flags = [word for table, file in files.items() for word in (f"--{table}", file)]
    does("init", *flags, *options, "--out", folder / "bank")
    saved = run_tables(folder, [folder / "bank"], "sites=1", "rounds=20", "report=true").folder / "sites/bank"
    return Bank(folder / "bank", saved, fedatlas.load(saved), generate(folder / "next", size, 1, 30, share=share))


@pytest.fixture(scope="session")
def accounts(tmp_path_factory):
    return trained_bank(
        tmp_path_factory.mktemp("accounts"), planted.planted_accounts, 1500, planted.ACCOUNT_OPTIONS, 0.04
    )


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return trained_bank(tmp_path_factory.mktemp("log"), planted.planted_log, 6000, planted.LOG_OPTIONS, 0.02)


@pytest.fixture(params=["accounts", "log"])
def bank(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def clinic_as(tmp_path_factory):
    return cache(lambda kind: exports.trained(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(params=list(exports.OPTIONS))
def clinic(request, clinic_as):
    return clinic_as(request.param)
