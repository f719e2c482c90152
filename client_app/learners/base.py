"""The learner seam."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from fedatlas.client_app.fitting.candidates import Fitter
from fedatlas.client_app.privacy_context import PrivacyContext
from fedatlas.client_app.store import Store
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, FinalMetrics, Reply, Request
from fedatlas.settings.run import Settings
from fedatlas.storage.packing import as_array

#: Chooses among the site's models, and gives its scores and its files.
Outcome = Callable[[], tuple[FinalMetrics, dict[str, bytes]]]


@dataclass
class Turn:
    """One request as it is being answered."""

    request: Request
    context: PrivacyContext
    #: To read. What must outlast the request goes in `state`.
    store: Store
    #: Stored only once the gate has charged the reply, so that no uncharged noised value outlasts the request.
    state: dict[str, Arrays] = field(default_factory=dict)

    def keep_outcome(self, final: FinalMetrics, files: dict[str, bytes], figures: Arrays) -> None:
        self.state |= {
            "files": {name: as_array(content) for name, content in files.items()},
            "figures": figures,
            "conclusion": {"json": as_array(final.model_dump_json().encode())},
        }


class Learner(ABC):
    """One site's, for one job. Any worker may have to build it again, so all that it must remember is in the store."""

    settings: Settings

    @abstractmethod
    def join(self, turn: Turn, earlier_model: Path | None) -> Arrays:
        """Set the starting state, and give the strategy's summary."""

    @abstractmethod
    def answer_round(self, turn: Turn) -> Reply:
        """Score the model that came, if asked. For a TRAIN request, reply with an update."""

    def fit(self, turn: Turn) -> tuple[Fitter, FinalMetrics]:
        """The run's own model with those that the site fits beside it, and the scores of the first."""
        raise Refusal("refused", "This job has no models to compare.")

    @abstractmethod
    def conclude(self, turn: Turn, outcome: Outcome) -> Reply:
        """Keep the outcome, with whatever the learner adds to it."""

    @abstractmethod
    def size_in_bytes(self, data_bytes: int) -> int:
        """About how much memory it holds, with its data."""
