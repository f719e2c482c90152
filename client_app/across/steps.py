"""From a request to the step that answers it."""

from collections.abc import Callable, Mapping

from fedatlas.client_app import masking
from fedatlas.client_app.across import edges, sums
from fedatlas.client_app.across.step import Step
from fedatlas.client_app.host import Host
from fedatlas.client_app.learners.base import Turn
from fedatlas.data.graph import SiteData
from fedatlas.privacy.letters import Post
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import AcrossStep, Arrays, Reply
from fedatlas.settings.across import Source

_STEPS: Mapping[AcrossStep, tuple[Source, Callable[[Step], Arrays]]] = {
    "ask": ("edges", edges.ask),
    "tell": ("edges", edges.export),
    "hear": ("edges", edges.apply),
    "deal": ("sums", sums.deal),
    "add": ("sums", sums.add),
    "keep": ("sums", sums.keep),
}


def answer_across(turn: Turn, data: SiteData, host: Host, job: Arrays) -> Reply:
    header, settings = turn.request.header, turn.context.settings
    if header.step is None or _STEPS[header.step][0] not in settings.across.sources:
        raise Refusal("less_privacy", f"The job's settings have no step '{header.step}'.")
    source, take = _STEPS[header.step]
    smallest = settings.across.fewest_sites(settings) if source == "sums" else 2
    secret, cohort = masking.checked_cohort(header, settings, host, data.name, job, smallest)
    return Reply(arrays=take(Step(turn, data, Post(secret, cohort), host)))
