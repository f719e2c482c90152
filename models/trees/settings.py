from typing import TYPE_CHECKING, Self

from pydantic import Field

from fedatlas.models.sums_settings import SumsSettings
from fedatlas.settings.base import omissible

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings

#: Under differential privacy.
TREES_A_ROUND = 4


class TreesSettings(SumsSettings):
    #: The depth of a tree. It is 3 under `privacy=dp`.
    max_depth: int = Field(5, ge=1, le=8)
    #: The factor on each tree's leaves. It is 0.3 under `privacy=dp`.
    learning_rate: float = Field(0.15, gt=0, le=1)
    #: The ridge penalty on a leaf's value.
    l2: float = Field(2.0, gt=0)
    #: How many trees of earlier runs the forest starts with. `extend` sets it.
    kept_trees: int = omissible(0, ge=0, le=1_000_000)

    @property
    def opening_rounds(self) -> int:
        """A new forest spends a round on its bins and its starting scores."""
        return 0 if self.kept_trees else 1

    def forest_shape(self, rounds: int, *, private: bool) -> tuple[int, int]:
        """How many trees a run ends with, and their depth."""
        growing = rounds - self.opening_rounds
        if private:
            return self.kept_trees + TREES_A_ROUND * growing, self.max_depth
        depth = self.max_depth if self.kept_trees else max(1, min(self.max_depth, rounds // 2))
        return self.kept_trees + max(growing - depth + 1, 0), depth

    def extending(self, earlier: "Settings") -> Self:
        count, depth = self.forest_shape(earlier.rounds, private=bool(earlier.unit))
        return self.model_copy(update={"kept_trees": count, "max_depth": depth}) if count else self

    def validate_for(self, run: "Settings") -> None:
        if self.kept_trees and not run.earlier_job:
            raise ValueError("model.kept_trees is set by `fedatlas extend`: leave it out.")
        if self.kept_trees and self.forest_shape(run.rounds, private=bool(run.unit))[0] == self.kept_trees:
            raise ValueError(f"Each level of a tree takes a round, so extend with rounds={self.max_depth} or more.")
        super().validate_for(run)
