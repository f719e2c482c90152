import re
from pathlib import Path

import pytest

from fedatlas.registry import MODELS, STRATEGIES
from fedatlas.server_app.compose import GROUPS, group_options
from fedatlas.settings.run import RuntimeSettings, Settings

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def test_the_configuration_page_names_every_key_and_option():
    sections = [("", Settings), ("runtime.", RuntimeSettings)]
    sections += [("strategy.", settings) for settings in STRATEGIES.values()]
    sections += [("model.", settings) for settings in MODELS.values()]
    keys = {prefix + name for prefix, settings in sections for name in settings.model_fields if name != "name"}
    options = {option for group in GROUPS for option in group_options(group)} - {"graphs"}  # the Python API's own
    named = set(re.findall(r"`([^`]+)`", (CHECKOUT / "docs/configuration.md").read_text()))
    assert (keys | options) - named == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
