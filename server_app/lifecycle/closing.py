"""After the last round: the sites' test scores, and in simulation their files."""

from typing import Any, get_args

from fedatlas.privacy import disclosures
from fedatlas.privacy.fields import HISTOGRAM_FIELD
from fedatlas.privacy.plan import planned_guarantee
from fedatlas.protocol.messages import FinalMetrics, Reply, Request, RequestHeader, RequestType, SiteInfo
from fedatlas.report.pages import run_page
from fedatlas.server_app.federation import Federation
from fedatlas.server_app.lifecycle.checkpoints import FINAL
from fedatlas.server_app.lifecycle.evidence import pool_evidence
from fedatlas.server_app.lifecycle.run_folder import RunFolder
from fedatlas.server_app.lifecycle.shared_model import shared_model_bytes
from fedatlas.server_app.roster import check_arrays
from fedatlas.server_app.rounds.history import History
from fedatlas.settings.privacy import ScoresFrom
from fedatlas.storage.audit import Audit, code_hash, config_hash, digest_of, file_hash
from fedatlas.storage.files import write_atomically
from fedatlas.storage.results import (
    CHECKPOINTS_FOLDER,
    CONFIG_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    SHARED_MODEL_FILE,
    Means,
    Results,
    SiteResult,
    read_rounds,
)
from fedatlas.tasks import score_histograms


def gather_results(
    federation: Federation, history: History, asked: list[str], folder: RunFolder, *, only_these: bool = False
) -> tuple[Results, list[str]]:
    """The results, and the sites that now have their model."""
    settings, roster, strategy = federation.settings, federation.roster, federation.strategy
    members = {name: info for name, info in roster.members.items() if name in asked or not only_these}
    best_round = None if settings.sites_pick_round else history.best_round
    roster.failing.clear()
    told = {} if only_these else pool_evidence(federation, asked, best_round)
    header = RequestHeader(type=RequestType.CONCLUDE, job=federation.job, best_round=best_round)
    headers = {site: header.model_copy(update={"evidence": told.get(site, federation.evidence)}) for site in asked}
    requests = {site: Request(own, federation.companions) for site, own in headers.items()}
    concluded = federation.ask(requests, settings.quorum, settings.rounds)
    roster.stop_if_all_failed(asked, "to score its model")
    roster.require_quorum(asked, settings.quorum, "in the closing")
    exporting = Request(header.model_copy(update={"type": RequestType.EXPORT}))
    exported = federation.ask(dict.fromkeys(concluded, exporting), settings.quorum, settings.rounds)
    groups = strategy.groups | ({} if best_round is None else history.best_groups)

    sites = []
    for name, info in members.items():
        export = exported.get(name, Reply())
        folder.save_site_files(name, export.arrays)
        final = concluded.get(name, Reply()).header.final or FinalMetrics()
        noised = _noised_score(federation, info, concluded.get(name, Reply()))
        if info.scores == "noised":
            final = FinalMetrics(test=noised, test_count=info.examples)
        details = (strategy.details(name) if name in strategy.groups else {}) | (export.header.personal or {})
        bytes_up, bytes_down = federation.exchange.traffic(name)
        sites.append(
            SiteResult(
                name=name,
                group=groups.get(name),
                examples=info.examples,
                device=info.device,
                bytes_up=bytes_up,
                bytes_down=bytes_down,
                details=details if noised is None else details | {"noised_score": noised},
                **final.model_dump(),
            )
        )
    results = Results.of(
        settings,
        sites,
        job=federation.job,
        best_round=None if only_these else best_round,
        scores_from=min((info.scores for info in members.values()), key=get_args(ScoresFrom).index),
        privacy=_most_spent(federation, [concluded.get(name, Reply()) for name in members]),
        val=Means.of((site.val, history.val_count(site.name)) for site in sites),
        pooled_gain=federation.evidence and federation.evidence.gain,
        failures=roster.failures,
        notes=[*federation.notes, *strategy.notes()],
        bytes_up=sum(site.bytes_up for site in sites),
        bytes_down=sum(site.bytes_down for site in sites),
    )
    return results, list(concluded)


def close(federation: Federation, results: Results, folder: RunFolder) -> None:
    """`results.json` is written last: it marks the run as finished."""
    content = results.model_dump_json(indent=2).encode()
    final = f"{CHECKPOINTS_FOLDER}/{FINAL}"
    has_trained = (folder.path / final).exists()  # a late join and a refresh have not
    if has_trained and federation.settings.strategy.shared_roles():
        write_atomically(folder.path / SHARED_MODEL_FILE, shared_model_bytes(federation, results.privacy))
    kept = [name for name in (CONFIG_FILE, final, SHARED_MODEL_FILE) if (folder.path / name).exists()]
    participants = [site.name for site in results.sites if site.name in federation.strategy.groups]
    audit = Audit(
        kept_by="server",
        job=federation.job,
        participants=participants,
        code_hash=code_hash(),
        config_hash=config_hash(federation.settings),
        schema_hashes=sorted({info.spec.schema_hash for info in federation.roster.members.values()} - {""}),
        shared_model_hashes=[digest_of(model.values.cpu().numpy().tobytes()) for model in federation.strategy.models],
        privacy=results.privacy,
        disclosures=disclosures.asked_for(federation.settings),
        refreshes=federation.settings.refresh and federation.settings.earlier_job,
        file_hashes={RESULTS_FILE: digest_of(content), **{name: file_hash(folder.path / name) for name in kept}},
    )
    if recorder := federation.exchange.recorder:
        audit.operator = federation.settings.runtime.operator
        audit.site_keys = {site: keys for site, keys in recorder.keys(federation.job).items() if site in participants}
        if recorder.records:
            audit.sign(recorder.records.note, folder.path)
    audit.write(folder.path)
    if federation.settings.report:
        write_atomically(folder.path / REPORT_FILE, run_page(results, read_rounds(folder.path)))
    write_atomically(folder.path / RESULTS_FILE, content)


def _noised_score(federation: Federation, info: SiteInfo, reply: Reply) -> float | None:
    if HISTOGRAM_FIELD not in reply.arrays:
        return None
    metric = federation.settings.dataset.metric
    try:
        check_arrays(reply.arrays, {HISTOGRAM_FIELD: score_histograms.histogram_shape(metric, info.spec.num_classes)})
    except ValueError as error:
        federation.roster.fail(info.name, federation.settings.rounds, str(error))
        return None
    return score_histograms.score_of(metric, reply.arrays[HISTOGRAM_FIELD])


def _most_spent(federation: Federation, replies: list[Reply]) -> dict[str, Any] | None:
    """A site that did not say what it spent is taken to have spent its whole plan."""
    if federation.settings.privacy.unprotected:
        return None
    spent = [reply.header.spent or planned_guarantee(federation.settings) for reply in replies]
    return max(spent, key=lambda one: (one.epsilon, one.epsilon_without_trust or 0)).model_dump()
