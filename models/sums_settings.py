"""What the settings of joint trees and of linear models have in common."""

from typing import TYPE_CHECKING, ClassVar, get_args

from fedatlas.settings.dataset import EXAMPLES, Target
from fedatlas.settings.model import ModelSettings

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings


class SumsSettings(ModelSettings):
    """A model that is fitted from sums. The keys of all models describe the networks that a site trains alone."""

    by_gradient: ClassVar[bool] = False

    def refusals(self, run: "Settings") -> dict[str, bool]:
        """Each reason why the model may not fit a run, and whether it applies to this one."""
        strategy, level, task = run.strategy, run.dataset.level, run.chosen_task.name
        return {
            f"reads the columns of a node or of a table's row, and {EXAMPLES[level]} have none": level != "node",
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

    def validate_for(self, run: "Settings") -> None:
        for reason, applies in self.refusals(run).items():
            if applies:
                raise ValueError(f"model={self.name} {reason}. A network, such as model=gcn, has no such limit.")
