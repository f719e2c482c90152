import csv
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.stats.contingency import association

import fedatlas
from fedatlas.datasets import source
from fedatlas.description.statistics import hidden_cells
from fedatlas.privacy.ledger import Ledger
from fedatlas.runtimes import inprocess
from fedatlas.schema.definition import Schema
from tests.deploy_support import OPEN_POLICY, RealGrid, deployed_run, make_sites
from tests.tables_support import command

MASKS = "privacy.aggregation=secure"


def ward(seed, count=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"p{seed}-{row}" for row in range(count)],
            "age": rng.normal(50 + 10 * seed, 9, count).round(),
            "cost": rng.lognormal(5, 1.5, count).round(2),
            "arm": rng.choice(["<b>drug", "placebo"], count),
            "died": rng.integers(0, 2, count),
            "days": rng.integers(1, 400, count),
        }
    )
    frame.loc[rng.random(count) < 0.2, "age"] = np.nan
    frame.loc[: 2 * seed, "cost"] = np.nan
    return frame


def folders_of(place, *options):
    for seed in range(3):
        ward(seed).to_csv(file := place / f"{seed}.csv", index=False)
        agreed = ("--schema", place / "w0/schema.yaml") if seed else ()
        assert (
            command("init", "--nodes", file, "--id=id", "--label=died", *options, *agreed, "--out", place / f"w{seed}")
            == 0
        )
    return "dataset=tables", f"dataset.sites=[{place}/w0,{place}/w1,{place}/w2]"


@pytest.fixture(scope="module")
def wards(tmp_path_factory):
    return folders_of(tmp_path_factory.mktemp("wards"), "--ignore=days")


def figures(*arguments, **options):
    return {one[:4]: one.value for one in fedatlas.describe(*arguments, quiet=True, **options).figures}


def test_each_site_reads_its_files_once(wards, tmp_path):
    with patch.object(source, "load_examples", wraps=source.load_examples) as load:
        figures(*wards, output=tmp_path)
    assert sorted(call.args[0].name for call in load.call_args_list) == ["w0", "w1", "w2"]


@pytest.mark.parametrize("privacy", [(), (MASKS,)])
def test_the_figures_are_those_of_pandas(wards, tmp_path, privacy):
    found = figures(*wards, *privacy, output=tmp_path)
    pooled = pd.concat(map(ward, range(3)))
    assert {key[0] for key in found} == ({"(all)"} if privacy else {"(all)", "w0", "w1", "w2"})
    for site, frame in (("(all)", pooled), *([] if privacy else [("w1", ward(1))])):
        assert found[site, "(examples)", "", "count"] == len(frame)
        assert found[site, "died", "1", "count"] == frame["died"].sum()
        assert found[site, "age", "(missing)", "share"] == pytest.approx(frame["age"].isna().mean())
        assert found[site, "arm", "placebo", "share"] == pytest.approx((frame["arm"] == "placebo").mean())
        for column in ("age", "cost"):
            moments = [found[site, column, "", statistic] for statistic in ("mean", "sd")]
            assert moments == pytest.approx([frame[column].mean(), frame[column].std()], rel=1e-6)
        quartiles = np.quantile(frame["age"].dropna(), [0.25, 0.5, 0.75], method="inverted_cdf")
        assert [found[site, "age", "", name] for name in ("q1", "median", "q3")] == quartiles.tolist()
        assert 1 <= found[site, "cost", "", "median"] / frame["cost"].quantile(0.5, interpolation="lower") < 1.1


def test_the_difference_between_sites_is_cramers_v(wards, tmp_path):
    found, pooled = figures(*wards, output=tmp_path), pd.concat([ward(seed).assign(site=seed) for seed in range(3)])
    table = pd.crosstab(pooled["site"].to_numpy(), pd.qcut(pooled["age"], 4, labels=False).fillna(4).to_numpy())
    assert found["(all)", "age", "", "difference between sites"] == pytest.approx(association(table), abs=0.03)
    assert found["(all)", "arm", "", "difference between sites"] < 0.1


