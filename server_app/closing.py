"""After the last round: the sites' test scores, and in simulation their files."""

from fedatlas_core.protocol.messages import Ask, Conclusion, Reply, Request, RequestHeader
from fedatlas_core.protocol.results import Means, Results, SiteResult
from server_app.loop import RoundLoop
from server_app.run_folder import RunFolder


def gather_results(loop: RoundLoop, folder: RunFolder) -> Results:
    settings, roster, history = loop.settings, loop.roster, loop.history
    roster.failing.clear()
    concluded = _ask(loop, Ask.CONCLUDE, loop.sites)
    roster.stop_if_all_failed(loop.sites, "to score its model")
    exported = _ask(loop, Ask.EXPORT, list(concluded))

    sites = []
    for name, member in roster.members.items():
        export = exported.get(name, Reply())
        folder.save_site_files(name, export.arrays)
        conclusion = concluded.get(name, Reply()).header.conclusion or Conclusion()
        sites.append(
            SiteResult(
                name=name,
                group=history.best_groups.get(name),
                examples=member.card.examples,
                device=member.card.device,
                bytes_up=loop.link.bytes_up[member.node],
                bytes_down=loop.link.bytes_down[member.node],
                details=(loop.half.details(name) if name in loop.sites else {}) | (export.header.personal or {}),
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
        best_round=None if settings.sites_pick_round else history.best_round,
        val=Means.of((site.val, history.val_count(site.name)) for site in sites),
        test=Means.of((site.test, site.test_count) for site in sites),
        alone=Means.of((site.alone, site.test_count) for site in sites),
        sites=sites,
        failures=roster.failures,
        notes=loop.half.notes(),
        bytes_up=loop.link.bytes_up.total(),
        bytes_down=loop.link.bytes_down.total(),
    )


def _ask(loop: RoundLoop, ask: Ask, sites: list[str]) -> dict[str, Reply]:
    """The replies that are not failures."""
    request = Request(RequestHeader(ask=ask, job=loop.job, best_round=loop.history.best_round))
    replies = loop.link.ask({loop.roster.members[site].node: request for site in sites})
    sound = {}
    for site, reply in zip(sites, replies.values(), strict=True):
        if reply.header.failure:
            loop.roster.fail(site, loop.settings.rounds, reply.header.failure)
        else:
            sound[site] = reply
    return sound
