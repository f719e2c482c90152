"""The Flower ClientApp: a site's training, its stored state and the gate on its replies."""
