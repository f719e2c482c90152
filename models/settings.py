"""Settings of the models that are written here."""

from typing import ClassVar

from fedatlas.settings.model import ModelSettings, Networks

EUCLIDEAN: Networks = {
    "node": "fedatlas.models.euclidean:EuclideanGNN",
    "graph": "fedatlas.models.graph_classifier:EuclideanClassifier",
    "link": "fedatlas.models.links.network:LinkNetwork",
}


class GcnSettings(ModelSettings):
    adapts = True
    networks = EUCLIDEAN
    values_for_a_unit = 3


class SageSettings(ModelSettings):
    adapts = True
    networks = EUCLIDEAN
    values_for_a_unit = 3
    weighting = "mean"


class LorentzSettings(ModelSettings):
    adapts = True
    networks: ClassVar[Networks] = {
        "node": "fedatlas.models.lorentz:LorentzGNN",
        "graph": "fedatlas.models.graph_classifier:LorentzClassifier",
        "link": "fedatlas.models.links.network:LorentzLinkNetwork",
    }
    weighting = "centroid"
    values_for_a_unit = 7


class CnnSettings(ModelSettings):
    networks: ClassVar[Networks] = {"record": "fedatlas.models.records:RecordNetwork"}


class PerceptronSettings(ModelSettings):
    passes_messages = False
    values_for_a_unit = 3
    networks: ClassVar[Networks] = {"node": "fedatlas.models.perceptron:Perceptron"}
