"""Today's code goes on from a release's runs, and ends where the release did."""

import pytest
import yaml

import fedatlas
from fedatlas.privacy import budget
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import read_policy
from tests.release import uses
from tests.release.pinned import assert_holds, assert_same_weights, each, each_recorded, first_release, ledger_lines

#: Room for another CPU's rounding, and for FlatLand with or without its compiled kernels.
TOLERANCE, FLATLAND_TOLERANCE = 1e-4, 1e-3


def assert_ends_as_in_the_release(release, place, use, case, folder):
    """Under privacy the weights are not compared, since the noise is drawn and sized by today's code."""
    recorded = release.recorded[use][case]
    then, (figures, weights) = recorded["figures"], getattr(uses, use)(place, **recorded["arguments"])
    assert figures["sites"].keys() == then["sites"].keys()
    if case.endswith("-dp"):
        assert_holds(figures, {key: then[key] for key in ("rounds", "failures", "scores_from")})
        assert (figures["privacy"] or {}).get("unit") == (then["privacy"] or {}).get("unit")
        return
    is_flatland = fedatlas.open_run(place / folder).results.strategy == "flatland"
    if is_flatland and use == "join":  # the late site fits its personal parameters now, and stops by today's rule
        assert_holds(figures, then, 0.02)
        return
    assert_holds(figures, then, TOLERANCE)
    assert_same_weights(weights, release.arrays(use, case), FLATLAND_TOLERANCE if is_flatland else TOLERANCE)


def opt_out(place):
    """New training is as of each example, which the release's was not."""
    for schema in place.glob("sites/*/schema.yaml"):
        schema.write_text(schema.read_text("utf-8") + "as_of_examples: false\n", "utf-8")


def job_of(folder):
    return yaml.safe_load((folder / "config.yaml").read_text("utf-8"))["job"]


def real_cases(release, *, private):
    return [name for name, case in release.recorded.get("at_real_sites", {}).items() if ("ledgers" in case) == private]


@each_recorded("go_on")
def test_a_run_of_each_kind_goes_on_and_its_sites_keep_their_entries(release, case, place):
    recorded = release.recorded["go_on"][case]
    assert uses.go_on(place, **recorded["arguments"])[0] == recorded["figures"]
    for site in recorded["arguments"]["sites"]:
        then, now = ledger_lines(release.folder / site), ledger_lines(place / site)
        assert len(now) > len(then) and now[: len(then)] == then


@each_recorded("resume")
def test_a_stopped_simulation_resumes(release, case, place):
    run = release.recorded["resume"][case]["arguments"]["run"]
    earlier = (place / run / "metrics.jsonl").read_text().splitlines()[0]
    assert_ends_as_in_the_release(release, place, "resume", case, run)
    resumed = fedatlas.open_run(place / run)
    assert resumed.results.job == job_of(release.folder / run)
    # A run that began again would end at the same weights, but would time its first round anew.
    assert resumed.rounds[0].seconds == yaml.safe_load(earlier)["seconds"]
    uses.command("audit", resumed.folder)


@each_recorded("extend")
def test_a_finished_simulation_extends(release, case, place):
    opt_out(place)
    assert_ends_as_in_the_release(release, place, "extend", case, "new")


@each_recorded("join")
def test_a_late_site_joins_a_finished_simulation(release, case, place):
    run = release.recorded["join"][case]["arguments"]["run"]
    opt_out(place)
    assert_ends_as_in_the_release(release, place, "join", case, run)


@each(lambda release: real_cases(release, private=False))
def test_real_sites_go_on(release, case, place):
    run = release.recorded["at_real_sites"][case]["arguments"]["run"]
    if not case.startswith("resume"):
        opt_out(place)
    assert_ends_as_in_the_release(release, place, "at_real_sites", case, run)


@first_release
@pytest.mark.parametrize(
    ("use", "model"), [("extend", "new/sites/north"), ("join", "finished/feddk/late/1/sites/west")]
)
def test_new_training_from_a_releases_run_is_as_of_each_example(release, use, model, place):
    getattr(uses, use)(place, **release.recorded[use]["feddk"]["arguments"])
    assert fedatlas.load(place / model).predictor().trained.agreed.as_of_examples


@each(lambda release: real_cases(release, private=True))
def test_private_real_sites_go_on_and_keep_their_entries(release, case, place):
    recorded = release.recorded["at_real_sites"][case]
    run = recorded["arguments"]["run"]
    assert_ends_as_in_the_release(release, place, "at_real_sites", case, run)
    for site in recorded["ledgers"]:
        entries = ledger_lines(release.folder / site)
        assert ledger_lines(place / site)[: len(entries)] == entries
        if recorded["arguments"]["mode"] == "resume":
            assert uses.charged_rounds(place / site, job_of(place / run)) == [0, *recorded["figures"]["rounds"]]


@each(lambda release: [name for name in real_cases(release, private=True) if name.startswith("extend")])
def test_what_a_site_spent_still_counts_against_its_limit(release, case, place):
    arguments = release.recorded["at_real_sites"][case]["arguments"]
    site = place / arguments["sites"][0]
    policy = yaml.safe_load((site / "policy.yaml").read_text("utf-8"))
    # The new job alone would fit.
    limit = budget.spent(Ledger(site / "ledger.jsonl").read(), read_policy(site / "policy.yaml")) + 0.1
    (site / "policy.yaml").write_text(yaml.safe_dump(policy | {"run_epsilon": limit, "lifetime_epsilon": limit}))
    before = (site / "ledger.jsonl").read_bytes()
    with pytest.raises(fedatlas.FedAtlasError, match="budget"):
        uses.at_real_sites(place, **arguments)
    assert (site / "ledger.jsonl").read_bytes() == before
