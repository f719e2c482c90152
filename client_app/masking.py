"""A site's part in secure aggregation: its key for the job, and the masks that a request may have."""

from fedatlas.client_app.host import Host
from fedatlas.data.graph import SiteData
from fedatlas.privacy.identity import public_hex
from fedatlas.privacy.masks import JobSecret, Masks, new_secret
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, Cohort, JobKey, Request, RequestHeader
from fedatlas.settings.run import Settings
from fedatlas.storage.audit import config_hash, digest_of
from fedatlas.storage.packing import as_array


def check_roster(host: Host, site: str) -> None:
    """Refuse a job whose roster lacks this site's own key, before any site spends budget on it."""
    if host.roster()(site) != public_hex(host.identity(site)):
        raise Refusal("no_roster", f"The pinned roster does not hold the key of {site} itself. Pin it again.")


def new_job_secret(settings: Settings) -> Arrays:
    """Return a new secret and the hash of the settings, to be stored with the job."""
    return {"secret": as_array(new_secret()), "terms": as_array(config_hash(settings).encode())}


def job_key(host: Host, site: str, job: Arrays) -> JobKey:
    return _secret(site, job).signed_by(host.identity(site))


def masks_for(request: Request, settings: Settings, host: Host, data: SiteData, job: Arrays) -> Masks:
    header, site = request.header, data.name
    secret, cohort = checked_cohort(header, settings, host, site, job, settings.privacy.smallest_cohort)
    own = next(peer for peer in cohort.peers if peer.name == site)
    # As the site will read it: the same values in another type must not pass for another model.
    model = request.arrays["model"].astype("<f4") + 0.0
    return Masks(secret, header.round, cohort, digest_of(model.tobytes()), own.weight, layout_of(settings, data))


def layout_of(settings: Settings, data: SiteData) -> str:
    """Sites that share no weights for their columns need only agree on which end counts a transaction."""
    return data.spec.model_dump_json(include=None if settings.needs_one_layout else {"counts_by_target"})


def checked_cohort(
    header: RequestHeader, settings: Settings, host: Host, site: str, job: Arrays, smallest: int
) -> tuple[JobSecret, Cohort]:
    secret = _secret(site, job)
    if header.cohort is None or header.scratch:
        raise Refusal("bad_cohort", "The job has secure aggregation, so every update needs a cohort, and is kept.")
    if config_hash(settings) != secret.terms:
        raise Refusal("less_privacy", "The job's settings are not those for which this site signed its key.")
    secret.check(header.cohort, smallest, host.roster())
    return secret, header.cohort


def _secret(site: str, job: Arrays) -> JobSecret:
    return JobSecret(job["id"].tobytes().decode(), job["terms"].tobytes().decode(), site, job["secret"].tobytes())
