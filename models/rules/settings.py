from typing import TYPE_CHECKING

from fedatlas.models.sums_settings import SumsSettings

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings


class RulesSettings(SumsSettings):
    def refusals(self, run: "Settings") -> dict[str, bool]:
        return super().refusals(run) | {
            "scores transactions, so it needs dataset=transactions": not run.dataset.scores_transactions,
            "counts two classes, so it needs task=classification": run.chosen_task.target != "classification",
        }
