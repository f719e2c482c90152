from pathlib import Path

from fedatlas.schema import checks


def check_folder(folder: Path, _rule: object) -> checks.Findings:  # moved
    return checks.check_folder(folder)
