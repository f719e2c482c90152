"""On random databases, an example's inputs are what a plain loop gives, and nothing later can change them."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import fedatlas
from fedatlas.data.arrays import dense
from fedatlas.datasets.loading import load_examples
from fedatlas.datasets.opening import read_folder
from fedatlas.features import database, graph
from fedatlas.features.inputs import build_graph, spec_of
from fedatlas.features.ranges import fold_ranges
from fedatlas.models.build import build_network
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.settings import GcnSettings, LorentzSettings
from tests.database_support import clinic, day, init_clinic, init_database, inputs_of, write_database
from tests.tables_support import run_tables

END = 60


def random_database(seed, children=("alpha", "beta", "gamma")):
    """People, examples at times, and tables that link to random earlier ones. Gives the rows and the options of init.

    Whole days make many ties. A table may lack times, and then takes them from the rows that it links to. A row of
    `case` or `beta` also names any row of its own table, and the rows of `alpha` have a long text.
    """
    rng = np.random.default_rng(seed)
    written = (lambda time: day(time), lambda time: f"{day(time)} {int(time % 1 * 24):02d}:00", lambda time: int(time))[
        seed % 3
    ]
    column = "step" if seed % 3 == 2 else "time"
    parents = {"shop": [], "person": ["shop"], "case": ["person", "shop"]}
    for name in children:
        parents[name] = [str(one) for one in rng.choice(list(parents)[1:], rng.integers(1, 3), replace=False)]
    tables, times = {}, {}
    for name, targets in parents.items():
        size, is_timed = {"shop": 8, "person": 50, "case": 160}.get(name, 350), name == "case" or rng.random() < 0.6
        is_timed &= name not in ("shop", "person")
        header = [
            f"{name}_id",
            *(f"{one}_id" for one in targets),
            "amount",
            "kind",
            f"closed_{column}",
            "note",
            "parent",
        ]
        tables[name], times[name] = [header + [column] * is_timed + ["outcome"] * (name == "case")], {}
        for number in range(size):
            links = [f"{one}{rng.integers(len(times[one]))}" for one in targets]
            time = int(rng.integers(END * 24)) / 24 if seed % 3 == 1 else int(rng.integers(END))
            latest = max([times[one][key] for one, key in zip(targets, links, strict=True)], default=-1)
            closed = written(int(rng.integers(END))) if rng.random() < 0.7 else ""
            kind = rng.integers(3)
            amount = round(rng.lognormal() * 100**kind, 3) if rng.random() < 0.9 else ""
            row = [f"{name}{number}", *links, amount, "abc"[kind]]
            note = " ".join(rng.choice(list("bcdfghjklmnp"), 14) + "ay") if name == "alpha" else ""
            row += [closed, note, f"{name}{rng.integers(size)}" if name in ("case", "beta") else ""]
            tables[name].append(row + [written(time)] * is_timed + [rng.integers(2)] * (name == "case"))
            times[name][row[0]] = time if is_timed else latest
    options = ["--label", "case.outcome", "--as-of", f"case.{column}", "--label-delay", "5" if seed % 3 == 2 else "5d"]
    options += [word for name in tables if column in tables[name][0] for word in ("--time", f"{name}.{column}")]
    options += [word for name in tables if column not in tables[name][0] for word in ("--time", f"{name}=none")]
    return tables, times, written, options


def with_another_future(tables, times, written, now, rng):
    """Later dates in any cell are changed, and so are the labels that are not yet known.

    Rows after `now` are changed and doubled, or else dropped if no earlier row names them.
    """
    changed, later = {}, {written(time) for time in range(now + 1, END)}
    named = {cell for name in tables for row in tables[name][1:] if times[name][row[0]] <= now for cell in row[1:3]}
    for name, (header, *rows) in copy.deepcopy(tables).items():
        changed[name], closed = [header], header.index("kind") + 1
        for row in rows:
            if row[closed] in later or row[closed] == "":
                row[closed] = rng.choice(["", written(now + 1), written(END + 500)])
            if name == "case" and times[name][row[0]] + 5 > now:
                row[-1] = rng.choice([0, 1, ""])
            if times[name][row[0]] <= now:
                changed[name].append(row)
            elif rng.random() < 0.7 or row[0] in named:
                row[closed - 2 : closed], row[closed + 1 : closed + 3] = (1e300, "z"), ("later", rows[0][0])
                changed[name] += [row, [f"{row[0]}x", *row[1:]]]
    return changed


def read_by_models(folder, schema, mapping):
    """By example's id: its inputs before and after scaling, and what untrained networks of three layers make of it."""
    records, _ = load_examples(folder, schema, mapping).records()
    examples, spec = build_graph(schema, records), spec_of(schema).model_copy(update={"linked_rows": True})
    inputs, outputs = GraphInputs(examples.with_linked_rows(), scaling="none", directed=False), []
    assert inputs.graph.num_nodes > 3 * examples.num_nodes
    for model, structure_width in ((GcnSettings, 8), (LorentzSettings, None)):
        with torch.no_grad():
            output = build_network(model(name="any", layers=3, width=8), spec, structure_width, 0)(inputs)
        outputs += [output.logits, output.structure.code] if output.structure else [output.logits]
    numbers = np.hstack([dense(examples.features), torch.cat(outputs, dim=1)[: examples.num_nodes]])
    return {
        name: (repr([values[row] for values in records.values.values()]), numbers[row])
        for row, name in enumerate(records.ids)
    }


