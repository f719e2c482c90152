import pytest

from fedatlas.privacy.units import unit_of_schema
from fedatlas.schema.definition import RELATION


@pytest.mark.parametrize(
    ("schema", "unit"),
    [
        ("columns: []", "node"),
        (f"edges: {{columns: [{{name: {RELATION}, type: category}}]}}", "node"),
        ("edges: {columns: [{name: amount, type: number}]}", "transaction"),
        ("edges: {time: {type: date}}", "transaction"),
        ("types: [{name: visit}]\nedges: {time: {type: date}}", "node"),
        ("entity: Yes\nedges: {time: {type: date}}", "entity"),
    ],
)
def test_the_default_unit_follows_from_the_schema(tmp_path, schema, unit):
    (tmp_path / "schema.yaml").write_text(schema)
    assert unit_of_schema(tmp_path / "schema.yaml") == unit
