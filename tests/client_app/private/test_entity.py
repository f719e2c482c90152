"""The unit `entity`, and links under privacy."""

import numpy as np
import pytest
import torch

import fedatlas
from fedatlas.errors import ConfigError
from fedatlas.models.links.clipping import Embeddings, Step, unit_gradients
from fedatlas.models.links.network import turn
from fedatlas.models.links.units import UnitLinks
from fedatlas.privacy.contributions import Contributions
from fedatlas.server_app.compose import compose_settings
from tests.hospital_support import facts, hospital_rows, hospitals, make_hospital, ratings, written
from tests.support import server_weights
from tests.tables_support import run_tables, site_data


def test_splits_go_by_entity(tmp_path):
    data = site_data(make_hospital(tmp_path, *hospital_rows()))
    people = [{name.split("-")[0] for name in one.graph.ids[one.nodes]} for one in (data.train, data.val, data.test)]
    assert sum(map(len, people)) == len(set.union(*people)) == 80


def test_the_unit_needs_the_column(tmp_path):
    folders = hospitals(tmp_path, 2, patients=20, people=False)
    with pytest.raises(ConfigError, match="--entity COLUMN"):
        run_tables(tmp_path, folders, "privacy=dp", "privacy.unit=entity")


def test_a_folder_with_an_entity_is_protected_by_entity_unless_a_run_says_otherwise(tmp_path):
    folders = hospitals(tmp_path, 2, patients=40)
    job = ("privacy=dp", "privacy.tuning_steps=1", "rounds=1")
    assert run_tables(tmp_path, folders, *job).results.privacy["unit"] == "entity"
    assert run_tables(tmp_path, folders, *job, "privacy.unit=node").results.privacy["unit"] == "node"


@pytest.mark.parametrize("by_fact", [True, False])
def test_link_gradients_are_those_of_each_unit_clipped(by_fact):
    rng, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
    values = Embeddings(*(torch.randn(*shape, generator=generator) for shape in ((9, 4), (4, 4), (4,))))
    if by_fact:
        heads, tails = rng.integers(9, size=(2, 6))
        links = UnitLinks(
            np.tile(np.arange(6), 2), np.repeat([0, 1], 6), np.append(tails, heads), np.append(heads, tails)
        )
    else:
        links = UnitLinks(np.repeat(np.arange(6), 5), rng.integers(4, size=30), rng.integers(9, size=30))
    step = Step(np.array([7, 0, 2, 4]), np.arange(9) % 2 == 0)

    def views(flat):
        return Embeddings(*(part.view(one.shape) for part, one in zip(flat.split([36, 16, 4]), values, strict=True)))

    found = views(Contributions(56, unit_gradients(values, links, step, views)).clipped_sum(3.0))
    wanted = views(torch.zeros(56, dtype=torch.float64))

    for unit in range(6):
        terms, relations, common = leaves = [one.clone().requires_grad_() for one in values]
        own, loss = links.of(np.array([unit])), 0 * common.sum()
        asked = step.is_asked[own.answers] | by_fact
        for relation in np.unique(own.relations[asked]):
            rows = asked & (own.relations == relation)
            known = terms[own.answers[~asked]].sum(0) / max((~asked).sum(), 1)
            head = terms[own.heads[rows][0]] + common if by_fact else 2 * common + known
            query = turn(head[None], relations[[relation]])[0]
            others = (terms[step.candidates] @ query).logsumexp(0)
            loss = loss + torch.nn.functional.softplus(others - query @ terms[own.answers[rows]].mean(0))
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        norm = torch.cat([one.flatten() for one in gradients]).norm()
        for total, gradient in zip(wanted, gradients, strict=True):
            total += gradient * (3.0 / norm).clamp(max=1)
    for one, other in zip(found, wanted, strict=True):
        torch.testing.assert_close(one, other, atol=0.03, rtol=0.01)


@pytest.mark.parametrize(
    ("kind", "overrides"),
    [
        ("interactions", "privacy.aggregation=secure"),
        ("interactions", "strategy=fedstar privacy.unit=site"),
        ("triples", "strategy=feddk privacy.aggregation=secure"),
        ("triples", "strategy=fedstar privacy.unit=entity"),
        ("triples", "strategy=flatland"),
    ],
)
def test_links_train_under_privacy_and_the_whole_table_is_noised(tmp_path, kind, overrides):
    rows, public = ratings() if kind == "interactions" else facts()
    public += [["unused"]] if kind == "interactions" else [["unused", "term"]]
    written(tmp_path / "data", **{kind: rows, "catalogue" if kind == "interactions" else "vocabulary": public})
    job = (f"dataset={kind}", f"dataset.path={tmp_path / 'data'}", "privacy=dp", "rounds=2", "privacy.tuning_steps=2")
    first, second = (
        fedatlas.run(*job, *overrides.split(), *more, output=tmp_path / str(len(more)), quiet=True)
        for more in ((), ("compare_alone=false", "report=false"))
    )
    table = (len(public) - 1 - 2 * (kind == "triples")) * (32 if kind == "interactions" else 16)
    assert (server_weights(first) != server_weights(second)).sum() >= 0.9 * table
    assert all(0 < site.chosen <= 1 for site in first.results.sites) and first.results.privacy["epsilon"] <= 8
    assert len(fedatlas.load(first.folder / "sites" / "data-1").suggest(top=2))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("dataset=interactions privacy.unit=record", "Choose from entity, site"),
        ("dataset=events privacy.unit=entity", "Both ends of an event are people"),
        ("dataset=cora privacy.unit=entity", "fedatlas init --entity"),
    ],
)
def test_a_unit_that_cannot_hold_is_refused_with_the_reason(overrides, message):
    with pytest.raises(ConfigError, match=message):
        compose_settings(["privacy=dp", *overrides.split()])
