"""A site's part in a job's probe: it starts each trial afresh, and can go back to the best one."""

from fedatlas.client_app.file_store import REPLIES
from fedatlas.client_app.snapshots import Snapshots
from fedatlas.client_app.store import Store
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, Trial
from fedatlas.settings.run import Settings

#: All that training leaves in the store.
_STATE = (
    *("job", "summary", "memory", "personal", "personal_adam", "shared_adam", "unsent", "passes"),
    *(REPLIES, *Snapshots.KEYS),
)


def switch_trial(store: Store, job: Arrays, trial: Trial | None, settings: Settings) -> Arrays:
    """Puts the state of `trial` in place, and gives its job's record, which is empty if the trial is new."""
    wanted, present = trial.id if trial else "", _trial_in(job)
    if (wanted or present) and (settings.privacy.is_on or settings.needs_keys or "secret" in job):
        raise Refusal("less_privacy", "A job with privacy or masks on trains one model, and has no trials.")
    kept, keep = _trial_in(store.get("kept job")), trial and trial.keep
    for key in _STATE if wanted != present else ():
        state = store.get(f"kept {key}") if wanted and wanted == kept else {}
        if keep == present:
            store.put(f"kept {key}", store.get(key))
        store.put(key, state)
    for key in _STATE if kept and not keep else ():
        store.put(f"kept {key}", {})
    return job if wanted == present else store.get("job")


def _trial_in(job: Arrays) -> str:
    return job["trial"].tobytes().decode() if "trial" in job else ""