def changed_examples(folder, *drawn):
    tables, times, written, options = random_database(*drawn)
    schema, mapping = read_folder(init_database(folder, tables, *options))
    before, changed = read_by_models(folder, schema, mapping), []
    features = [column.feature for column in schema.columns]
    assert {"case.parent", "~case.parent"} <= {name for feature in features for name in feature.path}
    assert {"words", "total", "excess"} <= {feature.aggregate for feature in features}
    for now in (15, 40):
        write_database(folder / "data", with_another_future(tables, times, written, now, np.random.default_rng(now)))
        after = read_by_models(folder, schema, mapping)
        earlier = [name for name, time in times["case"].items() if time <= now]
        assert len(earlier) > 20
        changed += [
            name
            for name in earlier
            if before[name][0] != after[name][0] or not np.allclose(before[name][1], after[name][1], 0, 1e-4)
        ]
    return changed


@pytest.mark.parametrize("seed", range(3))
def test_nothing_after_an_examples_time_changes_what_a_model_reads(seed, tmp_path):
    assert changed_examples(tmp_path, seed) == []


@pytest.mark.parametrize("forgotten", ["known_from", "cell_known_from"])
def test_control_a_database_that_forgets_a_time_fails(forgotten, tmp_path, monkeypatch):
    def always(self, name, *_, **__):
        return np.full(len(self.tables[name]), -np.inf)

    monkeypatch.setattr(database.Database, forgotten, always)
    assert changed_examples(tmp_path, 0, ["alpha"])


def test_control_messages_from_later_rows_fail(tmp_path, monkeypatch):
    def too_late(database, examples, columns):
        return messages(database, replace(examples, times=examples.times + 3), columns)

    messages = graph._messages
    monkeypatch.setattr(graph, "_messages", too_late)
    assert changed_examples(tmp_path, 0, ["alpha"])


def test_aggregates_are_those_of_a_plain_loop(tmp_path):
    tables = clinic()
    inputs, columns = inputs_of(init_clinic(tmp_path, tables)), read_folder(tmp_path)[0].columns
    ways = {"count": len, "mean": np.mean, "least": min, "greatest": max, "last": lambda values: values[-1]}
    of_labs = [one for one in columns if one.feature.path[1:] == ("lab.patient_id",) and one.feature.column != "taken"]
    assert {one.feature.aggregate for one in of_labs} == set(ways)
    assert any(one.feature.window for one in of_labs)
    for visit, patient, today, *_ in tables["visit"][1:40]:
        labs = [
            ((np.datetime64(today) - np.datetime64(row[1])).astype(int), row[2])
            for row in tables["lab"][1:]
            if row[0] == patient
        ]
        for column in of_labs:
            values = [value for age, value in labs if 0 < age <= (column.feature.window or np.inf)]
            expected = ways[column.feature.aggregate](values) if values or not column.feature.column else np.nan
            assert inputs[visit][column.name] == pytest.approx(expected, nan_ok=True), column.name
        earlier = {row[0] for row in tables["visit"][1:] if row[1] == patient and row[2] < today}
        own, past = ([row[2] for row in tables["diagnosis"][1:] if row[0] in visits] for visits in ({visit}, earlier))
        assert inputs[visit]["diagnosis.code = 'D1': share"] == own.count("D1") / 2
        assert inputs[visit]["diagnosis.code = 'D1' (via patient): share"] == past.count("D1") / max(len(past), 1)
        assert inputs[visit]["lab.taken: days since the latest"] == min(age for age, _ in labs if age > 0)


def test_ranges_fold_to_the_same_digits_whatever_lies_beside_them():
    rng = np.random.default_rng(0)
    values, starts = rng.normal(size=300), rng.integers(1, 150, 200)
    ends = starts + rng.integers(0, 150, 200)
    sums = fold_ranges(np.add, values, starts, ends, 0.0)
    assert sums == pytest.approx([values[start:end].sum() for start, end in zip(starts, ends, strict=True)])
    assert (fold_ranges(np.add, np.r_[1e300, 1e300, values[1:]], starts + 1, ends + 1, 0.0) == sums).all()


