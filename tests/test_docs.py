import re
import runpy
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
MANUAL = sorted((CHECKOUT / "docs").glob("*.md"))
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", CHECKOUT / "examples/fedatlas-example/README.md", *MANUAL]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_what_the_code_gives():
    script = runpy.run_path(str(CHECKOUT / "scripts/reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run python scripts/reference.py."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_to_one_place(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchors(target).count(anchor) == 1, f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in prose(CHECKOUT / "README.md")] == []


def test_the_pages_that_the_code_names_exist():
    search = ["git", "grep", "-ohE", r"docs/[a-z-]+\.md", "--", ":!docs"]
    found = subprocess.run(search, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    if found.returncode > 1:
        pytest.skip("not a git checkout")
    named = set(found.stdout.split())
    assert named and {name for name in named if not (CHECKOUT / name).exists()} == set()