def test_no_small_count_is_in_the_files_and_names_stay_text(wards, tmp_path, capsys):
    assert command("describe", *wards, f"output={tmp_path}") == 0
    assert "differ most in age" in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "description.csv").read_text().splitlines()))
    assert not [row for row in rows if row["statistic"] == "count" and 0 < float(row["value"] or 0) < 11]
    assert {row["value"] for row in rows if row["column"] == "cost" and row["level"]} == {""}
    page = (tmp_path / "description.html").read_text()
    assert "&lt;b&gt;drug" in page and "<b>drug" not in page and not (tmp_path / "sums.json").exists()


def test_no_hidden_count_can_be_had_by_subtraction():
    sites = np.array([[3, 50, 80], [40, 60, 90], [70, 30, 20]])
    hidden = hidden_cells(np.vstack([sites.sum(axis=0), sites]))[1:]
    assert hidden[0, 0] and hidden[0].sum() == 2 and hidden[:, 0].sum() == 2


def test_pooled_scales_go_into_a_schema(wards, tmp_path):
    figures(*wards, output=tmp_path / "run", write_schema=tmp_path / "pooled.yaml")
    age, ages = Schema.read(tmp_path / "pooled.yaml").columns[0], pd.concat(map(ward, range(3)))["age"]
    assert (age.center, age.spread) == pytest.approx((ages.mean(), ages.std()), abs=0.5)


@pytest.mark.parametrize("privacy", [(), (MASKS,)])
def test_under_privacy_the_figures_are_near_and_the_ledger_is_charged(wards, tmp_path, privacy):
    found = figures(*wards, "privacy=dp", "privacy.test_noise_seed=0", *privacy, output=tmp_path)
    pooled = pd.concat(map(ward, range(3)))
    assert 0 < abs(found["(all)", "arm", "placebo", "share"] - (pooled["arm"] == "placebo").mean()) < 0.06
    assert found["(all)", "age", "", "median"] == pytest.approx(pooled["age"].median(), abs=5)
    assert found["(all)", "(examples)", "", "count"] == pytest.approx(1200, abs=150)
    (release,) = Ledger(tmp_path / "sites/w0/ledger.jsonl").read().releases()
    assert release.noise > 3 and release.steps == 1


def test_real_sites_show_their_own_figures_only_if_their_policies_allow(tmp_path, monkeypatch):
    sites = make_sites(tmp_path, ["north", "south", "west"], **OPEN_POLICY)
    deployed_run(tmp_path, RealGrid(sites), "rounds=1")
    model, policy = (sites[0] / "runs/latest").resolve(), sites[0] / "policy.yaml"
    policy.write_text(policy.read_text().replace("metrics: exact", "metrics: none"))
    launch = inprocess.launch
    monkeypatch.setattr(inprocess, "launch", lambda settings, watcher: launch(settings, watcher, RealGrid(sites)))
    found = figures("dataset=tables", f"dataset.sites=[{','.join(map(str, sites))}]", output=tmp_path / "run")
    assert {key[0] for key in found} == {"(all)", "south"}
    assert found["(all)", "(examples)", "", "count"] == sum(
        len(pd.read_csv(site / "../data/accounts.csv")) for site in sites
    )
    assert Ledger(sites[0] / "ledger.jsonl").read().releases()[-1].fields == ("update",)
    assert (sites[0] / "runs/latest").resolve() == model


def test_the_curves_are_those_of_statsmodels_on_the_grid(tmp_path):
    from statsmodels.duration.survfunc import SurvfuncRight

    sites = folders_of(tmp_path, "--task=survival", "--duration=days")
    found = figures(*sites, MASKS, by="arm", output=tmp_path / "run")
    grid, pooled = np.array(Schema.read(tmp_path / "w0/schema.yaml").label.grid), pd.concat(map(ward, range(3)))
    pooled["ceiled"] = np.append(grid, 1e9)[np.searchsorted(grid, pooled["days"])]
    for group, frame in (("", pooled), *pooled.groupby("arm")):
        expected = SurvfuncRight(frame["ceiled"], frame["died"]).surv_prob[: len(grid)]
        assert [found["(all)", "days", group, f"survival at {time:g}"] for time in grid] == pytest.approx(expected)
    assert "Kaplan-Meier" in (tmp_path / "run/description.html").read_text()
