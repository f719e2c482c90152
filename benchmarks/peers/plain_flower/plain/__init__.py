"""A Flower app with nothing of FedAtlas in it."""
