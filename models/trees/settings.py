from typing import TYPE_CHECKING, ClassVar, Self, get_args

from pydantic import Field

from fedatlas.settings.dataset import EXAMPLES, Target
from fedatlas.settings.model import ModelSettings

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings

#: Under differential privacy.
TREES_A_ROUND = 4


class TreesSettings(ModelSettings):
    """The keys that all models have describe the networks that a site trains alone, to compare."""

    by_gradient: ClassVar[bool] = False

    max_depth: int = Field(5, ge=1, le=8)
    learning_rate: float = Field(0.15, gt=0, le=1)
    l2: float = Field(2.0, gt=0)
    #: How many trees of earlier runs the forest starts with. `extend` sets it.
    kept_trees: int = Field(0, ge=0, le=1_000_000, exclude_if=lambda count: not count)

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
        strategy, level, task = run.strategy, run.dataset.level, run.chosen_task.name
        refused = {
            f"splits on the columns of a node or of a table's row, and {EXAMPLES[level]} have none": level != "node",
            f"has no derivatives of the loss of task={task}": task not in get_args(Target),
            f"has no form under strategy={strategy.name}: use feddk or fedavg": not strategy.tree_form(run.unit),
            "adds up sums of one round, so it needs aggregation=sync": run.aggregation == "async",
            "needs every sum, so leave strategy.top_k at 1": strategy.top_k < 1,
            "bounds each example's part in the sums: use a smaller privacy.unit than site": run.unit == "site",
            "takes every example: leave privacy.sample_rate at 1": getattr(run.privacy, "sample_rate", 1) < 1,
            "has no noised score: leave privacy.metrics off": getattr(run.privacy, "metrics", False),
            "has no form under privacy=blog-noise": run.privacy.name == "blog-noise",
            "centres nothing: leave model.centre off": self.centre,
        }
        for reason, applies in refused.items():
            if applies:
                raise ValueError(f"model={self.name} {reason}. A network, such as model=gcn, has no such limit.")
