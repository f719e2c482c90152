"""All that a site has had from the others. It lies beside the site's model, so that scoring needs no connection."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedatlas.errors import DataError
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.across.totals import Cells, Table
from fedatlas.storage.migrations import with_earlier_names
from fedatlas.storage.packing import DamagedError, Tree, as_array, pack, read_packed, unpack

FORMAT_VERSION = 2
#: A refresh writes the second, so that the run's own files still match its audit record.
RECEIVED_FILE, REFRESHED_FILE = "across.data.safetensors", "across.refreshed.data.safetensors"


@dataclass(frozen=True, eq=False)
class Received:
    tables: tuple[Table, ...] = ()
    told: CounterpartyFeatures | None = None

    def with_tables(self, tables: list[Table]) -> "Received":
        return replace(self, tables=(*self.tables, *tables))

    def as_bytes(self) -> bytes:
        told = self.told and self.told.as_tree()
        return pack({"format_version": FORMAT_VERSION, "tables": list(map(_packed, self.tables)), "told": told})

    @classmethod
    def of(cls, content: bytes) -> "Received":
        return cls._from_tree(unpack(content))

    @classmethod
    def beside(cls, model_file: Path) -> "Received | None":
        for path in stored_files(model_file):
            if path.exists():
                try:
                    return cls._from_tree(read_packed(path, FORMAT_VERSION))
                except DamagedError as error:
                    raise DataError(f"{error} Copy it again from the run.") from None
        return None

    @classmethod
    def _from_tree(cls, tree: Tree) -> "Received":
        return cls(tuple(map(_unpacked, tree["tables"])), tree["told"] and CounterpartyFeatures.from_tree(tree["told"]))


def stored_files(model_file: Path) -> list[Path]:
    """Where a site may have stored what it received, the newest first."""
    return with_earlier_names(*map(model_file.with_name, (REFRESHED_FILE, RECEIVED_FILE)))


def _packed(table: Table) -> Tree:
    cells = table.cells
    return {
        **{key: getattr(table, key) for key in ("name", "length", "first")},
        "cells": [cells.size, None if cells.listed is None else cells.listed.tolist(), cells.key.hex(), cells.hashes],
        "units": _compressed(table.units),
        "own_noise": None if table.own_noise is None else _compressed(table.own_noise),
    }


def _unpacked(tree: Tree) -> Table:
    size, listed, key, hashes = tree["cells"]
    cells = Cells(size, None if listed is None else np.array(listed, object), bytes.fromhex(key), hashes)
    units, own_noise = (
        None if tree.get(key) is None else np.frombuffer(zlib.decompress(tree[key]), "<i4").reshape(-1, size)
        for key in ("units", "own_noise")
    )
    assert units is not None
    return Table(tree["name"], cells, tree["length"], tree["first"], units, own_noise)


def _compressed(units: np.ndarray) -> np.ndarray:
    return as_array(zlib.compress(units.astype("<i4").tobytes(), 1))
