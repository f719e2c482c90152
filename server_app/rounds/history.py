"""The rounds so far, and which was the best on validation data."""

from collections import Counter
from collections.abc import Callable, Mapping

from fedatlas.protocol.messages import Score
from fedatlas.storage.packing import Tree
from fedatlas.storage.results import Means, RoundRecord
from fedatlas.tasks.metrics import is_better


def mean_score(scores: Mapping[str, Score]) -> Means:
    return Means.of((score.value, score.count) for score in scores.values())


class History:
    def __init__(
        self,
        record: Callable[[RoundRecord], None],
        now: Callable[[], float],
        epsilon: Callable[[int], float | None] = lambda requests: None,
        seconds: float = 0.0,
    ) -> None:
        """`seconds` have gone already."""
        self.record, self._now, self._started, self._epsilon = record, now, now() - seconds, epsilon
        self._latest_scores: dict[str, Score] = {}
        #: The bytes up and down after a round's exchange. Its record is written one exchange later, with the scores.
        self.traffic = (0, 0)
        #: How often each site has been asked to train, and the most that any had been when `traffic` was noted.
        self.requests, self.most_requests = Counter[str](), 0
        self._best_mean: float | None = None
        self.rounds_closed = 0
        self.best_round: int | None = None
        self.best_groups: dict[str, int] = {}

    @property
    def seconds(self) -> float:
        return self._now() - self._started

    def has_stalled(self, patience: int | None, scoring_interval: int) -> bool:
        if patience is None or self._best_mean is None or self.best_round is None:
            return False
        return self.rounds_closed // scoring_interval * scoring_interval - self.best_round >= patience

    def val_count(self, site: str) -> int:
        return self._latest_scores[site].count if site in self._latest_scores else 0

    def note_exchange(self, traffic: tuple[int, int]) -> None:
        self.traffic, self.most_requests = traffic, max(self.requests.values(), default=0)

    def close_round(self, round_number: int, scores: Mapping[str, Score], groups: Mapping[str, int]) -> None:
        # A site that is missing counts with its last score. Else the absence of a weak site would make a best round.
        self._latest_scores.update(scores)
        means = mean_score(self._latest_scores) if scores else Means()
        if scores and is_better(means.mean, self._best_mean):
            self.best_round, self._best_mean, self.best_groups = round_number, means.mean, dict(groups)
        self.rounds_closed = round_number
        self.record(
            RoundRecord(
                round=round_number,
                val=means,
                sites={site: score.value for site, score in scores.items()},
                bytes_up=self.traffic[0],
                bytes_down=self.traffic[1],
                seconds=self.seconds,
                epsilon=self._epsilon(self.most_requests),
            )
        )

    def state(self) -> Tree:
        return {
            "scores": {site: score.model_dump() for site, score in self._latest_scores.items()},
            "best": [self.best_round, self._best_mean, self.best_groups],
            "traffic": self.traffic,
            "requests": [dict(self.requests), self.most_requests],
            "rounds_closed": self.rounds_closed,
            "seconds": self.seconds,
        }

    def restore(self, state: Tree) -> None:
        requests, self.most_requests = state["requests"]
        self.requests = Counter(requests)
        self._latest_scores = {site: Score(**score) for site, score in state["scores"].items()}
        self.best_round, self._best_mean, self.best_groups = state["best"]
        self.traffic, self.rounds_closed = tuple(state["traffic"]), state["rounds_closed"]
        self._started -= state["seconds"]
