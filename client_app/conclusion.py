"""The end of a run at a site: its test scores, and the files that it keeps."""

from client_app.alone import train_alone
from client_app.candidates import Candidate
from client_app.trainer import Trainer
from fedatlas_core.data.graph import SiteData
from fedatlas_core.protocol.messages import Conclusion
from models.saved import MODEL_FILE, saved_model


def conclude(trainer: Trainer, own_data: SiteData, candidate: Candidate) -> tuple[Conclusion, dict[str, bytes]]:
    """`trainer` holds the chosen round's parameters. Its data is `own_data`, unless the strategy pools data."""
    settings = trainer.settings
    test = trainer.score(trainer.data.test)
    alone = None
    if not settings.strategy.shared_roles():
        alone = test
    elif settings.compare_alone:
        alone = train_alone(settings, own_data).score(own_data.test)
    conclusion = Conclusion(
        round=candidate.round, test_count=len(own_data.test), val=candidate.val, test=test, alone=alone
    )
    model = saved_model(trainer.network, settings, own_data, trainer.centre)
    return conclusion, {MODEL_FILE: model}
