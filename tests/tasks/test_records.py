import numpy as np
import pytest
import torch
from PIL import Image

import fedatlas
from fedatlas.cli import main
from fedatlas.client_app.dp.release import release_trainer
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError, DataError
from fedatlas.server_app.compose import compose_settings
from fedatlas.strategies.client import ClientStrategy
from tests.task_support import bars, listed, read_rows, run, write_image_folder

IMAGES = ("dataset=images", "dataset.side=16", "model.width=16", "strategy.server_lr=0.01")


@pytest.fixture
def archive(tmp_path):
    images, labels = bars(360)
    np.savez(tmp_path / "bars.npz", x=images, y=labels)
    return tmp_path / "bars.npz"


def site_of(*overrides, index=0, count=1):
    settings = compose_settings(["strategy=feddk", *overrides])
    return settings, sources.load_site(settings.dataset, Place(index, count, 0, None))


def test_feddk_finds_the_rotated_sites_and_beats_one_model_for_less_compute_than_ifca(tmp_path, archive):
    job = (*IMAGES, f"dataset.path={archive}", "sites=4", "dataset.rotation_groups=2", "rounds=20")
    feddk = run(tmp_path, *job, "strategy=feddk", "strategy.k=2").results
    fedadam, ifca = (run(tmp_path, *job, f"strategy={name}").results for name in ("fedadam", "ifca"))
    assert [site.group for site in feddk.sites] in ([0, 1, 0, 1], [1, 0, 1, 0])
    assert feddk.test.mean > 0.95 > 0.8 > fedadam.test.mean
    for clustered, plain, trying in zip(feddk.sites, fedadam.sites, ifca.sites, strict=True):
        step = min(plain.examples, 64)
        assert plain.details["passes"] == 20 * 3 * step
        assert clustered.details["passes"] == plain.details["passes"] + plain.examples
        assert trying.details["passes"] == plain.details["passes"] + 21 * 2 * step


def test_image_folders_train_and_new_files_are_scored_under_their_names(tmp_path):
    sites = [write_image_folder(tmp_path / name, seed=seed) for seed, name in enumerate(("east", "west"))]
    (sites[0] / "top" / "Thumbs.db").write_text("junk")
    (sites[0] / "top" / "._0.png").write_text("junk")
    done = run(tmp_path, *IMAGES, listed(sites), "strategy=fedadam", "rounds=15")
    (new := tmp_path / "new").mkdir()
    images, _ = bars(3, seed=9)
    Image.fromarray(images[0]).resize((40, 33)).convert("RGB").save(new / "=a.JPG")
    Image.fromarray(images[1].astype(np.uint16) * 257).save(new / "b.tif")
    turned = Image.fromarray(images[2]).rotate(180)
    (exif := turned.getexif())[0x0112] = 3
    turned.save(new / "c.jpg", exif=exif)
    assert main(["predict", str(done.folder / "sites" / "east"), str(new), "--out", str(tmp_path / "out.csv")]) == 0
    found = [(row["id"], row["prediction"]) for row in read_rows(tmp_path / "out.csv")]
    assert found == [("'=a.JPG", "top"), ("b.tif", "middle"), ("c.jpg", "bottom")]


def test_synthetic_sites_differ_and_their_model_scores_vectors(tmp_path):
    done = run(tmp_path, "experiment=feddk_synthetic", "sites=3", "rounds=5", "fraction=1", "strategy.k=2")
    data = site_of("dataset=synthetic", index=1, count=3)[1]
    np.savez(tmp_path / "new.npz", x=data.test.graph.features)
    scores = fedatlas.load(done.folder / "sites" / "site-1").predict(tmp_path / "new.npz")
    assert (scores.predictions == data.test.labels).mean() == pytest.approx(done.results.sites[1].test)
    assert done.results.generated and len({site.examples for site in done.results.sites}) == 3


