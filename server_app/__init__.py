"""The Flower ServerApp: the round loop and the run folder."""
