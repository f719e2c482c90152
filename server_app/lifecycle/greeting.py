"""Asking nodes who they are, and the replies that cannot work together. It spends nothing."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fedatlas.errors import DataError
from fedatlas.protocol.messages import Reply, Request, RequestHeader, RequestType, SiteInfo
from fedatlas.server_app.auto_model import on_terms
from fedatlas.server_app.exchange.base import Exchange
from fedatlas.server_app.lifecycle.refusals import await_approvals, is_refusal, stop_on_refusal
from fedatlas.server_app.roster import Roster, check_arrays
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.storage.audit import code_hash

_REMEDIES = {
    "node": "Agree on one schema (fedatlas init --schema AGREED.yaml), or share structure alone with strategy=fedstar "
    "strategy.share=structure.",
    "record": "Give every site the same classes and image size. A class may have an empty folder.",
    "graph": "Keep each site's first and last layers at the site with model.personal_ends=true.",
    "link": "Give every site the same vocabulary or catalogue.",
}


class Greeting(NamedTuple):
    node: int
    info: SiteInfo
    reply: Reply


def on_sites_terms(settings: Settings, job: str, nodes: list[int], exchange: Exchange) -> Settings:
    """`settings`, with the open privacy keys as the sites ask for them. A site that fails here fails in `greet`."""
    if not (isinstance(privacy := settings.privacy, DpSettings) and privacy.open):
        return settings
    replies = exchange.ask_nodes(dict.fromkeys(nodes, _hello(settings, job, asks_terms=True)), settings.quorum).values()
    return on_terms(settings, [reply.header.terms for reply in replies if reply.header.terms])


def _hello(settings: Settings, job: str, *, asks_terms: bool = False) -> Request:
    values = settings.model_dump(mode="json")
    return Request(RequestHeader(type=RequestType.HELLO, job=job, settings=values, asks_terms=asks_terms))


def greet(
    settings: Settings, job: str, nodes: list[int], exchange: Exchange, roster: Roster, *, founding: bool = False
) -> dict[str, Greeting]:
    request = _hello(settings, job)
    replies = exchange.ask_nodes(dict.fromkeys(nodes, request), settings.quorum if founding else 0)
    _label_those_that_failed(replies, exchange)
    if founding:
        replies = await_approvals(settings, request, replies, exchange, roster.say)
    names = dict(zip(replies, exchange.names_of(replies), strict=True))
    if founding or not exchange.sites_recover:
        stop_on_refusal(settings, {names[node]: reply for node, reply in replies.items()}, exchange)
    greeted = []
    for node, reply in replies.items():
        failure = reply.header.failure
        try:
            if (info := reply.header.info) is None:
                raise ValueError(failure.reason if failure else "it sent no name")
            check_arrays(reply.arrays, {"feature_mean": (info.spec.num_features,)} if settings.model.centre else {})
            greeted.append(Greeting(node, info, _noting_other_code(reply, info, None if founding else roster.say)))
        except ValueError as error:
            if roster.failing.get(names[node]) != str(error):
                roster.fail(names[node], 0, str(error))
            if failure and is_refusal(failure):
                exchange.knock_later(node, soon=failure.code == "held")

    # Flower's node ids are random, so nothing may depend on their order.
    greeted.sort(key=lambda one: (one.info.index, one.info.name))
    for name, count in Counter(one.info.name.casefold() for one in greeted).most_common(1):
        if count > 1 and founding:
            raise DataError(f"{count} sites are named '{name}': each needs a name of its own.")
    return {one.info.name: one for one in greeted}


def _label_those_that_failed(replies: Mapping[int, Reply], exchange: Exchange) -> None:
    """Label each failed node by the name that it gave, unless that name is taken or known otherwise."""
    taken = {*exchange.nodes, *exchange.names_of(replies)}
    taken |= {reply.header.info.name for reply in replies.values() if reply.header.info}
    for node, reply in replies.items():
        if (failure := reply.header.failure) and failure.site and failure.site not in taken:
            taken.add(exchange.labels.setdefault(node, failure.site))


def _noting_other_code(reply: Reply, info: SiteInfo, say: Callable[[str], None] | None) -> Reply:
    """A founder's note is said with the others, and kept in the results."""
    if info.code_hash in (None, code_hash()):
        return reply
    note = f"The site runs the code {str(info.code_hash)[:12]}, and the coordinator runs {code_hash()[:12]}."
    if say:
        say(f"At {info.name}: {note}")
    return replace(reply, header=reply.header.model_copy(update={"notes": (note,)}))


def refuse_unlike_specs(settings: Settings, infos: Sequence[SiteInfo]) -> None:
    first, *others = infos
    if len(by_end := {info.spec.counts_by_target: info.name for info in infos}) > 1:
        raise DataError(
            f"{by_end[False]} counts a transaction by its source and {by_end[True]} by its target, so one that both "
            "hold would count twice. Give every site the same --own-end, or run the two kinds of site apart."
        )
    for other in others if settings.needs_one_layout else ():
        if other.spec != first.spec:
            raise DataError(
                f"{settings.strategy.name} shares weights that need one layout of the data, but {first.name} has "
                f"{_describe(first.spec)} and {other.name} has {_describe(other.spec)}. " + _REMEDIES[first.spec.level]
            )


def _describe(spec: DataSpec) -> str:
    schema = f" (schema {spec.schema_hash[:12]})" if spec.schema_hash else ""
    if spec.level == "link":
        return f"{spec.vocabulary[0]} agreed terms{schema}"
    labels = {"classification": f"{spec.num_classes} classes", "multilabel": f"{spec.num_classes} labels"}
    labels["survival"] = f"a grid of {spec.num_classes} times"
    return f"{spec.num_features} features and {labels.get(spec.target, 'an amount')}{schema}"
