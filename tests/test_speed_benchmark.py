import math

import pytest

from benchmarks.speed.__main__ import PAGE, PARTS, with_table
from benchmarks.speed.bench import Table, race_text, steady_round

TABLE = Table(["a", "b"], [["1", r"\2"]])
TEXT = "| a | b |\n| --- | --- |\n| 1 | \\2 |\n"


def test_a_part_replaces_its_own_table_and_nothing_else():
    rest = "\nProse.\n\n<!-- other -->\n| kept |\n"
    assert with_table(f"# Title\n<!-- step -->\n| old |\n| --- |\n{rest}", "step", TABLE) == (
        f"# Title\n<!-- step -->\n{TEXT}{rest}"
    )
    assert with_table("# Title\n", "step", TABLE) == f"# Title\n\n<!-- step -->\n{TEXT}"


@pytest.mark.parametrize("part", PARTS)
def test_the_page_has_a_table_for_every_part(part):
    assert f"<!-- {part} -->\n|" in PAGE.read_text()


@pytest.mark.parametrize(
    ("ours", "text"),
    [
        ([1, 2, 4], "2.00 (**4.0** times less)"),
        ([1, 4, math.inf], "4.00 (**2.0** times less; never on 1 of 3 seeds)"),
        ([1, math.inf, math.inf], "never on 2 of 3 seeds"),
    ],
)
def test_a_seed_that_never_reaches_the_goal_counts_against_us(ours, text):
    assert race_text([8, 8, 8], ours) == text


def test_the_rounds_that_load_data_are_not_timed():
    assert steady_round([9, 15, 16, 17, 19, 21]) == 2
