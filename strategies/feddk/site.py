"""A site describes its data once, when it joins."""

from fedatlas_core.protocol.messages import Arrays
from fedatlas_core.seeds import derive_seed
from models.deepsets import DeepSets
from strategies.feddk.settings import FedDKSettings
from strategies.site import SiteHalf


class FedDKSite(SiteHalf[FedDKSettings]):
    def summary(self) -> Arrays:
        layout, training = self.site.layout, self.site.training
        deep_sets = self._deep_sets()
        descriptor = deep_sets.pool(
            deep_sets.encode(training.inputs), training.nodes, training.labels, layout.num_classes
        )
        return {"descriptor": self.site.blur(descriptor.cpu().numpy())}

    def _deep_sets(self) -> DeepSets:
        seed = derive_seed(self.site.seed, "deep sets")
        return DeepSets(self.site.layout.num_features, self.settings.descriptor_width, seed)
