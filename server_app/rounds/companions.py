"""The joint models that `auto` trains on tables before the run's own. Each site weighs them all at the end."""

import secrets

import numpy as np

from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.models.forest import input_count
from fedatlas.protocol.messages import Arrays, Trial
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.roster import Roster
from fedatlas.server_app.rounds.history import History
from fedatlas.server_app.rounds.loop import RoundLoop
from fedatlas.settings.dataset import DataSpec

#: Inputs times outputs. A wider model would take longer than the run itself.
_MOST_WEIGHTS = 2048


def train_companions(given: Federation) -> Arrays:
    """Each one's last values. No site has joined `given`. One that does not fit the data, or fails, is left out."""
    specs = {info.spec for info in given.roster.members.values()}
    trained: Arrays = {}
    for name in given.settings.companions if len(specs) == 1 else ():
        if (spec := _spec_for(name, *specs)) is None:
            continue
        members = {site: info.model_copy(update={"spec": spec}) for site, info in given.roster.members.items()}
        try:
            settings, roster = given.settings.companion(name), Roster(lambda _: None, members)
            federation = Federation(settings, given.job, given.exchange, roster, {}, [])
            federation.trial = Trial(id=secrets.token_hex(8))
            federation.found()
            RoundLoop(federation, History(lambda _: None, given.exchange.clock.monotonic)).try_out(settings.rounds)
        except (ConfigError, DataError, RunError) as error:
            given.roster.say(f"The shared model={name} is left out: {error}")
        else:
            trained[name] = np.array(federation.strategy.configure(federation.sites[0])["model"])
    if trained:
        names = " and ".join(f"model={name}" for name in trained)
        given.notes.append(f"The sites also trained {names} together, and each weighs all that they share.")
    return trained


def _spec_for(name: str, spec: DataSpec) -> DataSpec | None:
    """Return the layout that a companion reads, or None if it does not suit the data."""
    if name == "gcn":
        return spec.model_copy(update={"tree_inputs": None}) if spec.linked_rows or spec.has_edges else None
    inputs = spec.num_features if name == "linear" else input_count(spec)
    return spec.model_copy(update={"tree_inputs": inputs}) if inputs * spec.num_classes <= _MOST_WEIGHTS else None
