"""The command line, Python and an options file read one model."""

import numpy as np
import pytest

import fedatlas
from fedatlas.schema.options import InitOptions
from tests.tables_support import bank_rows, command, write_tables


def test_three_ways_to_give_the_options_write_one_schema(tmp_path):
    _, nodes, _, edges = write_tables(tmp_path, *bank_rows())
    keys = {"id": "account", "label": "is_fraud", "source": "payer", "target": "payee", "edge_time": "time"}
    flags = [word for name, value in keys.items() for word in (f"--{name.replace('_', '-')}", value)]
    files = ["--nodes", nodes, "--edges", edges]
    assert command("init", *files, *flags, "--positive", "0", "--no-directed", "--out", tmp_path / "flags") == 0
    lines = [f"{name}: {value}" for name, value in {**keys, "nodes": nodes, "positive": 1, "directed": "no"}.items()]
    (tmp_path / "init.yaml").write_text("\n".join(lines))
    overruled = ["--options", tmp_path / "init.yaml", "--edges", edges, "--positive", "0"]
    assert command("init", *overruled, "--out", tmp_path / "yaml") == 0
    fedatlas.Site(nodes, edges, **keys, positive=np.int64(0), directed=False, out=tmp_path / "python")
    (schema,) = {(tmp_path / way / "schema.yaml").read_text() for way in ("flags", "yaml", "python")}
    assert "positive: '0'" in schema and "directed: false" in schema


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": ["x=int"]}, "--type.x: unknown value 'int'"),
        ({"rename": "x"}, "--rename: write two names with = between them"),
        ({"last-year": "20"}, "--last-year: should be greater"),
        ({"edge_tme": "t"}, "Did you mean 'edge_time'"),
    ],
)
def test_a_bad_option_is_named_by_its_flag(options, message):
    with pytest.raises(fedatlas.ConfigError, match=message):
        InitOptions.given(options)


def test_a_password_is_not_shown():
    assert "secret" not in repr(InitOptions(tables="postgresql://clerk:secret@host/bank"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nodes n", "--nodes needs --id"),
        ("--edges e --source s", "--edges needs --target"),
        ("--edges e --source s --target t --entity p", "--entity needs --nodes"),
        ("--nodes n --id i --rates r", "--rates needs --edges"),
        ("--nodes n --id i --labels-id i", "--labels-id needs --labels"),
        ("--tables t --rename a=b", "--rename needs --schema"),
        ("--nodes n --id i --as-of 3", "--as-of needs --tables"),
        ("--nodes a=n --id i --node-type t", "Give --nodes once"),
        ("--nodes n --id y", "--label names a column of --id"),
    ],
)
def test_options_that_do_not_go_together_are_named(options, message, tmp_path, capsys):
    assert command("init", *options.split(), "--label", "y", "--out", tmp_path) == 2
    assert message in capsys.readouterr().err
