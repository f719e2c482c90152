"""The example package, installed as any other would be, and packages that get it wrong."""

import runpy
import sys

import pytest

import fedatlas
from fedatlas.cli import main
from fedatlas.privacy.policy import POLICY_FILE, read_policy
from fedatlas.protocol.messages import RequestType
from fedatlas.registry import REGISTRIES, STRATEGIES
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing.runs import small_run
from tests.deploy_support import PRIVATE, RealGrid, deployed_run, make_sites
from tests.support import EXAMPLE

CONTRACTS = runpy.run_path(str(next(EXAMPLE.glob("tests/test_*.py"))))
ALL = ("model=example_gat", "strategy=example_median", "task=example_focal")
NAMES = ("example_gat", "example_median", "example_focal")


@pytest.fixture(autouse=True)
def nothing_loaded(monkeypatch):
    for registry in REGISTRIES.values():
        monkeypatch.setattr(registry, "_loaded", {})


def offer(folder, monkeypatch, package, name, source):
    (info := folder / f"{package}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[fedatlas.strategies]\n{name} = {package}:Offered\n")
    (folder / f"{package}.py").write_text(f"from fedatlas.plugins import StrategySettings\n{source}\n")
    monkeypatch.syspath_prepend(folder)


@pytest.mark.usefixtures("example")
class TestTheGat(CONTRACTS["TestGat"]):
    pass


@pytest.mark.usefixtures("example")
class TestTheMedian(CONTRACTS["TestMedian"]):
    pass


@pytest.mark.usefixtures("example")
class TestTheFocal(CONTRACTS["TestFocal"]):
    pass


def test_its_own_config_and_keys_are_read(example):
    settings = compose_settings([*ALL, "task.gamma=3"])
    assert (settings.model.heads, settings.task.gamma, settings.metric) == (4, 3, "balanced_accuracy")
    with pytest.raises(fedatlas.ConfigError, match="Did you mean 'example_gat'"):
        compose_settings(["model=example_gta"])
    with pytest.raises(fedatlas.ConfigError, match="no noised form"):
        compose_settings([*ALL, "privacy=dp", "privacy.metrics=true"])


def test_a_real_site_reports_and_scores_by_the_task(example, tmp_path):
    sites = make_sites(tmp_path, ["north", "south"], plugins=NAMES)
    deployed_run(tmp_path, RealGrid(sites), *ALL, *PRIVATE, "compare_alone=true", "rounds=2")
    latest = sites[0] / "runs" / "latest"
    kept = fedatlas.open_run(latest).results
    assert (kept.model, kept.strategy, kept.metric) == ("example_gat", "example_median", "balanced_accuracy")
    assert "Test balanced accuracy" in (latest / "report.html").read_text()
    assert main(["predict", str(latest), str(sites[0]), "--out", str(tmp_path / "scores.csv")]) == 0
    assert (tmp_path / "scores.csv").read_text().startswith("id,prediction,score,entropy,probability\n")


def test_a_real_site_imports_no_plug_in_that_its_policy_does_not_list(tmp_path, monkeypatch):
    from fedatlas.client_app.deployed_site import DeployedSite
    from fedatlas.client_app.gate import guarded
    from fedatlas.protocol.messages import Request, RequestHeader

    offer(tmp_path, monkeypatch, "unlisted_package", "unlisted", "class Offered(StrategySettings): pass")
    (site,) = make_sites(tmp_path, ["north"], plugins=("absent",))
    settings = compose_settings(["dataset=tables", "strategy=fedadam", *PRIVATE]).model_dump(mode="json")
    for name in ("unlisted", "absent"):
        header = RequestHeader(type=RequestType.HELLO, job="ab" * 8, settings={**settings, "strategy": {"name": name}})
        reply = guarded(lambda header=header: DeployedSite(site).answer(Request(header)), simulated=False)
        assert reply.header.failure.code == "no_plugin"
    assert "unlisted_package" not in sys.modules


def test_a_plug_in_that_is_struck_off_the_policy_stops_at_once(example, tmp_path):
    sites = make_sites(tmp_path, ["north", "south"], plugins=NAMES)

    def strike_off(site, request):
        if request.header.round == 2:
            file = sites[0] / POLICY_FILE
            file.write_text(read_policy(file).model_copy(update={"plugins": ()}).text())

    grid = RealGrid(sites, before=strike_off)
    with pytest.raises(fedatlas.FedAtlasError, match="plug-in"):
        deployed_run(tmp_path, grid, "strategy=example_median", *PRIVATE, "quorum=1", "round_timeout=5")
    assert [one.request.header.round for one in grid.training(0) if one.reply.arrays] == [1]


def test_a_saved_model_names_the_plug_in_that_it_needs(installed_example, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.syspath_prepend(installed_example)
        run = small_run(tmp_path, "model=example_gat")
    REGISTRIES["model"]._loaded.clear()
    with pytest.raises(fedatlas.ConfigError, match="plug-in 'example_gat': install"):
        fedatlas.load(run.folder / "sites" / run.results.sites[0].name)


def test_a_plug_in_needs_no_config_file_and_cannot_take_a_built_in_name(tmp_path, monkeypatch):
    source = "class Offered(StrategySettings):\n    server_lr: float = 0.5"
    offer(tmp_path, monkeypatch, "bare_package", "bare", source)
    offer(tmp_path, monkeypatch, "usurping_package", "fedavg", source)
    assert compose_settings(["strategy=bare"]).strategy.server_lr == 0.5
    assert STRATEGIES["fedavg"].__name__ == "FedAvgSettings"


@pytest.mark.parametrize(
    ("sources", "reason"),
    [
        ({"broken_package": "import no_such_module"}, "cannot be imported.*no_such_module"),
        ({"wrong_package": "Offered = dict"}, "must be a subclass of StrategySettings"),
        ({"one_package": "", "other_package": ""}, "Two packages offer"),
    ],
)
def test_a_faulty_plug_in_is_named_and_harms_no_other_run(tmp_path, monkeypatch, sources, reason):
    for package, source in sources.items():
        offer(tmp_path, monkeypatch, package, "faulty", source)
    with pytest.raises(fedatlas.ConfigError, match=reason):
        compose_settings(["strategy=faulty"])
    assert compose_settings([]).strategy.name == "fedstar"
