"""A job that trains nothing, and only adds to what a finished model has had from the other sites."""

from pathlib import Path

from fedatlas.client_app.across.step import RECEIVED_KEY, as_stored
from fedatlas.client_app.learners.base import Learner, Outcome, Turn
from fedatlas.errors import DataError
from fedatlas.features.across.received import Received
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, FinalMetrics, Reply
from fedatlas.settings.run import Settings


class Refresher(Learner):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def join(self, turn: Turn, earlier_model: Path | None) -> Arrays:
        if earlier_model is None or not earlier_model.parent.exists():
            raise DataError(f"The site has no model of job {self.settings.earlier_job} to refresh.")
        if received := Received.beside(earlier_model):
            turn.state[RECEIVED_KEY] = as_stored(received)
        return {}

    def answer_round(self, turn: Turn) -> Reply:
        raise Refusal("refused", "A refresh has no rounds.")

    def conclude(self, turn: Turn, outcome: Outcome) -> Reply:
        turn.keep_outcome(FinalMetrics(), {}, {})
        return Reply()

    def size_in_bytes(self, data_bytes: int) -> int:
        return data_bytes
