import multiprocessing
import os
import signal
from pathlib import Path

import pytest

from fedatlas.errors import ConfigError
from fedatlas.privacy import budget
from fedatlas.privacy.ledger import Ledger, Opening, Release
from fedatlas.privacy.plan import Allowance, Plan
from fedatlas.privacy.policy import Policy, read_policy
from fedatlas.privacy.refusal import Refusal
from fedatlas.privacy.statement import totals

POLICY = Policy.default("accounts", 100, run_epsilon=2, lifetime_epsilon=2)
#: At this noise, the policy's lifetime covers 25 steps.
NOISE = 10.0
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def opening(job, unit="node", steps=20):
    plan = Plan(
        unit=unit,
        delta=1e-5,
        allowances=(Allowance(purpose="update", noise=NOISE, rate=1, steps=steps),),
        covers_changes=True,
    )
    return Opening(job=job, strategy="fedadam", plan=plan, unprotected=None, code_hash="")


def spend(ledger, job, policy=POLICY):
    values = {"purpose": "update", "fields": (), "noise": NOISE, "rate": 1, "steps": 1, "payload_hash": ""}
    release = Release(job=job.job, round=1, unit=job.plan.unit, covers_changes=True, **values)
    with ledger.appending() as entries:
        budget.check_releases(entries, job, [release], policy)
        entries.all.append(release)


def ledger_with(folder, *jobs):
    ledger = Ledger(folder / "ledger.jsonl")
    ledger.create("accounts")
    with ledger.appending() as entries:
        entries.all += jobs
    return ledger


def run_all(*works):
    processes = [multiprocessing.get_context("fork").Process(target=work) for work in works]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@forks
def test_two_processes_never_overspend(tmp_path):
    jobs = [opening("a"), opening("b")]
    ledger = ledger_with(tmp_path, *jobs)

    def run(job):
        for step in range(20):
            try:
                spend(ledger, job)
            except Refusal:
                return
            (tmp_path / f"sent-{job.job}-{step}").touch()

    assert run_all(lambda: run(jobs[0]), lambda: run(jobs[1])) == [0, 0]
    assert len(list(tmp_path.glob("sent-*"))) == len(ledger.read().releases()) == 25


@forks
@pytest.mark.parametrize(
    ("owner", "call", "nth", "charged"), [(os, "fsync", 1, 0), (Path, "replace", 1, 0), (os, "fsync", 2, 1)]
)
def test_a_kill_around_the_write_sends_nothing_and_leaves_a_sound_ledger(tmp_path, owner, call, nth, charged):
    job = opening("a")
    ledger = ledger_with(tmp_path, job)

    def run():
        real, calls = getattr(owner, call), iter(range(1, 99))
        setattr(
            owner, call, lambda *given: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == nth else real(*given)
        )
        spend(ledger, job)
        (tmp_path / "sent").touch()

    assert run_all(run) == [-signal.SIGKILL]
    assert not (tmp_path / "sent").exists()
    spend(ledger, job)
    assert len(ledger.read().releases()) == charged + 1


def test_every_cut_or_change_is_noticed(tmp_path):
    job = opening("a")
    ledger = ledger_with(tmp_path, job)
    spend(ledger, job)
    sound = ledger.path.read_bytes()
    lines = sound.splitlines(keepends=True)
    damaged = [sound[:size] for size in range(0, len(sound), 13)] + [sound + b"x", sound.replace(b"10.0", b"90.0")]
    damaged += [b"".join(lines[:index] + lines[index + 1 :]) for index in range(len(lines))]
    for content in damaged:
        ledger.path.write_bytes(content)
        with pytest.raises(Refusal, match="is damaged"):
            spend(ledger, job)
        assert ledger.path.read_bytes() == content
    with pytest.raises(ConfigError, match="never replaced"):
        ledger.create("accounts")


def test_a_full_disk_refuses_the_release_and_keeps_the_ledger(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    job = opening("a")
    ledger = ledger_with(tmp_path, job)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Refusal, match="No space left"):
        spend(ledger, job)
    assert ledger.read().all == [job]


def test_a_weaker_unit_ends_the_stronger_claim(tmp_path):
    job = opening("a", unit="row")
    ledger = ledger_with(tmp_path, job)
    spend(ledger, job, None)
    total = totals(ledger.read(), None)[0]
    assert "ε = 0.341 at δ = 1e-05 for adding, removing or changing one example's label" in total
    assert "ε = ∞" in totals(ledger.read(), POLICY)[0]
    with pytest.raises(Refusal, match="infinite"):
        budget.check_opening(ledger.read(), opening("b"), POLICY, 3)
    with ledger.appending() as entries:
        entries.all.append(Opening(job="c", strategy="fedadam", plan=None, unprotected="off", code_hash=""))
    assert "ε = ∞" in totals(ledger.read(), None)[0]


def test_a_ledger_serves_only_its_own_dataset(tmp_path):
    with pytest.raises(Refusal, match="is of 'accounts'"):
        budget.check_opening(ledger_with(tmp_path).read(), opening("a"), Policy.default("loans", 100), 3)


TYPED = "dataset: accounts\ndeclared_size: 100\nunits: Node, site\nrun_epsilon: 2\nlifetime_epsilon: 4\ndelta: 1e-6\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_as_people_type_it(tmp_path, encoding):
    (tmp_path / "policy.yaml").write_text(TYPED + "unprotected: [off]\nmetrics: None\n", encoding, newline="\r\n")
    policy = read_policy(tmp_path / "policy.yaml")
    assert (policy.units, policy.delta, policy.unprotected, policy.metrics) == (
        ("node", "site"),
        1e-6,
        ("off",),
        "none",
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("run_epsilon", "run_epsilom", "Did you mean 'run_epsilon'"),
        ("lifetime_epsilon: 4", "lifetime_epsilon:", "lifetime_epsilon: needs a value"),
        ("lifetime_epsilon: 4", "lifetime_epsilon: inf", "finite"),
        ("run_epsilon: 2", "run_epsilon: 0,5", "run_epsilon"),
        ("run_epsilon: 2", "run_epsilon: 5", "above lifetime_epsilon"),
        ("Node", "edge", "unknown value 'edge'"),
        ("delta: 1e-6", "run_epsilon: 3", "given twice"),
    ],
)
def test_a_faulty_policy_is_refused_with_its_cause(tmp_path, old, new, cause):
    (tmp_path / "policy.yaml").write_text(TYPED.replace(old, new))
    with pytest.raises(Refusal, match=cause):
        read_policy(tmp_path / "policy.yaml")
