"""Columns of text and of image files, through small models that the tests make, and term matching by name."""

import shutil
import string

import numpy as np
import pytest
import torch
from PIL import Image

import fedatlas
from fedatlas.datasets.opening import read_folder
from fedatlas.errors import DataError
from fedatlas.features import pretrained as encoding
from tests.hospital_support import written
from tests.tables_support import command, read_csv, run_tables, site_data

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def text_model(folder, seed=0):
    import transformers

    torch.manual_seed(seed)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "well", "fever", "today", *string.digits]
    transformers.BertTokenizer(dict(zip(words, range(len(words)), strict=True))).save_pretrained(folder)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **SMALL)).save_pretrained(folder)
    return folder


def image_model(folder):
    import transformers

    torch.manual_seed(0)
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **SMALL)).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(encoding.CACHE_VARIABLE, str(tmp_path / "cache"))


def ward(folder, *options):
    rows = [["id", "note", "scan", "sick"]]
    (folder / "scans").mkdir(parents=True)
    for number in range(80):
        sick = number % 2
        Image.new("RGB", (20, 24), (200 * sick, number, 200 - 200 * sick)).save(
            folder / "scans" / f"{sick}-{number}.png"
        )
        note = f"{'fever' if sick else 'well'} today {number % 10}" if number else ""
        rows.append([f"p{number}", note, f"scans/{sick}-{number}.png", sick])
    (file,) = written(folder, nodes=rows)
    return command("init", "--nodes", file, "--id", "id", "--label", "sick", *options, "--out", folder)


@pytest.mark.parametrize(("column", "other", "make"), [("note", "scan", text_model), ("scan", "note", image_model)])
def test_a_column_is_encoded_once_and_learnt_from(tmp_path, monkeypatch, column, other, make):
    site, model = tmp_path / "site", make(tmp_path / "model")
    assert (
        ward(site, "--encode", f"{column}={model}", "--ignore", other, "--keep", "note") == 0 == command("check", site)
    )
    assert read_folder(site)[0].columns[0].encoder.width == 16

    monkeypatch.setattr(encoding, "pretrained", lambda *_: pytest.fail("the encodings are cached"))
    run = run_tables(tmp_path, [site], "sites=2", "rounds=20", "compare_alone=false")
    scores = fedatlas.load(run.folder / "sites" / "site-1").predict(site)
    assert scores.scores[1::2].min() > scores.scores[2::2].max()


def test_an_image_that_changes_is_encoded_anew_and_one_that_is_gone_is_named(tmp_path):
    site = tmp_path / "site"
    assert ward(site, "--encode", f"scan={image_model(tmp_path / 'model')}", "--ignore", "note") == 0
    before = site_data(site).test.graph.features
    Image.new("I;16", (9, 9), 4000).save(site / "scans" / "0-0.png")
    assert np.flatnonzero((site_data(site).test.graph.features != before).any(axis=1)).tolist() == [0]
    (site / "scans" / "1-3.png").unlink()
    with pytest.raises(DataError, match=r"line 5, column 'scan': There is no image file to read at 'scans/1-3"):
        site_data(site)


def test_another_site_names_its_own_copy_which_must_be_the_agreed_model(tmp_path, capsys):
    first, model = tmp_path / "first", text_model(tmp_path / "model")
    assert ward(first, "--encode", f"note={model}", "--ignore", "scan", "--keep", "note") == 0
    features, agreed = site_data(first).test.graph.features, ("--schema", first / "schema.yaml", "--keep", "note")
    shutil.rmtree(tmp_path / "cache")
    copy, other = model.rename(tmp_path / "copy"), text_model(tmp_path / "other", seed=1)
    assert ward(tmp_path / "wrong", *agreed, "--encode", f"note={other}") == 2
    assert "other weights" in capsys.readouterr().err
    assert ward(tmp_path / "second", *agreed, "--encode", f"note={copy}") == 0
    np.testing.assert_allclose(site_data(tmp_path / "second").test.graph.features, features, atol=1e-5)


def test_a_copy_without_its_tokenizer_is_refused_until_it_is_mended(tmp_path, capsys):
    first, model = tmp_path / "first", text_model(tmp_path / "model")
    own = ("--ignore", "scan", "--keep", "note")
    assert ward(first, "--encode", f"note={model}", *own) == 0
    features, agreed = site_data(first).test.graph.features, ("--schema", first / "schema.yaml", "--keep", "note")
    shutil.rmtree(tmp_path / "cache")
    copy = shutil.copytree(model, tmp_path / "copy", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    assert ward(tmp_path / "drafted", "--encode", f"note={copy}", *own) == 2
    assert "tokenizer's files are missing" in capsys.readouterr().err
    assert ward(tmp_path / "adopted", *agreed, "--encode", f"note={copy}") == 2
    assert "tokenizer.json" in capsys.readouterr().err
    shutil.copytree(model, copy, dirs_exist_ok=True)
    assert ward(tmp_path / "mended", *agreed, "--encode", f"note={copy}") == 0
    np.testing.assert_allclose(site_data(tmp_path / "mended").test.graph.features, features, atol=1e-5)


def test_a_model_from_the_hub_is_fetched_at_the_schemas_commit(tmp_path, monkeypatch):
    snapshot, asked = text_model(tmp_path / ("1f" * 20)), []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda _, revision, **__: asked.append(revision) or snapshot
    )
    assert ward(tmp_path / "site", "--encode", "note=makers/model", "--ignore", "scan", "--keep", "note") == 0
    assert command("check", tmp_path / "site") == 0
    assert asked == [None, snapshot.name] and read_folder(tmp_path / "site")[0].columns[0].encoder.revision == asked[1]


def test_a_folder_without_a_model_is_named(tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    assert ward(tmp_path / "site", "--encode", f"note={tmp_path / 'empty'}") == 2
    assert "Cannot encode with the model" in capsys.readouterr().err


@pytest.mark.parametrize("hidden", [False, True])
def test_terms_are_matched_by_name_unless_their_names_are_hidden(tmp_path, hidden):
    names = [
        f"{side} {organ} {kind}"
        for side in ("left", "right")
        for organ in ("kidney", "lung", "ovary", "retina", "femur")
        for kind in ("cancer", "cyst", "trauma")
    ]
    vocabulary = [
        ["code", "name", "kind"],
        *([f"C{n}", name, "term"] for n, name in enumerate(names)),
        ["near", "", "relation"],
    ]
    local = {
        f"{kind.upper()} of the {side} {organ}": f"C{n}"
        for n, (side, organ, kind) in enumerate(map(str.split, names))
        if n >= 10
    }
    triples = [
        ["head", "relation", "tail"],
        *([name, "near", "C0"] for name in (local.values() if hidden else local)),
        ["C1", "near", "C0"],
    ]
    written(tmp_path / "data", triples=triples, vocabulary=vocabulary)
    job = (
        "dataset=triples",
        "sites=1",
        "rounds=1",
        "strategy=fedadam",
        f"dataset.hide_names={0.5 * hidden}",
        "dataset.split=[1,0,0]",
    )
    run = fedatlas.run(*job, f"dataset.path={tmp_path / 'data'}", output=tmp_path / "run", report=False, quiet=True)
    best = {
        row["local"]: row["agreed"]
        for row in read_csv(run.folder / "sites" / "data" / "matches.csv")
        if row["rank"] == "1"
    }
    if hidden:
        assert np.mean([name == f"hidden: {code}" for name, code in best.items()]) < 0.5
    else:
        assert best == local
