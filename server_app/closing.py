"""After the last round: the sites' test scores, and in simulation their files."""

from typing import Any, get_args

from fedatlas_core.privacy import scores
from fedatlas_core.privacy.plan import plan_for
from fedatlas_core.protocol.messages import Ask, Card, Conclusion, Reply, Request, RequestHeader
from fedatlas_core.protocol.privacy import ScoresFrom
from fedatlas_core.protocol.results import Means, Results, SiteResult
from server_app.loop import RoundLoop
from server_app.roster import check_arrays
from server_app.run_folder import RunFolder


def gather_results(loop: RoundLoop, folder: RunFolder) -> Results:
    settings, roster, history = loop.settings, loop.roster, loop.history
    roster.failing.clear()
    concluded = _ask(loop, Ask.CONCLUDE, loop.sites)
    roster.stop_if_all_failed(loop.sites, "to score its model")
    exported = _ask(loop, Ask.EXPORT, [name for name in concluded if roster.members[name].card.scores == "simulation"])
    sources = {member.card.scores for member in roster.members.values()}
    best_round = None if settings.sites_pick_round else history.best_round
    groups = loop.half.groups if best_round is None else history.best_groups

    sites = []
    for name, member in roster.members.items():
        export = exported.get(name, Reply())
        folder.save_site_files(name, export.arrays)
        conclusion = concluded.get(name, Reply()).header.conclusion or Conclusion()
        noised = _noised_score(loop, member.card, concluded.get(name, Reply()))
        if member.card.scores == "noised":
            conclusion = Conclusion(test=noised, test_count=member.card.examples)
        details = (loop.half.details(name) if name in loop.sites else {}) | (export.header.personal or {})
        sites.append(
            SiteResult(
                name=name,
                group=groups.get(name),
                examples=member.card.examples,
                device=member.card.device,
                bytes_up=loop.link.bytes_up[member.node],
                bytes_down=loop.link.bytes_down[member.node],
                details=details if noised is None else details | {"noised_score": noised},
                **conclusion.model_dump(),
            )
        )
    return Results(
        strategy=settings.strategy.name,
        dataset=settings.dataset.name,
        generated=settings.dataset.generated,
        model=settings.model.name,
        seed=settings.seed,
        rounds=settings.rounds,
        job=loop.job,
        metric=settings.dataset.metric,
        best_round=best_round,
        scores_from=min(sources, key=get_args(ScoresFrom).index),
        privacy=_most_spent(loop, concluded),
        unprotected=settings.privacy.unprotected,
        val=Means.of((site.val, history.val_count(site.name)) for site in sites),
        test=Means.of((site.test, site.test_count) for site in sites),
        alone=Means.of((site.alone, site.test_count) for site in sites),
        sites=sites,
        failures=roster.failures,
        notes=loop.half.notes(),
        bytes_up=loop.link.bytes_up.total(),
        bytes_down=loop.link.bytes_down.total(),
    )


def _noised_score(loop: RoundLoop, card: Card, reply: Reply) -> float | None:
    if scores.HISTOGRAM_FIELD not in reply.arrays:
        return None
    metric = loop.settings.dataset.metric
    try:
        check_arrays(reply.arrays, {scores.HISTOGRAM_FIELD: scores.histogram_shape(metric, card.layout.num_classes)})
    except ValueError as error:
        loop.roster.fail(card.name, loop.settings.rounds, str(error))
        return None
    return scores.score_of(metric, reply.arrays[scores.HISTOGRAM_FIELD])


def _most_spent(loop: RoundLoop, concluded: dict[str, Reply]) -> dict[str, Any] | None:
    """A site that did not say what it spent is taken to have spent its whole plan."""
    if loop.settings.privacy.unprotected:
        return None
    spent = [concluded.get(name, Reply()).header.spent for name in loop.roster.members]
    known = [one or plan_for(loop.settings).guarantee() for one in spent]
    return max(known, key=lambda one: one.epsilon).model_dump()


def _ask(loop: RoundLoop, ask: Ask, sites: list[str]) -> dict[str, Reply]:
    """The replies that are not failures."""
    request = Request(RequestHeader(ask=ask, job=loop.job, best_round=loop.best_round))
    replies = loop.link.ask({loop.roster.members[site].node: request for site in sites})
    sound = {}
    for site, reply in zip(sites, replies.values(), strict=True):
        if reply.header.failure:
            loop.roster.fail(site, loop.settings.rounds, reply.header.failure)
        else:
            sound[site] = reply
    return sound
