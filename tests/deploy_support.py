"""Real sites' folders behind an in-process grid, with faults on demand."""

import contextlib
import itertools
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from flwr.app import Error, Message
from safetensors.numpy import load_file

from fedatlas.api import open_run
from fedatlas.client_app import site_cache
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.deploy.demo import fill_with_generated_bank
from fedatlas.privacy.identity import make_identity, pin_roster
from fedatlas.privacy.policy import Policy
from fedatlas.protocol import wire
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes import inprocess
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.tables import BanksSettings
from fedatlas.testing.runs import QUICK, WatchedGrid

JOB = ("dataset=tables", "rounds=6", "model.width=8", "eval_every=1", *QUICK)
PRIVATE = ("privacy=dp", "privacy.tuning_steps=2")
OPEN_POLICY = {"unprotected": ("off",), "metrics": "exact"}
BANKS = BanksSettings(accounts=150, fraud_share=0.2)
NODE_OFFLINE = 5
_numbers = itertools.count()
_originals = tempfile.TemporaryDirectory()


class Killed(BaseException):
    """Nothing catches it, as nothing catches SIGKILL."""


@cache
def _generated_bank(name, index, agreed):
    kit = Path(tempfile.mkdtemp(dir=_originals.name), name)
    fill_with_generated_bank(kit, index, BANKS, agreed and agreed / "site" / "schema.yaml")
    return kit


def make_sites(folder, names, **policy):
    """Generated banks on one schema. The site's folder is named after the site, as a simulation names it."""
    sites, first = [], _generated_bank(names[0], 0, None)
    for index, name in enumerate(names):
        shutil.copytree(_generated_bank(name, index, first) if index else first, folder / name, dirs_exist_ok=True)
        sites.append((folder / name / "site").rename(folder / name / name))
        (sites[-1] / "policy.yaml").write_text(Policy.default(name, 100, **policy).text())
    return sites


def pin_all(sites):
    publics = [make_identity(site, site.name) for site in sites]
    for site in sites:
        pin_roster(site, site.name, publics)
    return sites


class RealGrid(WatchedGrid):
    """Real sites, without their relays. `before(site, request)` may give a Flower error code to answer with instead."""

    deployed = True

    def __init__(self, sites, tamper=None, before=None):
        super().__init__(len(sites), tamper)
        self.before, self.offline, self.clock = before, set(), inprocess.VirtualClock()
        self.folders, self._app = dict(zip(self.contexts, sites, strict=True)), self._answer

    def _answer(self, message, context):
        """A new site each time, as after a restart of its process."""
        site = DeployedSite(self.folders[context.node_id])
        return Message(wire.encode(site.reply_to(lambda: wire.decode_request(message.content))), reply_to=message)

    def get_node_ids(self):
        return [node for site, node in enumerate(self.contexts) if site not in self.offline]

    def deliver(self, message):
        context = self.contexts[message.metadata.dst_node_id]
        code = self.before and self.before(context.node_config["partition-id"], wire.decode_request(message.content))
        return Message(Error(code), reply_to=message) if code else super().deliver(message)


def kill_after(site, request_type, round_number=0):
    """The server dies once that site has answered, so that it and those before it are a round ahead."""

    def tamper(index, request, reply):
        if (index, request.header.type, request.header.round, request.header.scratch) == (
            site,
            request_type,
            round_number,
            False,
        ):
            raise Killed

    return tamper


def launch(overrides, grid=None, watcher=None):
    settings = compose_settings(overrides)
    if grid is not None and grid.deployed and not (settings.resume or settings.join):
        settings = settings.replaced(sites=settings.sites or len(grid.get_node_ids()))
    inprocess.launch(settings, watcher or Watcher(), grid)
    return open_run(settings.output)


def deployed_run(folder, grid, *overrides):
    return launch([*JOB, *overrides, f"output={folder / f'deployed-{next(_numbers)}'}"], grid)


def killed_run(folder, grid, *overrides):
    with contextlib.suppress(Killed):
        launch([*overrides, f"output={folder}"], grid)
    site_cache.cache().clear()
    assert not (folder / "results.json").exists()
    return folder


def own_weights(sites):
    files = [load_file(site / "runs" / "latest" / "model.safetensors") for site in sites]
    return np.concatenate([arrays[name].ravel() for arrays in files for name in sorted(arrays)])


class Listener(Watcher):
    def __init__(self):
        self.said = []

    def say(self, text):
        self.said.append(text)