@pytest.mark.parametrize("model", ["trees", "gcn"])
def test_nothing_later_changes_a_score(model, tmp_path):
    tables, times, written, options = random_database(3, ["alpha"])
    site = init_database(tmp_path / "site", tables, *options)
    saved = fedatlas.load(
        run_tables(tmp_path, [site], "sites=2", f"model={model}", "adapt=false").folder / "sites" / "site-1"
    )
    later = shutil.copytree(site, tmp_path / "later")
    write_database(later / "data", with_another_future(tables, times, written, 30, np.random.default_rng(0)))
    earlier = [name for name, time in times["case"].items() if time <= 30]
    for use in saved.names if model == "gcn" else ["shared"]:  # both runs fit the same local models
        before, after = (
            dict(zip(one.ids, one.scores, strict=True))
            for one in (saved.predict(site, use=use), saved.predict(later, use=use))
        )
        assert [after[name] for name in earlier] == pytest.approx([before[name] for name in earlier], abs=1e-6)
    assert len(set(before.values())) > 10


def test_without_times_an_example_does_not_read_its_persons_other_examples(tmp_path):
    tables = {name: rows for name, rows in clinic().items() if name != "lab"}
    before = inputs_of(init_database(tmp_path, tables, "--label", "worse", "--as-of", "none", "--ignore", "cost"))
    kept = {row[0] for row in tables["visit"][1::3]}
    for name in ("visit", "diagnosis"):
        tables[name][1:] = [row for row in tables[name][1:] if row[0] in kept]
    write_database(tmp_path / "data", tables)
    after = inputs_of(tmp_path)
    assert "diagnosis.code = 'D1': share" in after[min(kept)]
    assert repr(after) == repr({name: before[name] for name in after})


def test_a_date_with_no_clock_is_known_once_its_day_is_over(tmp_path):
    tables = clinic()
    for row in tables["visit"][1:]:
        row[2] += " 23:00"
    with_clock, without = (
        inputs_of(init_clinic(tmp_path / "a", tables)),
        inputs_of(init_clinic(tmp_path / "b", clinic())),
    )
    assert [one["lab rows: number"] for one in with_clock.values()] == [
        one["lab rows: number"] for one in without.values()
    ]


def test_the_repeated_hour_of_autumn_keeps_its_order(tmp_path):
    tables = clinic()
    tables["visit"].append(["vx", "px", "2024-10-27T02:40+02:00", 70, 1, 1, "none"])
    tables["lab"] += [["px", "2024-10-27T02:10+01:00", 9], ["px", "2024-10-27T02:10+02:00", 3]]
    tables["patient"].append(["px", "w0", "1990-01-01", "W"])
    inputs = inputs_of(init_clinic(tmp_path, tables, "--time-zone", "Europe/Berlin"))
    assert (inputs["vx"]["lab rows: number"], inputs["vx"]["lab.value: last"]) == (1, 3)


def test_offsets_in_a_coarser_unit_are_left_out_until_their_unit_is_stated(tmp_path, capsys):
    rng = np.random.default_rng(0)
    tables = {
        "stay": [["stay_id", "age", "died"], *([n, rng.integers(20, 90), n % 2] for n in range(60))],
        "drug": [["stay_id", "offset", "dose"], *([n % 60, rng.integers(3000), rng.integers(9)] for n in range(400))],
        "hourly": [["stay_id", "hour", "pulse"], *([n, hour, n + hour] for n in range(60) for hour in range(40))],
    }
    options = ("--label", "died", "--as-of", "1440")
    assert not [name for name in inputs_of(init_database(tmp_path / "a", tables, *options))["0"] if "hourly" in name]
    assert "--time hourly.hour=60" in capsys.readouterr().out
    inputs = inputs_of(init_database(tmp_path / "b", tables, *options, "--time", "hourly.hour=60"))
    assert inputs["7"]["hourly.pulse: mean"] == 7 + 23 / 2


def test_what_is_written_at_a_discharge_is_not_read_before_it(tmp_path, capsys):
    rng, stays = np.random.default_rng(0), range(200)
    tables = {
        "stay": [["stay_id", "age", "unit_discharge_offset", "discharge_weight", "died"]],
        "drug": [["stay_id", "offset", "dose", "active_at_discharge"]],
        "summary": [["stay_id", "outcome", "days_ventilated"]],
    }
    for stay in stays:
        tables["stay"].append([stay, rng.integers(20, 90), rng.integers(2000, 9000), rng.integers(50, 99), stay % 2])
        tables["drug"] += [[stay, rng.integers(3000), rng.integers(9), rng.integers(2)] for _ in range(3)]
        tables["summary"] += [[stay, ("alive", "expired")[stay % 2], rng.integers(9) + stay % 2]] * 2
    read = " ".join(inputs_of(init_database(tmp_path, tables, "--label", "died", "--as-of", "1440"))["0"])
    assert "drug.dose" in read and "discharge" not in read and "summary" not in read
    told = capsys.readouterr().out
    assert "--keep drug.active_at_discharge" in told and "--keep summary" in told
