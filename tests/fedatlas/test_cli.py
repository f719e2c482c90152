import subprocess
import sys

import pytest

import fedatlas
from fedatlas.cli import main
from fedatlas.testing.runs import SMALL


def test_a_run_shows_progress_and_each_site_beside_its_score_alone(tmp_path, capsys):
    assert main(["run", *SMALL, "device=cpu", f"output={tmp_path}"]) == 0
    shown = capsys.readouterr().out
    site = fedatlas.open_run(tmp_path).results.sites[0]
    row = next(line for line in shown.splitlines() if line.strip().startswith(site.name))
    assert f"{site.test:.3f}" in row and f"{site.alone:.3f}" in row
    assert all(text in shown for text in ("round 4/4", str(tmp_path), "generated data", "Privacy was off"))


def test_a_private_run_ends_in_one_screen_and_says_nothing_twice(tmp_path, capsys):
    given = ["sites=3", "rounds=2", "dataset.accounts=200", "privacy=dp", "privacy.tuning_steps=2"]
    assert main(["run", *given, f"output={tmp_path}"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.strip(" ─")]
    gain, privacy, report = lines[1 + next(at for at, line in enumerate(lines) if line.startswith(" Mean")) :]
    assert "Joining changed" in gain and "ε = " in privacy and report == f"Report: {tmp_path / 'report.html'}"
    assert len(set(lines)) == len(lines) <= 16


def test_an_existing_run_is_never_overwritten(tmp_path, capsys):
    (tmp_path / "results.json").write_text("mine")
    assert main(["run", *SMALL, f"output={tmp_path}"]) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_failed_run_exits_with_one_message(tmp_path, capsys):
    assert main(["run", *SMALL, "strategy.local_lr=1e30", "strategy.local_steps=3", f"output={tmp_path}"]) == 1
    assert capsys.readouterr().err.startswith("error: Every site failed")


def test_a_misspelt_command_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit):
        main(["compar"])
    assert "Did you mean 'compare'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ("--help", "usage"),
        ("run --help", "usage"),
        ("run ronds=3", "rounds"),
        ("run strategy=fedstra", "fedstar"),
        ("run privacy=dp privacy.epsilon=-1 runtime=ray", "privacy.epsilon"),
        ("run --show dataset=photo", "input_dropout"),
    ],
)
def test_help_and_mistakes_are_answered_without_torch(tmp_path, arguments, answer):
    (tmp_path / "torch.py").write_text("import os; os._exit(99)")  # found before the real one
    command = [sys.executable, "-m", "fedatlas", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 2) and answer in done.stdout + done.stderr


def test_a_sweep_runs_each_combination_and_compares_them(tmp_path):
    assert main(["run", "-m", *SMALL, "strategy=local,fedavg", "seed=0,1", "report=false", f"output={tmp_path}"]) == 0
    results = [fedatlas.open_run(file.parent).results for file in tmp_path.glob("*/results.json")]
    assert {(one.strategy, one.seed) for one in results} == {("local", 0), ("local", 1), ("fedavg", 0), ("fedavg", 1)}
    assert (tmp_path / "comparison.html").is_file()


def test_a_mistake_in_a_sweep_stops_it_before_its_first_run(tmp_path):
    assert main(["run", "-m", *SMALL, "rounds=2,0", f"output={tmp_path}"]) == 2
    assert not any(tmp_path.iterdir())


def test_compare_keeps_names_as_text(tmp_path, capsys):
    folders = [tmp_path / "<img src=x onerror=alert(1)>", tmp_path / "[bold]$a$"]
    for folder in folders:
        fedatlas.run(*SMALL, output=folder, quiet=True, report=False, **{"dataset.name": folder.name})
    page = tmp_path / "page.html"
    assert main(["compare", *map(str, folders), "--out", str(page)]) == 0
    assert "[bold]$a$" in capsys.readouterr().out
    assert "&lt;img src=x" in page.read_text() and "<img src=x" not in page.read_text()
    assert main(["compare", *map(str, folders), "--out", str(page)]) == 2


@pytest.mark.parametrize(
    ("content", "message"), [(None, "not a finished run"), ("{", "damaged"), ('{"format_version": 99}', "newer")]
)
def test_compare_names_a_bad_folder(tmp_path, capsys, content, message):
    if content:
        (tmp_path / "results.json").write_text(content)
    assert main(["compare", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_the_help_lists_every_command_under_its_users(capsys):
    with pytest.raises(SystemExit):
        main(["zzzzzz"])
    commands = capsys.readouterr().err.rpartition("Choose from: ")[2].strip(".\n").split(", ")
    with pytest.raises(SystemExit):
        main(["--help"])
    shown = capsys.readouterr().out
    assert len(commands) > 20 and [name for name in commands if shown.count(f"\n  {name} ") != 1] == []
    assert shown.index("as an analyst:") < shown.index("\n  init ") < shown.index("Started by the containers:")


@pytest.mark.parametrize(
    "words",
    ["status --json --prometheus", "consortium renew kit", "consortium renew kit --authority a --certificate b"],
)
def test_flags_that_exclude_each_other_are_refused(words, capsys):
    assert main(words.split()) == 2
    assert "Give" in capsys.readouterr().err


def test_a_process_ends_with_its_status_after_its_threads_and_exit_handlers():
    program = """
import atexit, threading, time
from fedatlas.runtimes.environment import ending_at_once

class Kept:
    def __del__(self): print("taken apart")

def main():
    atexit.register(print, "handler")
    threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
    return 3

kept = Kept()
raise SystemExit(ending_at_once(main))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.split()) == (3, ["thread", "handler"])