def test_a_rehearsal_gives_each_site_one_writer(tmp_path):
    images, labels = bars(90)
    np.savez(tmp_path / "a.npz", x=images, y=np.array(["x", "y", "z"])[labels], writer=np.arange(90) // 15)
    sites = [site_of("dataset=images", f"dataset.path={tmp_path}", index=one, count=4)[1] for one in range(4)]
    writers = [set(site.train.graph.ids // 15) for site in sites]
    assert all(len(one) == 1 for one in writers) and len(set.union(*writers)) == 4
    assert sites[0].preprocessing["classes"] == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": np.zeros((4, 16, 16))}, "needs an array x"),
        ({"x": np.zeros((4, 16, 16)), "y": np.arange(3)}, "y has 3 values, for 4"),
        ({"x": np.full((2, 5), np.nan), "y": np.arange(2)}, "example 0 of x"),
        ({"x": np.zeros((2, 5)), "y": np.array([1, 0.5])}, "example 1 is no class"),
        ({"x": np.zeros((2, 5)), "y": np.array([1, 10**9])}, "example 1 is no class"),
        ({"x": np.zeros((2, 5))}, "under two classes"),
        ({"x": np.array([{}, {}])}, "Save it with numpy.savez"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(DataError, match=cause):
        site_of("dataset=images", f"dataset.path={tmp_path / 'a.npz'}")


def test_a_broken_image_and_unlike_classes_are_named(tmp_path):
    sites = [write_image_folder(tmp_path / name, 9) for name in ("east", "west")]
    (sites[1] / "top").rename(sites[1] / "upper")
    with pytest.raises(DataError, match="same classes"):
        run(tmp_path, *IMAGES, listed(sites), "strategy=fedadam")
    (sites[0] / "top" / "0.png").write_bytes(b"\x89PNG")
    with pytest.raises(DataError, match=r"Cannot read the image .*top/0\.png"):
        run(tmp_path, *IMAGES, listed(sites), "strategy=fedadam")


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("dataset=femnist strategy=fedstar", "have none: use strategy=feddk"),
        ("dataset=femnist strategy=flatland", "have none: use strategy=feddk"),
        ("dataset=femnist strategy=feddk model=gcn", "Choose from mlp, cnn"),
        ("dataset=femnist strategy=feddk privacy=dp privacy.unit=node", "Use privacy.unit=record"),
        ("dataset=femnist strategy=feddk dataset.metric=mrr", "does not score this kind"),
        ("dataset=femnist strategy=feddk dataset.public=[../x]", "not under data_root"),
        ("dataset=cora model=cnn", "does not fit nodes"),
    ],
)
def test_misfits_are_refused_up_front(overrides, reason):
    with pytest.raises(ConfigError, match=reason):
        compose_settings(overrides.split())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_each_images_private_gradient_is_its_own_and_is_clipped(archive, device):
    job = ("dataset=images", f"dataset.path={archive}", "privacy=dp", "model.layers=2", f"device={device}")
    settings, data = site_of(*job)
    assert settings.privacy.unit == "record"
    trainer = release_trainer(settings, data)
    client = ClientStrategy(settings.strategy, None, {})
    *singles, whole = (
        trainer.contributions(client, one).clipped_sum(0.5) for one in (*np.arange(5)[:, None], np.arange(5))
    )
    singles = torch.stack(singles)
    torch.testing.assert_close(whole, singles.sum(dim=0), atol=1e-5, rtol=0)
    torch.testing.assert_close(singles.norm(dim=1).cpu(), torch.full((5,), 0.5).double(), atol=1e-4, rtol=0)

    logits = trainer.network(trainer.training.inputs).logits[:1]
    exact = trainer.parameters.gradient(torch.nn.functional.cross_entropy(logits, trainer.training.labels[:1]))
    span = trainer.parameters.spans["convolutions.0.weight"]
    assert torch.cosine_similarity(singles[0, span].float(), exact[span], dim=0) > 0.999


def test_a_private_run_on_images_learns_and_is_charged_by_record(tmp_path, archive):
    job = ("strategy=feddk", "sites=2", "privacy=dp", "rounds=10", "privacy.tuning_steps=2", "privacy.epsilon=50")
    results = run(tmp_path, *IMAGES, f"dataset.path={archive}", "dataset.classes=3", *job).results
    assert results.privacy["unit"] == "record" and results.privacy["epsilon"] <= 50
    assert results.test.mean > 0.8
